//! Unpacking a stranger's zip or tar archive. An MCPB file is a zip.

use std::{
    fs::{self, File},
    io::{self, BufReader, Read, Seek},
    os::unix::fs::{FileExt, OpenOptionsExt, symlink},
    path::{Component, Path, PathBuf},
};

use flate2::read::MultiGzDecoder;
use tar::EntryType;
use turnhouse_home::files;
use zip::ZipArchive;

use super::{InstallError, MAX_BYTES, Tally};

const MAX_LINK_BYTES: u64 = 4096;
/// What macOS adds to an archive.
const LITTER: [&str; 2] = ["__MACOSX", ".DS_Store"];

enum Kind {
    Folder,
    File { size: u64, is_executable: bool },
    Link(PathBuf),
    HardLink(PathBuf),
    Special,
}

/// Is given each entry's path, its kind and its content.
type Visit<'a> = dyn FnMut(&Path, Kind, &mut dyn Read) -> Result<(), InstallError> + 'a;

/// Unpacks into an empty folder, and gives the plugin's: that one, or the only folder in it.
pub(super) fn unpack(archive: &Path, into: &Path) -> Result<PathBuf, InstallError> {
    let file = File::open(archive)?;
    // Reading the headers alone is quick, so a bad archive is refused before anything is written.
    let mut tally = Tally::default();
    entries(&file, &mut |path, kind, _| {
        inside(path)?;
        match kind {
            Kind::Special => Err(InstallError::Special(path.to_owned())),
            Kind::File { size, .. } => tally.add(size),
            _ => tally.add(0),
        }
    })?;

    let mut links = Vec::new();
    entries(&file, &mut |path, kind, content| {
        let Some(path) = inside(path)?.map(|path| into.join(path)) else { return Ok(()) };
        files::create_folder(path.parent().unwrap_or(into))?;
        match kind {
            Kind::Folder => files::create_folder(&path)?,
            Kind::File { size, is_executable } => {
                let mode = if is_executable { 0o755 } else { 0o644 };
                let mut file = File::options()
                    .write(true)
                    .create(true)
                    .truncate(true)
                    .mode(mode)
                    .open(path)?;
                // A header can lie about the size.
                if io::copy(&mut content.take(size + 1), &mut file)
                    .map_err(InstallError::Archive)?
                    > size
                {
                    return Err(InstallError::Archive(io::Error::other(
                        "a file is larger than its header says",
                    )));
                }
            }
            Kind::HardLink(target) => {
                fs::hard_link(into.join(inside(&target)?.unwrap_or_default()), path)?
            }
            Kind::Link(target) => links.push((target, path)),
            Kind::Special => {}
        }
        Ok(())
    })?;
    // Last, so that nothing is written through one.
    for (target, path) in links {
        symlink(target, &path).map_err(|_| {
            InstallError::Outside(path.strip_prefix(into).unwrap_or(&path).to_owned())
        })?;
    }
    super::files::check(into)?;

    let top = fs::read_dir(into)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    let is_a_part = |path: &Path| {
        ["skills", "commands", "agents", "hooks", ".claude-plugin"]
            .iter()
            .any(|it| path.ends_with(it))
    };
    Ok(match &top[..] {
        [only] if only.is_dir() && !is_a_part(only) => only.clone(),
        _ => into.to_owned(),
    })
}

/// The entry's path from the top. None if it is the top itself, or litter.
fn inside(path: &Path) -> Result<Option<PathBuf>, InstallError> {
    let mut relative = PathBuf::new();
    for part in path.components() {
        match part {
            Component::Normal(name) => relative.push(name),
            Component::CurDir => {}
            _ => return Err(InstallError::Outside(path.to_owned())),
        }
    }
    let is_litter = relative.iter().any(|name| {
        LITTER.iter().any(|it| name == *it) || name.as_encoded_bytes().starts_with(b"._")
    });
    Ok(Some(relative).filter(|path| !is_litter && !path.as_os_str().is_empty()))
}

fn entries(mut file: &File, visit: &mut Visit<'_>) -> Result<(), InstallError> {
    let mut magic = [0; 2];
    file.read_exact_at(&mut magic, 0)
        .and_then(|()| file.rewind())
        .map_err(InstallError::Archive)?;
    match &magic {
        b"PK" => zip_entries(file, visit),
        b"\x1f\x8b" => tar_entries(MultiGzDecoder::new(file), visit),
        _ => tar_entries(BufReader::new(file), visit),
    }
}

fn zip_entries(file: &File, visit: &mut Visit<'_>) -> Result<(), InstallError> {
    let unreadable = |error: zip::result::ZipError| InstallError::Archive(error.into());
    let mut archive = ZipArchive::new(BufReader::new(file)).map_err(unreadable)?;
    for at in 0..archive.len() {
        let mut entry = archive.by_index(at).map_err(unreadable)?;
        // Some of Windows's tools write its own separator.
        let name = String::from_utf8_lossy(entry.name_raw()).replace('\\', "/");
        let kind = if entry.is_symlink() {
            let target = io::read_to_string((&mut entry).take(MAX_LINK_BYTES));
            Kind::Link(target.map_err(InstallError::Archive)?.into())
        } else if name.ends_with('/') {
            Kind::Folder
        } else {
            Kind::File {
                size: entry.size(),
                is_executable: entry.unix_mode().is_some_and(|mode| mode & 0o100 != 0),
            }
        };
        visit(name.as_ref(), kind, &mut entry)?;
    }
    Ok(())
}

fn tar_entries(bytes: impl Read, visit: &mut Visit<'_>) -> Result<(), InstallError> {
    // The library reads a long name whole, and that counts toward no entry's size.
    let mut archive = tar::Archive::new(bytes.take(MAX_BYTES + MAX_BYTES / 4));
    for entry in archive.entries().map_err(InstallError::Archive)? {
        let mut entry = entry.map_err(InstallError::Archive)?;
        let path = entry.path().map_err(InstallError::Archive)?.into_owned();
        let target =
            entry.link_name().map_err(InstallError::Archive)?.unwrap_or_default().into_owned();
        let kind = match entry.header().entry_type() {
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => Kind::File {
                size: entry.size(),
                is_executable: entry.header().mode().is_ok_and(|mode| mode & 0o100 != 0),
            },
            EntryType::Directory => Kind::Folder,
            EntryType::Symlink => Kind::Link(target),
            EntryType::Link => Kind::HardLink(target),
            EntryType::XGlobalHeader => continue,
            _ => Kind::Special,
        };
        visit(&path, kind, &mut entry)?;
    }
    Ok(())
}
