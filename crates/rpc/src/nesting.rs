//! A check on the depth of JSON that needs no parser, and so no stack.

/// Whether arrays and objects in `json` nest more than `limit` deep. The text need not be valid.
pub fn nests_deeper_than(json: &[u8], limit: usize) -> bool {
    let mut depth = 0_usize;
    let mut rest = json;
    while let Some((&byte, after)) = rest.split_first() {
        rest = after;
        match byte {
            b'"' => rest = after_string(rest),
            b'[' | b'{' if depth == limit => return true,
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    false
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
}
