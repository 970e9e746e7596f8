use turnhouse_home::Home;
use turnhouse_protocol::{
    api::{Environment, KeySource, ModelInfo, ModelList, ToolList, Unavailable},
    extension::Lifecycle,
};

use crate::{connect, failure::Failure, terminal};

pub(crate) async fn models(home: &Home, only: Option<String>, json: bool) -> Result<(), Failure> {
    let mut request = ModelList::default();
    (request.env, request.only) = (Some(Environment::current()), only);
    let mut listing = connect::client(home).await?.call(&request).await?;
    let asked_for = |missing: &Unavailable| request.only.as_ref() == Some(&missing.id);
    if let Some(missing) = listing.unavailable.pop_if(|missing| asked_for(missing)) {
        return Err(Failure::Turn(missing.error));
    }
    if json {
        return Ok(terminal::json(&listing)?);
    }
    let rows = listing.models.into_iter().map(|model| {
        let (window, price) =
            (window(&model).unwrap_or_default(), price(&model).unwrap_or_default());
        let note = match model.lifecycle {
            Lifecycle::Deprecated => "to be retired",
            Lifecycle::Retired => "retired",
            _ if model.remote => "runs elsewhere",
            _ => "",
        };
        [
            model.id,
            yes_or_no(model.streaming),
            yes_or_no(model.tool_use),
            window,
            price,
            note.into(),
        ]
    });
    terminal::table(["MODEL", "STREAMS", "TOOLS", "CONTEXT", "PRICE OF A MILLION", "NOTE"], rows)?;
    for endpoint in listing.endpoints {
        let source = match (endpoint.key_source, endpoint.api_key_env) {
            (Some(KeySource::File), _) => "its api_key_file".into(),
            (Some(KeySource::Command), _) => "its api_key_command".into(),
            (_, None) => continue,
            (Some(KeySource::Client), Some(variable)) => format!("{variable}, from this shell"),
            (Some(_), Some(variable)) => format!("{variable}, from the daemon's environment"),
            (None, Some(variable)) => format!("{variable}, which is not set"),
        };
        terminal::note(format!("{} takes its key from {source}", endpoint.id));
    }
    explain(listing.unavailable);
    Ok(())
}

pub(super) fn window(model: &ModelInfo) -> Option<String> {
    Some(format!("{} ({})", model.context_window?, model.context_window_source?))
}

pub(super) fn price(model: &ModelInfo) -> Option<String> {
    let (price, source) = model.price.zip(model.price_source)?;
    let currency = model.currency.as_ref().map(|code| format!(" {code}")).unwrap_or_default();
    Some(format!("{} in, {} out{currency} ({source})", price.input, price.output))
}

pub(crate) async fn tools(home: &Home, json: bool) -> Result<(), Failure> {
    let listing = connect::client(home).await?.call(&ToolList::default()).await?;
    if json {
        return Ok(terminal::json(&listing)?);
    }
    let rows = listing.tools.into_iter().map(|tool| {
        let source = tool.extension.unwrap_or_else(|| "built in".into());
        let health = tool.health;
        let succeeded =
            health.success_rate.map(|rate| format!("{:.0}%", rate * 100.0)).unwrap_or_default();
        let latency = health.mean_latency_ms.map(|ms| format!("{ms} ms")).unwrap_or_default();
        let description = terminal::one_line(&tool.description, 48);
        [
            tool.name,
            source,
            yes_or_no(tool.read_only),
            health.calls.to_string(),
            succeeded,
            latency,
            health.breaker,
            description,
        ]
    });
    terminal::table(
        ["TOOL", "FROM", "READ-ONLY", "CALLS", "OK", "MEAN", "BREAKER", "DESCRIPTION"],
        rows,
    )?;
    explain(listing.unavailable);
    Ok(())
}

fn explain(unavailable: Vec<Unavailable>) {
    for Unavailable { id, error, .. } in unavailable {
        terminal::note(format!("{id} is left out: {}", Failure::Turn(error)));
    }
}

fn yes_or_no(flag: bool) -> String {
    if flag { "yes" } else { "no" }.to_owned()
}
