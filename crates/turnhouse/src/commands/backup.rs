//! `turnhouse backup` and `restore`. They use the home's files, so they need no daemon.

use std::path::PathBuf;

use clap::Args;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};
use turnhouse_home::Home;

use crate::{backup, failure::Failure, ui::terminal};

#[derive(Args)]
pub(crate) struct BackupArgs {
    /// The backup, which is a gzipped tar archive
    file: PathBuf,
}

pub(crate) async fn back_up(
    home: &Home,
    BackupArgs { file }: BackupArgs,
    json: bool,
) -> Result<(), Failure> {
    let [mut interrupt, mut terminate] =
        [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?];
    let packed = tokio::select! {
        packed = backup::pack(home, &file) => packed?,
        _ = interrupt.recv() => return Err(Failure::Canceled),
        _ = terminate.recv() => return Err(Failure::Canceled),
    };
    for path in &packed.left_out {
        terminal::note(format!(
            "note: {} is left out, since it is not a file or a folder",
            path.display()
        ));
    }
    let file = file.display().to_string();
    let text = format!("backed up {} files to {file}, {} bytes", packed.files, packed.bytes);
    Ok(terminal::report(
        json,
        &json!({"file": file, "files": packed.files, "bytes": packed.bytes}),
        text,
    )?)
}

pub(crate) fn restore(
    home: &Home,
    BackupArgs { file }: BackupArgs,
    json: bool,
) -> Result<(), Failure> {
    let created_at = backup::unpack(home, &file)?.created_at;
    let folder = home.data().display().to_string();
    let text = format!("restored the backup of {created_at} to {folder}");
    Ok(terminal::report(json, &json!({"home": folder, "created_at": created_at}), text)?)
}
