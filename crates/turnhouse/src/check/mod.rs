//! `ext check`: takes an extension through the protocol, and tells its author what is wrong.
//!
//! It runs in a throwaway home with no more than the base sandbox, so that no call to it can have
//! an effect. The host's own code prepares the start and judges the handshake.

mod bench;
mod declared;
mod life;
mod link;
mod probes;
mod report;
mod sample;
mod shapes;

use std::{num::NonZeroU64, path::PathBuf, time::Duration};

use clap::Args;
use serde_json::Value;
use tokio::signal::unix::{SignalKind, signal};
use turnhouse_home::Home;
use turnhouse_host::manifest::Protocol;

use self::{
    bench::Bench,
    report::{Check, Report},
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
        count => Err(Failure::Unwell(count)),
    }
}

async fn examine(home: &Home, args: CheckArgs, report: &mut Report) -> Result<(), Failure> {
    let id = args.folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let Some(manifest) = declared::manifest(&args.folder, &id, report) else { return Ok(()) };
    let bench =
        Bench::new(home, &args.folder, id, manifest, args.config.into_iter().collect()).await?;
    report.withheld = bench.withheld();
    let patience = Duration::from_millis(args.timeout_ms.get());
    let mut link = match bench.start(home, patience).await {
        Ok(link) => link,
        Err(unstarted) => {
            report.fail(Check::Start, &unstarted, unstarted.fix());
            return Ok(());
        }
    };
    report.ran(Check::Start);
    if let Some(capabilities) = life::handshake(&mut link, &bench, report).await {
        declared::permissions(&bench.manifest.access, &capabilities, report);
        declared::schemas(&capabilities.tools, report);
        life::unknown_method(&mut link, report).await;
        let requests = probes::run(&mut link, &bench, &capabilities, report).await;
        if let (Protocol::V2, Some((method, params))) = (link.protocol, requests.first()) {
            life::cancel(&mut link, method, params, report).await;
        }
        life::shutdown(&mut link, report).await;
    }
    life::output(link.finish().await, report);
    Ok(())
}

fn parse_setting(text: &str) -> Result<(String, Value), MustBe> {
    let (key, value) = text.split_once('=').ok_or(MustBe("KEY=VALUE"))?;
    Ok((key.to_owned(), serde_json::from_str(value).unwrap_or_else(|_| value.into())))
}
