//! `audit verify` and `audit checkpoint`.

use std::{
    io,
    path::{Path, PathBuf},
};

use clap::Args;
use serde_json::{Value, json};
use turnhouse_gate::audit::{self, Head, Report, SignedCheckpoint, Snapshot, Torn};
use turnhouse_home::{Home, text};

use super::{snapshot, team::TeamScope};
use crate::{failure::Failure, ui::terminal};

#[derive(Args)]
pub(crate) struct VerifyArgs {
    /// Start at this record, as when older files were archived
    #[arg(long, value_name = "SEQ", default_value_t = 1, conflicts_with_all = ["checkpoint", "TeamScope"])]
    from: u64,
    /// Check the copy in these files, and not this home's log
    #[arg(long, value_name = "FILE", num_args = 1.., conflicts_with = "TeamScope")]
    pub(super) file: Vec<PathBuf>,
    /// Check too that it begins with all that this checkpoint was signed for
    #[arg(long, value_name = "FILE", conflicts_with = "TeamScope")]
    checkpoint: Option<PathBuf>,
    #[command(flatten)]
    pub(super) scope: TeamScope,
}

pub(super) fn checkpoint(home: &Home, head: Option<&Head>, json: bool) -> Result<(), Failure> {
    let note = audit::sign(home, head)?;
    let SignedCheckpoint { size, signer, .. } = note.parse().map_err(io::Error::other)?;
    let (origin, key) = (signer.origin(), signer.verifier_key());
    let fields = json!({"checkpoint": note, "size": size, "origin": origin, "verifier_key": key});
    Ok(terminal::report(json, &fields, note.trim_end())?)
}

/// `head` is the store's copy of the log's end. The log may be evidence, so nothing in it has been changed but to
/// put back what a power cut took.
pub(super) fn verify(
    home: &Home,
    head: Option<&Head>,
    args: VerifyArgs,
    json: bool,
) -> Result<(), Failure> {
    let VerifyArgs { from, file, checkpoint, .. } = args;
    let signed = checkpoint.as_deref().map(read_checkpoint).transpose()?;
    let log = if file.is_empty() { snapshot(home)? } else { Snapshot::of_files(&file)? };
    let report = match &signed {
        Some(signed) => audit::verify_signed(&log, head, signed)?,
        None => audit::verify(&log, head, from)?,
    };
    if file.is_empty()
        && signed
            .as_ref()
            .is_some_and(|it| audit::existing_signer(home).as_ref() != Some(&it.signer))
    {
        terminal::note(
            "warning: that checkpoint was not signed with the key that this home has now",
        );
    }
    if json {
        let mut result = json!(report);
        result["ok"] = report.fault.is_none().into();
        result["checkpointed"] = (head.is_some() || signed.is_some()).into();
        if let Some(SignedCheckpoint { size, signer, .. }) = &signed {
            result["signed"] = json!({"size": size, "origin": signer.origin()});
        }
        terminal::json(&result)?;
    } else {
        print(&report, head, signed.as_ref())?;
    }
    report.fault.map_or(Ok(()), |fault| Err(Failure::Tampered(fault)))
}

/// The file may hold what `--json` printed.
fn read_checkpoint(path: &Path) -> Result<SignedCheckpoint, Failure> {
    let read = || {
        let saved = text::read_settings(path)?;
        let fields: Value = serde_json::from_str(&saved).unwrap_or_default();
        fields["checkpoint"].as_str().unwrap_or(&saved).parse().map_err(io::Error::other)
    };
    read().map_err(|source| Failure::Checkpoint { path: path.to_owned(), source })
}

fn print(
    report: &Report,
    head: Option<&Head>,
    signed: Option<&SignedCheckpoint>,
) -> io::Result<()> {
    for Torn { after, set_aside, lost_record } in &report.torn {
        if *lost_record {
            terminal::line(format!("record {} was once whole, and is lost", after + 1))?;
        }
        terminal::line(match set_aside {
            Some(file) => format!("a torn line after record {after} was set aside in {file}"),
            None => format!(
                "a torn line after record {after} ends the log; it is set aside at the next write"
            ),
        })?;
    }
    let end = match signed {
        _ if report.fault.is_some() => return Ok(()),
        Some(it) => format!("; the first {} are as {} signed them", it.size, it.signer.origin()),
        None if head.is_none() && report.records > 0 => {
            "; there is no checkpoint to check its end against".into()
        }
        None => String::new(),
    };
    terminal::line(format!("ok: {} records, and the chain is intact{end}", report.records))
}
