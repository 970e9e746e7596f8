//! Rewriting a schema, keyword by keyword, into what one style of server reads.

use serde_json::{Map, Value, json};

use super::{Style, root};

const TYPES: [&str; 7] = ["object", "array", "string", "number", "integer", "boolean", "null"];
/// They say nothing that a model needs.
const ANNOTATIONS: [&str; 8] = [
    "$schema",
    "$id",
    "$anchor",
    "$comment",
    "$defs",
    "definitions",
    "title",
    "additionalProperties",
];
/// llama.cpp writes a count out as that many repetitions in a grammar, and refuses a long one.
const MAX_COUNT: u64 = 1000;
/// References that refer to others can grow without bound when they are written out.
const MAX_INLINED: usize = 256;
const MAX_INLINED_DEPTH: usize = 8;

type Keywords = Map<String, Value>;

pub(super) struct Fitter<'a> {
    original: &'a Value,
    style: Style,
    property_name: fn(&str) -> String,
    renamed: Vec<(String, String)>,
    /// The references that are being written out, outermost first.
    inlining: Vec<String>,
    inlined: usize,
}

impl Fitter<'_> {
    pub(super) fn run(
        original: &Keywords,
        style: Style,
        property_name: fn(&str) -> String,
    ) -> (Value, Vec<(String, String)>) {
        let original = &Value::from(original.clone());
        let (renamed, inlining) = (Vec::new(), vec!["#".to_owned()]);
        let mut fitter = Fitter { original, style, property_name, renamed, inlining, inlined: 0 };
        (fitter.fit(&root::as_plain_object(original)), fitter.renamed)
    }

    fn fit(&mut self, schema: &Value) -> Value {
        let depth = self.inlining.len();
        let mut keywords = self.flattened(schema);
        if self.style != Style::Standard {
            simplify(&mut keywords);
        }
        if self.style == Style::Gemini {
            self.give_one_type(&mut keywords);
        }
        let (mut fitted, mut rules) = (Keywords::new(), Vec::new());
        for (keyword, value) in &keywords {
            match self.keyword(keyword, value, &keywords) {
                Some(value) => _ = fitted.insert(keyword.clone(), value),
                None if ANNOTATIONS.contains(&keyword.as_str()) && !is_a_map(keyword, value) => {}
                None => rules.push(format!("{keyword}: {}", plainly(value))),
            }
        }
        self.inlining.truncate(depth);

        if !rules.is_empty() {
            rules.sort();
            let own = keywords.get("description").and_then(Value::as_str).unwrap_or_default();
            let description = format!("{own} ({})", rules.join("; "));
            fitted.insert("description".into(), description.trim_start().into());
        }
        // OpenAI refuses an array with no `items`, and Groq `required` with no `properties`.
        if fitted.get("type").is_some_and(|kind| types(kind).any(|kind| kind == "array")) {
            fitted.entry("items").or_insert(json!({}));
        }
        if fitted.contains_key("required") {
            fitted.entry("properties").or_insert(json!({}));
        }
        fitted.into()
    }

    /// The schema's keywords, with those of what it refers to if the server would not follow that.
    fn flattened(&mut self, schema: &Value) -> Keywords {
        // `true` and `false` are schemas too, but llama.cpp and Ollama do not know that.
        let mut keywords = schema.as_object().cloned().unwrap_or_default();
        let mut parts = Vec::new();
        if let Some(reference) = schema["$ref"].as_str()
            && let Some(target) =
                reference.strip_prefix('#').and_then(|it| self.original.pointer(it))
            && !self.follows(reference)
        {
            keywords.remove("$ref");
            parts.push(self.inline(reference, target));
        }
        if self.style != Style::Standard
            && let Some(Value::Array(all)) = keywords.remove("allOf")
        {
            parts.extend(all.iter().map(|part| self.flattened(part)));
        }
        parts.into_iter().for_each(|part| merge(part, &mut keywords));
        keywords
    }

    fn inline(&mut self, reference: &str, target: &Value) -> Keywords {
        let is_recursive = self.inlining.iter().any(|outer| outer == reference);
        if is_recursive || self.inlined == MAX_INLINED || self.inlining.len() > MAX_INLINED_DEPTH {
            let outline =
                ["type", "description"].map(|it| Some((it.into(), target.get(it)?.clone())));
            return outline.into_iter().flatten().collect();
        }
        self.inlined += 1;
        self.inlining.push(reference.to_owned());
        self.flattened(target)
    }

    /// Gemini has no type for null, and wants a type on each schema.
    fn give_one_type(&mut self, keywords: &mut Keywords) {
        if let Some(Value::Array(choices)) = keywords.get_mut("anyOf") {
            choices.retain(|choice| choice["type"] != "null");
            if choices.len() <= 1 {
                let only = self.flattened(&choices.pop().unwrap_or_default());
                keywords.remove("anyOf");
                merge(only, keywords);
                simplify(keywords);
            }
        }
        let implied = [("properties", "object"), ("items", "array")]
            .into_iter()
            .find(|(it, _)| keywords.contains_key(*it));
        let of_names = keywords.get("enum").filter(|all| all[0].is_string()).map(|_| "string");
        if let Some(kind) = implied.map(|(_, kind)| kind).or(of_names) {
            keywords.entry("type").or_insert(kind.into());
        }
    }

    /// Only a whole definition stays where a reference says that it is.
    fn follows(&self, reference: &str) -> bool {
        let name = reference.strip_prefix("#/$defs/").or(reference.strip_prefix("#/definitions/"));
        self.style == Style::Standard
            && name.is_some_and(|name| !name.contains('/'))
            && self.original.pointer(&reference[1..]).is_some()
    }

    /// The value as it is sent, or none if the server may not read it.
    fn keyword(&mut self, keyword: &str, value: &Value, siblings: &Keywords) -> Option<Value> {
        let (is_standard, is_gemini) = (self.style == Style::Standard, self.style == Style::Gemini);
        let kept_if = |is_read: bool| is_read.then(|| value.clone());
        match (keyword, value) {
            ("type", _) if is_gemini => types(value).find(|kind| *kind != "null").map(Into::into),
            ("type", _) => kept_if(types(value).count() == value.as_array().map_or(1, Vec::len)),
            ("description", Value::String(_)) => kept_if(true),
            ("enum", Value::Array(all)) => kept_if(!is_gemini || all.iter().all(Value::is_string)),
            ("properties", Value::Object(all)) => {
                Some(all.iter().map(|(name, inner)| (self.rename(name), self.fit(inner))).collect())
            }
            ("required", Value::Array(all)) => {
                let declared = siblings.get("properties").unwrap_or(&Value::Null);
                let names = all.iter().filter_map(Value::as_str);
                let names = names.filter(|name| !is_gemini || declared.get(name).is_some());
                Some(names.map(|name| self.rename(name)).collect())
            }
            // Older drafts spell a tuple so.
            ("items", Value::Array(all)) => Some(json!({"anyOf": self.fit_each(all)})),
            ("items", inner) => Some(self.fit(inner)),
            ("anyOf", Value::Array(all)) => Some(self.fit_each(all)),
            ("minimum" | "maximum", Value::Number(_)) => kept_if(is_standard || is_gemini),
            _ if !is_standard => None,

            ("oneOf" | "allOf" | "prefixItems", Value::Array(all)) => Some(self.fit_each(all)),
            ("$defs" | "definitions", Value::Object(all)) => {
                Some(all.iter().map(|(name, inner)| (name.clone(), self.fit(inner))).collect())
            }
            ("$ref", Value::String(reference)) => kept_if(self.follows(reference)),
            ("additionalProperties", Value::Object(_)) => Some(self.fit(value)),
            ("minLength" | "maxLength" | "minItems" | "maxItems", _) => {
                kept_if(value.as_u64().is_some_and(|count| count <= MAX_COUNT))
            }
            ("additionalProperties" | "uniqueItems", Value::Bool(_))
            | ("exclusiveMinimum" | "exclusiveMaximum" | "multipleOf", Value::Number(_))
            | ("title" | "format", Value::String(_))
            | ("const" | "default", _) => kept_if(true),
            // Among them `pattern`: each server has its own dialect of regular expressions.
            _ => None,
        }
    }

    fn fit_each(&mut self, schemas: &[Value]) -> Value {
        schemas.iter().map(|schema| self.fit(schema)).collect()
    }

    fn rename(&mut self, real: &str) -> String {
        let sent = (self.property_name)(real);
        if sent != real && !self.renamed.iter().any(|(known, _)| known == real) {
            self.renamed.push((real.to_owned(), sent.clone()));
        }
        sent
    }
}

/// Says with the keywords that all servers read what is said with others.
fn simplify(keywords: &mut Keywords) {
    if !keywords.contains_key("anyOf")
        && let Some(choices) = keywords.remove("oneOf")
    {
        keywords.insert("anyOf".into(), choices);
    }
    if let Some(only) = keywords.remove("const") {
        keywords.insert("enum".into(), json!([only]));
    }
}

fn merge(part: Keywords, into: &mut Keywords) {
    for (keyword, value) in part {
        match (keyword.as_str(), into.get_mut(&keyword), value) {
            ("properties", Some(Value::Object(known)), Value::Object(more)) => known.extend(more),
            ("required", Some(Value::Array(known)), Value::Array(mut more)) => {
                more.retain(|name| !known.contains(name));
                known.extend(more);
            }
            (_, Some(_), _) => {}
            (_, None, value) => _ = into.insert(keyword, value),
        }
    }
}

/// The valid names in a `type`, which is one name or a list of them.
fn types(kind: &Value) -> impl Iterator<Item = &str> {
    let all = kind.as_array().map_or(std::slice::from_ref(kind), Vec::as_slice);
    all.iter().filter_map(Value::as_str).filter(|name| TYPES.contains(name))
}

/// Whether it gives the shape of the values in an object with any keys.
fn is_a_map(keyword: &str, value: &Value) -> bool {
    keyword == "additionalProperties" && value.is_object()
}

fn plainly(value: &Value) -> String {
    let mut value = value.clone();
    // A prompt cache needs the same text, in whatever order a sidecar wrote its keys.
    value.sort_all_objects();
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
