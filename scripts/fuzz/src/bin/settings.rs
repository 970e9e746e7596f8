//! The small languages of config.toml, and the helpers that word its errors.
#![no_main]

#[path = "../../../../crates/engine/src/rules/mod.rs"]
mod rules;

use rules::{Rule, Rules, Ruling, Subject};
use turnhouse_home::{template, text};

fn approval_rules(input: &str) {
    let (rule, command) = input.split_once('\n').unwrap_or((input, input));
    for part in rules::command_line::plain_commands(command).unwrap_or_default() {
        assert!(rules::command_line::prefix(part).is_none_or(|prefix| part.starts_with(&prefix)));
    }
    let Ok(rule) = rule.parse::<Rule>() else { return };
    let mut rules = Rules { allow: vec![rule.clone()], ..Rules::default() };
    if rules.ruling(["shell"; 2], Subject::CommandLine, command, None).is_some() {
        // What a rule would allow, it also denies, and denying wins.
        rules.deny.push(rule);
        let ruling = rules.ruling(["shell"; 2], Subject::CommandLine, command, None);
        assert!(matches!(ruling, Some(Ruling::Deny(_))));
    }
}

fn variables(input: &str) {
    let named: Vec<_> = template::variables(input).collect();
    // A grant shows `variables`, so no other may be read.
    let filled = template::fill(input, |name| {
        assert!(named.contains(&name));
        Some(String::new())
    });
    assert_eq!(filled.unwrap() == input, named.is_empty());
}

libfuzzer_sys::fuzz_target!(|input: &str| {
    approval_rules(input);
    variables(input);
    assert!(input.starts_with("unknown field") || text::suggest_key(input) == input);
    let (most, frame) = (input.len() / 2, "\n[]\n".len());
    assert!(text::abridged(input, most, |_| String::new()).len() <= most + frame);
});
