use std::{fs, io, path::Path, sync::Arc};

use parking_lot::Mutex;
use turnhouse_home::text;

use crate::file_state::FileState;

/// Looks at a file whenever it is asked. It reads the file unless that is sure to be unchanged, and
/// parses it only if its bytes differ.
pub(crate) struct FileCache<T>(Mutex<Option<Cached<T>>>);

struct Cached<T> {
    parsed: Arc<T>,
    saved: Vec<u8>,
    /// None while the file is so new that another edit might leave its state the same.
    state: Option<FileState>,
}

impl<T> Default for FileCache<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> FileCache<T> {
    pub(crate) fn read<E: From<io::Error>>(
        &self,
        path: &Path,
        parse: impl FnOnce(&[u8]) -> Result<T, E>,
    ) -> Result<Arc<T>, E> {
        let state = FileState::of(&fs::metadata(path)?);
        if let Some(cached) = self.0.lock().as_ref().filter(|it| it.state.as_ref() == Some(&state))
        {
            return Ok(cached.parsed.clone());
        }
        let state = Some(state).filter(FileState::is_settled);
        let saved = text::settings_bytes(path)?;
        let latest = &mut *self.0.lock();
        let parsed = match latest.take() {
            Some(cached) if cached.saved == saved => cached.parsed,
            _ => Arc::new(parse(&saved)?),
        };
        *latest = Some(Cached { parsed: parsed.clone(), saved, state });
        Ok(parsed)
    }
}
