//! `turnhouse doctor`: looks for problems, and says each in words that include its fix.

mod findings;
mod model;
mod records;
mod trial;

use clap::Args;
use futures_util::future::join_all;
use turnhouse_client::Client;
use turnhouse_daemon::{LAST_RESORT, check_config};
use turnhouse_gate::trust::{Grant, Pin, Trust};
use turnhouse_home::{Home, paths};
use turnhouse_host::terms::is_guard;
use turnhouse_process::sandbox::{self, Network};
use turnhouse_protocol::{
    ModelId,
    api::{Environment, ExtensionDetails, ExtensionGet, ExtensionList, ExtensionState, ModelList},
};
use turnhouse_team::Database;

use self::findings::{Findings, Level};
use super::{ext::denial_advice, turn::ask_for_a_pick};
use crate::{
    connect::{self, upgrade},
    failure::Failure,
    ui::terminal,
};

#[derive(Args)]
pub(crate) struct DoctorArgs {
    /// Try this model with a few real calls, in place of the usual checks
    #[arg(short, long, value_parser = ModelId::or_alias)]
    model: Option<ModelId>,
    /// First set aside what is damaged in the store, and say what that was
    #[arg(long, conflicts_with = "model")]
    repair: bool,
}

pub(crate) async fn run(home: &Home, args: DoctorArgs, json: bool) -> Result<(), Failure> {
    match args.model {
        Some(model) => model::run(home, &model, json).await,
        None => check_installation(home, args.repair, json).await,
    }
}

async fn check_installation(home: &Home, repair: bool, json: bool) -> Result<(), Failure> {
    let mut findings = Findings::default();
    if repair {
        records::repair(home, &mut findings).await?;
    }
    let config = findings.check("config", check_config(&home.config_file()), "is valid");
    if let Err(error) = turnhouse_capture::check_key(home) {
        let why = format!(
            "{} cannot be used ({error}); {}",
            home.digest_key().display(),
            turnhouse_capture::KEY_ADVICE
        );
        findings.add(Level::Problem, "audit", why);
    }
    let (trust, is_store_readable) = records::check(home, &mut findings).await?;
    check_sandbox(&mut findings);
    check_team(home, &mut findings).await;
    // Without its config or its store a daemon cannot start, and would only say the same again.
    let can_start = config.is_some() && is_store_readable;
    if can_start || connect::running(home).await.is_ok_and(|daemon| daemon.is_some()) {
        match connect::ensure(home, &connect::ON_DEMAND).await {
            Ok(daemon) => {
                let stale_config = connect::reload_config(&daemon.client).await;
                match upgrade::mismatch(&daemon.info).or(stale_config) {
                    Some(staleness) => findings.add(Level::Warning, "daemon", staleness),
                    None => findings.add(
                        Level::Ok,
                        "daemon",
                        format!("is running, pid {}", daemon.info.pid),
                    ),
                }
                if let Some(trust) = trust {
                    check_extensions(&daemon.client, &trust, &mut findings).await?;
                    check_endpoints(&daemon.client, &mut findings).await?;
                    check_default_model(&daemon.client, &mut findings).await?;
                }
            }
            Err(error) => findings.add(Level::Problem, "daemon", error),
        }
    }

    findings.report(json)
}

fn check_sandbox(findings: &mut Findings) {
    let abi = sandbox::landlock_abi();
    match (sandbox::check(&Network::None), sandbox::check(&Network::Ports(Vec::new()))) {
        (Err(why), _) => {
            let advice = "an extension starts only with `turnhouse trust grant ID --no-sandbox`";
            findings.add(Level::Warning, "sandbox", format!("cannot be enforced: {why}; {advice}"));
        }
        (_, Err(why)) => findings.add(
            Level::Warning,
            "sandbox",
            format!("is enforced with Landlock ABI {abi}, but {why}"),
        ),
        _ => findings.add(
            Level::Ok,
            "sandbox",
            format!("is enforced, with Landlock ABI {abi} and seccomp"),
        ),
    }
    let limits = turnhouse_process::Limits::default();
    let (mebibytes, processes) = (limits.memory() >> 20, limits.processes());
    findings.add(Level::Ok, "limits", format!("are enforced by a warden for each sidecar and command, which watches its processes in /proc and kills them all; by default at {mebibytes} MiB or {processes} processes"));
}

/// Starts each extension that is not bundled, and looks for grants that have lost their extension.
async fn check_extensions(
    client: &Client,
    trust: &Trust,
    findings: &mut Findings,
) -> Result<(), Failure> {
    let mut listed = client.call(&ExtensionList::default()).await?.extensions;
    listed.retain(|extension| !extension.bundled);
    let examined = listed.iter().map(|extension| async {
        let mut get = ExtensionGet::new(&extension.id);
        get.start = true;
        client.call(&get).await
    });
    for (listed, details) in listed.iter().zip(join_all(examined).await) {
        let mut details = details?;
        if listed.state == ExtensionState::Invalid {
            details.info = listed.clone();
        }
        check_extension(&details, trust.grants.get(&listed.id), findings);
    }
    let is_listed = |id: &str| listed.iter().any(|extension| extension.id == id);
    for (id, grant) in trust.grants.iter().filter(|(id, _)| !is_listed(id)) {
        let (level, effect) = if is_guard(grant) {
            (Level::Problem, ", so its tool hooks block every call that they match")
        } else {
            (Level::Warning, "")
        };
        findings.add(
            level,
            id,
            format!(
                "has a grant but no folder or entry{effect}; run `turnhouse trust revoke {id}`"
            ),
        );
    }
    Ok(())
}

fn check_extension(details: &ExtensionDetails, grant: Option<&Grant>, findings: &mut Findings) {
    let ExtensionDetails { info, denial, last_failure, .. } = details;
    let id = &info.id;
    let count_before = findings.count();
    if let Some(error) = &info.error {
        // An extension that the user chose not to run deserves only a warning.
        let is_chosen = match info.state {
            ExtensionState::Untrusted => grant.is_none(),
            state => state == ExtensionState::Disabled && !grant.is_some_and(is_guard),
        };
        let is_failing = matches!(info.state, ExtensionState::Backoff | ExtensionState::Starting);
        let advice = if is_failing {
            format!("; `turnhouse ext logs {id}` shows what it wrote")
        } else {
            String::new()
        };
        let level = if is_chosen { Level::Warning } else { Level::Problem };
        findings.add(level, id, format!("{error}{advice}"));
    } else if let Some(failure) = last_failure.as_ref().filter(|failure| !failure.code.is_refusal())
    {
        findings.add(
            Level::Warning,
            id,
            format!("failed earlier: {failure}; `turnhouse ext logs {id}` shows what it wrote"),
        );
    }
    if let Some(denial) = denial {
        findings.add(
            Level::Warning,
            id,
            format!("\"{}\" {}", terminal::one_line(denial, 200), denial_advice(id)),
        );
    }
    if let Some(grant) = grant {
        let regrant = format!("`turnhouse trust grant {id}` changes that");
        if grant.no_sandbox {
            findings.add(Level::Warning, id, format!("runs with no sandbox; {regrant}"));
        }
        if grant.digest == Pin::Unpinned {
            findings.add(Level::Warning, id, format!("is not pinned to its files; {regrant}"));
        }
        let paths = grant.access.sandbox.read.iter().chain(&grant.access.sandbox.write);
        for path in paths.filter(|path| !paths::expand(path).is_some_and(|path| path.exists())) {
            let advice = format!("make it, then run `turnhouse ext reload {id}`");
            let message = format!("is granted {path}, which does not exist; {advice}");
            findings.add(Level::Warning, id, message);
        }
    }
    if findings.count() == count_before {
        findings.add(Level::Ok, id, "starts, sandboxed");
    }
}

async fn check_endpoints(client: &Client, findings: &mut Findings) -> Result<(), Failure> {
    let mut request = ModelList::default();
    request.env = Some(Environment::current());
    let listing = match client.call(&request).await {
        Err(refusal @ turnhouse_client::Error::Refused { .. }) => {
            findings.add(Level::Problem, "models", refusal);
            return Ok(());
        }
        listing => listing?,
    };
    for endpoint in listing.endpoints {
        let id = &endpoint.id;
        let failure = listing.unavailable.iter().find(|unavailable| {
            unavailable.id == *id || id.split(':').next() == Some(&unavailable.id)
        });
        match (endpoint.api_key_env.filter(|_| endpoint.key_source.is_none()), failure) {
            (Some(variable), _) if !id.starts_with("local:") => {
                findings.add(Level::Warning, id, format!("has no key; export {variable}"))
            }
            (_, Some(failure)) => {
                findings.add(Level::Warning, id, Failure::Turn(failure.error.clone()))
            }
            _ => findings.add(Level::Ok, id, "is available"),
        }
    }
    Ok(())
}

/// Says which model `run` would use here, if none were named.
async fn check_default_model(client: &Client, findings: &mut Findings) -> Result<(), Failure> {
    match ask_for_a_pick(client, std::env::current_dir().ok()).await {
        Err(refusal @ turnhouse_client::Error::Refused { .. }) => {
            findings.add(Level::Warning, "model", refusal);
        }
        picked => {
            let picked = picked?;
            let is_only_a_proof = picked.reason.is_some() && picked.model.model() == LAST_RESORT;
            let level = if is_only_a_proof { Level::Warning } else { Level::Ok };
            let reason = picked.reason.as_deref().unwrap_or("the config names it");
            findings.add(level, "model", format!("is {}, because {reason}", picked.model));
        }
    }
    Ok(())
}

async fn check_team(home: &Home, findings: &mut Findings) {
    let Ok(settings) = super::team::settings(home) else { return };
    let reached = async { turnhouse_team::status::warnings(&Database::new(&settings)?).await };
    for warning in findings.check("team", reached.await, "its database answers").unwrap_or_default()
    {
        findings.add(Level::Warning, "team", warning);
    }
}
