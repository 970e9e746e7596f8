//! Comparing a job's folder with its commit, and applying such a diff.
//!
//! The folder is the job's to write, so git works on it from a temporary repository, and only with commands that start no
//! other program. `git add` would run git in each nested repository, with the config that the job has left there.

use std::{ffi::OsStr, fs, io, os::unix::ffi::OsStrExt, path::Path};

use tempfile::TempDir;
use turnhouse_home::files;

use super::{
    folder::{Base, FolderError},
    git::Git,
};

const MAX_DIFF_BYTES: u64 = 8 << 20;
const SUBMODULE_MODE: &[u8] = b"160000";

pub(super) struct Diff {
    /// For `git apply`.
    pub(super) text: String,
    /// What it may lack.
    pub(super) gaps: Vec<String>,
}

pub(super) struct Comparer<'a> {
    git_dir: TempDir,
    folder: &'a Path,
    base: Option<&'a Base>,
}

impl<'a> Comparer<'a> {
    /// Its repository goes in `private`.
    pub(super) async fn new(
        private: &Path,
        folder: &'a Path,
        base: Option<&'a Base>,
    ) -> Result<Self, FolderError> {
        let git_dir = TempDir::new_in(private)?;
        let format = if base.is_some_and(|it| it.commit.len() > 40) { "sha256" } else { "sha1" };
        Git::outside(git_dir.path())
            .run(["init", "--quiet", "--bare", "--template=", "--object-format", format, "."])
            .await?;
        if let Some(Base { mirror, .. }) = base {
            fs::write(
                git_dir.path().join("objects/info/alternates"),
                mirror.join("objects").as_os_str().as_bytes(),
            )?;
        }
        Ok(Self { git_dir, folder, base })
    }

    pub(super) async fn apply(&self, diff: &str) -> Result<(), FolderError> {
        Ok(self.git().input(diff).run(["apply", "--whitespace=nowarn"]).await.map(drop)?)
    }

    pub(super) async fn diff(&self) -> Result<Diff, FolderError> {
        self.git().run(["read-tree", self.base.map_or("--empty", |it| &it.commit)]).await?;
        let before = self.git().line(["write-tree"]).await?;
        let mut gaps = Vec::new();
        let paths = [self.tracked(&mut gaps).await?, self.untracked(&mut gaps).await?].concat();
        self.git()
            .input(paths)
            .run(["update-index", "-z", "--add", "--remove", "--replace", "--stdin"])
            .await?;

        let compare = || {
            self.git().at_most(MAX_DIFF_BYTES).run(["diff-index", "--cached", "--binary", &before])
        };
        if let Ok(text) = String::from_utf8(compare().await?) {
            return Ok(Diff { text, gaps });
        }
        // JSON holds only UTF-8, and git writes a binary file's change in ASCII.
        files::create_folder(&self.git_dir.path().join("info"))?;
        fs::write(self.git_dir.path().join("info/attributes"), "* -diff\n")?;
        Ok(Diff { text: String::from_utf8(compare().await?).map_err(io::Error::other)?, gaps })
    }

    /// The commit's files that are still there, each with a NUL after it.
    async fn tracked(&self, gaps: &mut Vec<String>) -> Result<Vec<u8>, FolderError> {
        // Apart from the rest, since git refuses to look at a path whose folder has become a link.
        let deleted = self
            .git()
            .run(["diff-files", "-z", "--name-only", "--diff-filter=D", "--ignore-submodules"])
            .await?;
        self.git().input(deleted).run(["update-index", "-z", "--force-remove", "--stdin"]).await?;
        let mut paths = Vec::new();
        for entry in self.git().run(["ls-files", "-z", "--stage"]).await?.split(|it| *it == 0) {
            let Some(path) = entry.splitn(2, |it| *it == b'\t').nth(1) else { continue };
            let name = Path::new(OsStr::from_bytes(path));
            if !entry.starts_with(SUBMODULE_MODE) {
                paths.extend(path.iter().chain(b"\0"));
            } else if fs::read_dir(self.folder.join(name))
                .is_ok_and(|mut files| files.next().is_some())
            {
                gaps.push(format!("the files in the submodule {}", name.display()));
            }
        }
        Ok(paths)
    }

    /// The new files that the repository does not ignore.
    async fn untracked(&self, gaps: &mut Vec<String>) -> Result<Vec<u8>, FolderError> {
        loop {
            let (paths, warning) = self
                .git()
                .run_with_warning(["ls-files", "-z", "--others", "--exclude-standard"])
                .await?;
            let nested = Vec::from_iter(paths.split(|it| *it == 0).filter(|it| it.ends_with(b"/")));
            if nested.is_empty() {
                gaps.extend(warning.map(|said| format!("what git could not read ({said})")));
                return Ok(paths);
            }
            // A new repository, as `cargo new` makes, hides its files from git. They count, and its history does not.
            for folder in nested {
                let its = self.folder.join(OsStr::from_bytes(folder)).join(".git");
                fs::remove_file(&its).or_else(|_| turnhouse_process::remove_scratch(&its))?;
            }
        }
    }

    fn git(&self) -> Git {
        Git::new(self.git_dir.path(), self.folder)
    }
}
