use std::io;

use turnhouse_protocol::schema;

use crate::{cli::SchemaOf, terminal};

pub(crate) fn print(of: SchemaOf) -> io::Result<()> {
    let mut schema = match of {
        SchemaOf::Api => schema::api(),
        SchemaOf::Protocol => schema::extension_protocol(),
        SchemaOf::Manifest => turnhouse_host::manifest::schema(),
        SchemaOf::Config => turnhouse_daemon::config_schema(),
    };
    // The order would otherwise depend on the features that serde_json is built with.
    schema.sort_all_objects();
    terminal::line(format_args!("{schema:#}"))
}
