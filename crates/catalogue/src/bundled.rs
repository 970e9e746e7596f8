//! The catalogue that is built in: the data of the `genai-prices` crate.

use std::collections::BTreeMap;

use genai_prices::{Calculator, PriceRequest, UsageKey};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use turnhouse_protocol::{Price, Usage, extension::ModelSpec};

/// Few enough to be priced at a model's lowest tier.
const SAMPLE_TOKENS: u64 = 1000;
const MAX_REMEMBERED: usize = 1024;

/// An address, a service and a model.
type Question = (String, Option<String>, String);

/// Starts decoding the catalogue if the endpoint may need it, so that this overlaps with starting
/// the sidecar and asking it about the model.
pub fn preload(base_url: &str) {
    if is_remote(base_url) && !CALCULATOR.initialized() {
        tokio::spawn(calculator());
    }
}

/// Whether the address may be a hosted service's. Servers on the user's own network use plain HTTP.
pub(crate) fn is_remote(base_url: &str) -> bool {
    base_url.starts_with("https:")
}

static CALCULATOR: OnceCell<Option<&'static Calculator>> = OnceCell::const_new();

/// Decoding takes tens of milliseconds, which would hold up every task on a runtime thread.
async fn calculator() -> Option<&'static Calculator> {
    let decode = || async { tokio::task::spawn_blocking(Calculator::bundled).await.ok() };
    *CALCULATOR.get_or_init(decode).await
}

/// A model in the catalogue, with what is needed to price its calls.
#[derive(Clone)]
pub(crate) struct Entry {
    calculator: &'static Calculator,
    provider: String,
    model: String,
    pub(crate) context_window: Option<u64>,
    /// Set if the catalogue also knows the service. If not, only the model's name matched: the
    /// window still holds behind a gateway, but the price does not.
    pub(crate) is_of_this_service: bool,
}

impl Entry {
    /// Looks a model up. Its service is found by address, or else by the name that the provider
    /// gives.
    pub(crate) async fn find(spec: &ModelSpec, base_url: &str) -> Option<Self> {
        // A look-up tries every service's patterns, and each call makes one.
        static FOUND: Mutex<BTreeMap<Question, Option<Entry>>> = Mutex::new(BTreeMap::new());
        let question = (base_url.to_owned(), spec.service.clone(), spec.id.clone());
        if let Some(found) = FOUND.lock().get(&question) {
            return found.clone();
        }
        let entry = Self::look_up(calculator().await?, spec, base_url);
        let mut found = FOUND.lock();
        if found.len() == MAX_REMEMBERED {
            found.clear();
        }
        found.insert(question, entry.clone());
        entry
    }

    fn look_up(calculator: &'static Calculator, spec: &ModelSpec, base_url: &str) -> Option<Self> {
        let find_service = |id, url| calculator.find_provider(id, url).ok().flatten();
        let service = find_service(None, Some(base_url))
            .or_else(|| find_service(Some(spec.service.as_deref()?), None));
        // A self-hosted server has no `service`, and may run a model with any window.
        if service.is_none() && spec.service.is_none() {
            return None;
        }
        // The crate has no plain lookup, so a model is found by pricing a call of no tokens.
        let no_tokens = genai_prices::Usage::new();
        let look_up = |model| {
            let mut request = PriceRequest::new(model, &no_tokens);
            request.provider_id = service.map(|service| service.id());
            Some((model, calculator.calculate(&request).ok()?))
        };
        // Gateways put the maker in front, as in `google/gemini-2.5-flash`.
        let (model, found) = look_up(&spec.id).or_else(|| look_up(spec.id.split_once('/')?.1))?;

        // A cloud's entry for a model may be that of the model's maker.
        let others = calculator.providers().filter(|other| other.id() != found.provider_id);
        let providers = find_service(Some(&found.provider_id), None).into_iter().chain(others);
        let listed = providers.flat_map(|it| it.models()).find(|it| it.id() == found.model_id);
        Some(Self {
            calculator,
            provider: found.provider_id,
            model: model.to_owned(),
            context_window: listed.and_then(|listed| listed.context_window()),
            is_of_this_service: service.is_some(),
        })
    }

    /// A call's cost at today's rates, which may depend on the prompt's length and the time of day.
    pub(crate) fn cost(&self, usage: Usage) -> Option<f64> {
        let usage = genai_prices::Usage::from([
            (UsageKey::INPUT_TOKENS, usage.all_input_tokens() as f64),
            (UsageKey::CACHE_READ_TOKENS, usage.cache_read_input_tokens as f64),
            (UsageKey::CACHE_WRITE_TOKENS, usage.cache_creation_input_tokens as f64),
            (UsageKey::OUTPUT_TOKENS, usage.output_tokens as f64),
        ]);
        let request = PriceRequest::new(&self.model, &usage).with_provider_id(&self.provider);
        Some(self.calculator.calculate(&request).ok()?.total_price)
    }

    /// The rates for a million tokens, for display. The crate does not give them, so each is worked
    /// out from the cost of a sample.
    pub(crate) fn price(&self) -> Option<Price> {
        let rate = |count: fn(&mut Usage) -> &mut u64| {
            let mut sample = Usage::default();
            *count(&mut sample) = SAMPLE_TOKENS;
            let for_a_million = self.cost(sample)? * 1e6 / SAMPLE_TOKENS as f64;
            Some((for_a_million * 1e6).round() / 1e6)
        };
        let input = rate(|usage| &mut usage.input_tokens)?;
        let output = rate(|usage| &mut usage.output_tokens)?;
        let mut price = Price::new(input, output);
        price.cache_read = rate(|usage| &mut usage.cache_read_input_tokens);
        price.cache_write = rate(|usage| &mut usage.cache_creation_input_tokens);
        Some(price)
    }
}
