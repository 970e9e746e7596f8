//! An extension's `config` files, of `key = value` lines.

use std::{
    fs::File,
    io::{self, Read},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use rustix::fs::OFlags;
use turnhouse_home::{Home, files, text};

const MAX_FILE_BYTES: usize = 1024 * 1024;

/// Whether `key` can be the key of a line.
pub(crate) fn is_key(key: &str) -> bool {
    !key.is_empty()
        && !key.contains(|c: char| "./=#".contains(c) || c.is_whitespace() || c.is_control())
}

/// The two files in which a key is looked up, in this order.
#[derive(Clone)]
pub(crate) struct ConfigFiles {
    /// In the data folder, where `config.set` writes.
    written: PathBuf,
    /// In the extension's own folder.
    shipped: PathBuf,
}

impl ConfigFiles {
    pub(crate) fn of(home: &Home, id: &str) -> Self {
        Self {
            written: home.extension_data(id).join("config"),
            shipped: home.extension(id).join("config"),
        }
    }

    pub(crate) fn get(&self, key: &str) -> Option<String> {
        [&self.written, &self.shipped].into_iter().find_map(|path| {
            read(path).ok()?.lines().find_map(|line| value_of(line, key).map(str::to_owned))
        })
    }

    pub(crate) fn set(&self, key: &str, value: &str) -> io::Result<()> {
        let old = match read(&self.written) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            old => old?,
        };
        let others = old.lines().filter(|line| value_of(line, key).is_none());
        let new = others.flat_map(|line| [line, "\n"]).collect::<String>()
            + &format!("{key} = {value}\n");
        if new.len() > MAX_FILE_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        files::replace(&self.written, new.as_bytes())
    }
}

fn value_of<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    line.split_once('=').filter(|(name, _)| name.trim() == key).map(|(_, value)| value.trim())
}

/// Reads a path that the extension controls. It follows no link, which could lead to a file that
/// the sandbox hides, and does not wait on a FIFO.
fn read(path: &Path) -> io::Result<String> {
    let file = File::options()
        .read(true)
        .custom_flags((OFlags::NOFOLLOW | OFlags::NONBLOCK).bits().cast_signed())
        .open(path)?;
    let mut bytes = Vec::new();
    text::decoded(file.take(MAX_FILE_BYTES as u64)).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
