use std::io;

use clap::{Args, ValueEnum};
use turnhouse_protocol::schema;

use crate::ui::terminal;

#[derive(Args)]
pub(crate) struct SchemaArgs {
    of: SchemaOf,
}

#[derive(Clone, Copy, ValueEnum)]
enum SchemaOf {
    /// The socket API
    Api,
    /// The extension protocol
    Protocol,
    /// extension.json
    Manifest,
    /// config.toml
    Config,
}

pub(crate) fn run(args: SchemaArgs) -> io::Result<()> {
    let mut schema = match args.of {
        SchemaOf::Api => schema::api(),
        SchemaOf::Protocol => schema::extension_protocol(),
        SchemaOf::Manifest => turnhouse_host::manifest::schema(),
        SchemaOf::Config => turnhouse_daemon::config_schema(),
    };
    // The order would otherwise depend on the features that serde_json is built with.
    schema.sort_all_objects();
    terminal::line(format_args!("{schema:#}"))
}
