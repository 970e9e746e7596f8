//! `ext update` and `ext rollback`.

use std::sync::Arc;

use clap::Args;
use serde::Serialize;
use serde_json::json;
use turnhouse_gate::{
    Candidate, Gate,
    trust::{self, Pin},
};
use turnhouse_home::Home;
use turnhouse_host::{HostError, manifest};

use super::installation::{Installation, activate};
use crate::{
    commands::grant::{self, GrantOptions},
    failure::Failure,
    install::versions::{Receipt, Versions},
    records,
    ui::terminal,
};

#[derive(Args)]
pub(crate) struct UpdateArgs {
    /// By default, all that `ext install` put here and that have a grant
    id: Option<String>,
    /// Follow this branch, tag or commit from now on
    #[arg(long = "ref", value_name = "REF", requires = "id")]
    revision: Option<String>,
    #[command(flatten)]
    options: GrantOptions,
}

#[derive(Default, Serialize)]
struct UpdateReport {
    updated: Vec<String>,
    unchanged: Vec<String>,
    failed: Vec<String>,
}

/// One that fails holds up no other. The last failure is the command's own.
pub(super) async fn update(home: &Home, args: UpdateArgs, json: bool) -> Result<(), Failure> {
    let records = records::open(home)?;
    let gate = &records.gate;
    let versions = &Versions::lock(home, gate)?;
    let can_be_updated =
        |id: &String| Receipt::of(home, id).is_some() && gate.check(id, None).is_ok();
    let ids = args.id.clone().map_or_else(
        || manifest::installed(home).into_iter().filter(can_be_updated).collect(),
        |id| vec![id],
    );
    if args.id.is_none() && args.options.widens() {
        return Err(Failure::Usage("name the extension that those flags are for".into()));
    }
    let mut report = UpdateReport::default();
    let mut last_failure = None;
    for id in ids {
        let (list, text) = match update_one(home, gate, versions, &id, &args).await {
            Ok(true) => (&mut report.updated, format!("updated {id}")),
            Ok(false) => (&mut report.unchanged, format!("{id} is up to date")),
            Err(failure) => {
                last_failure
                    .replace(failure)
                    .iter()
                    .for_each(|earlier| terminal::note(format!("turnhouse: {earlier}")));
                (&mut report.failed, format!("{id} was not updated"))
            }
        };
        list.push(id);
        if !json {
            terminal::line(text)?;
        }
    }
    if json {
        terminal::json(&report)?;
    } else if [&report.updated, &report.unchanged, &report.failed].iter().all(|ids| ids.is_empty())
    {
        terminal::note("nothing here was put here by `ext install`, so there is nothing to update");
    }
    last_failure.map_or(Ok(()), Err)
}

/// Gives whether there was anything new.
async fn update_one(
    home: &Home,
    gate: &Arc<Gate>,
    versions: &Versions<'_>,
    id: &str,
    args: &UpdateArgs,
) -> Result<bool, Failure> {
    if !manifest::is_installed(home, id) {
        return Err(HostError::NoExtension(id.to_owned()).into());
    }
    let unknown = || {
        Failure::Usage(format!(
            "where {id} came from is not known; run `turnhouse ext install SOURCE --id {id}` once"
        ))
    };
    let Receipt { mut origin, digest, skips_build, .. } =
        Receipt::of(home, id).ok_or_else(unknown)?;
    origin.revision = args.revision.clone().or(origin.revision);
    let mut options = args.options.clone();
    let is_whole = gate.check_files(id, &Candidate::default()).await.is_ok();
    let is_plain = is_whole && args.revision.is_none() && !options.widens();
    if let Some(old) = gate.trust()?.grants.get(id).filter(|_| !options.fresh) {
        options.no_sandbox |= old.no_sandbox;
        options.unpinned |= old.digest == Pin::Unpinned;
    }
    let fetched = origin.fetch(&versions.scratch()?, None).await?;
    let installation =
        Installation { home, gate, versions, id, options, config: Default::default(), skips_build };
    let is_updated =
        installation.run(origin, fetched, is_plain.then_some(&digest)).await?.is_some();
    if is_updated {
        activate(home, id).await;
    }
    Ok(is_updated)
}

/// The user has agreed to that version before, so they are asked only if it gets back something that it has lost.
pub(super) async fn roll_back(home: &Home, id: &str, yes: bool, json: bool) -> Result<(), Failure> {
    let records = records::open(home)?;
    let versions = Versions::lock(home, &records.gate)?;
    if !manifest::is_installed(home, id) {
        return Err(HostError::NoExtension(id.to_owned()).into());
    }
    let trust = records.gate.trust()?;
    let both = trust.grants.get(id).and_then(|now| Some((now, now.previous.as_deref()?)));
    let (now, before) =
        both.ok_or_else(|| Failure::Usage(format!("{id} has no earlier version to go back to")))?;
    let folder = home.extensions().join(before.link.clone().unwrap_or_default());
    let is_whole = match &before.digest {
        Pin::Digest(digest) => trust::digest(&folder).await.is_ok_and(|found| found == *digest),
        Pin::Unpinned => folder.is_dir(),
    };
    if !is_whole {
        return Err(Failure::Usage(format!(
            "the files of the earlier version of {id} have changed or are gone; install it again"
        )));
    }
    let loses_its_sandbox = before.no_sandbox && !now.no_sandbox;
    let loses_its_pin = before.digest == Pin::Unpinned && now.digest != Pin::Unpinned;
    let regains = !now.access.covers(&before.access) || loses_its_sandbox || loses_its_pin;
    if loses_its_pin {
        terminal::note(terminal::field("files", grant::NOT_PINNED));
    }
    if regains {
        grant::compare(before, Some(now))
            .iter()
            .for_each(|(label, text)| terminal::note(terminal::field(label, text)));
    }
    if regains && !yes {
        grant::confirm()?;
    }
    let grant = versions.switch_back(id, now, before.clone()).await?;
    let version = grant.source.as_ref().and_then(|it| it.version.as_ref().or(it.commit.as_ref()));
    let text = format!("rolled {id} back to {}", version.map_or("its earlier version", |it| it));
    terminal::report(json, &json!({"rolled_back": id, "grant": grant}), text)?;
    activate(home, id).await;
    Ok(())
}
