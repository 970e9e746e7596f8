//! Finds, starts, supervises and calls sidecars. It knows nothing of sessions or the turn loop.
//!
//! An *extension* is something with an id that can be run: a folder that the user installed, an MCP
//! server in the config, or a program bundled with Turnhouse. Model ids and the audit log call it a
//! *plugin*. A *sidecar* is a running process of one. Start reading at [`Host`].
//!
//! Each module imports only those below it in this table.
//!
//! | Module | Its job |
//! |---|---|
//! | `host` | The facade, which wires the rest together |
//! | `status` | Describes and reloads extensions |
//! | `texts` | Extensions' skills, prompt commands and agents |
//! | `hooks` | Asks guards about tool calls and requests, and tells observers about sessions |
//! | `calls` | Requests to sidecars: models, tools and commands |
//! | `supervisor` | Starts, watches, restarts and stops processes |
//! | `egress` | Sidecars' connections, through the proxy and the key relay |
//! | `services` | Requests from sidecars: memory, config and nested tool calls |
//! | `sign_in`, `errand` | OAuth tokens; a confined program that runs to its end, such as a build |
//! | `launch` | What a process is started with: command, environment, sandbox, handshake |
//! | `extension` | What is kept of one extension, and the connection to a process of it |
//! | `context`, `error` | What all extensions share; what can go wrong |
//! | `discovery` | Which extensions exist, and their manifests |
//! | `settings` | The host's part of the config |
//! | `mcp` | The config's entry for an MCP server |
//! | `synaps` | Compatibility with Synaps: protocol version 1, its variables and files |
//! | `depth`, `secrets` | The limit on nesting; what looks like a secret |

mod calls;
mod context;
mod depth;
mod discovery;
mod egress;
pub mod errand;
mod error;
mod extension;
mod hooks;
mod host;
mod launch;
pub mod mcp;
mod secrets;
mod services;
mod settings;
pub mod sign_in;
mod status;
mod supervisor;
mod synaps;
mod texts;

pub use calls::{
    destination::{Destination, Key},
    provider::{Answer, ProviderSlot, ShownTools},
    reply::is_sound,
    route::SidecarRoute,
    stream::{Delta, StreamLimits},
    tool_call::ToolSlot,
    tool_list::{ExtensionTool, ToolSnapshot},
};
pub use depth::nests_too_deep;
pub use error::{DestinationError, Fault, HostError};
pub use hooks::{
    compose::BeforeTool,
    guards::{AfterTool, HookedTool},
};
pub use host::Host;
pub use launch::{built, confine, instance::Folder, invocation::certificates};
pub use services::nested::{NestedRequest, NestedRequests, Responder};
pub use settings::{PluginSettings, Settings, Timing};
pub use status::terms;
pub use supervisor::{
    backoff::jittered_pause,
    scope::{HeldSlot, Scope},
};
pub use texts::ExtensionTexts;

/// Installed extensions and their manifests, for commands that work without a daemon.
pub mod manifest {
    pub use crate::{
        discovery::{
            error::ManifestError,
            folders::{check_id, installed, is_installed, is_segment},
            manifest::{Manifest, Runs, schema},
            permission,
            setup::Setup,
            versions,
        },
        synaps::Protocol,
    };
}

/// The steps of a sidecar's life, for `turnhouse ext check`, which takes them one at a time.
pub mod parts {
    pub use crate::{
        calls::provider::request_params,
        extension::Extension,
        hooks::{
            action::{Effect, bounded, effect_of},
            sample,
        },
        launch::{Launch, handshake::check as check_handshake, instance::Instance},
        services::storage::StorageService,
        synaps::v1::{INITIALIZE_KEYS, TOOL_CALL_KEYS, adapt, translate},
    };
}
