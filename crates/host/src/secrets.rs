//! Telling which parts of a setting are likely to be secret, so that they can be kept out of sight.

use std::ops::Range;

use turnhouse_home::logins;

/// A shorter text would match all over a message, so it is never guessed to be a secret.
pub(crate) const MIN_SECRET_BYTES: usize = 6;
const WORDS: [&str; 6] = ["KEY", "TOKEN", "SECRET", "PASS", "AUTH", "CREDENTIAL"];

/// Whether a variable, a header or a flag with this name is likely to hold a secret.
pub fn names_a_secret(name: &str) -> bool {
    WORDS.iter().any(|word| name.to_uppercase().contains(word))
}

/// Where the text's URLs have a login, or a value in a query that could be a token.
pub(crate) fn in_urls(text: &str) -> impl Iterator<Item = Range<usize>> {
    let query = text.find('?').filter(|_| text.contains("://")).unwrap_or(text.len());
    let tokens = text[query..].match_indices(['?', '&']).filter_map(move |(at, _)| {
        let pair = query + at + 1;
        // The text may be a command line, which goes on after the URL.
        let is_its_end = |c: char| c.is_whitespace() || "&;|'\"".contains(c);
        let (name, value) = text[pair..].split(is_its_end).next()?.split_once('=')?;
        let start = pair + name.len() + 1;
        (value.len() > 10 || names_a_secret(name)).then_some(start..start + value.len())
    });
    logins::find(text).chain(tokens)
}

/// Where `value` has secrets, going by its URLs and by the `name` of its variable, header or flag.
pub(crate) fn in_setting(name: &str, value: &str) -> Vec<Range<usize>> {
    // An error may quote a token without its `Bearer`.
    let last_word = value.rfind(' ').map_or(0, |at| at + 1)..value.len();
    let mut found = Vec::from_iter(in_urls(value));
    if names_a_secret(name) {
        found.push(last_word);
    }
    // A path or a variable is for the user to see.
    let is_literal = |text: &str| !text.contains("${") && !text.starts_with(['/', '~', '-']);
    found.retain(|place| place.len() >= MIN_SECRET_BYTES && is_literal(&value[place.clone()]));
    found.sort_by_key(|place| place.start);
    found
}

/// As [`in_setting`], for an argument of a program and the one before it.
pub(crate) fn in_argument(before: &str, argument: &str) -> Vec<Range<usize>> {
    if before.starts_with('-') && !before.contains('=') && names_a_secret(before) {
        return in_setting(before, argument);
    }
    // A script that only starts with an assignment is no setting.
    let is_a_setting = |(name, value): &(&str, &str)| {
        !name.contains([' ', '/']) && !value.trim_start_matches("Bearer ").contains(' ')
    };
    let Some((name, value)) = argument.split_once('=').filter(is_a_setting) else {
        return in_setting("", argument);
    };
    let offset = name.len() + 1;
    in_setting(name, value).into_iter().map(|it| it.start + offset..it.end + offset).collect()
}

/// `places` are in the order of their starts, and may overlap.
pub(crate) fn hide(
    text: &str,
    places: impl IntoIterator<Item = Range<usize>>,
    mark: &str,
) -> String {
    let (mut shown, mut copied) = (String::new(), 0);
    for Range { start, end } in places {
        if start >= copied {
            shown.extend([&text[copied..start], mark]);
        }
        copied = copied.max(end);
    }
    shown + &text[copied..]
}

/// A header's value and its parts, since an error may quote a token without its `Bearer`. The whole
/// value comes last, so it is redacted only where none of its parts was.
pub(crate) fn in_header(value: &str) -> impl Iterator<Item = &str> {
    let parts = value.split([' ', '=', ';', ',', ':', '"']).filter(|part| *part != "Bearer");
    parts.chain([value]).filter(|secret| secret.len() >= MIN_SECRET_BYTES)
}

/// A short secret, such as the `x` that a local server is given as its key, is replaced only where it is a whole word.
pub(crate) fn redact(text: &str, secret: &str) -> String {
    let is_within_a_word = |place: &Range<usize>| {
        text[..place.start].ends_with(char::is_alphanumeric)
            || text[place.end..].starts_with(char::is_alphanumeric)
    };
    let places = text.match_indices(secret).map(|(start, _)| start..start + secret.len());
    hide(
        text,
        places.filter(|place| secret.len() >= MIN_SECRET_BYTES || !is_within_a_word(place)),
        "[key]",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_argument_loses_its_secrets_and_nothing_else() {
        for (before, argument, shown) in [
            ("--token", "s3cret!", "#"),
            ("", "--api-key=s3cret!", "--api-key=#"),
            ("", "--db=pg://me:s3/cret@db.test/x", "--db=pg://#@db.test/x"),
            ("", "https://long.example/?v=long.example&a=1", "https://long.example/?v=#&a=1"),
            (
                "-c",
                "curl https://a.test/?v=1; echo second",
                "curl https://a.test/?v=1; echo second",
            ),
            ("-c", "TOKEN=1 echo surprise", "TOKEN=1 echo surprise"),
            ("--from", "git+https://a.test/tool@v1.2", "git+https://a.test/tool@v1.2"),
        ] {
            assert_eq!(hide(argument, in_argument(before, argument), "#"), shown);
        }
    }

    #[test]
    fn a_short_secret_is_redacted_only_as_a_word_and_a_long_one_anywhere() {
        assert_eq!(redact("the context has key=x, x", "x"), "the context has key=[key], [key]");
        assert_eq!(redact("Bearer%20sk-abc123é", "sk-abc123"), "Bearer%20[key]é");
    }
}
