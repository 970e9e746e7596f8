//! Applications' keys. trust.json has each one's hash, and never its token.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use turnhouse_protocol::api::KeyToken;
use uuid::Uuid;

use super::file::Trust;
use crate::{clock, glob::Glob};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Key {
    /// A token has 244 random bits, so no slower hash is needed.
    sha256: String,
    /// With none, it may use any model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub models: Option<Vec<Glob>>,
    #[serde(default)]
    pub created_at: String,
}

impl Key {
    pub(crate) fn generate(models: Option<Vec<Glob>>) -> (Self, KeyToken) {
        let token = KeyToken(format!("thk-{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple()));
        (Self { sha256: hash(&token), models, created_at: clock::now() }, token)
    }

    pub fn allows(&self, model: &str) -> bool {
        self.models.as_ref().is_none_or(|models| models.iter().any(|it| it.matches(model)))
    }
}

impl Trust {
    /// The key that has this token, and its name.
    pub fn key_of(&self, token: &KeyToken) -> Option<(&String, &Key)> {
        let hash = hash(token);
        self.keys.iter().find(|(_, key)| key.sha256 == hash)
    }
}

fn hash(token: &KeyToken) -> String {
    hex::encode(Sha256::digest(&token.0))
}
