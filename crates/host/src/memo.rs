//! Answers that are worth keeping for a while.

use std::{
    collections::HashMap,
    hash::{BuildHasher, Hash, RandomState},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

const MAX_ENTRIES: usize = 256;

type Entry<T> = Arc<tokio::sync::Mutex<Option<(T, Instant)>>>;

pub(crate) struct Memo<T> {
    /// Questions hold keys, so only their hashes are kept.
    hasher: RandomState,
    entries: Mutex<HashMap<u64, Entry<T>>>,
}

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self { hasher: RandomState::new(), entries: Mutex::default() }
    }
}

impl<T: Clone> Memo<T> {
    /// `find` gives the answer and how long it holds. Callers with one question wait for the first.
    pub(crate) async fn get<E>(
        &self,
        question: impl Hash,
        find: impl Future<Output = Result<(T, Duration), E>>,
    ) -> Result<T, E> {
        let entry = {
            let mut entries = self.entries.lock();
            if entries.len() >= MAX_ENTRIES {
                entries.clear();
            }
            entries.entry(self.hasher.hash_one(question)).or_default().clone()
        };
        let mut entry = entry.lock().await;
        match &*entry {
            Some((answer, expires)) if *expires > Instant::now() => Ok(answer.clone()),
            _ => {
                let (answer, holds) = find.await?;
                *entry = Some((answer.clone(), Instant::now() + holds));
                Ok(answer)
            }
        }
    }

    pub(crate) fn clear(&self) {
        self.entries.lock().clear();
    }
}
