//! Finding the name and password of each URL in a text, to keep those out of sight.

use std::ops::Range;

/// Where each login is, without its `@`.
pub fn find(text: &str) -> impl Iterator<Item = Range<usize>> {
    text.match_indices("://").filter_map(|(at, mark)| {
        let start = at + mark.len();
        let url = text[start..].split("://").next()?.split(char::is_whitespace).next()?;
        let authority = url.split(['/', '?', '#']).next()?;
        // People paste passwords unescaped. One with a `/` makes what is before that read as a host with a bad port.
        let length = match authority.rfind('@') {
            None if has_a_bad_port(authority) => url.rfind('@')?,
            found => found?,
        };
        Some(start..start + length)
    })
}

/// The text with no login in any of its URLs.
pub fn remove(text: &str) -> String {
    let (mut clean, mut copied) = (String::new(), 0);
    for login in find(text) {
        clean += &text[copied..login.start];
        copied = login.end + 1;
    }
    clean + &text[copied..]
}

fn has_a_bad_port(authority: &str) -> bool {
    let is_a_port = |port: &str| port.parse::<u16>().is_ok() || port.starts_with("${");
    !authority.starts_with('[')
        && authority.split_once(':').is_some_and(|(_, port)| !is_a_port(port))
}

#[cfg(test)]
mod tests {
    use super::remove;

    #[test]
    fn each_login_goes_and_nothing_else() {
        for (text, clean) in [
            ("https://me:p@ss@a.test/@acme/x", "https://a.test/@acme/x"),
            (
                r#"["https://a.test","https://me:pw@b.test"] me@c.test"#,
                r#"["https://a.test","https://b.test"] me@c.test"#,
            ),
            ("postgresql://me:hunter2/abc@db.test/x", "postgresql://db.test/x"),
            ("redis://:hun?ter#3@db.test", "redis://db.test"),
        ] {
            assert_eq!(remove(text), clean);
        }
        for text in [
            "git+https://a.test/tool@v1.2",
            "http://a.test:80/@b",
            "http://[::1]/@b",
            "http://a.test:${PORT}/@b",
        ] {
            assert_eq!(remove(text), text);
        }
    }
}
