//! The connections that read. There are several, so that a long read holds up no other.

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use parking_lot::{Mutex, MutexGuard};
use rusqlite::Connection;
use tokio::sync::Semaphore;

use crate::{Result, StoreError, schema};

const READERS: usize = 3;

/// They are all opened at the start, so that reading still works when descriptors have run out.
pub(crate) struct Readers {
    connections: [Mutex<Option<Connection>>; READERS],
    idle: Arc<Semaphore>,
    /// How often they have been opened, which is once more for each rebuild of the file.
    generation: AtomicU64,
}

/// Reads wait for as long as this is held.
pub(crate) struct Closed<'a> {
    readers: &'a Readers,
    slots: Vec<MutexGuard<'a, Option<Connection>>>,
}

impl Default for Readers {
    fn default() -> Self {
        Self {
            connections: Default::default(),
            idle: Semaphore::new(READERS).into(),
            generation: 0.into(),
        }
    }
}

impl Readers {
    pub(crate) fn generation(&self) -> u64 {
        self.generation.load(Ordering::SeqCst)
    }

    pub(crate) async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        query: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let place = self.idle.clone().acquire_owned().await;
        let readers = self.clone();
        let read = tokio::task::spawn_blocking(move || {
            let _place = place;
            let idle = readers.connections.iter().find_map(Mutex::try_lock);
            let connection = idle.unwrap_or_else(|| readers.connections[0].lock());
            query(connection.as_ref().ok_or(StoreError::Stopped)?)
        });
        read.await.map_err(|_| StoreError::Stopped)?
    }

    /// Waits for the reads that are running, and closes every connection.
    pub(crate) fn close(&self) -> Closed<'_> {
        let mut slots: Vec<_> = self.connections.iter().map(Mutex::lock).collect();
        slots.iter_mut().for_each(|slot| **slot = None);
        Closed { readers: self, slots }
    }
}

impl Closed<'_> {
    pub(crate) fn open(mut self, path: &Path) -> Result<()> {
        for slot in &mut self.slots {
            let db = schema::connect(path)?;
            // Each commit empties a reader's cache anyway. This also opens the write-ahead log.
            db.execute_batch("PRAGMA cache_size = -256")?;
            **slot = Some(db);
        }
        self.readers.generation.fetch_add(1, Ordering::SeqCst);
        Ok(())
    }
}
