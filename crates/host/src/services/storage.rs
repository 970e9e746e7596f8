//! `memory.*` and `config.*`: what the host keeps on disk for an extension.

use std::{collections::BTreeSet, io, time::Duration};

use serde::de::DeserializeOwned;
use serde_json::{Value, json, value::RawValue};
use tokio::time::{Instant, sleep_until};
use turnhouse_gate::trust::Grant;
use turnhouse_protocol::extension::{AppendNote, GetConfig, QueryNotes, SetConfig};
use turnhouse_rpc::RemoteError;

use super::{
    memory::{self, Memory},
    params::{parse, require},
};
use crate::{
    discovery::permission::{READ_MEMORY, WATCH_CONFIG, WRITE_CONFIG, WRITE_MEMORY},
    extension::Extension,
    synaps::config_files::{self, ConfigFiles},
};

/// Answers one process's requests for its extension's notes and config, as far as its grant
/// permits.
pub struct StorageService {
    id: String,
    permissions: BTreeSet<String>,
    config: ConfigFiles,
    memory: Memory,
    /// When the disk work done so far, and an equal pause, will have passed.
    throttled_until: Instant,
}

impl StorageService {
    pub fn new(Extension { id, context, .. }: &Extension, grant: Option<&Grant>) -> Self {
        Self {
            id: id.clone(),
            permissions: grant.map(|grant| grant.access.permissions.clone()).unwrap_or_default(),
            config: ConfigFiles::of(&context.home, id),
            memory: Memory(context.home.extension_memory(id)),
            throttled_until: Instant::now(),
        }
    }

    /// Answers one `memory.*` or `config.*` request. Any other method is not found.
    pub async fn answer(&mut self, method: &str, params: &RawValue) -> Result<Value, RemoteError> {
        let config = self.config.clone();
        let memory = self.memory.clone();
        match method {
            "memory.append" => {
                let note: AppendNote = self.params(WRITE_MEMORY, params)?;
                self.check_namespace(&note.namespace)?;
                require(
                    note.content.len() <= memory::MAX_CONTENT_BYTES,
                    "content is larger than 16 KiB",
                )?;
                require(
                    params.get().len() <= memory::MAX_NOTE_BYTES,
                    "the record is larger than 128 KiB",
                )?;
                self.on_disk(move || memory.append(note))
                    .await
                    .map(|at| json!({"ok": true, "timestamp_ms": at}))
            }
            "memory.query" => {
                let query: QueryNotes = self.params(READ_MEMORY, params)?;
                self.check_namespace(&query.namespace)?;
                self.on_disk(move || memory.query(&query))
                    .await
                    .map(|records| json!({"records": records}))
            }
            "config.get" => {
                let GetConfig { key, .. } = parse(params)?;
                self.on_disk(move || Ok(config.get(&key)))
                    .await
                    .map(|value| json!({"value": value}))
            }
            "config.set" => {
                let SetConfig { key, value, .. } = self.params(WRITE_CONFIG, params)?;
                require(
                    config_files::is_key(&key),
                    "key must not be empty, or hold a space or any of . / = #",
                )?;
                require(!value.contains(['\n', '\r']), "value must be a string of one line")?;
                self.on_disk(move || config.set(&key, &value)).await.map(|()| json!({"ok": true}))
            }
            "config.subscribe" => {
                self.params::<Value>(WATCH_CONFIG, RawValue::NULL).map(|_| json!({"ok": true}))
            }
            _ => Err(RemoteError::method_not_found()),
        }
    }

    /// Parses the params, if the grant has `permission`.
    fn params<T: DeserializeOwned>(
        &self,
        permission: &str,
        params: &RawValue,
    ) -> Result<T, RemoteError> {
        require(
            self.permissions.contains(permission),
            &format!("permission denied: {permission} required"),
        )?;
        parse(params)
    }

    fn check_namespace(&self, namespace: &str) -> Result<(), RemoteError> {
        require(namespace == self.id, "namespace must be the extension's own id")
    }

    /// Runs blocking work. Beyond a short burst it pauses for as long as it has worked, so that a
    /// flood of requests leaves the disk free for the audit log.
    async fn on_disk<T: Send + 'static>(
        &mut self,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> Result<T, RemoteError> {
        const BURST: Duration = Duration::from_millis(100);
        if self.throttled_until > Instant::now() + BURST {
            sleep_until(self.throttled_until).await;
        }
        let began = Instant::now();
        let done =
            tokio::task::spawn_blocking(work).await.unwrap_or_else(|panic| Err(panic.into()));
        self.throttled_until = self.throttled_until.max(began) + began.elapsed() * 2;
        done.map_err(|error| RemoteError::new(RemoteError::SERVER_ERROR, error))
    }
}
