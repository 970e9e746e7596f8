//! The skills that a project keeps among its own files.

use std::{fs, path::PathBuf};

use super::instructions::{Instructions, read, up_to_the_top};
use crate::folder::Folder;

const PLACES: [&str; 2] = [".agents/skills", ".claude/skills"];
const MAX_SKILLS: usize = 200;

/// The folders that hold them, the nearest first. It is quick enough for the runtime's own threads.
pub(crate) fn places(folder: &Folder) -> Vec<PathBuf> {
    let all = up_to_the_top(folder).flat_map(|above| PLACES.map(|place| above.join(place)));
    all.filter(|place| place.is_dir()).collect()
}

/// The start of each `SKILL.md` in those folders. It may block.
pub(crate) fn files(folder: &Folder, places: Vec<PathBuf>) -> Vec<Instructions> {
    let files_in = |place: PathBuf| {
        let entries = fs::read_dir(place).into_iter().flatten().flatten();
        let mut files =
            Vec::from_iter(entries.map(|it| it.path().join("SKILL.md")).filter(|it| it.is_file()));
        files.sort();
        files
    };
    places
        .into_iter()
        .flat_map(files_in)
        .take(MAX_SKILLS)
        .filter_map(|file| read(folder, &file))
        .collect()
}
