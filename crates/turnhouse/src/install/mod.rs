//! The steps of `ext install`, in their order. None prints or asks: `commands::ext` does that between them.
//!
//! | Module | Its job |
//! |---|---|
//! | `origin` | Fetches a folder, an archive, a repository or a marketplace's entry, with `archive` and `git` |
//! | `files` | Checks what was fetched against the limits, and copies it |
//! | `build` | Builds its dependencies, in a sandbox, once the user has agreed |
//! | `trial` | Starts it beside the version that is in use |
//! | `versions` | Keeps the versions, and changes from one to another |

mod archive;
pub(crate) mod build;
pub(crate) mod files;
mod git;
pub(crate) mod origin;
pub(crate) mod trial;
pub(crate) mod versions;

use std::{io, path::PathBuf};

use turnhouse_plugin::PluginError;

/// For an archive, and for any plugin that has no program of its own.
const MAX_BYTES: u64 = 512 << 20;
const MAX_ENTRIES: usize = 50_000;

/// Why nothing was installed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum InstallError {
    #[error("git could not clone it: {0}")]
    Clone(String),
    #[error("that repository has no branch, tag or commit named {0}")]
    Revision(String),
    #[error("cannot download it: {0}")]
    Download(String),
    #[error("it is not a zip or tar archive that can be read: {0}")]
    Archive(io::Error),
    #[error("it is refused, since {} leads outside its folder", .0.display())]
    Outside(PathBuf),
    #[error("it is refused, since {} is neither a file, a folder nor a link", .0.display())]
    Special(PathBuf),
    #[error("it is refused, since it has more than the limit of 512 MiB")]
    TooLarge,
    #[error("it is refused, since it has more than the limit of 50,000 files")]
    TooMany,
    #[error("it has no folder {0}")]
    NoSubdir(String),
    #[error(
        "its marketplace gives a source of the kind `{0}`, and Turnhouse installs from folders, archives and git"
    )]
    SourceKind(String),
    #[error(
        "its build needs the program `{0}`, which is not on the PATH; install that, or pass --no-build"
    )]
    NoBuilder(String),
    #[error(
        "its build failed at `{step}`, with {how}; --no-build would take its files as they are. The end of its output:\n{output}"
    )]
    Build { step: String, how: String, output: String },
    #[error("its build changed what it runs or asks for, which is not what you agreed to")]
    ChangedByBuild,
    #[error("it does not work, so {outcome}: {why}")]
    Trial { outcome: &'static str, why: String },
    #[error(transparent)]
    Plugin(#[from] PluginError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Counts files against the limits.
#[derive(Default)]
struct Tally {
    bytes: u64,
    entries: usize,
}

impl Tally {
    fn add(&mut self, bytes: u64) -> Result<(), InstallError> {
        self.bytes = self.bytes.saturating_add(bytes);
        self.entries += 1;
        match self {
            Self { bytes, .. } if *bytes > MAX_BYTES => Err(InstallError::TooLarge),
            Self { entries, .. } if *entries > MAX_ENTRIES => Err(InstallError::TooMany),
            _ => Ok(()),
        }
    }
}
