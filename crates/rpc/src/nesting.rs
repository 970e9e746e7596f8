//! Checks on the shape of JSON that need no parser, and so neither stack nor memory.

/// A parsed value takes up to fifty times its length in memory, so a limit on bytes is not enough.
pub const MAX_VALUES: usize = 1_000_000;

/// Whether arrays and objects in `json` nest more than `limit` deep. The text need not be valid.
pub fn nests_deeper_than(json: &[u8], limit: usize) -> bool {
    let mut depth = 0_usize;
    outside_strings(json).any(|byte| {
        match byte {
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth > limit
    })
}

/// Whether `json` has more than [`MAX_VALUES`] values and keys.
pub fn has_too_many_values(json: &[u8]) -> bool {
    let mut starts = outside_strings(json).filter(|byte| b"[{,:".contains(byte));
    json.len() > MAX_VALUES && starts.nth(MAX_VALUES).is_some()
}

fn outside_strings(mut rest: &[u8]) -> impl Iterator<Item = u8> {
    std::iter::from_fn(move || {
        let (&byte, after) = rest.split_first()?;
        rest = if byte == b'"' { after_string(after) } else { after };
        Some(byte)
    })
}

/// What follows the closing quote, given what follows the opening one.
fn after_string(mut rest: &[u8]) -> &[u8] {
    while let Some(at) = memchr::memchr2(b'"', b'\\', rest) {
        if rest[at] == b'"' {
            return &rest[at + 1..];
        }
        rest = rest.get(at + 2..).unwrap_or_default();
    }
    &[]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_brackets_outside_strings_count() {
        let json = br#"{"a": ["[[[\"[[", "\\", {"b": 1}], "c": []}"#;
        assert!(nests_deeper_than(json, 2));
        assert!(!nests_deeper_than(json, 3));
    }

    #[test]
    fn only_values_outside_strings_count() {
        let zeros = |count: usize| vec!["0"; count].join(",");
        assert!(!has_too_many_values(format!("[{}]", zeros(MAX_VALUES)).as_bytes()));
        assert!(has_too_many_values(format!("[{}]", zeros(MAX_VALUES + 1)).as_bytes()));
        assert!(!has_too_many_values(format!(r#"["{}"]"#, zeros(2 * MAX_VALUES)).as_bytes()));
    }
}
