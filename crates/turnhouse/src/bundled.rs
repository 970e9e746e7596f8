//! The sidecars that are linked into this binary. Each still runs as a process of its own.

use turnhouse_openai::OpenAi;
use turnhouse_script::Script;

use crate::failure::Failure;

pub(crate) const NAMES: &[&str] = &["openai", "script"];

pub(crate) fn serve(name: &str) -> Result<(), Failure> {
    match name {
        "openai" => Ok(turnhouse_sdk::serve(OpenAi::default())?),
        "script" => Ok(turnhouse_sdk::serve(Script)?),
        _ => Err(Failure::Usage(format!("the bundled sidecars are {}", NAMES.join(", ")))),
    }
}
