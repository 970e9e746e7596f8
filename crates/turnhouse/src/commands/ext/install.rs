//! `ext install`: its arguments, the extension's id, and `--dry-run`.

use clap::Args;
use serde_json::{Value, json};
use turnhouse_gate::trust::Network;
use turnhouse_home::Home;
use turnhouse_host::manifest::{self, Manifest, ManifestError};

use super::installation::{Installation, activate, missing_program};
use crate::{
    bundled,
    check::parse_setting,
    commands::{
        grant::{self, GrantOptions},
        parts::Parts,
    },
    failure::{Failure, invalid_manifest},
    install::{
        build::{self, Build},
        origin::{Fetched, Origin},
        versions::Versions,
    },
    mcp_servers, records,
    ui::terminal,
};

#[derive(Args)]
pub(crate) struct InstallArgs {
    /// A folder, an archive, a git URL or a marketplace; or `secret-guard`
    source: String,
    /// The branch, tag or commit of a git repository
    #[arg(long = "ref", value_name = "REF")]
    revision: Option<String>,
    /// The folder in the source that holds it
    #[arg(long, value_name = "DIR")]
    subdir: Option<String>,
    /// Which of a marketplace's plugins
    #[arg(long, value_name = "NAME")]
    plugin: Option<String>,
    /// Its id; by default, its own name or that of its folder
    #[arg(long)]
    id: Option<String>,
    /// Set one of its config keys in config.toml; may be repeated. A value that is not JSON is a string
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_setting)]
    config: Vec<(String, Value)>,
    /// Take its files as they are, and build nothing
    #[arg(long)]
    no_build: bool,
    /// List its parts, and start and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    options: GrantOptions,
}

pub(super) async fn install(home: &Home, args: InstallArgs, json: bool) -> Result<(), Failure> {
    let InstallArgs { source, revision, subdir, plugin, id, config, no_build, dry_run, options } =
        args;
    let mut origin = Origin::new(&source, revision, subdir, plugin)?;
    if dry_run {
        return list_parts(home, origin, id, json).await;
    }
    let records = records::open(home)?;
    let gate = &records.gate;
    let versions = &Versions::lock(home, gate)?;
    let fetched = origin.fetch(&versions.scratch()?, id.as_deref()).await?;
    let id = &checked_id(home, id, &fetched)?;
    let verb = if manifest::is_installed(home, id) { "updated" } else { "installed" };
    let config = config.into_iter().collect();
    let installation =
        Installation { home, gate, versions, id, options, config, skips_build: no_build };
    let grant = installation.run(origin, fetched, None).await?;
    terminal::report(json, &json!({"installed": id, "grant": grant}), format!("{verb} {id}"))?;
    activate(home, id).await;
    Ok(())
}

async fn list_parts(
    home: &Home,
    mut origin: Origin,
    id: Option<String>,
    json: bool,
) -> Result<(), Failure> {
    let scratch = tempfile::tempdir()?;
    let fetched = origin.fetch(scratch.path(), id.as_deref()).await?;
    let id = &checked_id(home, id, &fetched)?;
    let staged = tempfile::tempdir()?;
    let folder = &staged.path().canonicalize()?;
    fetched.stage(home, id, folder)?;
    let manifest = Manifest::read(folder, id).map_err(invalid_manifest(id))?;
    let build = Build::plan(
        folder,
        &manifest,
        manifest.setup().map_err(invalid_manifest(id))?,
        &Network::default(),
    );
    let mut parts = Parts::of(home, id, folder, &manifest);
    if build.is_empty() {
        build::mark_programs(folder, &manifest);
        parts.unsupported.extend(missing_program(folder, &manifest).map(|it| {
            format!("it cannot be installed without the program `{it}`, which is not here")
        }));
    }
    let lines = parts.lines(None).into_iter().chain(grant::describe_servers(&manifest));
    let lines = lines.chain(build.steps().map(|step| ("builds", step))).chain(parts.left_out());
    let text =
        lines.fold(id.clone(), |text, (label, line)| text + "\n" + &terminal::field(label, &line));
    Ok(terminal::report(json, &parts, text)?)
}

fn checked_id(home: &Home, given: Option<String>, fetched: &Fetched) -> Result<String, Failure> {
    let id = given.unwrap_or_else(|| fetched.id());
    manifest::check_id(home, &id, bundled::NAMES).map_err(invalid_manifest(&id))?;
    if !manifest::is_installed(home, &id) && mcp_servers::is_configured(home, &id) {
        return Err(invalid_manifest(&id)(ManifestError::Clash).into());
    }
    Ok(id)
}
