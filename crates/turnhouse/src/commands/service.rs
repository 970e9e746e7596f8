//! The systemd user unit. These commands write and remove it, and leave `systemctl` to the user.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
};

use clap::Subcommand;
use serde_json::json;
use turnhouse_home::{Home, HomeError, files};
use turnhouse_process::find_program;

use crate::{failure::Failure, ui::terminal};

const UNIT: &str = "turnhouse.service";
const HEADING: &str = "# Written by `turnhouse service install`.";
/// A service has none of the shell's variables, and these say where things are.
const KEPT: [&str; 4] = ["PATH", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "SSL_CERT_FILE"];

#[derive(Subcommand)]
pub(crate) enum ServiceCommand {
    /// Write a systemd user unit for this program and this home
    Install,
    /// Remove that unit
    Uninstall,
}

pub(crate) fn run(command: ServiceCommand, json: bool) -> Result<(), Failure> {
    let folder = units_folder()?;
    let path = folder.join(UNIT);
    let is_installed = match fs::read(&path) {
        Ok(old) if old.starts_with(HEADING.as_bytes()) => true,
        Err(error) if error.kind() == io::ErrorKind::NotFound => false,
        _ => return Err(Failure::ForeignUnit(path)),
    };
    let text = match command {
        ServiceCommand::Install => {
            let unit = unit()?;
            files::create_folder(&folder)
                .and_then(|()| files::replace(&path, unit.as_bytes()))
                .map_err(|source| Failure::Create { folder: path.clone(), source })?;
            format!(
                "wrote {}\nTo run it now and at each login:\n  turnhouse stop\n  \
                 systemctl --user daemon-reload\n  systemctl --user enable --now turnhouse",
                path.display()
            )
        }
        ServiceCommand::Uninstall if is_installed => {
            fs::remove_file(&path)?;
            // The link that `systemctl enable` makes.
            let _ = fs::remove_file(folder.join("default.target.wants").join(UNIT));
            format!(
                "removed {}\nTo end it now:\n  turnhouse stop\n  systemctl --user daemon-reload",
                path.display()
            )
        }
        ServiceCommand::Uninstall => format!("there is no {}", path.display()),
    };
    Ok(terminal::report(json, &json!({"unit": path, "installed": path.exists()}), text)?)
}

fn units_folder() -> Result<PathBuf, HomeError> {
    let base = directories::BaseDirs::new().ok_or(HomeError::NoHome)?;
    Ok(base.config_dir().join("systemd/user"))
}

fn unit() -> Result<String, Failure> {
    let kept = KEPT.into_iter().filter_map(|name| Some((name, env::var_os(name)?.into())));
    let mut environment = String::new();
    for (name, value) in kept.chain(Home::variables()?) {
        environment += &format!("Environment=\"{name}={}\"\n", escaped(&value)?);
    }
    let program = program()?;
    if program.to_string_lossy().contains(['"', '\'', '\\']) {
        let why = "systemd cannot start a program with a quote or a backslash in its path";
        return Err(Failure::Usage(format!("{why}; move {}", program.display())));
    }
    Ok(format!(
        r#"{HEADING} Make changes with `systemctl --user edit turnhouse`.
[Unit]
Description=Turnhouse, which runs language-model turns

[Service]
Type=notify
ExecStart="{}" daemon
ExecReload=/bin/kill -HUP $MAINPID
Restart=on-failure
# The daemon stops its own sidecars, after its turns.
KillMode=mixed
# A command that the kernel kills for its memory must not take the daemon with it.
OOMPolicy=continue
{environment}
[Install]
WantedBy=default.target
"#,
        escaped(&program)?
    ))
}

/// The path by which this program was started, with links left unresolved: an upgrade may point a
/// link somewhere else.
fn program() -> io::Result<PathBuf> {
    let (real, folder) = (env::current_exe()?, env::current_dir()?);
    let typed = env::args_os().next().and_then(|it| find_program(it.to_str()?, &folder));
    Ok(typed.filter(|path| path.canonicalize().is_ok_and(|path| path == real)).unwrap_or(real))
}

/// A value as it must stand between double quotes in a unit.
fn escaped(value: &Path) -> Result<String, Failure> {
    let text = value.to_str().filter(|text| !text.contains(char::is_control)).ok_or_else(|| {
        Failure::Usage(format!("a unit cannot hold {value:?}, which is not plain text"))
    })?;
    Ok(text.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%"))
}
