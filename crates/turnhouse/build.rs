//! Gathers the Rust kit's sources, which `ext new` writes out where there is no checkout.

use std::{
    env,
    error::Error,
    fs, io,
    path::{Path, PathBuf},
};

const KIT: [&str; 3] = ["protocol", "rpc", "sdk"];

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let crates = Path::new("..").canonicalize()?;
    let (mut entries, mut manifests) = (String::new(), String::new());
    for name in KIT {
        let folder = crates.join(name);
        println!("cargo::rerun-if-changed={}", folder.display());
        manifests += &fs::read_to_string(folder.join("Cargo.toml"))?;
        for file in files(&folder)? {
            let place = Path::new("kit").join(file.strip_prefix(&crates)?);
            entries += &format!("({place:?}, include_str!({file:?})),\n");
        }
    }
    fs::write(out.join("kit.rs"), format!("&[{entries}]"))?;

    println!("cargo::rerun-if-changed=../../Cargo.toml");
    let workspace = fs::read_to_string("../../Cargo.toml")?;
    Ok(fs::write(out.join("inherited.toml"), inherited(&workspace, &manifests))?)
}

fn files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            found.extend(files(&path)?);
        } else if path.extension().is_some_and(|end| end == "rs" || end == "toml") {
            found.push(path);
        }
    }
    found.sort();
    Ok(found)
}

/// The lines of the workspace's manifest that the kit's manifests inherit, under their headings.
fn inherited(workspace: &str, manifests: &str) -> String {
    let mut kept = String::new();
    for line in workspace.lines() {
        if matches!(line, "[workspace.package]" | "[workspace.dependencies]") {
            kept += &format!("\n{line}\n");
        } else if let Some((key, _)) = line.split_once(" = ")
            && manifests.contains(&format!("\n{key}.workspace"))
        {
            kept += &format!("{}\n", line.replace("\"crates/", "\"kit/"));
        }
    }
    kept
}
