//! The administrator's policy. Each of its files has to allow a thing, so a further file can only narrow.
//!
//! Every question is answered with [`Verdict`]s, each from one line. The gate enforces the same ones
//! that `policy explain` shows.

mod file;
mod place;

use std::{fmt::Display, path::Path, sync::Arc};

use turnhouse_protocol::Price;

pub use self::file::{Line, PolicyFileError, RuleCheck, check};
pub(crate) use self::{file::PolicyFiles, place::Place};
use self::{
    file::{AllowList, PolicyFile},
    place::PlacePattern,
};
use crate::{
    address::Address,
    budget::Budget,
    edits::Parts,
    error::Refusal,
    glob::Glob,
    trust::{Grant, HostPort, Pin},
};

/// The files in force, as they were at one moment.
#[derive(Clone, Default)]
pub struct Policy(Vec<Arc<PolicyFile>>);

/// What one line says.
#[derive(Clone, Debug)]
pub struct Verdict {
    pub line: Line,
    pub is_allowed: bool,
    pub says: String,
}

/// Fails at the first verdict that forbids.
pub fn enforce(verdicts: impl IntoIterator<Item = Verdict>) -> Result<(), Refusal> {
    match verdicts.into_iter().find(|verdict| !verdict.is_allowed) {
        Some(verdict) => Err(Refusal::Forbidden(verdict)),
        None => Ok(()),
    }
}

impl Policy {
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().map(|file| &*file.path)
    }

    pub fn on_model(&self, id: &str) -> Vec<Verdict> {
        self.judge(|file| &file.models, id, |glob| glob.matches(id))
    }

    /// A provider may be asked for its models if any of them could be allowed.
    pub(crate) fn on_provider(&self, plugin: &str, provider: &str) -> Vec<Verdict> {
        let prefix = format!("{plugin}:{provider}:");
        self.judge(
            |file| &file.models,
            format_args!("{prefix}*"),
            |glob| glob.reaches_into(&prefix),
        )
    }

    /// Judges each place that a provider's request can reach: its endpoint, the proxy on the way, and
    /// wherever else its grant lets the sidecar connect.
    pub fn on_destinations(&self, address: Address<'_>, grant: Option<&Grant>) -> Vec<Verdict> {
        if self.0.iter().all(|file| file.destinations.is_none()) {
            return Vec::new();
        }
        let mut places = Vec::new();
        places.extend(address.base_url.map(|url| ("", Place::of_url(url))));
        places.extend(address.proxy.map(|url| ("the proxy ", Place::of_url(url))));
        if let Some(grant) = grant {
            let label = "its sidecar's access to ";
            match grant.access.sandbox.network.places().filter(|_| !grant.no_sandbox) {
                Some(named) => places.extend(named.into_iter().map(|place| (label, Some(place)))),
                None => places.push((label, None)),
            }
        }
        let judge = |(label, place): (&str, Option<Place>)| match place {
            Some(place) => self.judge(
                |file| &file.destinations,
                format_args!("{label}{place}"),
                |pattern| pattern.matches(&place),
            ),
            None => self.judge(
                |file| &file.destinations,
                format_args!("{label}just any host"),
                PlacePattern::matches_all,
            ),
        };
        places.into_iter().flat_map(judge).collect()
    }

    pub fn on_host(&self, to: &HostPort) -> Vec<Verdict> {
        self.judge(|file| &file.hosts, to, |pattern| pattern.matches(&to.into()))
    }

    /// Whether any version of an extension could run. An entry is `ID`, or `ID@DIGEST` for just those files.
    pub fn on_extension_named(&self, id: &str) -> Vec<Verdict> {
        self.judge(|file| &file.extensions, id, |entry| pinned(entry).0.matches(id))
    }

    /// Whether an extension may run under this grant.
    pub fn on_extension(&self, id: &str, grant: &Grant) -> Vec<Verdict> {
        let is_listed = |entry: &Glob| {
            let (ids, pin) = pinned(entry);
            ids.matches(id) && pin.is_none_or(|pin| pin == grant.digest)
        };
        let subject = format_args!("{id}@{}", grant.digest);
        let mut verdicts = self.judge(|file| &file.extensions, subject, is_listed);
        verdicts.extend(self.on_sandbox(id, grant));
        verdicts
    }

    /// Forbids a grant with no sandbox, if one is required.
    pub fn on_sandbox(&self, id: &str, grant: &Grant) -> Option<Verdict> {
        let line = self.sandbox_requirement().filter(|_| grant.no_sandbox)?.clone();
        Some(Verdict {
            line,
            is_allowed: false,
            says: format!("{id} may not run without the sandbox"),
        })
    }

    /// The line that requires the sandbox. A list of hosts does, as it would hold nothing back without.
    pub fn sandbox_requirement(&self) -> Option<&Line> {
        self.0.iter().find_map(|file| file.require_sandbox.as_ref()).or(self.proxy_requirement())
    }

    /// The line that lists hosts, for which every sandbox's connections have to pass the proxy.
    pub fn proxy_requirement(&self) -> Option<&Line> {
        let mut lists = self.0.iter().filter_map(|file| file.hosts.as_ref());
        let list = lists.find(|list| !list.entries.iter().any(|(_, it)| it.matches_all()))?;
        Some(&list.line)
    }

    pub fn deny_rules(&self) -> impl Iterator<Item = &(Line, String)> {
        self.0.iter().flat_map(|file| &file.deny)
    }

    pub fn ask_rules(&self) -> impl Iterator<Item = &(Line, String)> {
        self.0.iter().flat_map(|file| &file.ask)
    }

    pub(crate) fn budgets(&self) -> impl Iterator<Item = &Budget> {
        self.0.iter().flat_map(|file| &file.budgets)
    }

    /// The dearest that any file gives the model.
    pub(crate) fn price_of(&self, model: &str) -> Option<Price> {
        let prices = self
            .0
            .iter()
            .flat_map(|file| &file.prices)
            .filter(|(_, models, _)| models.matches(model));
        prices.map(|(.., price)| *price).reduce(|one, other| {
            let dearer = |rate: fn(&Price) -> Option<f64>| {
                Some(rate(&one).unwrap_or(one.input).max(rate(&other).unwrap_or(other.input)))
            };
            let mut price = Price::new(one.input.max(other.input), one.output.max(other.output));
            price.cache_read = dearer(|it| it.cache_read);
            price.cache_write = dearer(|it| it.cache_write);
            price
        })
    }

    pub(crate) fn has_prices(&self) -> bool {
        self.0.iter().any(|file| !file.prices.is_empty())
    }

    /// All that it says, in the order of its files and lines.
    pub fn statements(&self) -> Vec<Verdict> {
        let of_file = |file: &Arc<PolicyFile>| {
            let mut said = Vec::new();
            said.extend(
                [&file.models, &file.extensions].into_iter().flatten().map(AllowList::statement),
            );
            said.extend(
                [&file.destinations, &file.hosts].into_iter().flatten().map(AllowList::statement),
            );
            said.extend(
                file.require_sandbox.iter().map(|line| (line, "the sandbox is required".into())),
            );
            said.extend(file.deny.iter().map(|(line, rule)| (line, format!("{rule} is denied"))));
            said.extend(
                file.ask.iter().map(|(line, rule)| (line, format!("{rule} is asked about"))),
            );
            said.extend(file.budgets.iter().map(|it| (&it.line, format!("a budget of {it}"))));
            said.extend(
                file.prices.iter().map(|(line, models, _)| (line, format!("a price for {models}"))),
            );
            said.sort_by_key(|(line, _)| line.number);
            Vec::from_iter(said.into_iter().map(|(line, says)| Verdict {
                line: line.clone(),
                is_allowed: true,
                says,
            }))
        };
        self.0.iter().flat_map(of_file).collect()
    }

    pub(crate) fn parts(&self) -> Parts {
        self.0.iter().map(|file| file.parts.clone()).collect()
    }

    /// A verdict from each file that has the list.
    fn judge<T: Display>(
        &self,
        list: fn(&PolicyFile) -> &Option<AllowList<T>>,
        subject: impl Display,
        is_match: impl Fn(&T) -> bool,
    ) -> Vec<Verdict> {
        let verdict = |AllowList { key, line, entries }: &AllowList<T>| {
            let (line, is_allowed, says) = match entries.iter().find(|(_, entry)| is_match(entry)) {
                Some((line, entry)) => {
                    (line, true, format!("`{key}` allows {subject}, as \"{entry}\""))
                }
                None => (line, false, format!("`{key}` does not allow {subject}")),
            };
            Verdict { line: line.clone(), is_allowed, says }
        };
        self.0.iter().filter_map(|file| list(file).as_ref()).map(verdict).collect()
    }
}

impl<T: Display> AllowList<T> {
    fn statement(&self) -> (&Line, String) {
        let entries = self.entries.iter().map(|(_, entry)| entry.to_string());
        let entries = entries.reduce(|all, entry| format!("{all}, {entry}"));
        (&self.line, format!("`{}` allows {}", self.key, entries.as_deref().unwrap_or("nothing")))
    }
}

fn pinned(entry: &Glob) -> (Glob, Option<Pin>) {
    match entry.to_string().split_once('@') {
        Some((ids, digest)) => (ids.to_owned().into(), Some(Pin::Digest(digest.into()))),
        None => (entry.clone(), None),
    }
}
