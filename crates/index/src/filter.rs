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
}

impl Filter {
    pub(crate) fn admits(&self, Facet { event, model, project, key }: &Facet) -> bool {
        let is_the_model =
            |wanted| model.as_ref().is_some_and(|it| WildMatch::new(wanted).matches(it));
        let is_the_project =
            |wanted| project.as_ref().is_some_and(|it| Path::new(it).starts_with(wanted));
        (self.events.is_empty() || self.events.contains(event))
            && self.model.as_deref().is_none_or(is_the_model)
            && self.project.as_deref().is_none_or(is_the_project)
            && (self.key.is_none() || self.key == *key)
    }

    /// In microseconds, as the index has them.
    pub(crate) fn times(&self) -> Range<i64> {
        let micros = |time: Option<Timestamp>, open| time.map_or(open, Timestamp::as_microsecond);
        micros(self.since, i64::MIN)..micros(self.until, i64::MAX)
    }
}
