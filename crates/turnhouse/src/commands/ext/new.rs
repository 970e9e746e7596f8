//! `ext new`: a folder with a working tool and a copy of its language's kit.

use std::{fs, io, path::Path};

use clap::{Args, ValueEnum};
use serde_json::json;
use turnhouse_home::Home;
use turnhouse_host::manifest;

use crate::{bundled, failure::Failure, ui::terminal};

/// A path in the new folder, and its text.
type File = (&'static str, &'static str);

macro_rules! embed {
    ($path:literal) => {
        include_str!(concat!("../../../../../", $path))
    };
}

const PYTHON: &[File] = &[
    ("extension.json", embed!("extensions/kits/python/examples/hello/extension.json")),
    ("main.py", embed!("extensions/kits/python/examples/hello/main.py")),
    ("turnhouse.py", embed!("extensions/kits/python/turnhouse.py")),
];
const NODE: &[File] = &[
    ("extension.json", embed!("extensions/kits/node/examples/hello/extension.json")),
    ("main.mjs", embed!("extensions/kits/node/examples/hello/main.mjs")),
    ("turnhouse.mjs", embed!("extensions/kits/node/turnhouse.mjs")),
    ("turnhouse.d.mts", embed!("extensions/kits/node/turnhouse.d.mts")),
];
const RUST: &[File] = &[
    ("extension.json", embed!("extensions/kits/rust/extension.json")),
    ("src/main.rs", embed!("crates/sdk/examples/hello.rs")),
    (".cargo/config.toml", embed!("extensions/kits/rust/cargo-config.toml")),
    (
        "Cargo.toml",
        concat!(
            embed!("extensions/kits/rust/cargo-manifest.toml"),
            include_str!(concat!(env!("OUT_DIR"), "/inherited.toml"))
        ),
    ),
];
const RUST_KIT: &[File] = include!(concat!(env!("OUT_DIR"), "/kit.rs"));

#[derive(Args)]
pub(crate) struct NewArgs {
    name: String,
    #[arg(long)]
    lang: Language,
}

#[derive(Clone, Copy, ValueEnum)]
enum Language {
    Python,
    Node,
    Rust,
}

pub(super) fn run(home: &Home, args: NewArgs, json: bool) -> Result<(), Failure> {
    let name = &args.name;
    check_name(home, name)?;
    let (files, build) = match args.lang {
        Language::Python => (PYTHON.to_vec(), None),
        Language::Node => (NODE.to_vec(), None),
        Language::Rust => {
            ([RUST, RUST_KIT].concat(), Some(format!("cargo install --path {name} --root {name}")))
        }
    };
    let folder = std::path::absolute(name)?;
    create(&folder, &files).map_err(|source| match source.kind() {
        io::ErrorKind::AlreadyExists => {
            Failure::Usage(format!("{name} exists already; move it, or choose another name"))
        }
        _ => Failure::Create { folder: folder.clone(), source },
    })?;

    let install = format!("turnhouse ext install ./{name}");
    let call =
        format!(r#"turnhouse run -m script:mock:default 'tool {name}_greet {{"name": "Ada"}}'"#);
    let next: Vec<_> = build.into_iter().chain([install, call]).collect();
    let text = format!("made {}. To try it:\n  {}", folder.display(), next.join("\n  "));
    Ok(terminal::report(json, &json!({"folder": folder.to_string_lossy(), "next": next}), text)?)
}

/// Narrower than an id, so that it needs no quotes in a shell, and its tools keep their names.
fn check_name(home: &Home, name: &str) -> Result<(), Failure> {
    let refuse = |why: &dyn std::fmt::Display| {
        Failure::Usage(format!("an extension cannot be named `{name}`: {why}"))
    };
    let is_plain = name.len() <= 32
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-');
    if !is_plain {
        return Err(refuse(&"use up to 32 letters, digits, `_` and `-`, such as `my-tools`"));
    }
    manifest::check_id(home, name, bundled::NAMES).map_err(|error| refuse(&error))
}

fn create(folder: &Path, files: &[File]) -> io::Result<()> {
    fs::create_dir(folder)?;
    let written = files.iter().try_for_each(|(path, text)| {
        let path = folder.join(path);
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        fs::write(path, text)
    });
    // Half a folder would be in the way of a second try.
    written.inspect_err(|_| drop(fs::remove_dir_all(folder)))
}
