//! Saying what the sandbox has denied a command.
//!
//! The warden and the proxy know what they deny. The kernel does not tell of a file, so those are found
//! in the command's errors, and named only if the policy really forbids them.

use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};
use turnhouse_process::{
    has_private_devices,
    sandbox::{Policy, SHARED_MEMORY, TERMINALS, looks_like_denial},
};

use crate::repository::repository_top;

/// An error is looked for in this much of each end of the output.
const END_BYTES: usize = 32 * 1024;
const MAX_NAMED: usize = 8;
/// These errors name no path.
const OF_SHARED_MEMORY: [&str; 4] = [SHARED_MEMORY, "SemLock", "shm_open", "sem_open"];
const ADVICE: &str = "The user can allow more under [shell] in config.toml: read = [\"PATH\"], \
                      write = [\"PATH\"], network = [\"HOST:PORT\"].";

const READ_ONLY_ADVICE: &str =
    "A read_only command writes nothing but $TMPDIR, has no network, and reads no secret file.";

/// `seen` are the denials that the warden and the proxy have reported.
pub(super) fn note(
    policy: &Policy,
    root: &Path,
    output: &str,
    failed: bool,
    mut seen: Vec<String>,
) -> Option<String> {
    let mut is_unexplained = false;
    for line in errors(output) {
        match path_in(line, root) {
            Some(path) => {
                seen.extend(denied_file(policy, &path).filter(|what| !seen.contains(what)))
            }
            None => is_unexplained = failed,
        }
    }
    seen.extend(wanted_device(policy, output).map(|device| format!("access to {device}")));
    if seen.len() > MAX_NAMED {
        seen.splice(MAX_NAMED.., ["and more".to_owned()]);
    }
    let hides_repository =
        || root.join(".git").is_file() || root.parent().and_then(repository_top).is_some();
    let what = if !seen.is_empty() {
        format!("denied {}", seen.join("; "))
    } else if output.contains("not a git repository") && hides_repository() {
        "hides this folder's repository, which is outside it, so do not make a new one".to_owned()
    } else if is_unexplained {
        let usual = ": commands write only in the workspace and $TMPDIR";
        format!("may have denied something{}", if policy.guards_times { "" } else { usual })
    } else {
        return None;
    };
    let advice = if policy.guards_times { READ_ONLY_ADVICE } else { ADVICE };
    Some(format!("The sandbox {what}. {advice}"))
}

/// The device that a command has failed for want of, where it cannot be given one of its own.
pub(super) fn wanted_device(policy: &Policy, output: &str) -> Option<&'static str> {
    if has_private_devices() || errors(output).next().is_none() {
        return None;
    }
    let is_named = |words: &&str| ends(output).iter().any(|end| end.contains(words));
    let wanted = [(SHARED_MEMORY, &OF_SHARED_MEMORY[..]), (TERMINALS, &[TERMINALS])];
    let is_wanted = |(device, words): &(&str, &[&str])| {
        words.iter().any(is_named) && !policy.may_write(device.as_ref())
    };
    wanted.into_iter().find(is_wanted).map(|(device, _)| device)
}

fn ends(output: &str) -> [&str; 2] {
    let (head, rest) = output.split_at(output.floor_char_boundary(END_BYTES));
    [head, &rest[rest.ceil_char_boundary(rest.len().saturating_sub(END_BYTES))..]]
}

fn errors(output: &str) -> impl Iterator<Item = &str> {
    ends(output).into_iter().flat_map(str::lines).filter(|line| looks_like_denial(line))
}

/// The last, since the first may be the program's own. A quoted one may have spaces.
fn path_in(line: &str, root: &Path) -> Option<PathBuf> {
    let is_path = |word: &&str| {
        word.starts_with('/') && !word.starts_with("//")
            || word.starts_with("./")
            || word.starts_with("..")
    };
    let quoted = line.split(['\'', '"', '‘', '’', '`']).skip(1).step_by(2).filter(is_path).last();
    let bare = || line.split([' ', ':', ',', '(', ')']).rfind(is_path);
    // Git names a file from the top of its repository.
    let of_git =
        || Some(repository_top(root)?.join(line.split_once(": unable to ")?.1.split('\'').nth(1)?));
    let path = quoted.or_else(bare).map(|path| root.join(path)).or_else(of_git)?;
    // It may be one that the command was about to make.
    path.ancestors().find_map(|part| {
        Some(part.canonicalize().ok()?.join(path.strip_prefix(part).ok()?).components().collect())
    })
}

/// None if the policy allows it, or if the user could not have used it either.
fn denied_file(policy: &Policy, path: &Path) -> Option<String> {
    let existing = path.ancestors().find(|part| part.exists())?;
    let could = |mode| access(existing, mode).is_ok();
    let is_device = [SHARED_MEMORY, TERMINALS].iter().any(|device| path.starts_with(device));
    if is_device || policy.may_write(path) {
        None
    } else if existing == path && !policy.may_read(path) {
        could(Access::READ_OK).then(|| format!("access to {}", path.display()))
    } else {
        could(Access::WRITE_OK).then(|| format!("writing {}", path.display()))
    }
}
