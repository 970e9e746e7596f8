use std::io;

use serde::Serialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use turnhouse_protocol::{Original, extension::ProviderRequest};

pub(crate) type Hash = [u8; 32];

/// The SHA-256 and the length of one piece of a request, as compact JSON.
#[derive(Clone, Copy)]
pub struct Piece {
    pub(crate) hash: Hash,
    pub(crate) bytes: u64,
}

struct Measure(Sha256, u64);

impl Piece {
    pub fn of(value: &impl Serialize) -> Self {
        let mut measure = Measure(Sha256::new(), 0);
        // Neither the writer nor JSON's own types can fail.
        let _ = serde_json::to_writer(&mut measure, value);
        Self { hash: measure.0.finalize().into(), bytes: measure.1 }
    }
}

impl io::Write for Measure {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        self.1 += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The first piece: all of a request that is in no other. Its endpoint is left out, since that has the key.
pub(crate) fn settings(request: &ProviderRequest) -> Value {
    let mut settings = json!({
        "model": request.model,
        "temperature": request.temperature,
        "max_tokens": request.max_tokens,
        "thinking_budget": request.thinking_budget,
        "effort": request.effort,
        "output_schema": request.output_schema,
        "context_window": request.context_window,
        "cache_key": request.cache_key,
    });
    if let Some(controls) = &request.controls {
        settings["controls"] = json!(controls);
    }
    settings
}

/// The first pieces of a request's original, which stand where its own settings, system prompt and
/// tools do. Its history follows them.
pub(crate) fn original_head(original: &Original) -> [Value; 3] {
    let mut fields = original.fields.clone();
    let system = ["system", "instructions"].into_iter().filter_map(|it| fields.remove_entry(it));
    let system = system.collect();
    let tools = fields.remove_entry("tools").into_iter().collect();
    [json!({"api": original.api, "betas": original.betas, "fields": fields}), system, tools]
}
