//! `doctor`: each problem, in words that include its fix.

mod findings;
mod model;
mod trial;

use std::sync::Arc;

use clap::Args;

use futures_util::future::join_all;
use turnhouse_client::Client;
use turnhouse_daemon::{Records, check_config};
use turnhouse_gate::{
    audit::{self, Durability, Snapshot, Writer},
    trust::{Grant, Pin, Trust},
};
use turnhouse_home::{Home, paths};
use turnhouse_process::sandbox::{self, Network};
use turnhouse_protocol::{
    ModelId,
    api::{Environment, ExtensionDetails, ExtensionGet, ExtensionList, ExtensionState, ModelList},
};

use self::findings::{Findings, Level};
use super::{ext::denial_advice, grant::is_guard};
use crate::{
    bundled,
    connect::{self, upgrade},
    failure::Failure,
    ui::terminal,
};

#[derive(Args)]
pub(crate) struct DoctorArgs {
    /// Try this model with a few real calls, in place of the usual checks
    #[arg(short, long)]
    model: Option<ModelId>,
}

pub(crate) async fn run(home: &Home, args: DoctorArgs, json: bool) -> Result<(), Failure> {
    match args.model {
        Some(model) => model::run(home, &model, json).await,
        None => check_installation(home, json).await,
    }
}

async fn check_installation(home: &Home, json: bool) -> Result<(), Failure> {
    let mut findings = Findings::default();
    let config = findings.check("config", check_config(&home.config_file()), "is valid");
    let (trust, store) = check_records(home, &mut findings).await?;
    check_sandbox(&mut findings);
    // It cannot start without those, and would only say the same again.
    if (config.is_some() && store)
        || connect::running(home).await.is_ok_and(|daemon| daemon.is_some())
    {
        match connect::ensure(home, &connect::ON_DEMAND).await {
            Ok(daemon) => {
                let unfollowed = connect::reload_config(&daemon.client).await;
                match upgrade::mismatch(&daemon.info).or(unfollowed) {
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
                }
            }
            Err(error) => findings.add(Level::Problem, "daemon", error),
        }
    }

    findings.report(json)
}

/// Gives trust.json if it can be read, and whether the store can.
async fn check_records(
    home: &Home,
    findings: &mut Findings,
) -> Result<(Option<Arc<Trust>>, bool), Failure> {
    let records = Records::open(home, bundled::NAMES, Writer::Command).await?;
    let trust = findings.check("trust", records.gate.trust(), "can be read");
    let checkpoint = findings.check("store", records.checkpoint.clone(), "can be read");
    let head = checkpoint.clone().flatten().map(|checkpoint| checkpoint.head);
    let verified = Snapshot::take(home).and_then(|log| audit::verify(&log, head.as_ref(), 1));
    if let Some(fault) = verified.ok().and_then(|report| report.fault) {
        let advice =
            "restore it from a backup, or check the rest with `turnhouse audit verify --from SEQ`";
        findings.add(Level::Warning, "audit", format!("{fault}; {advice}"));
    }
    findings.check("audit", records.gate.flush(Durability::Synced).await, "can be written");
    Ok((trust, checkpoint.is_some()))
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
}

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
    for (id, grant) in
        trust.grants.iter().filter(|(id, _)| !listed.iter().any(|each| each.id == **id))
    {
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
    let (id, before) = (&info.id, findings.count());
    if let Some(error) = &info.error {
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
        findings.add(
            if is_chosen { Level::Warning } else { Level::Problem },
            id,
            format!("{error}{advice}"),
        );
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
            findings.add(Level::Warning, id, format!("is granted {path}, which does not exist; make it, then run `turnhouse ext reload {id}`"));
        }
    }
    if findings.count() == before {
        findings.add(Level::Ok, id, "starts, sandboxed");
    }
}

async fn check_endpoints(client: &Client, findings: &mut Findings) -> Result<(), Failure> {
    let mut request = ModelList::default();
    request.env = Some(Environment::current());
    let listing = client.call(&request).await?;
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
