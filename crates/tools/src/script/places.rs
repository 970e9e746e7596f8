use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const MAX_SCRIPTS: usize = 32;

/// Bounds the scripts' processes, in all sessions together. Each depth of child agents has places of
/// its own, since a script may be waiting for an agent that runs another.
#[derive(Default)]
pub struct ScriptPlaces(Mutex<HashMap<usize, Arc<Semaphore>>>);

impl ScriptPlaces {
    pub(crate) async fn take(&self, depth: usize) -> Option<OwnedSemaphorePermit> {
        let places = self
            .0
            .lock()
            .entry(depth)
            .or_insert_with(|| Semaphore::new(MAX_SCRIPTS).into())
            .clone();
        places.acquire_owned().await.ok()
    }
}
