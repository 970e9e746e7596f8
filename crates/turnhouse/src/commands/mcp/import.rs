//! `mcp import`. It only adds to config.toml: nothing runs until it is granted.

use std::{collections::BTreeMap, io, path::Path};

use serde::Serialize;
use turnhouse_daemon::{ConfigError, rewrite_config};
use turnhouse_gate::audit::this_user;
use turnhouse_home::Home;
use turnhouse_host::{manifest, mcp::McpServer};

use super::{
    entry::{self, EntryError, Translation},
    foreign,
};
use crate::{
    bundled,
    failure::Failure,
    mcp_servers::{configured, usable_name},
    ui::terminal,
};

#[derive(Debug, thiserror::Error)]
pub(crate) enum ImportError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is not JSON: {0}")]
    Json(#[from] jsonc_parser::errors::ParseError),
    #[error("it is not TOML: line {0}: {1}")]
    Toml(usize, String),
    #[error("it has no servers under mcpServers, servers, mcp_servers, mcp or context_servers")]
    NoServers,
    #[error("none of its servers could be added")]
    NoneUsable,
    #[error(transparent)]
    Write(#[from] toml::ser::Error),
    #[error("config.toml would not be valid with them, and is unchanged: {0}")]
    Misfit(ConfigError),
}

#[derive(Default, Serialize)]
struct ImportReport {
    imported: Vec<String>,
    /// Those that config.toml already has, as they are.
    unchanged: Vec<String>,
    skipped: Vec<Remark>,
    warnings: Vec<Remark>,
}

#[derive(Serialize)]
struct Remark {
    name: String,
    message: String,
}

pub(super) fn import(home: &Home, file: &Path, json: bool) -> Result<(), Failure> {
    let failed = |source| Failure::Import { path: file.to_owned(), source };
    let found = foreign::servers(file).map_err(failed)?;
    home.create()?;
    let _importing = turnhouse_daemon::lock_config(home)?;
    let existing = configured(home)?;
    let mut added = BTreeMap::new();
    let mut report = ImportReport::default();
    for found in found {
        let name = usable_name(&found.name);
        let remark = |message: String| Remark { name: name.clone(), message };
        let earlier = existing.get(&name).or(added.get(&name));
        let is_taken = bundled::NAMES.contains(&&*name) || manifest::is_installed(home, &name);
        match entry::translate(home, &found) {
            Ok(it) if earlier.is_some_and(|earlier| is_same(earlier, &it.server)) => {
                report.unchanged.push(name);
            }
            Ok(_) if earlier.is_some() || is_taken => {
                report.skipped.push(remark(EntryError::NameTaken.to_string()));
            }
            Ok(Translation { server, warnings }) => {
                report.warnings.extend(warnings.into_iter().map(remark));
                added.insert(name.clone(), server);
                report.imported.push(name);
            }
            Err(why) => report.skipped.push(remark(why.to_string())),
        }
    }
    if !added.is_empty() {
        append(home, added).map_err(failed)?;
    }
    if json { terminal::json(&report) } else { print(home, &report) }?;
    let is_of_use = !report.imported.is_empty() || !report.unchanged.is_empty();
    if is_of_use { Ok(()) } else { Err(failed(ImportError::NoneUsable)) }
}

/// Whether two entries differ at most in their sandbox, which the user may well have changed since
/// the last import.
pub(super) fn is_same(earlier: &McpServer, now: &McpServer) -> bool {
    *earlier == McpServer { sandbox: earlier.sandbox.clone(), ..now.clone() }
}

/// Adds to the text, so that the user's comments, order and line endings stay.
fn append(home: &Home, servers: BTreeMap<String, McpServer>) -> Result<(), ImportError> {
    let entries = toml::to_string(&BTreeMap::from([("mcp", servers)]))?;
    let with_entries = |source: &str| {
        let gap = if source.is_empty() {
            ""
        } else if source.ends_with('\n') {
            "\n"
        } else {
            "\n\n"
        };
        Some(format!("{source}{gap}{entries}"))
    };
    rewrite_config(home, &this_user(), with_entries).map_err(ImportError::Misfit)
}

fn print(home: &Home, report: &ImportReport) -> io::Result<()> {
    for Remark { name, message } in &report.skipped {
        terminal::note(terminal::one_line(&format!("skipped {name}: {message}"), usize::MAX));
    }
    for Remark { name, message } in &report.warnings {
        terminal::note(terminal::one_line(&format!("warning: {name}: {message}"), usize::MAX));
    }
    for name in &report.unchanged {
        terminal::line(format!("{name} is there already"))?;
    }
    if !report.imported.is_empty() {
        let path = home.config_file();
        terminal::line(format!(
            "added to {}\nEach has only the files that its `sandbox` names there, and none runs until you grant it:",
            path.display()
        ))?;
    }
    for name in &report.imported {
        terminal::line(format!("  turnhouse trust grant {name}"))?;
    }
    Ok(())
}
