//! `ext install` and `ext remove`. Nothing is changed, or run, before the user has agreed.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use clap::Args;
use serde_json::json;
use turnhouse_daemon::Records;
use turnhouse_gate::{ChangeError, audit::Role, trust};
use turnhouse_home::Home;
use turnhouse_host::{
    HostError,
    manifest::{self, ManifestError},
};

use super::tell_daemon;
use crate::{
    bundled,
    commands::{
        grant::{self, GrantOptions, Review, invalid},
        mcp,
        trust::warn_if_unrecorded,
    },
    extension_files::copy,
    failure::Failure,
    ui::terminal,
};

const NAMES_SHOWN: usize = 8;

#[derive(Args)]
pub(crate) struct InstallArgs {
    #[arg(value_name = "PATH|GIT_URL")]
    source: String,
    /// Its id; by default, the name of the folder or repository
    #[arg(long)]
    id: Option<String>,
    #[command(flatten)]
    options: GrantOptions,
}

pub(super) async fn install(home: &Home, args: InstallArgs, json: bool) -> Result<(), Failure> {
    let records = Records::open(home, bundled::NAMES, Role::Command)?;
    let source = Origin::parse(&args.source)?;
    let id = args.id.unwrap_or_else(|| source.name());
    manifest::check_id(home, &id, bundled::NAMES).map_err(invalid(&id))?;
    if !manifest::is_installed(home, &id) && mcp::is_configured(home, &id) {
        return Err(invalid(&id)(ManifestError::Clash).into());
    }

    // The files are staged beside their final place, so that a rename puts them there. The leading
    // dot keeps them out of listings.
    // Beside its place, so that it gets there by a rename; hidden, so that it is not listed.
    let staged = tempfile::Builder::new().prefix(".new-").tempdir_in(home.extensions())?;
    source.fetch(home, &id, staged.path())?;
    let place = home.extensions().join(&id);
    let is_update = place.exists();
    let changes = if is_update { changes(&place, staged.path(), &id).await } else { Vec::new() };
    let gate = &records.gate;
    let grant = Review {
        home,
        gate,
        id: &id,
        source: grant::Source::Folder(staged.path()),
        options: &args.options,
        changes,
    }
    .ask()
    .await?;

    let old = tempfile::Builder::new().prefix(".old-").tempdir_in(home.extensions())?;
    let old_place = old.path().join("files");
    if fs::symlink_metadata(&place).is_ok() {
        fs::rename(&place, &old_place)?;
    }
    // The files and the grant change together: if either step fails, the old files go back.
    let swap = async {
        fs::rename(staged.path(), &place)?;
        let granted = gate.grant(&id, grant.clone()).await;
        if granted.is_err() {
            let _ = fs::rename(&place, staged.path());
        }
        granted.map_err(Failure::from)
    };
    if let Err(failure) = swap.await {
        let _ = fs::rename(&old_place, &place);
        return Err(failure);
    }
    let text = format!("{} {id}", if is_update { "updated" } else { "installed" });
    terminal::report(json, &json!({"installed": id, "grant": grant}), text)?;
    tell_daemon(home, &id).await.map_or(Ok(()), Err)
}

pub(super) async fn remove(home: &Home, id: &str, purge: bool, json: bool) -> Result<(), Failure> {
    let records = Records::open(home, bundled::NAMES, Role::Command)?;
    let is_installed = manifest::is_installed(home, id);
    if !is_installed && mcp::is_configured(home, id) {
        return Err(Failure::Usage(format!(
            "{id} is an MCP server; run `turnhouse trust revoke {id}`, and delete [mcp.{id}] from {}",
            home.config_file().display()
        )));
    }
    match records.gate.revoke(id).await {
        Ok(recorded) => warn_if_unrecorded(recorded),
        Err(ChangeError::NotGranted(_)) if is_installed => {}
        Err(ChangeError::NotGranted(_)) if bundled::NAMES.contains(&id) => {
            return Err(Failure::Usage(format!(
                "{id} is bundled; `turnhouse trust disable {id}` switches it off"
            )));
        }
        Err(ChangeError::NotGranted(_)) => return Err(HostError::NoExtension(id.to_owned()).into()),
        Err(error) => return Err(error.into()),
    }
    tell_daemon(home, id).await;
    // If the folder is a link, this removes only the link.
    if is_installed {
        fs::remove_dir_all(home.extensions().join(id))?;
    }
    let data = home.extension_data(id);
    let memory = home.extension_memory(id);
    if purge && is_installed {
        if data.exists() {
            fs::remove_dir_all(&data)?;
        }
        if memory.exists() {
            fs::remove_file(&memory)?;
        }
    }
    let kept = if data.exists() {
        format!("; its data stays in {}", data.display())
    } else {
        String::new()
    };
    Ok(terminal::report(json, &json!({"removed": id}), format!("removed {id}{kept}"))?)
}

/// Where an extension is installed from.
enum Origin<'a> {
    Folder(PathBuf),
    Git(&'a str),
}

impl<'a> Origin<'a> {
    fn parse(typed: &'a str) -> Result<Self, Failure> {
        let path = Path::new(typed);
        let is_bare_repository = path.join("HEAD").is_file() && path.join("objects").is_dir();
        if path.is_dir() && !is_bare_repository {
            Ok(Self::Folder(path.canonicalize()?))
        } else if is_bare_repository || typed.contains(':') {
            Ok(Self::Git(typed))
        } else {
            Err(Failure::Usage(format!("{typed} is neither a folder nor a git URL")))
        }
    }

    /// The id that the extension gets if none is given.
    fn name(&self) -> String {
        match self {
            Self::Folder(path) => {
                path.file_name().unwrap_or_default().to_string_lossy().into_owned()
            }
            Self::Git(url) => {
                let path = url.trim_end_matches('/').trim_end_matches(".git").trim_end_matches('/');
                path.rsplit(['/', ':']).next().unwrap_or_default().to_owned()
            }
        }
    }

    fn fetch(&self, home: &Home, id: &str, into: &Path) -> Result<(), Failure> {
        match self {
            Self::Folder(folder) => {
                // Before the copy, which could be of a whole home folder named by mistake.
                manifest::Manifest::read(folder, id).map_err(invalid(id))?;
                copy(folder, into, &home.private_paths())
                    .map_err(|source| Failure::Copy { folder: folder.clone(), source })
            }
            Self::Git(url) => {
                let clone =
                    tempfile::Builder::new().prefix(".clone-").tempdir_in(home.extensions())?;
                let options = [
                    "-c",
                    "protocol.ext.allow=never",
                    "clone",
                    "--quiet",
                    "--depth",
                    "1",
                    "--",
                    url,
                ];
                let args: Vec<_> =
                    options.iter().map(AsRef::as_ref).chain([clone.path().as_os_str()]).collect();
                match turnhouse_process::run_in_foreground("git", &args) {
                    Ok(status) if status.success() => Ok(copy(clone.path(), into, &[])?),
                    Ok(_) => Err(Failure::Clone("check the URL, and your access to it".into())),
                    Err(error) => {
                        Err(Failure::Clone(format!("it cannot be run ({error}); install it")))
                    }
                }
            }
        }
    }
}

/// How an update differs from what is installed, as lines for the user who must agree to it.
async fn changes(old: &Path, new: &Path, id: &str) -> Vec<String> {
    let (Ok(before), Ok(after)) = (trust::digests(old).await, trust::digests(new).await) else {
        return vec!["the files cannot be compared with those that are installed".into()];
    };
    type Files = BTreeMap<PathBuf, Vec<u8>>;
    let only_in = |these: &Files, those: &Files| {
        these.keys().filter(|path| !those.contains_key(*path)).cloned().collect()
    };
    let edited =
        after.iter().filter(|(path, digest)| before.get(*path).is_some_and(|old| old != *digest));
    let edited = edited.map(|(path, _)| path.clone()).collect();
    let groups: [(_, Vec<PathBuf>); 3] = [
        ("changes", edited),
        ("adds", only_in(&after, &before)),
        ("removes", only_in(&before, &after)),
    ];
    let mut changes: Vec<_> = groups
        .into_iter()
        .filter(|(_, paths)| !paths.is_empty())
        .map(|(verb, paths)| {
            let names: Vec<_> =
                paths.iter().take(NAMES_SHOWN).map(|path| path.display().to_string()).collect();
            let more = match paths.len().saturating_sub(NAMES_SHOWN) {
                0 => String::new(),
                count => format!(" and {count} more"),
            };
            format!("{verb} {}{more}", names.join(", "))
        })
        .collect();
    let command = |folder| {
        manifest::Manifest::read(folder, id)
            .ok()
            .map(|manifest| [vec![manifest.command], manifest.args].concat())
    };
    if let Some(was) = command(old).filter(|was| Some(was) != command(new).as_ref()) {
        changes.push(format!("changes the command, which was: {}", was.join(" ")));
    }
    if changes.is_empty() { vec!["changes no file".into()] } else { changes }
}
