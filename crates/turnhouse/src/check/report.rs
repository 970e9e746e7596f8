//! What the checks found, and how it is printed.

use std::{collections::BTreeMap, fmt::Display, io};

use serde::Serialize;
use serde_json::json;

use crate::ui::terminal;

const TEXT_CHARS: usize = 600;
const LOG_LINES: usize = 12;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Check {
    Manifest,
    Start,
    Handshake,
    Permissions,
    Schemas,
    UnknownMethod,
    Providers,
    Tools,
    Hooks,
    Cancel,
    Shutdown,
    Framing,
}

const CHECKS: [(Check, &str); 12] = [
    (Check::Manifest, "manifest"),
    (Check::Start, "start"),
    (Check::Handshake, "handshake"),
    (Check::Permissions, "permissions"),
    (Check::Schemas, "schemas"),
    (Check::UnknownMethod, "unknown_method"),
    (Check::Providers, "providers"),
    (Check::Tools, "tools"),
    (Check::Hooks, "hooks"),
    (Check::Cancel, "cancel"),
    (Check::Shutdown, "shutdown"),
    (Check::Framing, "framing"),
];

#[derive(Serialize)]
struct Finding {
    is_failure: bool,
    problem: String,
    fix: String,
}

#[derive(Default)]
pub(super) struct Report {
    /// A check that did not run has no entry.
    findings: BTreeMap<Check, Vec<Finding>>,
    /// What the manifest asks for, and the extension was not given.
    pub(super) withheld: Vec<&'static str>,
    /// The end of its stderr, and what the sandbox denied it.
    pub(super) log: String,
}

impl Report {
    pub(super) fn ran(&mut self, check: Check) {
        self.findings.entry(check).or_default();
    }

    pub(super) fn fail(&mut self, check: Check, problem: impl Display, fix: impl Display) {
        self.add(check, true, problem, fix);
    }

    pub(super) fn warn(&mut self, check: Check, problem: impl Display, fix: impl Display) {
        self.add(check, false, problem, fix);
    }

    pub(super) fn add(
        &mut self,
        check: Check,
        is_failure: bool,
        problem: impl Display,
        fix: impl Display,
    ) {
        let problem = terminal::one_line(&problem.to_string(), TEXT_CHARS);
        let finding = Finding { is_failure, problem, fix: fix.to_string() };
        self.findings.entry(check).or_default().push(finding);
    }

    pub(super) fn failures(&self) -> usize {
        self.findings.values().flatten().filter(|finding| finding.is_failure).count()
    }

    pub(super) fn print(&self, as_json: bool) -> io::Result<()> {
        let checks =
            CHECKS.map(|(check, name)| match self.findings.get(&check).map(Vec::as_slice) {
                None => (name, "skipped", &[][..]),
                Some(all @ []) => (name, "ok", all),
                Some(all) if all.iter().any(|finding| finding.is_failure) => (name, "failed", all),
                Some(all) => (name, "warning", all),
            });
        if as_json {
            let checks = checks.map(|(name, status, findings)| {
                json!({"name": name, "status": status, "findings": findings})
            });
            let (ok, withheld, log) = (self.failures() == 0, &self.withheld, &self.log);
            return terminal::json(
                &json!({"ok": ok, "checks": checks, "withheld": withheld, "log": log}),
            );
        }
        for (name, status, findings) in checks {
            terminal::line(format!("{status:9}{name}"))?;
            for Finding { problem, fix, .. } in findings {
                let fix = terminal::one_line(fix, TEXT_CHARS);
                terminal::line(format!("{0:11}{problem}\n{0:11}fix: {fix}", ""))?;
            }
        }
        if !self.withheld.is_empty() {
            let withheld = self.withheld.join(", ");
            terminal::line(format!(
                "\nA check gives none of these, which it asks for: {withheld}."
            ))?;
        }
        let lines: Vec<_> = self.log.lines().collect();
        if self.findings.values().any(|findings| !findings.is_empty()) && !lines.is_empty() {
            terminal::line("\nThe end of its log:")?;
            for line in &lines[lines.len().saturating_sub(LOG_LINES)..] {
                terminal::line(format!("  {}", terminal::last_chars(line, 400)))?;
            }
        }
        if self.failures() == 0 { terminal::line("\nIt passed.") } else { Ok(()) }
    }
}
