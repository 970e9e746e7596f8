//! Finding a program, and what it must read to run when it is not one of the system's.

use std::{
    collections::BTreeSet,
    env,
    fs::{self, File},
    io::Read,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

/// What a program needs from the folder above its `bin`. That folder itself is never given, since
/// it may be `~` or `~/.local`.
const BESIDE_BIN: [&str; 6] = ["bin", "lib", "lib64", "libexec", "ssl", "pyvenv.cfg"];
/// What is needed from the folder above the `shims` of pyenv and tools like it.
const BESIDE_SHIMS: [&str; 9] =
    ["shims", "bin", "lib", "libexec", "plugins", "pyenv.d", "version", "versions", "installs"];
const VERSION_FILES: [&str; 2] = [".python-version", ".tool-versions"];
/// Always included, since a wrapper script may start them by name, which its `#!` line does not
/// show.
const INTERPRETERS: [&str; 3] = ["python3", "python", "node"];
const MAX_PROGRAMS: usize = 32;

/// A command with a slash is relative to `cwd`. One without is looked for on this process's PATH.
pub fn find_program(command: &str, cwd: &Path) -> Option<PathBuf> {
    if command.contains('/') {
        return Some(cwd.join(command).components().collect())
            .filter(|path: &PathBuf| is_program(path));
    }
    let folders = env::var_os("PATH")?;
    let folders = env::split_paths(&folders).filter(|folder| folder.is_absolute());
    folders.map(|folder| folder.join(command)).find(|path| is_program(path))
}

/// The files and folders that a command needs: its own installation and its interpreter's, through
/// links, `#!` lines, `env`, venvs, shims and `node_modules`.
pub fn installation(command: &str, args: &[String], cwd: &Path) -> BTreeSet<PathBuf> {
    let commands = INTERPRETERS
        .into_iter()
        .chain(commands_started_by(command, args.iter().map(String::as_str)));
    let mut programs: Vec<_> = commands.filter_map(|command| find_program(command, cwd)).collect();
    let (mut seen, mut needed) = (BTreeSet::new(), BTreeSet::new());
    while let Some(program) = programs.pop() {
        if seen.len() == MAX_PROGRAMS || !is_program(&program) || !seen.insert(program.clone()) {
            continue;
        }
        if let Some((folder, prefix)) =
            program.parent().and_then(|folder| Some((folder, folder.parent()?)))
        {
            needed.extend(beside(folder));
            if folder.ends_with("bin") {
                programs.extend(venv_base(prefix));
            } else if folder.ends_with("shims") {
                needed.extend(
                    cwd.ancestors()
                        .skip(1)
                        .flat_map(|above| VERSION_FILES.map(|name| above.join(name))),
                );
            }
        }
        let packages = program.ancestors().filter(|above| above.ends_with("node_modules")).last();
        needed.extend(packages.map(Path::to_owned));
        programs.extend(program.canonicalize());
        programs.extend(interpreters_of(&program, cwd));
        needed.insert(program);
    }
    // A link that an extension ships, such as a `lib` beside its own `bin`, must not widen its reach.
    let is_inside_cwd = |path: &PathBuf| {
        path.starts_with(cwd)
            || path
                .parent()
                .and_then(|parent| parent.canonicalize().ok())
                .is_some_and(|parent| parent.starts_with(cwd))
    };
    needed
        .into_iter()
        .filter(|path| !is_inside_cwd(path))
        .filter_map(|path| path.canonicalize().ok())
        .collect()
}

/// What the programs in a folder on the PATH need from around it.
pub fn beside(folder: &Path) -> Vec<PathBuf> {
    let parts: &[_] = match folder.file_name().and_then(|name| name.to_str()) {
        Some("bin") => &BESIDE_BIN,
        Some("shims") => &BESIDE_SHIMS,
        _ => &[],
    };
    parts.iter().map(|part| folder.with_file_name(part)).collect()
}

/// The command, and the one that it starts if it is `env`.
fn commands_started_by<'a>(
    command: &'a str,
    mut args: impl Iterator<Item = &'a str>,
) -> impl Iterator<Item = &'a str> {
    let is_env = Path::new(command).ends_with("env");
    let inner = args.find(|arg| is_env && !arg.starts_with('-') && !arg.contains('='));
    [Some(command), inner].into_iter().flatten()
}

/// The programs that a script's `#!` line starts.
fn interpreters_of(script: &Path, cwd: &Path) -> Vec<PathBuf> {
    let start = start_of(script);
    let mut words = start
        .strip_prefix("#!")
        .and_then(|rest| rest.lines().next())
        .unwrap_or("")
        .split_whitespace();
    let commands = words.next().map(|command| commands_started_by(command, words));
    commands.into_iter().flatten().filter_map(|command| find_program(command, cwd)).collect()
}

/// The Python that a venv was made from, which a venv of copies does not link to.
fn venv_base(prefix: &Path) -> Option<PathBuf> {
    let settings = start_of(&prefix.join("pyvenv.cfg"));
    let home = settings
        .lines()
        .find_map(|line| line.strip_prefix("home")?.trim_start().strip_prefix('='))?;
    Some(Path::new(home.trim()).join("python3"))
}

fn start_of(path: &Path) -> String {
    let mut bytes = Vec::new();
    if path.is_file() {
        let _ = File::open(path).and_then(|file| file.take(4096).read_to_end(&mut bytes));
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

fn is_program(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|meta| meta.is_file() && meta.permissions().mode() & 0o111 != 0)
}
