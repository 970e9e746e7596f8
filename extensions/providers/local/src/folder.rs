//! A model's files, as Transformers lays them out.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use serde::{Deserialize, de::DeserializeOwned};

use crate::fault::Fault;

pub(crate) const CONFIG: &str = "config.json";
pub(crate) const GENERATION_CONFIG: &str = "generation_config.json";
pub(crate) const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
pub(crate) const SPECIAL_TOKENS: &str = "special_tokens_map.json";
pub(crate) const CHAT_TEMPLATE: &str = "chat_template.jinja";
pub(crate) const TOKENIZER: &str = "tokenizer.json";
pub(crate) const WEIGHTS_INDEX: &str = "model.safetensors.index.json";
const WEIGHTS: &str = "model.safetensors";

/// Bounds a file that is read whole. The largest tokenizers have about 35 MiB.
const MAX_TEXT_BYTES: u64 = 128 * 1024 * 1024;

pub(crate) struct Folder(PathBuf);

/// Differs when the tokenizer, the weights or their shape may have.
#[derive(PartialEq)]
pub(crate) struct Stamp(Vec<(PathBuf, u64, SystemTime)>);

impl Folder {
    pub(crate) fn new(path: PathBuf) -> Self {
        Self(path)
    }

    /// The folder that a `local:dir` model id names.
    pub(crate) fn named(id: &str) -> Result<Self, Fault> {
        let path = Path::new(id);
        if path.is_absolute() && path.is_dir() {
            Ok(Self(path.to_owned()))
        } else {
            Err(Fault::NoFolder(id.to_owned()))
        }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.path(name).is_file()
    }

    pub(crate) fn has_card(&self) -> bool {
        self.has(CONFIG) && self.has(TOKENIZER_CONFIG)
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.has_card()
            && self.has(TOKENIZER)
            && self.weight_files().is_ok_and(|files| files.iter().all(|name| self.has(name)))
    }

    pub(crate) fn text(&self, name: &str) -> Result<Option<String>, Fault> {
        let path = self.path(name);
        match fs::metadata(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Ok(found) if !found.is_file() || found.len() > MAX_TEXT_BYTES => {
                Err(Fault::damaged(&path, "it is too large, or not a file"))
            }
            _ => {
                let bytes = fs::read(&path).map_err(Fault::io(&path))?;
                String::from_utf8(bytes).map(Some).map_err(|error| Fault::damaged(&path, error))
            }
        }
    }

    pub(crate) fn json<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, Fault> {
        let parsed = self.text(name)?.map(|text| serde_json::from_str(&text));
        parsed.transpose().map_err(|error| Fault::damaged(&self.path(name), error))
    }

    pub(crate) fn required_json<T: DeserializeOwned>(&self, name: &str) -> Result<T, Fault> {
        self.json(name)?.ok_or_else(|| Fault::Missing(name.to_owned()))
    }

    pub(crate) fn weight_files(&self) -> Result<BTreeSet<String>, Fault> {
        #[derive(Deserialize)]
        struct Index {
            weight_map: BTreeMap<String, String>,
        }

        let Some(Index { weight_map }) = self.json(WEIGHTS_INDEX)? else {
            return Ok([WEIGHTS.to_owned()].into());
        };
        match weight_map.values().find(|name| !is_plain_name(name)) {
            Some(name) => Err(Fault::damaged(
                &self.path(WEIGHTS_INDEX),
                format!("{name:?} is not the name of a file beside it"),
            )),
            None => Ok(weight_map.into_values().collect()),
        }
    }

    pub(crate) fn stamp(&self) -> Result<Stamp, Fault> {
        let names = [CONFIG, TOKENIZER].map(str::to_owned).into_iter().chain(self.weight_files()?);
        let stamp = |name: String| {
            let path = self.path(&name);
            if !path.is_file() {
                return Err(Fault::Missing(name));
            }
            let found = fs::metadata(&path).map_err(Fault::io(&path))?;
            let modified = found.modified().map_err(Fault::io(&path))?;
            Ok((path, found.len(), modified))
        };
        names.map(stamp).collect::<Result<_, _>>().map(Stamp)
    }
}

/// Whether a name from outside is safe as one segment of a path or a URL.
pub(crate) fn is_plain_name(name: &str) -> bool {
    (1..=128).contains(&name.len())
        && !name.starts_with('.')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}
