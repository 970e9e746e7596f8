//! The one way in which Turnhouse changes config.toml.

use std::{fs::File, io, time::Duration};

use toml_edit::{DocumentMut, Item, Table, TableLike};
use turnhouse_home::{Home, files};

use super::file::{Config, ConfigError, read_config};

const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

/// Makes `change`, and keeps the user's comments, order and line endings. The file stays as it is if it was
/// invalid or would become so, or if `change` gives None. `actor` is for the audit log.
pub fn edit_config(
    home: &Home,
    actor: &str,
    change: impl FnOnce(&mut DocumentMut) -> Option<()>,
) -> Result<(), ConfigError> {
    let _one_at_a_time = lock_config(home)?;
    rewrite_config(home, actor, |source| {
        let mut document = source.parse().ok()?;
        change(&mut document).map(|()| document.to_string())
    })
}

/// Keeps other commands from changing the file until it is dropped.
pub fn lock_config(home: &Home) -> Result<File, ConfigError> {
    files::lock(&home.lock_file("config"), LOCK_TIMEOUT)
        .map_err(|source| ConfigError::Write { path: home.config_file(), source })
}

/// As [`edit_config`], for a change to the text, by a caller that holds the config's lock.
pub fn rewrite_config(
    home: &Home,
    actor: &str,
    change: impl FnOnce(&str) -> Option<String>,
) -> Result<(), ConfigError> {
    let path = &home.config_file();
    let unwritable = |source| ConfigError::Write { path: path.to_owned(), source };
    let old = Config::parse(path, read_config(path)?)?;
    let new = change(old.source()).ok_or_else(|| unwritable(io::ErrorKind::InvalidData.into()))?;
    let new = Config::parse(path, new)?;
    files::rewrite(path, new.source()).map_err(unwritable)?;
    // If this fails, the change is recorded as one by hand.
    let _ = turnhouse_gate::claim_config(home, &old.parts, &new.parts, actor);
    Ok(())
}

/// The table of this name in `table`, which is made if need be.
pub fn subtable<'a>(table: &'a mut dyn TableLike, name: &str) -> Option<&'a mut dyn TableLike> {
    if !table.contains_key(name) {
        let mut inner = Table::new();
        inner.set_implicit(true);
        table.insert(name, Item::Table(inner));
    }
    table.get_mut(name)?.as_table_like_mut()
}
