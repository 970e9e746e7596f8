//! The database's schema, and its migrations.

/// Each runs once, in order. One that has been released is never edited: a change is a new entry.
pub(crate) const MIGRATIONS: [&str; 3] = [
    include_str!("schema/1_machines.sql"),
    include_str!("schema/2_budgets.sql"),
    include_str!("schema/3_jobs.sql"),
];

pub(crate) const VERSION: i32 = MIGRATIONS.len() as i32;
pub(crate) const VERSION_IN_USE: &str =
    "SELECT coalesce(max(version), 0) FROM turnhouse.migrations";

/// What has to be there before the first migration. The lock keeps two administrators apart.
pub(crate) const BASE: &str = "
    SELECT pg_advisory_xact_lock(hashtext('turnhouse.migrations'));
    CREATE SCHEMA IF NOT EXISTS turnhouse;
    SET LOCAL search_path = turnhouse, pg_temp;
    CREATE TABLE IF NOT EXISTS migrations (
        version integer PRIMARY KEY,
        applied_at timestamptz NOT NULL DEFAULT now()
    )";
