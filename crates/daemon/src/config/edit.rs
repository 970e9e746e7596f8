//! The one way in which Turnhouse changes config.toml.

use std::{io, time::Duration};

use toml_edit::{DocumentMut, Item, Table, TableLike};
use turnhouse_home::{Home, files};

use super::file::{Config, ConfigError, read_config};

const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

/// Makes `change`, and keeps the user's comments, order and line endings. The file stays as it is if it was
/// invalid or would become so, or if `change` gives None.
pub fn edit_config(
    home: &Home,
    change: impl FnOnce(&mut DocumentMut) -> Option<()>,
) -> Result<(), ConfigError> {
    let path = &home.config_file();
    let unwritable = |source| ConfigError::Write { path: path.to_owned(), source };
    let _one_at_a_time =
        files::lock(&home.lock_file("config"), LOCK_TIMEOUT).map_err(unwritable)?;
    let old = Config::parse(path, read_config(path)?)?;
    let changed =
        old.source().parse().ok().and_then(|mut document| change(&mut document).map(|()| document));
    let new = changed.ok_or_else(|| unwritable(io::ErrorKind::InvalidData.into()))?.to_string();
    files::rewrite(path, Config::parse(path, new)?.source()).map_err(unwritable)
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
