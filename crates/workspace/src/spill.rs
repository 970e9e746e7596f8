//! Output that is too long for the history is kept in a file, which `read` can page.

use std::{
    fs,
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use turnhouse_home::{files, text};

use crate::operation::Operation;

const MAX_SESSION_BYTES: u64 = 256 * 1024 * 1024;

/// The file, if the operation reads one in this session's spill folder.
pub(crate) fn file_read_by(operation: &Operation, folder: &Path) -> Option<PathBuf> {
    let Operation::Read(read) = operation else { return None };
    let path = Path::new(&read.path);
    (path.parent()? == folder && path.file_name().is_some()).then(|| path.to_owned())
}

pub(crate) fn write(folder: &Path, output: &str, max_line_bytes: usize) -> io::Result<PathBuf> {
    files::create_folder(folder)?;
    let path = folder.join(format!("{}.txt", uuid::Uuid::now_v7().simple()));
    let mut file = BufWriter::new(files::open_to_append(&path)?);
    for mut line in output.split_inclusive('\n') {
        while line.len() > max_line_bytes + 1 {
            let piece = text::cut(line, max_line_bytes);
            writeln!(file, "{piece}")?;
            line = &line[piece.len()..];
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
