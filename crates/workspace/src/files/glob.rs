//! A glob, however a model spells it.

use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::error::OperationError;

/// It has a `.gitignore`'s syntax, and matches if any of its readings does: from the folder that is walked
/// or from the workspace's root, and with brackets as a class or as themselves.
pub(super) struct Glob {
    readings: Vec<(PathBuf, Gitignore)>,
    /// It began with `!`.
    is_negated: bool,
}

impl Glob {
    pub(super) fn new(written: &str, start: &Path, root: &Path) -> Result<Self, OperationError> {
        let (is_negated, glob) =
            written.trim().strip_prefix('!').map_or((false, written.trim()), |it| (true, it));
        let glob = anchored(glob, root)?;
        let literal = glob.replace('[', r"\[").replace(']', r"\]");
        let build = |glob: &str| {
            // At the start of a line, that would begin a comment.
            let glob = if glob.starts_with('#') { format!(r"\{glob}") } else { glob.to_owned() };
            GitignoreBuilder::new("").add_line(None, &glob)?.build()
        };
        let spellings = match (build(&glob), build(&literal)) {
            (Err(error), Err(_)) => return Err(error.into()),
            (one, other) => Vec::from_iter(one.into_iter().chain(other)),
        };
        let readings = [start, root]
            .into_iter()
            .flat_map(|from| spellings.iter().map(|it| (from.to_owned(), it.clone())));
        Ok(Self { readings: readings.collect(), is_negated })
    }

    pub(super) fn matches(&self, file: &Path) -> bool {
        self.any(file, |glob, path| glob.matched(path, false).is_ignore()) != self.is_negated
    }

    /// Whether it would, if one that names a folder stood for all that is beneath that.
    pub(super) fn matches_beneath(&self, file: &Path) -> bool {
        self.any(file, |glob, path| glob.matched_path_or_any_parents(path, false).is_ignore())
            != self.is_negated
    }

    fn any(&self, file: &Path, test: impl Fn(&Gitignore, &Path) -> bool) -> bool {
        self.readings
            .iter()
            .any(|(from, glob)| file.strip_prefix(from).is_ok_and(|it| test(glob, it)))
    }
}

/// Without the root's path or a `./` in front, for which it gets a `/`.
fn anchored(glob: &str, root: &Path) -> Result<String, OperationError> {
    let path = Path::new(glob);
    let leaves = path.iter().any(|part| part == "..") || glob.starts_with("~/");
    let inside = path.strip_prefix(root).ok();
    // `/src/*` is a `.gitignore`'s way to anchor one.
    let first = path.iter().nth(1).filter(|_| path.is_absolute() && inside.is_none());
    if leaves || first.is_some_and(|it| !root.join(it).exists() && Path::new("/").join(it).exists())
    {
        return Err(OperationError::GlobOutside);
    }
    let parts = inside.unwrap_or(path).iter().filter(|part| *part != "." && *part != "/");
    let plain = Vec::from_iter(parts.map(|part| part.to_string_lossy())).join("/");
    Ok(match &*plain {
        "" => "**".into(),
        _ if path.is_absolute() || glob.starts_with("./") => format!("/{plain}"),
        _ => plain,
    })
}
