//! `${NAME}` and `${NAME:-default}` in a text of the config. Anything else stays as it is written.

/// Stands for the session's folder.
pub const WORKSPACE: &str = "workspace";

enum Part<'a> {
    Text(&'a str),
    Variable { name: &'a str, default: Option<&'a str> },
}

/// Whether a variable is known to hold no secret, so that a grant need not name it.
pub fn is_public(name: &str) -> bool {
    [WORKSPACE, "HOME", "PATH", "USER"].contains(&name)
}

/// The names of all the variables that [`fill`] would read for this text.
pub fn variables(text: &str) -> impl Iterator<Item = &str> {
    parts(text).filter_map(|part| match part {
        Part::Variable { name, .. } => Some(name),
        Part::Text(_) => None,
    })
}

/// Replaces each variable with its value or its default. The error is the name of one that has
/// neither.
pub fn fill(text: &str, value_of: impl Fn(&str) -> Option<String>) -> Result<String, &str> {
    let filled = parts(text).map(|part| match part {
        Part::Text(text) => Ok(text.to_owned()),
        Part::Variable { name, default } => value_of(name).or(default.map(Into::into)).ok_or(name),
    });
    filled.collect()
}

fn parts(mut rest: &str) -> impl Iterator<Item = Part<'_>> {
    std::iter::from_fn(move || {
        if let Some((variable, after)) = variable_at(rest) {
            rest = after;
            return Some(variable);
        }
        let next = rest.match_indices("${").map(|(at, _)| at).find(|at| *at > 0);
        let (text, after) = rest.split_at(next.unwrap_or(rest.len()));
        rest = after;
        (!text.is_empty()).then_some(Part::Text(text))
    })
}

/// The variable that `text` starts with, if any, and the text after it.
fn variable_at(text: &str) -> Option<(Part<'_>, &str)> {
    let (inner, after) = text.strip_prefix("${")?.split_once('}')?;
    let (name, default) = match inner.split_once(":-") {
        Some((name, default)) => (name, Some(default)),
        None => (inner, None),
    };
    let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_name.then_some((Part::Variable { name, default }, after))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_variables_are_filled_and_their_values_stay_text() {
        let value_of = |name: &str| (name == "A").then(|| "${B}".to_owned());
        let filled = fill("é${A}$A ${a b} ${${A} ${B:-x:-y}${", value_of);
        assert_eq!(filled.unwrap(), "é${B}$A ${a b} ${${B} x:-y${");
        assert_eq!(fill("${A}${B}", value_of), Err("B"));
    }
}
