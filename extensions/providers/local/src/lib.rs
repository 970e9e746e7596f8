//! The `local` sidecar: Llama models on the CPU, from a Hugging Face hub or a folder.
//!
//! A call finds the model's [`folder`], which [`hub`] fills if need be. [`chat`] turns the
//! conversation into text, and the [`runner`] has [`llama`] continue it.

mod card;
mod chat;
mod fault;
mod folder;
mod hub;
mod llama;
mod memory;
mod runner;
mod sampler;
mod vocabulary;

use std::{path::PathBuf, sync::OnceLock, time::Duration};

use turnhouse_sdk::{
    Error, Extension, Stream,
    protocol::extension::{
        Capabilities, Endpoint, Initialize, ListModels, ModelSpec, ProviderRequest, ProviderSpec,
        Reply,
    },
};

use crate::{card::Card, fault::Fault, folder::Folder, hub::Hub, runner::Runner};

/// The provider whose model ids are paths. Every other one is a hub.
const DIR: &str = "dir";
const HEARTBEAT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Local {
    data_dir: OnceLock<PathBuf>,
    runner: Runner,
}

impl Extension for Local {
    fn initialize(&self, host: &Initialize) -> Result<Capabilities, Error> {
        self.data_dir.get_or_init(|| host.data_dir.clone());
        let hubs = host.endpoints.iter().filter(|name| *name != DIR);
        Ok(hubs
            .map(|name| ProviderSpec::new(name, "Models from a Hugging Face hub, run on the CPU"))
            .chain([ProviderSpec::new(DIR, "A model in a folder, run on the CPU")])
            .fold(Capabilities::default(), |capabilities, mut provider| {
                provider.dynamic_models = true;
                capabilities.with_provider(provider)
            }))
    }

    async fn reply(&self, request: ProviderRequest, stream: Stream) -> Result<Reply, Error> {
        let reply = async {
            let folder = match self.hub(&request.provider_id, request.endpoint.as_ref())? {
                Some(hub) => hub.fetch_model(&request.model_id.parse()?, &stream).await?,
                None => Folder::named(&request.model_id)?,
            };
            self.runner.reply(folder, request, &stream).await
        };
        tokio::select! {
            reply = reply => Ok(reply?),
            never = heartbeat(&stream) => never,
        }
    }

    async fn models(&self, request: ListModels) -> Result<Vec<ModelSpec>, Error> {
        let hub = self.hub(&request.provider_id, request.endpoint.as_ref())?;
        let Some(id) = request.model_id else {
            let cached = hub.iter().flat_map(Hub::cached_models);
            // Other programs keep other kinds of model in the same cache.
            let runnable = |(id, folder)| Some(Card::read(&folder).ok()?.spec(id));
            return Ok(cached.filter_map(runnable).collect());
        };
        let folder = match hub {
            Some(hub) => hub.fetch_card(&id.parse()?).await?,
            None => Folder::named(&id)?,
        };
        Ok(vec![Card::read(&folder)?.spec(id)])
    }
}

impl Local {
    fn hub(&self, provider: &str, endpoint: Option<&Endpoint>) -> Result<Option<Hub>, Fault> {
        match (provider, endpoint, self.data_dir.get()) {
            (DIR, ..) => Ok(None),
            (_, Some(endpoint), Some(data_dir)) => Hub::new(endpoint, data_dir).map(Some),
            _ => Err(Fault::NoEndpoint),
        }
    }
}

/// Waiting for the model, loading it and reading a prompt can each take minutes, and show nothing.
async fn heartbeat(stream: &Stream) -> ! {
    loop {
        tokio::time::sleep(HEARTBEAT).await;
        stream.working().await;
    }
}
