//! A model's shape, from `config.json`.

use std::num::NonZeroU32;

use serde::Deserialize;
use serde_json::Value;

use super::{CHUNK_TOKENS, rope::Scaling};
use crate::{
    error::LocalError,
    folder::{CONFIG, Folder},
};

/// For the tokenizer, the program and small tensors.
const OVERHEAD_BYTES: f64 = 128.0 * 1024.0 * 1024.0;

/// The sizes and constants of a model.
pub(crate) struct Config {
    pub(super) vocabulary: usize,
    pub(super) hidden: usize,
    pub(super) intermediate: usize,
    pub(super) layers: usize,
    pub(super) heads: usize,
    pub(super) kv_heads: usize,
    pub(super) head_size: usize,
    pub(super) norm_epsilon: f64,
    pub(super) tied_embeddings: bool,
    pub(super) rope_theta: f64,
    pub(super) rope_scaling: Scaling,
    window: usize,
}

/// The fields of `config.json`, under Transformers' names.
#[derive(Deserialize)]
struct ConfigFile {
    vocab_size: NonZeroU32,
    hidden_size: NonZeroU32,
    intermediate_size: NonZeroU32,
    num_hidden_layers: NonZeroU32,
    num_attention_heads: NonZeroU32,
    num_key_value_heads: Option<NonZeroU32>,
    head_dim: Option<NonZeroU32>,
    max_position_embeddings: NonZeroU32,
    rms_norm_eps: Option<f64>,
    tie_word_embeddings: Option<bool>,
}

impl Config {
    pub(crate) fn read(folder: &Folder) -> Result<Self, LocalError> {
        let json: Value = folder.required_json(CONFIG)?;
        check_architecture(&json)?;
        let path = folder.path(CONFIG);
        let written =
            ConfigFile::deserialize(&json).map_err(|error| LocalError::damaged(&path, error))?;
        // Transformers 5 moved both settings into one object.
        let rope = json.get("rope_parameters").filter(|rope| rope.is_object());
        let rope = rope.unwrap_or(&json["rope_scaling"]);
        let theta = rope["rope_theta"].as_f64().or(json["rope_theta"].as_f64());

        let size = |number: NonZeroU32| number.get() as usize;
        let hidden = size(written.hidden_size);
        let heads = size(written.num_attention_heads);
        let config = Self {
            vocabulary: size(written.vocab_size),
            hidden,
            intermediate: size(written.intermediate_size),
            layers: size(written.num_hidden_layers),
            heads,
            kv_heads: written.num_key_value_heads.map_or(heads, size),
            head_size: written.head_dim.map_or(hidden / heads, size),
            norm_epsilon: written.rms_norm_eps.unwrap_or(1e-6),
            tied_embeddings: written.tie_word_embeddings.unwrap_or(false),
            rope_theta: theta.unwrap_or(10_000.0),
            rope_scaling: Scaling::read(rope)?,
            window: size(written.max_position_embeddings),
        };
        if !heads.is_multiple_of(config.kv_heads) || !config.head_size.is_multiple_of(2) {
            return Err(LocalError::damaged(&path, "its attention heads do not divide evenly"));
        }
        Ok(config)
    }

    pub(crate) fn window(&self) -> usize {
        self.window
    }

    /// About how much memory the model takes with `tokens` in its context.
    pub(crate) fn bytes_needed(&self, tokens: usize) -> u64 {
        // In floats, which no numbers from a file can overflow.
        let [vocabulary, hidden, intermediate, layers] =
            [self.vocabulary, self.hidden, self.intermediate, self.layers].map(|n| n as f64);
        let [heads, kv_heads, head_size, tokens] =
            [self.heads, self.kv_heads, self.head_size, tokens].map(|n| n as f64);
        // One table more than is kept, since a tensor is held twice while it is converted.
        let embeddings = vocabulary * hidden * if self.tied_embeddings { 2.0 } else { 3.0 };
        let layer = hidden * (2.0 * (heads + kv_heads) * head_size + 3.0 * intermediate);
        let cache = 2.0 * kv_heads * head_size * tokens;
        let scores = 3.0 * heads * CHUNK_TOKENS as f64 * tokens;
        let floats = embeddings + layers * (layer + cache) + scores;
        (floats * size_of::<f32>() as f64 + OVERHEAD_BYTES) as u64
    }
}

fn check_architecture(json: &Value) -> Result<(), LocalError> {
    let architecture = &json["model_type"];
    let activation = &json["hidden_act"];
    Err(LocalError::Unsupported(if architecture != "llama" {
        format!("the architecture {architecture}")
    } else if !activation.is_null() && activation != "silu" {
        format!("the activation {activation}")
    } else if !json["quantization_config"].is_null() {
        "a quantized model".to_owned()
    } else {
        return Ok(());
    }))
}
