//! A cache whose entries expire.

use std::{
    collections::HashMap,
    hash::{BuildHasher, Hash, RandomState},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

const MAX_ENTRIES: usize = 256;

type Cached<T> = Arc<tokio::sync::Mutex<Option<(T, Instant)>>>;

/// Keeps each value for a time, and computes it only once for callers that ask together. Errors are
/// not kept. When it is full it forgets everything.
pub(super) struct TtlCache<T> {
    /// A cache key may hold an API key, so only its hash is kept.
    hasher: RandomState,
    entries: Mutex<HashMap<u64, Cached<T>>>,
}

impl<T> Default for TtlCache<T> {
    fn default() -> Self {
        Self { hasher: RandomState::new(), entries: Mutex::default() }
    }
}

impl<T: Clone> TtlCache<T> {
    /// `compute` runs only on a miss, and gives the value with how long it stays valid.
    pub(super) async fn get_or_compute<E>(
        &self,
        key: impl Hash,
        compute: impl Future<Output = Result<(T, Duration), E>>,
    ) -> Result<T, E> {
        let entry = {
            let mut entries = self.entries.lock();
            if entries.len() >= MAX_ENTRIES {
                entries.clear();
            }
            entries.entry(self.hasher.hash_one(key)).or_default().clone()
        };
        let mut entry = entry.lock().await;
        match &*entry {
            Some((value, expires)) if *expires > Instant::now() => Ok(value.clone()),
            _ => {
                let (value, ttl) = compute.await?;
                *entry = Some((value.clone(), Instant::now() + ttl));
                Ok(value)
            }
        }
    }

    pub(super) fn clear(&self) {
        self.entries.lock().clear();
    }
}
