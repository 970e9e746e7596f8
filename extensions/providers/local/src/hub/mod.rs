//! Models from a Hugging Face hub. One that is in the cache is used without a request.
//!
//! This speaks to the hub with reqwest because the hf-hub crate always builds in its Xet transfer
//! stack, whose own HTTP client would not have the endpoint's proxy and certificates.

mod cache;
mod digest;
mod download;
mod name;
mod remote;

use std::path::{Path, PathBuf};

use serde::Deserialize;
use turnhouse_sdk::{Stream, protocol::extension::Endpoint};

use self::{
    cache::Cache,
    download::{Meter, download},
    name::ModelName,
    remote::Remote,
};
use crate::{
    card::{CARD_FILES, Card},
    fault::Fault,
    folder::{Folder, TOKENIZER, WEIGHTS_INDEX},
    memory,
};

pub(crate) struct Hub {
    endpoint: Endpoint,
    cache: PathBuf,
    offline: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Options {
    cache: Option<PathBuf>,
    #[serde(default)]
    offline: bool,
}

impl Hub {
    pub(crate) fn new(endpoint: &Endpoint, data_dir: &Path) -> Result<Self, Fault> {
        let Options { cache, offline } = serde_path_to_error::deserialize(&endpoint.options)
            .map_err(|error| Fault::Settings(format!("the option {error}")))?;
        let cache = cache.unwrap_or_else(|| data_dir.join("hub"));
        if !cache.is_absolute() {
            return Err(Fault::Settings("the option cache is not an absolute path".into()));
        }
        Ok(Self { endpoint: endpoint.clone(), cache, offline })
    }

    /// The ids and folders of the models that need no download.
    pub(crate) fn cached_models(&self) -> Vec<(String, Folder)> {
        let mut models: Vec<_> = cache::models(&self.cache)
            .filter_map(|model| {
                Some((model.to_string(), Cache::new(&self.cache, &model).current()?))
            })
            .filter(|(_, folder)| folder.is_complete())
            .collect();
        models.sort_by(|(one, _), (other, _)| one.cmp(other));
        models
    }

    /// A folder with at least the files that a [`Card`] is read from.
    pub(crate) async fn fetch_card(&self, model: &ModelName) -> Result<Folder, Fault> {
        let cache = Cache::new(&self.cache, model);
        match cache.current().filter(Folder::has_card) {
            Some(folder) => Ok(folder),
            None => small_files(&self.connect(model).await?, &cache, &CARD_FILES).await,
        }
    }

    /// A folder with the whole model.
    pub(crate) async fn fetch_model(
        &self,
        model: &ModelName,
        stream: &Stream,
    ) -> Result<Folder, Fault> {
        let cache = Cache::new(&self.cache, model);
        if let Some(folder) = cache.current().filter(Folder::is_complete) {
            return Ok(folder);
        }
        let remote = self.connect(model).await?;
        let names = [&CARD_FILES[..], &[WEIGHTS_INDEX]].concat();
        let folder = small_files(&remote, &cache, &names).await?;
        // Nobody should wait for gigabytes of a model that cannot run here.
        memory::require(Card::read(&folder)?.config.bytes_needed(0))?;

        let files = ([TOKENIZER.to_owned()].into_iter().chain(folder.weight_files()?))
            .filter(|name| !folder.has(name))
            .map(|name| remote.file(&name).ok_or(Fault::Missing(name)))
            .collect::<Result<Vec<_>, _>>()?;
        let total = files.iter().map(|file| file.size).fold(0, u64::saturating_add);
        let mut meter = Meter::new(stream, format!("Downloading {model}"), total);
        for file in files {
            download(&remote, file, &cache, &mut meter).await?;
        }
        Ok(folder)
    }

    async fn connect<'a>(&'a self, model: &'a ModelName) -> Result<Remote<'a>, Fault> {
        if self.offline {
            return Err(Fault::Offline(model.to_string()));
        }
        Remote::open(&self.endpoint, model).await
    }
}

/// Fetches those of `names` that the model has.
async fn small_files(remote: &Remote<'_>, cache: &Cache, names: &[&str]) -> Result<Folder, Fault> {
    let folder = cache.snapshot(&remote.commit);
    let missing = names.iter().filter(|name| !folder.has(name));
    let files: Vec<_> = missing.filter_map(|name| remote.file(name)).collect();
    for file in files {
        download(remote, file, cache, &mut Meter::default()).await?;
    }
    cache.set_current(&remote.commit)?;
    Ok(folder)
}
