use std::{
    ops::Range,
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use wildmatch::WildMatch;

use crate::entry::Facet;

/// A record passes if it meets all that is set.
#[derive(Default, PartialEq)]
pub struct Filter {
    pub since: Option<Timestamp>,
    /// The first moment that is left out.
    pub until: Option<Timestamp>,
    pub session: Option<String>,
    /// The id of one call to a model.
    pub call: Option<String>,
    /// A model's id, with `*` for any text.
    pub model: Option<String>,
    /// That folder, or one beneath it.
    pub project: Option<PathBuf>,
    /// The name of an application's key.
    pub key: Option<String>,
    /// Any of these.
    pub events: Vec<String>,
    pub plugin: Option<String>,
    /// With `*` for any text.
    pub host: Option<String>,
    /// Any of these, as a record's `outcome` or its `decision`.
    pub outcomes: Vec<String>,
}

/// How SQL finds the records of a filter's call or session.
pub(crate) struct Lookup<'a> {
    pub(crate) indexed_by: &'static str,
    /// A condition on `id`, which is bound as `?4`.
    pub(crate) condition: &'static str,
    pub(crate) id: Option<&'a str>,
}

impl Filter {
    pub(crate) fn lookup(&self) -> Lookup<'_> {
        let (indexed_by, condition) = match (&self.call, &self.session) {
            (Some(_), _) => ("INDEXED BY by_call", "call = ?4"),
            (None, Some(_)) => ("INDEXED BY by_session", "session = ?4"),
            (None, None) => ("INDEXED BY by_facet", "?4 IS NULL"),
        };
        Lookup { indexed_by, condition, id: self.call.as_deref().or(self.session.as_deref()) }
    }

    pub(crate) fn admits(&self, facet: &Facet) -> bool {
        let Facet { event, model, project, key, plugin, host, outcome } = facet;
        let fits = |value: &Option<String>, pattern: &Option<String>| {
            let matches =
                |pattern| value.as_ref().is_some_and(|it| WildMatch::new(pattern).matches(it));
            pattern.as_deref().is_none_or(matches)
        };
        let is_the_project =
            |wanted| project.as_ref().is_some_and(|it| Path::new(it).starts_with(wanted));
        (self.events.is_empty() || self.events.contains(event))
            && fits(model, &self.model)
            && fits(host, &self.host)
            && self.project.as_deref().is_none_or(is_the_project)
            && (self.key.is_none() || self.key == *key)
            && (self.plugin.is_none() || self.plugin == *plugin)
            && (self.outcomes.is_empty()
                || outcome.as_ref().is_some_and(|it| self.outcomes.contains(it)))
    }

    /// In microseconds, as the index has them.
    pub(crate) fn times(&self) -> Range<i64> {
        let micros = |time: Option<Timestamp>, open| time.map_or(open, Timestamp::as_microsecond);
        micros(self.since, i64::MIN)..micros(self.until, i64::MAX)
    }
}
