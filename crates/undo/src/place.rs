//! Reading and replacing what is at one path, without following any link.

use std::{
    ffi::{OsStr, OsString},
    fmt,
    fs::{File, Permissions},
    io::{self, Read, Write},
    os::{
        fd::{AsFd, AsRawFd},
        unix::{
            ffi::OsStrExt,
            fs::{PermissionsExt, fchown},
        },
    },
    path::Path,
};

use cap_std::fs::Dir;
use cap_tempfile::TempFile;
use rustix::{
    fs::{self, AtFlags, Mode, OFlags, ResolveFlags, Stat},
    io::Errno,
};
use xattr::FileExt;

use crate::state::{self, Kind, State};

/// A name in a folder that is open, so that no link which appears later can lead elsewhere.
pub struct Place {
    folder: Dir,
    name: OsString,
}

/// A state with its content: a file's bytes, or a link's target. The default is that nothing is there.
#[derive(Default)]
pub struct Image {
    pub state: State,
    /// Empty unless the state has a digest.
    pub bytes: Vec<u8>,
}

/// A file that is written, and has no name yet. So a full disk or a crash leaves the old one whole.
pub struct Draft<'a> {
    file: TempFile<'a>,
    name: &'a OsStr,
    pub image: Image,
    /// What the old file has, and this one could not be given.
    pub lost: Vec<LostTrait>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum LostTrait {
    Owner,
    Group,
    Attributes,
    HardLinks,
}

impl Place {
    pub fn new(folder: Dir, name: &OsStr) -> Self {
        Self { folder, name: name.to_owned() }
    }

    /// None if the folder is gone, or a link has taken the place of any part of its path.
    pub(crate) fn of(path: &Path) -> io::Result<Option<Self>> {
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        match fs::openat2(fs::CWD, folder, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
            Ok(folder) => Ok(Some(Self::new(folder.into(), name))),
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// None if nothing is there.
    pub(crate) fn stat(&self) -> io::Result<Option<Stat>> {
        match fs::statat(&self.folder, &self.name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => Ok(None),
            stat => Ok(Some(stat?)),
        }
    }

    /// A file of more than `max_bytes` is not read, and has no digest.
    pub fn read(&self, max_bytes: u64) -> io::Result<Image> {
        self.stat()?.map_or(Ok(Image::default()), |stat| self.read_as(&stat, max_bytes))
    }

    pub(crate) fn read_as(&self, stat: &Stat, max_bytes: u64) -> io::Result<Image> {
        let bytes = match State::of(stat, None).kind() {
            Kind::Link => Some(fs::readlinkat(&self.folder, &self.name, [])?.into_bytes()),
            Kind::File if stat.st_size.cast_unsigned() <= max_bytes => {
                let mut bytes = Vec::with_capacity(stat.st_size as usize + 1);
                self.open()?.take(max_bytes.saturating_add(1)).read_to_end(&mut bytes)?;
                (bytes.len() as u64 <= max_bytes).then_some(bytes)
            }
            _ => None,
        };
        let state = State::of(stat, bytes.as_deref().map(state::digest));
        Ok(Image { state, bytes: bytes.unwrap_or_default() })
    }

    /// It has the traits of the file that is here now, if there is one. `like` gives it another mode and owner.
    pub fn draft(&self, bytes: Vec<u8>, like: Option<&State>) -> io::Result<Draft<'_>> {
        let mut temporary = TempFile::new(&self.folder)?;
        temporary.write_all(&bytes)?;
        let file = File::from(temporary.as_file().as_fd().try_clone_to_owned()?);
        let old = self.stat()?.filter(|stat| State::of(stat, None).kind() == Kind::File);
        let mut lost = Vec::new();
        if let Some(old) = old {
            lost.extend((old.st_nlink > 1).then_some(LostTrait::HardLinks));
            let copied = self.open().and_then(|old| copy_attributes(&old, &file));
            lost.extend(copied.err().map(|_| LostTrait::Attributes));
        }
        if let Some(state) = like.copied().or(old.map(|old| State::of(&old, None))) {
            let (user, group) = state.owner;
            lost.extend(fchown(&file, None, Some(group)).err().map(|_| LostTrait::Group));
            lost.extend(fchown(&file, Some(user), None).err().map(|_| LostTrait::Owner));
            // After the owner, whose change clears the set-id bits.
            file.set_permissions(Permissions::from_mode(state.permissions()))?;
        }
        file.sync_data()?;
        let state = State::of(&fs::fstat(&file)?, Some(state::digest(&bytes)));
        Ok(Draft { file: temporary, name: &self.name, image: Image { state, bytes }, lost })
    }

    /// A folder has to be empty.
    pub fn remove(&self, kind: Kind) -> io::Result<()> {
        let flags = if kind == Kind::Folder { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        Ok(fs::unlinkat(&self.folder, &self.name, flags)?)
    }

    pub(crate) fn make_link(&self, target: &[u8]) -> io::Result<()> {
        Ok(fs::symlinkat(OsStr::from_bytes(target), &self.folder, &self.name)?)
    }

    /// It is open to its owner alone, until it is given its mode.
    pub(crate) fn make_folder(&self, (user, group): (u32, u32)) -> io::Result<()> {
        fs::mkdirat(&self.folder, &self.name, Mode::RWXU)?;
        // Only root can give it away, and for anyone else it is nearly always theirs already.
        let _ = fchown(self.open()?, Some(user), Some(group));
        Ok(())
    }

    pub(crate) fn set_folder_mode(&self, permissions: u32) -> io::Result<()> {
        // It may be one that nobody can read, and `fchmod` does not take this kind of descriptor.
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let folder = fs::openat(&self.folder, &self.name, flags, Mode::empty())?;
        let path = format!("/proc/self/fd/{}", folder.as_raw_fd());
        std::fs::set_permissions(path, Permissions::from_mode(permissions))
    }

    fn open(&self) -> io::Result<File> {
        // Opening a FIFO would otherwise wait for a writer.
        let flags = OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Ok(fs::openat(&self.folder, &self.name, flags, Mode::empty())?.into())
    }
}

impl Draft<'_> {
    pub fn put_in_place(self) -> io::Result<()> {
        self.file.replace(self.name)
    }
}

/// An access control list is one of them. Capabilities are left, as any write would drop them.
fn copy_attributes(from: &File, to: &File) -> io::Result<()> {
    // A file system with no attributes has none to lose.
    for name in from.list_xattr().into_iter().flatten().filter(|it| it != "security.capability") {
        if let Some(value) = from.get_xattr(&name)?
            && to.get_xattr(&name)?.as_ref() != Some(&value)
        {
            to.set_xattr(&name, &value)?;
        }
    }
    Ok(())
}

impl fmt::Display for LostTrait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Owner => "its owner",
            Self::Group => "its group",
            Self::Attributes => "its extended attributes",
            Self::HardLinks => "its other hard links, which keep the old text",
        })
    }
}
