//! Reads a request so that no field is passed over in silence.

use std::{
    cell::{Cell, RefCell},
    fmt::Write,
};

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::error::ApiError;

/// What a translation of a request would lack.
#[derive(Default)]
pub(super) struct Gaps {
    /// Paths with no indexes, such as `messages.name`.
    pub(super) untranslated: Vec<String>,
    /// The first field without which the reply would be wrong, and why it cannot be translated.
    pub(super) untranslatable: Option<(String, String)>,
}

/// One object of a request. When it is dropped, each field that was not read is noted as a gap.
pub(crate) struct Object<'a> {
    fields: &'a Map<String, Value>,
    /// Such as `messages[0]`. Empty for the body itself.
    path: String,
    read: RefCell<Vec<&'static str>>,
    is_accounted_for: Cell<bool>,
    gaps: &'a RefCell<Gaps>,
}

/// A field that is a string, or a list of objects.
pub(crate) enum TextOrList<'a> {
    Text(&'a str),
    List(Vec<Object<'a>>),
}

impl<'a> Object<'a> {
    pub(super) fn new(
        fields: &'a Map<String, Value>,
        path: String,
        gaps: &'a RefCell<Gaps>,
    ) -> Self {
        Self { fields, path, read: RefCell::default(), is_accounted_for: false.into(), gaps }
    }

    /// A field's value, without counting it as read. Null is the same as missing, here and below.
    pub(crate) fn peek(&self, name: &str) -> Option<&'a Value> {
        self.fields.get(name).filter(|value| !value.is_null())
    }

    pub(crate) fn get<T: Deserialize<'a>>(
        &self,
        name: &'static str,
    ) -> Result<Option<T>, ApiError> {
        self.skip(&[name]);
        let value = self.peek(name).map(T::deserialize).transpose();
        value.map_err(|error| self.invalid(name, &error.to_string()))
    }

    pub(crate) fn require<T: Deserialize<'a>>(&self, name: &'static str) -> Result<T, ApiError> {
        self.get(name)?.ok_or_else(|| self.invalid(name, "it is missing"))
    }

    pub(crate) fn object(&self, name: &'static str) -> Result<Option<Self>, ApiError> {
        self.skip(&[name]);
        self.peek(name).map(|value| self.child(value, self.path_of(name))).transpose()
    }

    pub(crate) fn require_object(&self, name: &'static str) -> Result<Self, ApiError> {
        self.object(name)?.ok_or_else(|| self.invalid(name, "it is missing"))
    }

    pub(crate) fn list(&self, name: &'static str) -> Result<Vec<Self>, ApiError> {
        match self.text_or_list(name)? {
            TextOrList::List(items) => Ok(items),
            TextOrList::Text(_) => Err(self.invalid(name, "it must be a list")),
        }
    }

    pub(crate) fn text_or_list(&self, name: &'static str) -> Result<TextOrList<'a>, ApiError> {
        self.skip(&[name]);
        match self.peek(name) {
            None => Ok(TextOrList::List(Vec::new())),
            Some(Value::String(text)) => Ok(TextOrList::Text(text)),
            Some(Value::Array(items)) => {
                let path = self.path_of(name);
                let item = |(at, item)| self.child(item, format!("{path}[{at}]"));
                items.iter().enumerate().map(item).collect::<Result<_, _>>().map(TextOrList::List)
            }
            Some(_) => {
                Err(self.invalid(name, "it must be a list, or where text is meant, a string"))
            }
        }
    }

    /// Counts as read the fields that say nothing to a model.
    pub(crate) fn skip(&self, names: &[&'static str]) {
        self.read.borrow_mut().extend(names);
    }

    /// Counts a field as read if it has a value that is what a translation does anyway.
    pub(crate) fn skip_if(&self, name: &'static str, harmless: impl FnOnce(&Value) -> bool) {
        if self.peek(name).is_some_and(harmless) {
            self.skip(&[name]);
        }
    }

    /// A translation leaves out this whole object, which is of the given type.
    pub(crate) fn lose(&self, kind: &str) {
        self.is_accounted_for.set(true);
        self.note(kind);
    }

    /// The request fails, unless its provider speaks its API. The error names this field, or if
    /// there is none, the body's field that this object is in.
    pub(crate) fn untranslatable(&self, name: Option<&str>, why: &str) {
        let outermost = || self.path.split(['[', '.']).next().unwrap_or_default().to_owned();
        let param = name.map_or_else(outermost, |name| self.path_of(name));
        self.gaps.borrow_mut().untranslatable.get_or_insert((param, why.to_owned()));
    }

    /// As [`untranslatable`](Self::untranslatable), for each of these fields that is set.
    pub(crate) fn only_for_its_own_api(&self, names: &[&str]) {
        let is_set = |name: &&&str| {
            self.peek(name).is_some_and(|it| !is_empty(it) && *it != false && *it != 0)
        };
        if let Some(name) = names.iter().find(is_set) {
            self.untranslatable(Some(name), "it cannot be translated for this model; leave it out");
        }
    }

    pub(crate) fn invalid(&self, name: &str, why: &str) -> ApiError {
        ApiError::invalid(&self.path_of(name), why)
    }

    fn child(&self, value: &'a Value, path: String) -> Result<Self, ApiError> {
        match value {
            Value::Object(fields) => Ok(Self::new(fields, path, self.gaps)),
            _ => Err(ApiError::invalid(&path, "it must be an object")),
        }
    }

    fn path_of(&self, name: &str) -> String {
        if self.path.is_empty() { name.to_owned() } else { format!("{}.{name}", self.path) }
    }

    fn note(&self, name: &str) {
        const MAX_NOTED: usize = 64;
        let mut general = String::new();
        for step in self.path.split('.').filter(|step| !step.is_empty()) {
            let _ = write!(general, "{}.", step.split('[').next().unwrap_or(step));
        }
        general += name;
        let noted = &mut self.gaps.borrow_mut().untranslated;
        if noted.len() < MAX_NOTED && !noted.contains(&general) {
            noted.push(general);
        }
    }
}

impl Drop for Object<'_> {
    fn drop(&mut self) {
        if self.is_accounted_for.get() {
            return;
        }
        let read = self.read.take();
        for (name, value) in self.fields {
            if !read.contains(&name.as_str()) && !is_empty(value) {
                self.note(name);
            }
        }
    }
}

fn is_empty(value: &Value) -> bool {
    value.is_null() || value.as_array().is_some_and(Vec::is_empty)
}
