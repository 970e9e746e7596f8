//! Launching an extension from its folder.

use std::path::Path;

use turnhouse_gate::trust::Grant;
use turnhouse_process::{Program, find_program, new_scratch};

use super::{
    config::{ConfigSources, project_root},
    confine::{self, Subject},
    invocation::{INHERITED, Invocation, greeting, inherit, interpreter_paths},
};
use crate::{
    discovery::manifest::Manifest,
    error::Fault,
    extension::Extension,
    settings::Settings,
    synaps::{Protocol, config_files::ConfigFiles},
};

pub(super) fn prepare(
    extension: &Extension,
    manifest: &Manifest,
    grant: &Grant,
    workspace: Option<&Path>,
) -> Result<Invocation, Fault> {
    let Extension { id, context, .. } = extension;
    let Manifest { command, protocol, .. } = manifest;
    let home = &context.home;
    let folder = home.extensions().join(id).canonicalize();
    let folder = folder.map_err(|source| Fault::spawn(command, source))?;
    let path = find_program(command, &folder).ok_or_else(|| Fault::NoProgram(command.clone()))?;
    let project = workspace.map(|workspace| project_root(workspace, &home.private_paths()));

    let sandbox = if grant.no_sandbox {
        None
    } else {
        let mut also_read = interpreter_paths(command, &folder);
        if grant.access.project {
            also_read.extend(project.map(Path::to_owned));
        }
        let subject = Subject { id, folder: Some(&folder), workspace, also_read };
        let policy = confine::policy(home, subject, grant);
        Some(policy.map_err(|source| Fault::Unconfinable { id: id.clone(), source })?)
    };

    check_no_foreign_keys(id, manifest, &context.settings.load())?;
    let mut greeting = greeting(extension, *protocol);
    let sources = ConfigSources {
        id,
        env: &extension.environment(grant),
        files: &ConfigFiles::of(home, id),
        table: &greeting.config,
        project: project.unwrap_or(&greeting.data_dir),
    };
    greeting.config = sources.resolve(manifest)?;
    greeting.plugin_root = Some(folder.clone());
    let secret_keys = manifest.config.iter().filter(|declared| declared.secret_env.is_some());
    let secrets = secret_keys
        .filter_map(|declared| greeting.config.get(&declared.key)?.as_str())
        .map(str::to_owned)
        .collect();

    let mut env = inherit(&INHERITED);
    // `__pycache__` is outside the digest, so Python must not load code from it.
    let pycache = greeting.data_dir.join("pycache");
    env.push(("PYTHONPYCACHEPREFIX".into(), pycache.display().to_string()));
    let program = Program {
        path,
        args: manifest.args.iter().map(|arg| argument(arg, &folder, *protocol)).collect(),
        cwd: folder,
        env,
        sandbox,
        scratch: new_scratch(&home.scratch()),
        ..Program::default()
    };
    Ok(Invocation { program, greeting, secrets })
}

/// No extension gets a variable that holds the key of another plugin's endpoint.
fn check_no_foreign_keys(id: &str, manifest: &Manifest, settings: &Settings) -> Result<(), Fault> {
    let others = settings.plugins.iter().filter(|(plugin, _)| *plugin != id);
    let mut keys = others.flat_map(|(_, other)| &other.key_variables);
    match keys.find(|name| manifest.access.secrets.contains(*name)) {
        Some(name) => Err(Fault::ForeignKey(name.clone())),
        None => Ok(()),
    }
}

/// Synaps makes an argument absolute if it names something in the extension's folder.
fn argument(arg: &str, folder: &Path, protocol: Protocol) -> String {
    let named = folder
        .join(arg)
        .canonicalize()
        .ok()
        .filter(|path| protocol == Protocol::V1 && !arg.is_empty() && path.starts_with(folder));
    named
        .and_then(|path| path.into_os_string().into_string().ok())
        .unwrap_or_else(|| arg.to_owned())
}
