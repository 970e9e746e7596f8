//! Turning a call's token counts into a cost.

use turnhouse_protocol::{Cost, Price, Source, extension::Reply};

use crate::{Configured, bundled::Entry};

/// The currency of the catalogue and of what providers report.
pub const USD: &str = "USD";

/// How the calls to one model are priced.
///
/// Currencies are never converted: if the config names another than [`USD`], only the config's own
/// prices count.
#[derive(Clone, Default)]
pub struct Pricing {
    currency: Option<String>,
    rates: Option<Rates>,
    /// The provider's or the catalogue's, whatever the config says.
    listed: Option<Rates>,
}

/// A model's rates, by where they came from.
#[derive(Clone)]
enum Rates {
    Config(Price),
    Provider(Price),
    Catalogue(Entry),
}

impl Rates {
    fn price(&self) -> Option<(Price, Source)> {
        Some(match self {
            Self::Config(price) => (*price, Source::Config),
            Self::Provider(price) => (*price, Source::Provider),
            Self::Catalogue(entry) => (entry.price()?, Source::Catalogue),
        })
    }
}

impl Pricing {
    pub(crate) fn new(config: &Configured, listed: Option<Price>, entry: Option<Entry>) -> Self {
        let is_sound = |price: &Price| {
            let cache = price.cache_read.into_iter().chain(price.cache_write);
            cache.chain([price.input, price.output]).all(is_amount)
        };
        let in_usd = listed.filter(is_sound).map(Rates::Provider).or(entry.map(Rates::Catalogue));
        let rates = match config.price {
            Some(price) => Some(Rates::Config(price)),
            None => in_usd.clone().filter(|_| config.currency.as_deref() == Some(USD)),
        };
        Self { currency: config.currency.clone(), rates, listed: in_usd }
    }

    pub fn currency(&self) -> Option<&str> {
        self.currency.as_deref()
    }

    /// Whether a call's cost can be told, whatever the provider reports of it.
    pub fn is_known(&self) -> bool {
        self.rates.is_some()
    }

    /// The rates for a million tokens, and where they came from.
    pub fn price(&self) -> Option<(Price, Source)> {
        self.rates.as_ref()?.price()
    }

    /// The rates in USD that the model has if the config says nothing of it.
    pub fn list_price(&self) -> Option<Price> {
        Some(self.listed.as_ref()?.price()?.0)
    }

    /// What a reply cost. The config's rates win, then the amount that the provider says it billed,
    /// then the provider's rates, then the catalogue's.
    pub fn cost(&self, reply: &Reply) -> Option<Cost> {
        let billed = reply.cost_usd.filter(|cost| is_amount(*cost) && self.currency() == Some(USD));
        let (amount, source) = match (&self.rates, billed) {
            (Some(Rates::Config(price)), _) => (price.of(reply.usage?), Source::Config),
            (_, Some(billed)) => (billed, Source::Provider),
            (Some(Rates::Provider(price)), _) => (price.of(reply.usage?), Source::Provider),
            (Some(Rates::Catalogue(entry)), _) => (entry.cost(reply.usage?)?, Source::Catalogue),
            (None, None) => return None,
        };
        Some(Cost::new(amount, self.currency.clone(), source))
    }
}

/// A negative amount would pay back a budget, and a huge one would overflow a sum.
fn is_amount(amount: f64) -> bool {
    (0.0..=1e12).contains(&amount)
}
