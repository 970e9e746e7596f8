//! `turnhouse models`: the models that can be used, and where their keys come from.

use clap::Args;
use turnhouse_home::Home;
use turnhouse_protocol::{
    ModelId,
    api::{Environment, KeySource, ModelInfo, ModelList, Unavailable},
    extension::Lifecycle,
};

use super::trust::parse_target;
use crate::{
    connect,
    failure::{Failure, MustBe},
    ui::terminal::{self, yes_or_no},
};

#[derive(Args)]
pub(crate) struct ModelsArgs {
    /// Ask only this one, even if it is built in and has no key
    #[arg(value_name = "PLUGIN[:PROVIDER[:MODEL]]", value_parser = parse_target_or_model)]
    pub(super) only: Option<String>,
}

pub(crate) async fn run(home: &Home, args: ModelsArgs, json: bool) -> Result<(), Failure> {
    let mut request = ModelList::default();
    request.env = Some(Environment::current());
    request.only = args.only;
    let mut listing = connect::client(home).await?.call(&request).await?;
    let asked_for = |missing: &Unavailable| request.only.as_ref() == Some(&missing.id);
    if let Some(missing) = listing.unavailable.pop_if(|missing| asked_for(missing)) {
        return Err(Failure::Turn(missing.error));
    }
    if json {
        return Ok(terminal::json(&listing)?);
    }
    let rows = listing.models.into_iter().map(|model| {
        let window = window(&model).unwrap_or_default();
        let price = price(&model).unwrap_or_default();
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
    for (alias, model) in listing.aliases {
        terminal::note(format!("{alias} is an alias of {model}"));
    }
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
    note_unavailable(listing.unavailable);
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

/// Says why each plugin or provider is missing from a listing.
pub(super) fn note_unavailable(unavailable: Vec<Unavailable>) {
    for Unavailable { id, error, .. } in unavailable {
        terminal::note(format!("{id} is left out: {}", Failure::Turn(error)));
    }
}

fn parse_target_or_model(text: &str) -> Result<String, MustBe> {
    ModelId::or_alias(text).map(String::from).or_else(|_| parse_target(text))
}
