//! The user's agent profiles and workflows. Each is read when it is used, so an edit needs no restart.

use std::{
    fmt::Display,
    fs, io,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};
use turnhouse_home::{Home, text};

use crate::workflow;

const MAX_ENTRIES_SHOWN: usize = 64;
const MAX_DESCRIPTION_BYTES: usize = 300;

pub struct Library {
    pub(crate) profiles: Shelf,
    pub(crate) workflows: Shelf,
}

/// A folder of files of one kind.
pub(crate) struct Shelf {
    kind: &'static str,
    folder: PathBuf,
    extension: &'static str,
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

pub(crate) struct Mistake {
    line: usize,
    message: String,
}

/// What a model may choose from.
#[derive(Default, PartialEq)]
pub(crate) struct Index {
    pub(crate) profiles: Vec<Entry>,
    pub(crate) workflows: Vec<Entry>,
}

#[derive(PartialEq)]
pub(crate) struct Entry {
    name: String,
    description: String,
}

impl Library {
    pub fn new(home: &Home) -> Self {
        Self {
            profiles: Shelf { kind: "profile", folder: home.agents(), extension: "md" },
            workflows: Shelf { kind: "workflow", folder: home.workflows(), extension: "toml" },
        }
    }

    /// A faulty file is listed too, so that its use says what is wrong.
    pub(crate) fn index(&self) -> Index {
        Index {
            profiles: self.profiles.entries(|name| Ok(self.profile(name)?.description)),
            workflows: self
                .workflows
                .entries(|name| self.workflows.load(name, workflow::description)),
        }
    }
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
            return Err(LibraryError::Unknown {
                kind: self.kind,
                folder: self.folder.clone(),
                names,
            });
        }
        let path = self.folder.join(format!("{name}.{}", self.extension));
        match text::read_settings(&path) {
            Ok(source) => parse(&source)
                .map_err(|Mistake { line, message }| LibraryError::Invalid { path, line, message }),
            Err(source) => Err(LibraryError::Read { path, source }),
        }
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

    fn entries(&self, describe: impl Fn(&str) -> Result<String, LibraryError>) -> Vec<Entry> {
        let entry = |name: String| Entry { description: describe(&name).unwrap_or_default(), name };
        self.names().into_iter().take(MAX_ENTRIES_SHOWN).map(entry).collect()
    }
}

impl Mistake {
    pub(crate) fn new(line: usize, message: impl Display) -> Self {
        Self { line, message: message.to_string() }
    }
}

/// The schema of a tool's field that names one of these.
pub(crate) fn choice(entries: &[Entry]) -> Value {
    let line = |Entry { name, description }: &Entry| match text::cut(
        description.trim(),
        MAX_DESCRIPTION_BYTES,
    ) {
        "" => format!("\n{name}"),
        description => format!("\n{name}: {description}"),
    };
    let description = match entries {
        [] => "There are none".to_owned(),
        entries => format!("One of:{}", String::from_iter(entries.iter().map(line))),
    };
    json!({"type": "string", "description": description})
}

fn among(names: &[String]) -> String {
    match names {
        [] => ", which has none".into(),
        names => format!(", which has {}", names[..names.len().min(MAX_ENTRIES_SHOWN)].join(", ")),
    }
}
