//! The steps that `ext install` and `ext update` share: stage, ask, build, try, and switch. Nothing is run
//! before the user has agreed, and nothing counts before it has been tried.

use std::{path::Path, sync::Arc};

use serde_json::{Map, Value};
use turnhouse_daemon::{edit_config, subtable};
use turnhouse_gate::{
    Gate,
    audit::this_user,
    trust::{self, Grant, Pin},
};
use turnhouse_home::{Home, paths};
use turnhouse_host::{
    Fault, HostError, built,
    manifest::{self, Manifest, Runs},
    terms,
};

use super::{changes::changes, tell_daemon};
use crate::{
    commands::grant::{GrantOptions, Grantee, Proposal, Review},
    failure::{Failure, invalid_manifest},
    install::{
        InstallError,
        build::{self, Build},
        origin::{Fetched, Origin},
        trial::Trial,
        versions::{Receipt, Versions},
    },
    ui::terminal,
};

/// One version on its way in.
pub(super) struct Installation<'a> {
    pub(super) home: &'a Home,
    pub(super) gate: &'a Arc<Gate>,
    pub(super) versions: &'a Versions<'a>,
    pub(super) id: &'a str,
    pub(super) options: GrantOptions,
    pub(super) config: Map<String, Value>,
    pub(super) skips_build: bool,
}

impl Installation<'_> {
    /// Gives the new grant. None, with nothing done, if the fetched files have the digest `unless`.
    pub(super) async fn run(
        mut self,
        origin: Origin,
        fetched: Fetched,
        unless: Option<&str>,
    ) -> Result<Option<Grant>, Failure> {
        let Self { home, gate, versions, id, skips_build, .. } = self;
        let folder = &versions.new_version(id)?;
        fetched.stage(home, id, folder)?;
        let manifest = Manifest::read(folder, id).map_err(invalid_manifest(id))?;
        build::mark_programs(folder, &manifest);
        let digest = trust::digest(folder).await;
        // A folder that cannot be pinned can still be installed without.
        let digest = if self.options.unpinned { digest.unwrap_or_default() } else { digest? };
        if !digest.is_empty() && unless == Some(&digest) {
            return Ok(None);
        }
        self.check_config(&manifest)?;
        self.allow_chosen_paths(&manifest)?;
        let grantee = Grantee::Folder(folder);
        let mut proposal =
            Review { home, gate, id, grantee, options: &self.options }.propose().await?;
        let source =
            trust::Source { version: manifest.contents.about.version.clone(), ..fetched.source };
        let build = self.complete(&mut proposal, folder, &source).await?;
        proposal.ask(&self.options)?;

        let Proposal { mut grant, manifest, .. } = proposal;
        grant.source = Some(source.clone());
        if !build.is_empty() {
            build
                .run(home, gate, id, (folder, &versions.scratch()?), |step| {
                    terminal::note(format!("building: {step}"))
                })
                .await?;
            pin_what_was_built(id, folder, &manifest, &mut grant).await?;
        }
        if manifest.runs != Runs::Nothing {
            terminal::note(format!("trying {id}"));
            self.try_out(folder, &grant).await?;
        }
        self.save_config()?;
        Ok(Some(
            versions
                .switch_to(id, folder, &Receipt { origin, source, digest, skips_build }, grant)
                .await?,
        ))
    }

    /// Each value has to fit in config.toml, and a bundle is sent only the settings that it declares.
    fn check_config(&self, manifest: &Manifest) -> Result<(), Failure> {
        if let Some((key, _)) =
            self.config.iter().find(|(_, it)| toml::Value::try_from(it).is_err())
        {
            return Err(Failure::Usage(format!(
                "config.toml cannot hold the value of `{key}`; give one with no null in it"
            )));
        }
        let declared = Vec::from_iter(manifest.contents.settings.iter().map(|it| &*it.key));
        match self.config.keys().find(|key| !declared.contains(&key.as_str())) {
            Some(key) if manifest.runs != Runs::Program => {
                let others = if declared.is_empty() { "none".into() } else { declared.join(", ") };
                Err(Failure::Usage(format!("it has no setting `{key}`; it has {others}")))
            }
            _ => Ok(()),
        }
    }

    /// A bundle's setting that is a path is of no use unless its sandbox has that path.
    fn allow_chosen_paths(&mut self, manifest: &Manifest) -> Result<(), Failure> {
        let configured = turnhouse_daemon::host_settings(self.home)?
            .plugins
            .remove(self.id)
            .unwrap_or_default()
            .config;
        for setting in manifest.contents.settings.iter().filter(|setting| setting.is_path) {
            let mut saved = configured.get(&setting.key).cloned();
            let Some(value) = self.config.get_mut(&setting.key).or(saved.as_mut()) else {
                continue;
            };
            for path in match value {
                Value::Array(paths) => &mut paths[..],
                path => std::slice::from_mut(path),
            } {
                let written = path.as_str().unwrap_or_default();
                let missing = |_| {
                    Failure::Usage(format!(
                        "its setting `{}` must be a file or folder that exists",
                        setting.key
                    ))
                };
                let real =
                    paths::as_typed(written).canonicalize().map_err(missing)?.display().to_string();
                self.options.read.extend((!self.options.no_sandbox).then(|| real.clone()));
                *path = real.into();
            }
        }
        Ok(())
    }

    /// Adds what only an install knows to what the user is shown, and gives the build that they agree to with that.
    async fn complete(
        &self,
        proposal: &mut Proposal,
        folder: &Path,
        source: &trust::Source,
    ) -> Result<Build, Failure> {
        let Self { home, id, .. } = self;
        let Proposal { manifest, grant, terms, .. } = proposal;
        let build = match self.skips_build {
            true => Build::default(),
            false => Build::plan(
                folder,
                manifest,
                manifest.setup().map_err(invalid_manifest(id))?,
                &grant.added.network,
            ),
        };
        if let Some(program) = missing_program(folder, manifest).filter(|_| build.is_empty()) {
            let why = format!(
                "it needs the program `{program}`, which is not executable or not on the PATH"
            );
            return Err(InstallError::Trial { outcome: self.outcome(), why }.into());
        }
        terms.insert(0, ("from", terms::describe_source(source)));
        terms.extend(build.steps().map(|step| ("builds", step)));
        terms.extend(
            (!build.is_empty())
                .then(|| ("building", format!("has none of your files, and {}", build.reach()))),
        );
        if manifest::is_installed(home, id) {
            let was = Receipt::of(home, id).map(|it| it.source).filter(|was| was != source);
            let version = |was: &trust::Source| {
                was.version.as_ref().map(|it| format!("version {it} ")).unwrap_or_default()
            };
            terms.extend(was.map(|was| {
                (
                    "update",
                    format!("replaces {}from {}", version(&was), terms::describe_source(&was)),
                )
            }));
            terms.extend(
                changes(&home.extension(id), folder, id)
                    .await
                    .into_iter()
                    .map(|change| ("update", change)),
            );
        }
        Ok(build)
    }

    async fn try_out(&self, folder: &Path, grant: &Grant) -> Result<(), Failure> {
        let Self { home, gate, versions, id, config, .. } = self;
        let Err(error) =
            Trial { id, folder, grant, config }.run(home, gate, &versions.scratch()?).await?
        else {
            return Ok(());
        };
        match &error {
            HostError::Refused(_) => Err(error.into()),
            // That is for the user to supply, and until then nothing else is the worse for it.
            HostError::Sidecar { fault: Fault::ConfigMissing { .. } | Fault::Unset(_), .. }
                if !terms::is_guard(grant) && !manifest::is_installed(home, id) =>
            {
                terminal::note(format!("warning: it has not been tried, since {error}"));
                Ok(())
            }
            _ => Err(InstallError::Trial {
                outcome: self.outcome(),
                why: Failure::Turn(error.into()).to_string(),
            }
            .into()),
        }
    }

    fn outcome(&self) -> &'static str {
        if manifest::is_installed(self.home, self.id) {
            "the installed version stays"
        } else {
            "it is not installed"
        }
    }

    fn save_config(&self) -> Result<(), Failure> {
        if self.config.is_empty() {
            return Ok(());
        }
        Ok(edit_config(self.home, &this_user(), |document| {
            let table = ["extensions", self.id, "config"]
                .into_iter()
                .try_fold(document.as_table_mut() as _, subtable)?;
            for (key, value) in &self.config {
                let written = toml::Value::try_from(value).ok()?.to_string();
                table.insert(key, toml_edit::value(written.parse::<toml_edit::Value>().ok()?));
            }
            Some(())
        })?)
    }
}

/// The build could write the manifest too, so that is held to what the user was shown.
async fn pin_what_was_built(
    id: &str,
    folder: &Path,
    shown: &Manifest,
    grant: &mut Grant,
) -> Result<(), Failure> {
    let built = Manifest::read(folder, id).map_err(invalid_manifest(id))?;
    let what_runs = |it: &Manifest| {
        (
            it.programs(),
            it.servers(),
            it.contents.hooks.clone(),
            it.contents.texts.clone(),
            it.access.clone(),
        )
    };
    if what_runs(&built) != what_runs(shown) {
        return Err(InstallError::ChangedByBuild.into());
    }
    if grant.digest != Pin::Unpinned {
        grant.digest = Pin::Digest(trust::digest(folder).await?);
    }
    Ok(())
}

/// The first program that an extension or one of its servers is started with, and that cannot be found.
pub(super) fn missing_program(folder: &Path, manifest: &Manifest) -> Option<String> {
    let own = (manifest.runs == Runs::Program).then(|| manifest.command.clone());
    let mut commands =
        own.into_iter().chain(manifest.servers().into_values().filter_map(|it| it.command));
    commands.find(|command| !command.contains("${") && built::program(command, folder).is_none())
}

/// Has a running daemon take on the new version. That has passed its trial, so a failure now is one that the user
/// can mend, such as a missing sign-in.
pub(super) async fn activate(home: &Home, id: &str) {
    if let Some(failure) = tell_daemon(home, id).await {
        terminal::note(format!("warning: {failure}"));
    }
}
