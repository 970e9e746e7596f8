//! The systemd user units. These commands write and remove them, and leave `systemctl` to the user.

use std::{
    env, fs, io,
    num::NonZeroU16,
    path::{Path, PathBuf},
};

use clap::Subcommand;
use serde_json::json;
use turnhouse_home::{Home, HomeError, files};
use turnhouse_process::find_program;

use crate::{failure::Failure, ui::terminal};

const UNIT: &str = "turnhouse.service";
const GATEWAY_UNIT: &str = "turnhouse-gateway.service";
const HEADING: &str = "# Written by `turnhouse service install`.";
/// A service has none of the shell's variables, and these say where things are.
const KEPT: [&str; 4] = ["PATH", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "SSL_CERT_FILE"];

#[derive(Subcommand)]
pub(crate) enum ServiceCommand {
    /// Write a systemd user unit for this program and this home
    Install {
        /// Also write one that runs the gateway with the daemon, on this port
        #[arg(long, value_name = "PORT", num_args = 0..=1, default_missing_value = "4870")]
        gateway: Option<NonZeroU16>,
    },
    /// Remove those units
    Uninstall,
}

pub(crate) fn run(command: ServiceCommand, json: bool) -> Result<(), Failure> {
    let folder = units_folder()?;
    let [path, gateway_path] = [UNIT, GATEWAY_UNIT].map(|name| folder.join(name));
    let mut installed = Vec::new();
    for path in [&path, &gateway_path] {
        match fs::read(path) {
            Ok(old) if old.starts_with(HEADING.as_bytes()) => installed.push(path),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            _ if *path == gateway_path
                && !matches!(command, ServiceCommand::Install { gateway: Some(_) }) => {}
            _ => return Err(Failure::ForeignUnit(path.clone())),
        }
    }
    let text =
        match command {
            ServiceCommand::Install { gateway } => {
                let invocation = Invocation::of_this_program()?;
                let mut units = vec![(&path, "turnhouse", invocation.daemon_unit())];
                units.extend(gateway.map(|port| {
                    (&gateway_path, "turnhouse-gateway", invocation.gateway_unit(port))
                }));
                let (mut text, mut names) = (String::new(), String::new());
                for (path, name, unit) in units {
                    files::create_folder(&folder)
                        .and_then(|()| files::replace(path, unit.as_bytes()))
                        .map_err(|source| Failure::Create { folder: path.clone(), source })?;
                    text += &format!("wrote {}\n", path.display());
                    names += &format!(" {name}");
                }
                format!(
                    "{text}To run it now and at each login:\n  turnhouse stop\n  \
                 systemctl --user daemon-reload\n  systemctl --user enable --now{names}"
                )
            }
            ServiceCommand::Uninstall if installed.is_empty() => {
                format!("there is no {}", path.display())
            }
            ServiceCommand::Uninstall => {
                let mut text = String::new();
                for path in &installed {
                    fs::remove_file(path)?;
                    text += &format!("removed {}\n", path.display());
                }
                // The links that `systemctl enable` makes.
                let _ = fs::remove_file(folder.join("default.target.wants").join(UNIT));
                let _ = fs::remove_file(folder.join(format!("{UNIT}.wants")).join(GATEWAY_UNIT));
                text += "To end it now:\n";
                if installed.contains(&&gateway_path) {
                    text += "  systemctl --user stop turnhouse-gateway\n";
                }
                text + "  turnhouse stop\n  systemctl --user daemon-reload"
            }
        };
    let gateway = gateway_path.exists().then_some(&gateway_path);
    let mut report = json!({"unit": path, "installed": path.exists()});
    gateway.into_iter().for_each(|path| report["gateway_unit"] = json!(path));
    Ok(terminal::report(json, &report, text)?)
}

fn units_folder() -> Result<PathBuf, HomeError> {
    let base = directories::BaseDirs::new().ok_or(HomeError::NoHome)?;
    Ok(base.config_dir().join("systemd/user"))
}

/// How a unit starts this program on this home.
struct Invocation {
    program: String,
    /// Its `Environment=` lines.
    environment: String,
}

impl Invocation {
    fn of_this_program() -> Result<Self, Failure> {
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
        Ok(Self { program: escaped(&program)?, environment })
    }

    fn daemon_unit(&self) -> String {
        let Self { program, environment } = self;
        format!(
            r#"{HEADING} Make changes with `systemctl --user edit turnhouse`.
[Unit]
Description=Turnhouse, which runs language-model turns

[Service]
Type=notify
ExecStart="{program}" daemon
ExecReload=/bin/kill -HUP $MAINPID
Restart=on-failure
# The daemon stops its own sidecars, after its turns.
KillMode=mixed
# A command that the kernel kills for its memory must not take the daemon with it.
OOMPolicy=continue
{environment}
[Install]
WantedBy=default.target
"#
        )
    }

    fn gateway_unit(&self, port: NonZeroU16) -> String {
        let Self { program, environment } = self;
        format!(
            r#"{HEADING} Make changes with `systemctl --user edit turnhouse-gateway`.
[Unit]
Description=Turnhouse's gateway, which serves OpenAI's and Anthropic's APIs
# With the service gone, it would start a daemon of its own.
BindsTo={UNIT}
After={UNIT}

[Service]
ExecStart="{program}" gateway --port {port}
Restart=on-failure
{environment}
[Install]
WantedBy={UNIT}
"#
        )
    }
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
