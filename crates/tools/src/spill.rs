//! Output that is too long for the history is kept in a file, which `read` can page.

use std::{
    fs,
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use turnhouse_home::{files, text};

use crate::{Input, Workspace, WorkspaceTool};

const MAX_SESSION_BYTES: u64 = 256 * 1024 * 1024;

impl Workspace {
    /// `read` pages by line, so a line longer than `max_line_bytes` is broken.
    pub async fn spill(&self, output: String, max_line_bytes: usize) -> io::Result<PathBuf> {
        let folder = self.settings.spill.clone();
        tokio::task::spawn_blocking(move || spill(&folder, &output, max_line_bytes.max(4))).await?
    }

    /// The file, if the call reads one of this session's.
    pub(crate) fn spilled(&self, tool: WorkspaceTool, input: &Input) -> Option<PathBuf> {
        let path = Path::new(input.get("path")?.as_str().filter(|_| tool == WorkspaceTool::Read)?);
        (path.parent()? == self.settings.spill && path.file_name().is_some())
            .then(|| path.to_owned())
    }
}

fn spill(folder: &Path, output: &str, max_line_bytes: usize) -> io::Result<PathBuf> {
    files::create_folder(folder)?;
    let path = folder.join(format!("{}.txt", uuid::Uuid::now_v7().simple()));
    let mut file = BufWriter::new(files::open_to_append(&path)?);
    for mut line in output.split_inclusive('\n') {
        while line.len() > max_line_bytes + 1 {
            let piece;
            (piece, line) = line.split_at(text::cut(line, max_line_bytes).len());
            writeln!(file, "{piece}")?;
        }
        file.write_all(line.as_bytes())?;
    }
    file.flush()?;

    // The names sort by time, so this drops the oldest.
    let mut kept: Vec<_> = fs::read_dir(folder)?.flatten().collect();
    kept.sort_by_key(|entry| std::cmp::Reverse(entry.file_name()));
    let mut bytes = 0;
    for entry in kept {
        bytes += entry.metadata().map_or(0, |meta| meta.len());
        if bytes > MAX_SESSION_BYTES {
            let _ = fs::remove_file(entry.path());
        }
    }
    Ok(path)
}
