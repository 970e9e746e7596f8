//! `ext check`: takes an extension through the protocol, and tells its author what is wrong.
//!
//! It runs in a throwaway home with no more than the base sandbox, so that no call to it can have
//! an effect. The host's own code prepares the start and judges the handshake.

mod declared;
mod lifecycle;
mod link;
mod probes;
mod report;
mod sample;
mod shapes;
mod test_home;

use std::{num::NonZeroU64, path::PathBuf, time::Duration};

use clap::Args;
use serde_json::Value;
use tokio::signal::unix::{SignalKind, signal};
use turnhouse_home::Home;
use turnhouse_host::manifest::Protocol;

pub(crate) use self::declared::idle_filters;
use self::{
    report::{Check, Report},
    test_home::TestHome,
};
use crate::failure::{Failure, MustBe};

#[derive(Args)]
pub(crate) struct CheckArgs {
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Send it this config key; may be repeated. A value that is not JSON is a string
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_setting)]
    config: Vec<(String, Value)>,
    /// How long to wait for each answer
    #[arg(long, value_name = "N", default_value = "10000")]
    timeout_ms: NonZeroU64,
}

pub(crate) async fn run(home: &Home, args: CheckArgs, json: bool) -> Result<(), Failure> {
    let Some(folder) = args.folder.canonicalize().ok().filter(|folder| folder.is_dir()) else {
        let typed = args.folder.display();
        return Err(Failure::Usage(format!("{typed} is not a folder; give the extension's")));
    };
    let args = CheckArgs { folder, ..args };
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut report = Report::default();
    tokio::select! {
        examined = examine(home, args, &mut report) => examined?,
        // Dropping the examination ends the process and removes the throwaway home.
        _ = interrupt.recv() => return Err(Failure::Canceled),
    }
    report.print(json)?;
    match report.failures() {
        0 => Ok(()),
        count => Err(Failure::ProblemsFound(count)),
    }
}

/// Runs the checks in order. What the extension does wrong goes into the report; an error means
/// that the check itself could not run.
async fn examine(home: &Home, args: CheckArgs, report: &mut Report) -> Result<(), Failure> {
    let id = args.folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let Some(manifest) = declared::manifest(home, &args.folder, &id, report) else { return Ok(()) };
    let test_home =
        TestHome::new(home, &args.folder, id, manifest, args.config.into_iter().collect()).await?;
    report.withheld = test_home.withheld();
    let patience = Duration::from_millis(args.timeout_ms.get());
    let mut link = match test_home.start(home, patience).await {
        Ok(link) => link,
        Err(unstarted) => {
            report.fail(Check::Start, &unstarted, unstarted.fix());
            return Ok(());
        }
    };
    report.ran(Check::Start);
    if let Some(capabilities) = lifecycle::handshake(&mut link, &test_home, report).await {
        declared::permissions(&test_home.manifest.access, &capabilities, report);
        declared::schemas(&capabilities.tools, report);
        lifecycle::unknown_method(&mut link, report).await;
        let requests = probes::run(&mut link, &test_home, &capabilities, report).await;
        if let (Protocol::V2, Some((method, params))) = (link.protocol, requests.first()) {
            lifecycle::cancel(&mut link, method, params, report).await;
        }
        lifecycle::shutdown(&mut link, report).await;
    }
    lifecycle::output(link.finish().await, report);
    Ok(())
}

pub(crate) fn parse_setting(text: &str) -> Result<(String, Value), MustBe> {
    let (key, value) = text.split_once('=').ok_or(MustBe("KEY=VALUE"))?;
    Ok((key.to_owned(), serde_json::from_str(value).unwrap_or_else(|_| value.into())))
}
