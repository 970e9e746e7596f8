//! A folder of the user's files of one kind, such as profiles.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use turnhouse_home::text;
pub(crate) use turnhouse_plugin::front_matter::Mistake;

const MAX_ENTRIES_SHOWN: usize = 64;

pub(crate) struct Shelf {
    /// What one of its files is called in an error.
    pub(crate) kind: &'static str,
    pub(crate) folder: PathBuf,
    pub(crate) extension: &'static str,
}

/// A file, as a model is told of it.
#[derive(Clone, PartialEq)]
pub struct ShelfEntry {
    pub name: String,
    pub description: String,
}

#[derive(Debug, thiserror::Error)]
pub enum LibraryError {
    #[error("there is no {kind} of that name in {}{}", folder.display(), among(names))]
    Unknown { kind: &'static str, folder: PathBuf, names: Vec<String> },
    #[error("cannot read {}: {source}", path.display())]
    Read { path: PathBuf, source: io::Error },
    #[error("{}, line {line}: {message}", path.display())]
    Invalid { path: PathBuf, line: usize, message: String },
}

impl Shelf {
    /// A name is looked for among the files' own, so it can never be a path.
    pub(crate) fn load<T>(
        &self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, Mistake>,
    ) -> Result<T, LibraryError> {
        let names = self.names();
        if !names.iter().any(|known| known == name) {
            let folder = self.folder.clone();
            return Err(LibraryError::Unknown { kind: self.kind, folder, names });
        }
        self.read(name, parse)
    }

    fn read<T>(
        &self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, Mistake>,
    ) -> Result<T, LibraryError> {
        let path = self.folder.join(format!("{name}.{}", self.extension));
        match text::read_settings(&path) {
            Ok(source) => parse(&source)
                .map_err(|Mistake { line, message }| LibraryError::Invalid { path, line, message }),
            Err(source) => Err(LibraryError::Read { path, source }),
        }
    }

    /// A faulty file is listed too, with no description, so that its use says what is wrong.
    pub(crate) fn entries(
        &self,
        describe: impl Fn(&str) -> Result<String, Mistake>,
    ) -> Vec<ShelfEntry> {
        let entry = |name: String| {
            let description = self.read(&name, &describe).unwrap_or_default();
            ShelfEntry { name, description }
        };
        self.names().into_iter().take(MAX_ENTRIES_SHOWN).map(entry).collect()
    }

    fn names(&self) -> Vec<String> {
        let name = |path: &Path| {
            let name = path.file_stem()?.to_str().filter(|name| !name.starts_with('.'))?;
            (path.extension()? == self.extension).then(|| name.to_owned())
        };
        let files = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let mut names: Vec<_> = files.filter_map(|file| name(&file.path())).collect();
        names.sort();
        names
    }
}

fn among(names: &[String]) -> String {
    match names {
        [] => ", which has none".into(),
        names => format!(", which has {}", names[..names.len().min(MAX_ENTRIES_SHOWN)].join(", ")),
    }
}
