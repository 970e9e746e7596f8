//! A skill's front matter and body: a mistake has a line of the file, and what the user types stays text.
#![no_main]

use std::path::Path;

use turnhouse_plugin::Skill;

const TYPED: &str = "$ARGUMENTS$1";

libfuzzer_sys::fuzz_target!(|text: &str| {
    match Skill::parse(text, Path::new("/plugin/skill"), Path::new("/plugin")) {
        Ok(skill) => assert!(skill.as_command().expand(TYPED).contains(TYPED)),
        Err(mistake) => assert!(mistake.line <= text.split(['\n', '\r']).count() + 1),
    }
});
