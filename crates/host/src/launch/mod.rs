//! Works out what a sidecar is started with, and checks what it answers. Nothing here starts one.
//!
//! There is a module for each kind of extension: `bundled`, `installed`, and `bridge` for MCP servers and bundles.

mod bridge;
pub mod built;
mod bundled;
mod config;
pub mod confine;
pub(crate) mod handshake;
mod installed;
pub(crate) mod instance;
pub(crate) mod invocation;

use turnhouse_egress::{KeyRelay, proxy_variables};
use turnhouse_gate::trust::{Grant, Sandbox};
use turnhouse_process::{
    Program,
    sandbox::{Network, Policy},
};
use turnhouse_protocol::extension::Initialize;

use self::{instance::Instance, invocation::Invocation};
use crate::{
    discovery::manifest::{Manifest, Runs},
    error::Fault,
    extension::Extension,
    synaps::Protocol,
};

/// All that one process is started with.
pub struct Launch {
    pub program: Program,
    /// The sandbox of `program`, as the audit log records it. `None` if it is not confined.
    pub sandbox: Option<Sandbox>,
    pub(crate) protocol: Protocol,
    /// The params of `initialize`.
    pub greeting: Initialize,
    /// The secrets that it is given, to be redacted from whatever it writes.
    pub(crate) secrets: Vec<String>,
    /// The addresses of its MCP servers, whose tokens it may ask for.
    pub(crate) urls: Vec<String>,
}

impl Launch {
    /// `granted` is `None` for a bundled sidecar. This has no effects, so it also serves to find
    /// out whether an extension could start.
    pub fn prepare(
        extension: &Extension,
        granted: Option<(&Manifest, &Grant)>,
        instance: &Instance,
    ) -> Result<Self, Fault> {
        let Some((manifest, grant)) = granted else {
            let (invocation, sandbox) = bundled::prepare(extension, instance.folder.as_ref())?;
            return Ok(Self::new(extension, invocation, sandbox, Protocol::V2));
        };
        let invocation = match manifest.runs {
            Runs::Program => installed::prepare(extension, manifest, grant, instance)?,
            Runs::Bridge => bridge::prepare(extension, manifest, grant, instance)?,
            Runs::Nothing => return Err(Fault::OnlyText),
        };
        let sandbox = (!grant.no_sandbox).then(|| grant.access.sandbox.clone());
        Ok(Self::new(extension, invocation, sandbox, manifest.protocol))
    }

    fn new(
        extension: &Extension,
        invocation: Invocation,
        sandbox: Option<Sandbox>,
        protocol: Protocol,
    ) -> Self {
        let Invocation { mut program, greeting, secrets, urls } = invocation;
        let settings = extension.context.settings.load();
        program.limits =
            settings.plugins.get(&extension.id).map(|it| it.limits).unwrap_or_default();
        if let Some(Policy { network: Network::Brokered(_), .. }) = program.sandbox {
            program.env.retain(|(name, _)| !turnhouse_egress::is_proxy_variable(name));
            program.env.extend(proxy_variables(&KeyRelay::IP.to_string()));
        }
        Self { program, sandbox, protocol, greeting, secrets, urls }
    }
}
