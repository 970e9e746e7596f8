//! The requests that a sidecar may make of the host.

mod inbox;
mod memory;

use std::{collections::BTreeSet, io, time::Duration};

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json, value::RawValue};
use tokio::time::{Instant, sleep_until};
use turnhouse_gate::trust::Grant;
use turnhouse_rpc::RemoteError;

use self::memory::Memory;
use crate::{
    config::{self, ConfigFiles},
    extension::Extension,
    manifest::permission::{READ_MEMORY, WATCH_CONFIG, WRITE_CONFIG, WRITE_MEMORY},
};

pub struct Services {
    id: String,
    permissions: BTreeSet<String>,
    config: ConfigFiles,
    memory: Memory,
    rested: Instant,
}

#[derive(Deserialize)]
struct Setting {
    key: String,
    value: Option<String>,
}

impl Services {
    pub fn new(Extension { id, context, .. }: &Extension, grant: Option<&Grant>) -> Self {
        Self {
            id: id.clone(),
            permissions: grant.map(|grant| grant.access.permissions.clone()).unwrap_or_default(),
            config: ConfigFiles::of(&context.home, id),
            memory: Memory(context.home.extension_memory(id)),
            rested: Instant::now(),
        }
    }

    pub async fn answer(&mut self, method: &str, params: &RawValue) -> Result<Value, RemoteError> {
        let (config, memory) = (self.config.clone(), self.memory.clone());
        match method {
            "memory.append" => {
                let note: memory::Note = self.params(WRITE_MEMORY, params)?;
                self.own_namespace(&note.namespace)?;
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
                let query: memory::Query = self.params(READ_MEMORY, params)?;
                self.own_namespace(&query.namespace)?;
                self.on_disk(move || memory.query(&query))
                    .await
                    .map(|records| json!({"records": records}))
            }
            "config.get" => {
                let Setting { key, .. } = parse(params)?;
                self.on_disk(move || Ok(config.get(&key)))
                    .await
                    .map(|value| json!({"value": value}))
            }
            "config.set" => {
                let Setting { key, value } = self.params(WRITE_CONFIG, params)?;
                require(
                    config::is_key(&key),
                    "key must not be empty, or hold a space or any of . / = #",
                )?;
                let value = value.filter(|value| !value.contains(['\n', '\r']));
                let value = value.ok_or_else(|| invalid("value must be a string of one line"))?;
                self.on_disk(move || config.set(&key, &value)).await.map(|()| json!({"ok": true}))
            }
            "config.subscribe" => {
                self.params::<Value>(WATCH_CONFIG, RawValue::NULL).map(|_| json!({"ok": true}))
            }
            _ => Err(RemoteError::method_not_found()),
        }
    }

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

    fn own_namespace(&self, namespace: &str) -> Result<(), RemoteError> {
        require(namespace == self.id, "namespace must be the extension's own id")
    }

    /// Rests as long as it worked, so that a flood of these leaves the disk to the audit log.
    async fn on_disk<T: Send + 'static>(
        &mut self,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> Result<T, RemoteError> {
        const BURST: Duration = Duration::from_millis(100);
        if self.rested > Instant::now() + BURST {
            sleep_until(self.rested).await;
        }
        let began = Instant::now();
        let done =
            tokio::task::spawn_blocking(work).await.unwrap_or_else(|panic| Err(panic.into()));
        self.rested = self.rested.max(began) + began.elapsed() * 2;
        done.map_err(|error| RemoteError::new(RemoteError::SERVER_ERROR, error))
    }
}

pub(crate) fn parse<T: DeserializeOwned>(params: &RawValue) -> Result<T, RemoteError> {
    serde_json::from_str(params.get()).map_err(invalid)
}

fn require(holds: bool, otherwise: &str) -> Result<(), RemoteError> {
    if holds { Ok(()) } else { Err(invalid(otherwise)) }
}

pub(crate) fn invalid(message: impl ToString) -> RemoteError {
    RemoteError::new(RemoteError::INVALID_PARAMS, message)
}
