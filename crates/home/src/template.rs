//! `${NAME}` and `${NAME:-default}` in a text of the config. Anything else stays as it is written.

/// Stands for the session's folder.
pub const WORKSPACE: &str = "workspace";

enum Part<'a> {
    Text(&'a str),
    Variable { name: &'a str, default: Option<&'a str> },
}

/// Whether it is no secret, so that a grant need not name it.
pub fn is_public(name: &str) -> bool {
    [WORKSPACE, "HOME", "PATH", "USER"].contains(&name)
}

pub fn variables(text: &str) -> impl Iterator<Item = &str> {
    parts(text).filter_map(|part| match part {
        Part::Variable { name, .. } => Some(name),
        Part::Text(_) => None,
    })
}

/// The error is the name of a variable that has no value.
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

fn variable_at(text: &str) -> Option<(Part<'_>, &str)> {
    let (inner, after) = text.strip_prefix("${")?.split_once('}')?;
    let (name, default) = inner.split_once(":-").map_or((inner, None), |(a, b)| (a, Some(b)));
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
