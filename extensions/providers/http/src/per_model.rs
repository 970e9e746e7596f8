use std::collections::HashMap;

use parking_lot::Mutex;

use crate::Api;

const MAX_MODELS: usize = 1024;

/// What a sidecar has learned of each model at each address. It lasts as long as the sidecar.
pub struct PerModel<T>(Mutex<HashMap<(String, String), T>>);

impl<T> Default for PerModel<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> PerModel<T> {
    pub fn get(&self, api: &Api, model: &str) -> Option<T> {
        self.0.lock().get(&key(api, model)).cloned()
    }

    pub fn set(&self, api: &Api, model: &str, learned: T) {
        let mut all = self.0.lock();
        if all.len() == MAX_MODELS {
            all.clear();
        }
        all.insert(key(api, model), learned);
    }
}

fn key(api: &Api, model: &str) -> (String, String) {
    (api.url().to_string(), model.to_owned())
}
