//! Which of an endpoint's models to take, by a rule that names no version and so outlives them.

use std::cmp::Reverse;

use turnhouse_protocol::{ModelId, api::ModelInfo, extension::Lifecycle};

use crate::config::Preference;

/// Most listings do not say which models chat, but the others' names do.
const NOT_FOR_CHAT: [&str; 16] = [
    "embed",
    "rerank",
    "image",
    "imagine",
    "dall-e",
    "sora",
    "video",
    "tts",
    "whisper",
    "audio",
    "transcribe",
    "realtime",
    "-live",
    "-ocr",
    "moderation",
    "guard",
];
/// Words in the name of a model that is smaller, dearer, narrower or less settled than its line's
/// main one.
const VARIANTS: [&str; 13] = [
    "mini", "nano", "lite", "pro", "codex", "chat", "search", "research", "cyber", "agent",
    "preview", "exp", "beta",
];

/// Of equals, the first that is listed.
pub(super) fn best(listed: &[ModelInfo], preference: Preference) -> Option<ModelId> {
    let candidates =
        listed.iter().filter_map(|info| Some((info, info.id.parse::<ModelId>().ok()?)));
    let is_usable = |(info, id): &(&ModelInfo, ModelId)| {
        let is_for_chat = !NOT_FOR_CHAT.iter().any(|word| id.model().contains(word));
        is_for_chat && info.lifecycle != Lifecycle::Retired && !info.remote
    };
    let rank = |(info, id): &(&ModelInfo, ModelId)| {
        let version = preference.line.and_then(|line| version_in(id.model(), line));
        (
            !info.tool_use,
            info.lifecycle == Lifecycle::Deprecated,
            preference.alias != Some(id.model()),
            version.is_none(),
            version.is_some() && id.model().split('-').any(|word| VARIANTS.contains(&word)),
            // By the day, since one release may come in several sizes.
            Reverse(info.released.map(|time| time / (24 * 60 * 60))),
            Reverse(version),
        )
    };
    candidates.filter(is_usable).min_by_key(rank).map(|(_, id)| id)
}

/// The number that follows the line's name, such as 5.5 in `gpt-5.5` and in `sonnet-5-5-20260101`.
fn version_in(name: &str, line: &str) -> Option<Vec<u16>> {
    let (_, rest) = name.split_once(line)?;
    let number = |part: &str| {
        let digits = part.trim_end_matches(char::is_alphabetic);
        digits.parse().ok().filter(|_| digits.len() < 4)
    };
    let version: Vec<_> = rest.split(['.', '-']).map_while(number).collect();
    (!version.is_empty()).then_some(version)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A name may end in `@DAY`, and in `!` if it is deprecated or `!!` if it is retired.
    fn pick(line: &'static str, alias: Option<&'static str>, names: &str) -> Option<String> {
        let info = |written: &str| {
            let (mut info, name) = (ModelInfo::default(), written.trim_end_matches('!'));
            info.lifecycle = [Lifecycle::Active, Lifecycle::Deprecated, Lifecycle::Retired]
                [written.len() - name.len()];
            let (name, day) = name.split_once('@').unwrap_or((name, ""));
            info.released = day.parse().ok().map(|day: i64| day * 86_400);
            info.id = format!("p:p:{name}");
            info
        };
        let listed: Vec<_> = names.split(' ').map(info).collect();
        best(&listed, Preference { line: Some(line), alias }).map(|id| id.model().to_owned())
    }

    #[test]
    fn the_newest_main_model_of_the_line_is_taken() {
        for (line, names, expected) in [
            (
                "gpt-",
                "gpt-5@1 gpt-9-nova@5 gpt-9-mini@6 gpt-9-pro@6 gpt-live-1@7 o9@8",
                "gpt-9-nova",
            ),
            ("gpt-", "gpt-8@2 gpt-9@3! gpt-10@4!! gpt-oss-120b@5 gpt-image-4@6", "gpt-8"),
            ("gpt-", "gpt-9-2027-01-01 gpt-10 gpt-4o", "gpt-10"),
            (
                "sonnet-",
                "claude-opus-7@9 claude-sonnet-6-20270101 claude-sonnet-6-2",
                "claude-sonnet-6-2",
            ),
            (
                "sonnet-",
                "claude-sonnet-6@1! claude-ballad-1@2 claude-ballad-2@3",
                "claude-ballad-2",
            ),
            ("grok-", "grok-4.20@1 grok-4.7@2", "grok-4.7"),
            ("gpt-oss-", "openai/gpt-oss-20b@1 openai/gpt-oss-120b@1", "openai/gpt-oss-120b"),
        ] {
            assert_eq!(pick(line, None, names).as_deref(), Some(expected), "{names}");
        }
    }

    #[test]
    fn an_alias_counts_only_while_it_is_listed_and_a_retired_model_never() {
        let alias = Some("m-latest");
        assert_eq!(pick("m-", alias, "m-2@9 m-latest").as_deref(), Some("m-latest"));
        assert_eq!(pick("m-", alias, "m-2 m-latest!").as_deref(), Some("m-2"));
        assert_eq!(pick("m-", alias, "m-2!! m-embed"), None);
    }
}
