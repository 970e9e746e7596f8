//! The kernel does not say what the sandbox denied, so this guesses from a command's output.

use std::path::Path;

use turnhouse_process::sandbox::looks_like_denial;

const LAST_BYTES: usize = 8192;

/// `denials` are those that the warden did see.
pub(super) fn for_denial(
    root: &Path,
    output: &str,
    failed: bool,
    denials: &[String],
) -> Option<String> {
    let end = &output[output.ceil_char_boundary(output.len().saturating_sub(LAST_BYTES))..];
    let repository_is_outside = || {
        root.join(".git").is_file()
            || root.ancestors().skip(1).any(|above| above.join(".git").exists())
    };
    // A command that succeeded may only be quoting the words; an error has them after a colon.
    let is_denial = |line: &str| {
        looks_like_denial(if failed {
            line
        } else {
            line.split_once(": ").map_or("", |(_, rest)| rest)
        })
    };
    let what = if end.contains("not a git repository") && repository_is_outside() {
        "hides this folder's repository, which is outside it, so do not make a new one".to_owned()
    } else if failed && !denials.is_empty() {
        format!("denied {}", denials.join(", "))
    } else if !end.lines().any(is_denial) {
        return None;
    } else if end.contains("multiprocessing") {
        "denied /dev/shm, which Python's multiprocessing writes".to_owned()
    } else {
        "may have denied something".to_owned()
    };
    Some(format!(
        "The sandbox {what}. Commands write only in the workspace and $TMPDIR, read only the system and \
         toolchains besides, and by default have no network. The user can allow more under [shell] in \
         config.toml: read = [\"PATH\"], write = [\"PATH\"], network = true."
    ))
}
