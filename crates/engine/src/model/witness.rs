//! What is kept of a request before it leaves: its digest for the log, and a copy if the user wants one.

use std::{
    io,
    sync::atomic::{AtomicBool, Ordering},
};

use turnhouse_capture::{Digester, KEY_ADVICE, store};
use turnhouse_gate::{Refusal, audit::Intent};
use turnhouse_home::Home;
use turnhouse_host::ShownTools;
use turnhouse_protocol::extension::ProviderRequest;

pub(crate) struct Witness {
    home: Home,
    digester: Digester,
    pub(crate) captures: AtomicBool,
}

impl Witness {
    pub(crate) fn new(home: &Home) -> Self {
        Self { home: home.clone(), digester: Digester::new(home), captures: false.into() }
    }

    /// Adds the request's size and digest to `call`. If this fails, the request must not be sent.
    pub(crate) async fn attest(
        &self,
        call: &mut Intent,
        session_id: Option<&str>,
        (request, tools): (&ProviderRequest, &ShownTools),
    ) -> Result<(), Refusal> {
        let unavailable = |path, advice| {
            move |error: io::Error| Refusal::Unwitnessed { path, source: error.into(), advice }
        };
        let digested = self.digester.digest(request, tools.piece());
        let digested =
            digested.map_err(|error| unavailable(self.home.digest_key(), KEY_ADVICE)(error))?;
        call.request_bytes = Some(digested.bytes);
        call.request_digest = Some(digested.digest.clone());
        if !self.captures.load(Ordering::Relaxed) {
            return Ok(());
        }
        let (home, request, tools) = (self.home.clone(), Box::new(request.clone()), tools.clone());
        let (session_id, call_id) = (session_id.map(str::to_owned), call.id().to_owned());
        let saved = tokio::task::spawn_blocking(move || {
            store::save(&home, (session_id.as_deref(), &call_id), (&request, &tools), &digested)
        });
        let advice = "free some space, move a damaged file away, or turn `capture` off";
        saved
            .await
            .map_err(io::Error::other)
            .flatten()
            .map_err(unavailable(self.home.capture(), advice))
    }
}
