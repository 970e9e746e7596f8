//! The files in which a project tells models how to work in it.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::Query;
use crate::{
    call::{CallLimits, Target},
    error::OperationError,
    files,
    folder::Folder,
    local::FileCall,
    operation::{Operation, Read},
    repository::Repository,
};

/// A folder's are the first of these that it has.
const NAMES: [&str; 2] = ["AGENTS.md", "CLAUDE.md"];
const MAX_BYTES: usize = 32 * 1024;

#[derive(Serialize, Deserialize)]
pub struct Instructions {
    /// As the model could give it to `read`.
    pub path: String,
    /// What rules on reading are tried on. None for a file that is not the project's.
    pub target: Option<Target>,
    /// Or why the file cannot be read.
    pub text: Result<String, String>,
}

/// Those of the folders on the way to these paths, and of any that is a folder itself.
#[derive(Serialize, Deserialize)]
pub(crate) struct FindInstructions {
    pub(crate) paths: Vec<PathBuf>,
    /// Whether those of the session's own folder are wanted too.
    pub(crate) from_the_root: bool,
}

impl Query for FindInstructions {
    const METHOD: &'static str = "node.instructions";
    type Answer = Vec<Instructions>;

    fn answer(self, folder: &Folder) -> Result<Self::Answer, OperationError> {
        let settings = folder.settings();
        let repository = Repository::around(settings).map(|it| it.top);
        let tops =
            Vec::from_iter([&settings.root].into_iter().chain(&settings.added).chain(&repository));
        let is_wanted = |above: &&Path| {
            tops.iter().any(|top| above.starts_with(top))
                && (self.from_the_root || !folder.path().starts_with(above))
                // A dependency's are for those who work on it.
                && !above.iter().any(|part| part == "node_modules" || part == "site-packages")
        };
        let mut folders =
            Vec::from_iter(self.paths.iter().flat_map(|it| it.ancestors()).filter(is_wanted));
        folders.sort();
        folders.dedup();
        Ok(folders.into_iter().filter_map(|above| read(folder, &file_in(above)?)).collect())
    }
}

/// Those from the top of the repository down to the session's folder. It only looks for them, and is
/// quick enough for the runtime's own threads.
pub(crate) fn from_the_top(folder: &Folder) -> Option<FindInstructions> {
    up_to_the_top(folder)
        .any(|above| file_in(above).is_some())
        .then(|| FindInstructions { paths: vec![folder.path().to_owned()], from_the_root: true })
}

/// The session's folder, and those above it in its repository.
pub(super) fn up_to_the_top(folder: &Folder) -> impl Iterator<Item = &Path> {
    let top = Repository::around(folder.settings()).map_or(folder.path().to_owned(), |it| it.top);
    folder.path().ancestors().take_while(move |above| above.starts_with(&top))
}

fn file_in(folder: &Path) -> Option<PathBuf> {
    NAMES.iter().map(|name| folder.join(name)).find(|path| path.symlink_metadata().is_ok())
}

/// It is read as `read` would, so a link to a secret, or out of the repository, gives nothing away.
pub(super) fn read(folder: &Folder, file: &Path) -> Option<Instructions> {
    let path = file.strip_prefix(folder.path()).unwrap_or(file).to_str()?.to_owned();
    let read = Read { path: path.clone(), ..Read::default() };
    let operation = Operation::Read(read.clone());
    let limits = CallLimits {
        max_bytes: MAX_BYTES,
        stop: Default::default(),
        progress: Arc::new(drop),
        shows_output: false,
    };
    let target = folder.target(&operation);
    let file = FileCall::new(folder, &operation, target.clone());
    let text = file.with_target(|folder, path| files::read_text(folder, &path, &read, &limits));
    Some(Instructions {
        path,
        target: Some(target),
        text: text.map(|it| it.content.text()).map_err(|it| it.to_string()),
    })
}
