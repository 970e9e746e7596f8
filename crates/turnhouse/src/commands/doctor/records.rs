//! `doctor`'s checks of trust.json, the store and the audit log, and its repair of the store.

use std::sync::Arc;

use turnhouse_gate::{
    audit::{self, Snapshot},
    trust::Trust,
};
use turnhouse_home::{Durability, Home};
use turnhouse_protocol::api::StoreRepair;
use turnhouse_store::{Store, StoreError};

use super::findings::{Findings, Level};
use crate::{connect, failure::Failure, records};

/// Only the daemon may replace the store's file, so it does the work.
pub(super) async fn repair(home: &Home, findings: &mut Findings) -> Result<(), Failure> {
    let damage = connect::client(home).await?.call(&StoreRepair::default()).await?.damage;
    if damage.is_empty() {
        findings.add(Level::Ok, "repair", "found nothing damaged in the store");
    }
    damage.into_iter().for_each(|finding| findings.add(Level::Warning, "repair", finding));
    Ok(())
}

/// Gives trust.json if it can be read, and whether the store can be opened.
pub(super) async fn check(
    home: &Home,
    findings: &mut Findings,
) -> Result<(Option<Arc<Trust>>, bool), Failure> {
    let records = records::open(home)?;
    let trust = findings.check("trust", records.gate.trust(), "can be read");
    if !records.gate.policy().is_ok_and(|policy| policy.files().next().is_none()) {
        findings.check(
            "policy",
            records.gate.policy(),
            "is in force; `turnhouse policy explain` lists it",
        );
    }
    let checked = async { check_store(&records.store.clone()?, findings).await }.await;
    if let Err(error) = checked {
        findings.add(Level::Problem, "store", error);
    }

    let restored = records.restore_audit_log().await;
    let head = records.audit_head.clone().ok().flatten();
    let verified = Snapshot::take(home).and_then(|log| audit::verify(&log, head.as_ref(), 1));
    if let Some(fault) = verified.ok().and_then(|report| report.fault) {
        let advice =
            "restore it from a backup, or check the rest with `turnhouse audit verify --from SEQ`";
        findings.add(Level::Warning, "audit", format!("{fault}; {advice}"));
    }
    findings.check(
        "audit",
        restored.and(records.gate.flush(Durability::Synced).await),
        "can be written",
    );
    Ok((trust, records.store.is_ok()))
}

async fn check_store(store: &Store, findings: &mut Findings) -> Result<(), StoreError> {
    let mut damage = store.check().await?;
    if let Some(last) = damage.last_mut() {
        *last += "; run `turnhouse doctor --repair`";
        damage.into_iter().for_each(|finding| findings.add(Level::Problem, "store", finding));
    } else if store.can_shrink().await? {
        findings.add(Level::Ok, "store", "can be read");
    } else {
        let advice = "`turnhouse doctor --repair` rewrites it so that it does";
        findings.add(
            Level::Warning,
            "store",
            format!("does not shrink when sessions are deleted; {advice}"),
        );
    }
    Ok(())
}
