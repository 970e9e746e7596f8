//! Launching an extension from its folder.

use std::path::Path;

use turnhouse_gate::trust::{Grant, Sandbox};
use turnhouse_home::paths;
use turnhouse_process::{Program, new_scratch};

use super::{
    built,
    config::{ConfigSources, project_root},
    confine::{self, Subject},
    instance::Instance,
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
    instance: &Instance,
) -> Result<Invocation, Fault> {
    let Extension { id, context, .. } = extension;
    let Manifest { command, protocol, .. } = manifest;
    let home = &context.home;
    let workspace = instance.workspace();
    let folder = home.extension(id).canonicalize();
    let folder = folder.map_err(|source| Fault::spawn(command, source))?;
    let path = built::program(command, &folder).ok_or_else(|| Fault::NoProgram(command.clone()))?;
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
        env: &extension.environment(grant, &instance.brought),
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
    env.extend(built::variables(&folder, &greeting.data_dir));
    if !reaches_the_users_home(grant) {
        env.push(("HOME".into(), greeting.data_dir.display().to_string()));
    }
    let program = Program {
        path,
        args: manifest.args.iter().map(|arg| argument(arg, &folder, *protocol)).collect(),
        cwd: folder,
        env,
        sandbox,
        scratch: new_scratch(&home.scratch()),
        ..Program::default()
    };
    Ok(Invocation { program, greeting, secrets, urls: Vec::new() })
}

/// One that was given a path there has to find it by `~`. Any other needs a home that it can write.
fn reaches_the_users_home(grant: &Grant) -> bool {
    let Sandbox { read, write, .. } = &grant.access.sandbox;
    let mut granted = read.iter().chain(write).filter_map(|path| paths::expand(path));
    let home = std::env::home_dir().unwrap_or_default();
    grant.no_sandbox
        || granted.any(|path| {
            path.starts_with(&home)
                || path.starts_with(home.canonicalize().as_ref().unwrap_or(&home))
        })
}

/// No extension gets a variable that holds the key of another plugin's endpoint.
pub(super) fn check_no_foreign_keys(
    id: &str,
    manifest: &Manifest,
    settings: &Settings,
) -> Result<(), Fault> {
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
