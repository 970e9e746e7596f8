//! A job is the same once it has been stored, its repo cannot be an option of git, and no error has a database's password.
#![no_main]

#[path = "../../../../crates/jobs/src/spec.rs"]
mod spec;

use spec::Spec;
use turnhouse_team::TeamSettings;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(spec) = serde_json::from_str::<Spec>(text) {
        let stored: Spec = serde_json::from_str(&serde_json::to_string(&spec).unwrap()).unwrap();
        assert_eq!(stored.check().is_ok(), spec.check().is_ok());
    }
    if (Spec { prompt: "a".into(), repo: Some(text.into()), ..Spec::default() }).check().is_ok() {
        assert!(!text.starts_with('-') && !text.contains("/../"));
    }
    let database_url = format!("postgres://me:hunter2@{text}");
    if let Err(error) = (TeamSettings { database_url }).check() {
        assert!(text.contains("hunter2") || !error.to_string().contains("hunter2"));
    }
});
