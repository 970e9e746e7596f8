//! Where an install puts what it has built in an extension's folder, and how a launch finds that.

use std::{
    env,
    path::{Path, PathBuf},
};

use turnhouse_process::find_program;

/// Cargo installs into its `bin`.
pub const ROOT: &str = ".turnhouse";
pub const VENV: &str = ".turnhouse/venv";
const PROGRAMS: [&str; 3] = [".turnhouse/venv/bin", ".turnhouse/bin", "node_modules/.bin"];

/// The program that `command` means for the extension in `folder`: one that was built for it, or else as
/// [`find_program`] has it.
pub fn program(command: &str, folder: &Path) -> Option<PathBuf> {
    let built = |name: &str| {
        PROGRAMS[..2].iter().find_map(|bin| find_program(&format!("{bin}/{name}"), folder))
    };
    let name = command.rsplit('/').next()?;
    // Whichever Python it names, only this one has its dependencies.
    let own_python = is_python(command).then(|| built("python")).flatten();
    own_python
        .or_else(|| find_program(command, folder).filter(|_| command.contains('/')))
        .or_else(|| built(name))
        .or_else(|| find_program(command, folder))
        .or_else(|| (command == "python").then(|| find_program("python3", folder))?)
}

pub fn is_python(command: &str) -> bool {
    let name = command.rsplit('/').next().unwrap_or(command);
    name.strip_prefix("python")
        .is_some_and(|version| version.chars().all(|c| c.is_ascii_digit() || c == '.'))
}

/// The variables of a process that runs from `folder`, and keeps its data in `data`.
pub(super) fn variables(folder: &Path, data: &Path) -> [(String, String); 2] {
    let own = PROGRAMS.iter().map(|bin| folder.join(bin)).filter(|bin| bin.is_dir());
    let path = Vec::from_iter(own.map(|bin| bin.display().to_string()).chain(env::var("PATH")));
    // `__pycache__` is outside the digest, so Python must not load code from it.
    let pycache = data.join("pycache").display().to_string();
    [("PATH".into(), path.join(":")), ("PYTHONPYCACHEPREFIX".into(), pycache)]
}
