//! `policy.explain`, `budget.list` and `key.check`.

use std::sync::Arc;

use turnhouse_engine::{Rule, Rules, Ruling, tool::Subject};
use turnhouse_gate::{
    Address, Refusal,
    policy::{Policy, Verdict},
    trust::{HostPort, Key},
};
use turnhouse_protocol::api::{
    BudgetList, Budgets, KeyCheck, KeyChecked, KeyToken, PolicyExplain, PolicyExplained, PolicyLine,
};
use turnhouse_tools::{misspelt, subject_of};

use crate::{
    api::{
        caller::Caller,
        error::ApiError,
        table::{RegisterResult, Table},
        validate,
    },
    daemon::Daemon,
};

pub(super) fn register(table: &mut Table) -> RegisterResult {
    table.method(explain)?;
    table.method(list_budgets)?;
    table.method(check_key)
}

async fn explain(
    daemon: Arc<Daemon>,
    asked: PolicyExplain,
    _: Caller,
) -> Result<PolicyExplained, ApiError> {
    let policy = daemon.gate.policy()?;
    let trust = daemon.gate.trust()?;
    let on_extension = |id: &str| match trust.grants.get(id) {
        Some(grant) => policy.on_extension(id, grant),
        None if daemon.gate.is_bundled(id) => Vec::new(),
        None => policy.on_extension_named(id),
    };
    let PolicyExplain { model, destination, host, extension, tool, env, .. } = asked;
    if destination.as_deref().is_some_and(|url| HostPort::of_url(url).is_none()) {
        return Err(ApiError::Params("destination must start with http:// or https://".into()));
    }
    let model = model.map(|id| validate::model(&id, &daemon.config())).transpose()?;
    let answers = [
        model.map(|id| {
            let destination =
                daemon.endpoints(env.as_ref()).destination(id.plugin(), id.provider());
            let grant = trust.grants.get(id.plugin());
            [
                policy.on_model(&id.to_string()),
                on_extension(id.plugin()),
                policy.on_destinations(destination.address(), grant),
            ]
            .concat()
        }),
        destination
            .map(|url| policy.on_destinations(Address { base_url: Some(&url), proxy: None }, None)),
        host.map(host_and_port).transpose()?.map(|to| policy.on_host(&to)),
        extension.map(|id| on_extension(&id)),
        tool.map(|call| on_tool(&policy, &call)).transpose()?,
    ];
    let verdicts = answers.into_iter().flatten().reduce(|all, more| [all, more].concat());
    let verdicts = verdicts.unwrap_or_else(|| policy.statements());

    let mut explained = PolicyExplained::default();
    explained.files = policy.files().map(Into::into).collect();
    explained.allowed = verdicts.iter().all(|verdict| verdict.is_allowed);
    explained.lines = verdicts.into_iter().map(line).collect();
    Ok(explained)
}

fn host_and_port(text: String) -> Result<HostPort, ApiError> {
    let parsed = HostPort::try_from(format!("{text}:443")).or_else(|_| text.try_into());
    parsed.map_err(|_| ApiError::Params("host is HOST or HOST:PORT, with no scheme or path".into()))
}

fn on_tool(policy: &Policy, call: &str) -> Result<Vec<Verdict>, ApiError> {
    let call = call.parse::<Rule>().map_err(|error| ApiError::Params(error.to_string()))?;
    let (name, subject) = (call.tool(), call.pattern().unwrap_or_default());
    if let Some(nearest) = misspelt(&name).filter(|_| !name.contains(':')) {
        return Err(ApiError::Params(format!(
            "no built-in tool has that name; the nearest is `{nearest}`"
        )));
    }
    let kind = subject_of(&name);
    let path = (kind == Subject::Path).then(|| subject.as_ref());
    let rules = Rules::default().under(policy).into_owned();
    let names = [&*name.replace(':', "_"), &name];
    let (rule, is_allowed, says) = match rules.ruling(names, kind, &subject, path) {
        Some(Ruling::Deny(rule)) => (rule, false, "denies"),
        Some(Ruling::Ask(rule)) => (rule, true, "first asks the user about"),
        _ => return Ok(Vec::new()),
    };
    let says = format!("the rule `{rule}` {says} {call}");
    Ok(Vec::from_iter(rule.policy_line.clone().map(|line| Verdict { line, is_allowed, says })))
}

fn line(verdict: Verdict) -> PolicyLine {
    let mut line = PolicyLine::default();
    line.file = verdict.line.file.to_path_buf();
    line.line = verdict.line.number;
    line.allowed = verdict.is_allowed;
    line.says = verdict.says;
    line
}

async fn list_budgets(
    daemon: Arc<Daemon>,
    _: BudgetList,
    caller: Caller,
) -> Result<Budgets, ApiError> {
    let mut listed = Budgets::default();
    listed.budgets = caller.wait(daemon.gate.budgets()).await??;
    Ok(listed)
}

async fn check_key(
    daemon: Arc<Daemon>,
    asked: KeyCheck,
    _: Caller,
) -> Result<KeyChecked, ApiError> {
    let mut checked = KeyChecked::default();
    checked.name = daemon.gate.trust()?.key_of(&asked.token).map(|(name, _)| name.clone());
    Ok(checked)
}

/// The key that a request is made with, and its name.
pub(super) fn key_of(
    daemon: &Daemon,
    token: Option<&KeyToken>,
) -> Result<Option<(String, Key)>, Refusal> {
    let Some(token) = token else { return Ok(None) };
    let trust = daemon.gate.trust()?;
    let (name, key) = trust.key_of(token).ok_or(Refusal::NoKey)?;
    Ok(Some((name.clone(), key.clone())))
}
