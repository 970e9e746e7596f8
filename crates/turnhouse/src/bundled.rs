//! The sidecars that are linked into this binary. Each still runs as a process of its own.

use turnhouse_anthropic::Anthropic;
use turnhouse_openai::OpenAi;
use turnhouse_script::Script;

use crate::failure::Failure;

pub(crate) const NAMES: &[&str] = &[
    "anthropic",
    #[cfg(feature = "local")]
    "local",
    "openai",
    "script",
];

/// Runs the named sidecar on stdio, until the host closes it.
pub(crate) fn serve(name: &str) -> Result<(), Failure> {
    match name {
        "anthropic" => Ok(turnhouse_sdk::serve_on_pipes(Anthropic::default())?),
        #[cfg(feature = "local")]
        "local" => Ok(turnhouse_sdk::serve(turnhouse_local::Local::default())?),
        "openai" => Ok(turnhouse_sdk::serve_on_pipes(OpenAi::default())?),
        "script" => Ok(turnhouse_sdk::serve(Script)?),
        turnhouse_host::mcp::BRIDGE => Ok(turnhouse_mcp::serve()?),
        turnhouse_host::mcp::SIGN_IN => Ok(turnhouse_mcp::serve_sign_in()?),
        _ => Err(Failure::Usage(format!("the bundled sidecars are {}", NAMES.join(", ")))),
    }
}
