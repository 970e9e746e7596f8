//! A model's context window and price.
//!
//! [`complete`] takes each figure from the first source that has it: the config, then what the
//! provider reports, then the built-in catalogue of hosted models. Each figure keeps its source, so
//! that the user can be told where it came from. Nothing here uses the network.

mod bundled;
mod config;
mod pricing;

pub use bundled::preload;
pub use config::{Configured, Overrides};
pub use pricing::{Pricing, USD};
use turnhouse_protocol::{Source, extension::ModelSpec};

use crate::bundled::Entry;

/// What is known of a model besides its spec.
#[derive(Clone)]
pub struct Figures {
    /// Where the spec's context window came from. `None` if no source knows it.
    pub window_source: Option<Source>,
    pub pricing: Pricing,
}

/// Completes what a provider says of a model. `base_url` is its endpoint's: a model that has none
/// is not a hosted one, so the catalogue is left unread.
pub async fn complete(
    spec: &mut ModelSpec,
    config: &Configured,
    base_url: Option<&str>,
) -> Figures {
    config.overrides.apply(&mut spec.capabilities);
    let configured = config.overrides.context_window();
    let reported = spec.context_window.filter(|window| *window > 0);
    let may_be_hosted = |url: &&str| spec.service.is_some() || bundled::is_remote(url);
    let entry = match base_url.filter(may_be_hosted) {
        Some(url) => Entry::find(spec, url).await,
        None => None,
    };
    // A server that sets the window as it loads a model may not give it the usual one.
    let listed = match &entry {
        Some(entry) if !spec.provisional => entry.context_window,
        _ => None,
    };
    let by_precedence =
        [(configured, Source::Config), (reported, Source::Provider), (listed, Source::Catalogue)];
    let window = by_precedence.into_iter().find_map(|(window, source)| Some((window?, source)));
    spec.context_window = window.map(|(tokens, _)| tokens);

    let priced_entry = entry.filter(|entry| entry.is_of_this_service);
    Figures {
        window_source: window.map(|(_, source)| source),
        pricing: Pricing::new(config, spec.price_usd, priced_entry),
    }
}
