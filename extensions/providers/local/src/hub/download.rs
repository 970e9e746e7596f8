//! Brings one file into the cache: resumed where it stopped, verified, then renamed into place.

use std::{
    fs::{self, File, TryLockError},
    io::Write,
    path::Path,
    time::{Duration, Instant},
};

use reqwest::StatusCode;
use turnhouse_sdk::Stream;

use super::{
    cache::{self, Cache},
    digest::Digest,
    remote::{Remote, RemoteFile},
};
use crate::fault::Fault;

const REPORT_EVERY: Duration = Duration::from_millis(200);

/// One progress bar for several files. The default one shows nothing.
#[derive(Default)]
pub(super) struct Meter<'a> {
    stream: Option<&'a Stream>,
    task: String,
    /// The bytes of the files before this one.
    finished: u64,
    total: u64,
    reported: Option<Instant>,
}

impl<'a> Meter<'a> {
    pub(super) fn new(stream: &'a Stream, task: String, total: u64) -> Self {
        Self { stream: Some(stream), task, total, ..Self::default() }
    }

    async fn report(&mut self, of_this_file: u64) {
        if self.reported.is_none_or(|last| last.elapsed() >= REPORT_EVERY) {
            self.send(self.finished.saturating_add(of_this_file)).await;
        }
    }

    async fn finish_file(&mut self, size: u64) {
        self.finished = self.finished.saturating_add(size);
        self.send(self.finished).await;
    }

    async fn send(&mut self, done: u64) {
        if let Some(stream) = self.stream {
            stream.progress(&self.task, done.min(self.total), self.total).await;
        }
        self.reported = Some(Instant::now());
    }
}

pub(super) async fn download(
    remote: &Remote<'_>,
    file: &RemoteFile,
    cache: &Cache,
    meter: &mut Meter<'_>,
) -> Result<(), Fault> {
    let digest = remote.digest(file)?;
    let blob = cache.blob(&digest);
    let partial = blob.with_extension("incomplete");
    let lock = cache.lock_file(&digest)?;
    // Polled, since a blocking wait could not be canceled. Meanwhile we show the holder's progress.
    while let Err(refusal) = lock.try_lock() {
        if let TryLockError::Error(error) = refusal {
            return Err(Fault::io(&blob)(error));
        }
        meter.report(size_of_file(&partial)).await;
        tokio::time::sleep(REPORT_EVERY).await;
    }
    if !blob.is_file() {
        receive(remote, file, &partial, meter).await?;
        if !is_intact(&partial, digest.clone()).await? {
            fs::remove_file(&partial).map_err(Fault::io(&partial))?;
            return Err(Fault::Checksum(file.path.clone()));
        }
        fs::rename(&partial, &blob).map_err(Fault::io(&blob))?;
    }
    cache::link(&cache.snapshot(&remote.commit).path(&file.path), &digest)?;
    meter.finish_file(file.size).await;
    Ok(())
}

async fn receive(
    remote: &Remote<'_>,
    file: &RemoteFile,
    partial: &Path,
    meter: &mut Meter<'_>,
) -> Result<(), Fault> {
    let mut output = cache::open_to_append(partial)?;
    let mut size = size_of_file(partial);
    if size >= file.size {
        return Ok(());
    }
    meter.report(size).await;
    let mut response = remote.content(file, size).await?;
    if response.status() != StatusCode::PARTIAL_CONTENT {
        output.set_len(0).map_err(Fault::io(partial))?;
        size = 0;
    }
    while size < file.size {
        let ended_early = || Fault::Transport(format!("{} ended early", file.path));
        let chunk = response.chunk().await?.ok_or_else(ended_early)?;
        // Not on another thread, where a write could outlive a canceled call and its lock.
        output.write_all(&chunk).map_err(Fault::io(partial))?;
        size += chunk.len() as u64;
        meter.report(size).await;
    }
    Ok(())
}

/// Also waits for the disk, so that a power cut leaves no hollow file under a verified name.
async fn is_intact(path: &Path, digest: Digest) -> Result<bool, Fault> {
    let file = File::open(path).map_err(Fault::io(path))?;
    let check = move || file.sync_all().and_then(|()| digest.matches(&file));
    tokio::task::spawn_blocking(check).await?.map_err(Fault::io(path))
}

fn size_of_file(path: &Path) -> u64 {
    fs::metadata(path).map_or(0, |found| found.len())
}
