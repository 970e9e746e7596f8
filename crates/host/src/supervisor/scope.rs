//! Who is asking for a sidecar.

use std::{collections::BTreeSet, path::Path, sync::Arc};

use turnhouse_gate::Step;
use turnhouse_protocol::api::Environment;

use super::process::Process;
use crate::launch::instance::Folder;

/// The session and the calls on whose behalf the host is asked for something.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub session_id: Option<&'a str>,
    /// Chooses the process of an extension that runs once for each workspace.
    pub workspace: Option<&'a Path>,
    /// Chooses the process of a bundled sidecar. The host sets it, from a `Destination`.
    pub folder: Option<&'a Folder>,
    /// The client's variables, which choose the process of an extension that takes secrets. With none, a
    /// session goes on with those of its latest turn.
    pub env: Option<&'a Environment>,
    /// The MCP servers with `opt_in` that are wanted.
    pub opted_in: &'a BTreeSet<String>,
    /// The slots of the tool calls that are waiting for this request, to detect a deadlock.
    pub held: &'a [HeldSlot],
    /// Tells the user something about the extension with this id. It must not block.
    pub notice: &'a (dyn Fn(&str, String) + Sync),
    /// The turn's latest events, which are stored before a sidecar is sent anything of them.
    pub step: Option<&'a dyn Step>,
}

impl Scope<'static> {
    /// The scope of a request that belongs to no session.
    pub const NONE: Self = Self {
        session_id: None,
        workspace: None,
        folder: None,
        env: None,
        opted_in: &BTreeSet::new(),
        held: &[],
        notice: &|_, _| {},
        step: None,
    };
}

impl<'a> Scope<'a> {
    /// The scope of a client's request that belongs to no session.
    pub fn of_client(env: Option<&'a Environment>, workspace: Option<&'a Path>) -> Self {
        Self { env, workspace, ..Scope::NONE }
    }
}

/// Stands for the slot that a tool call holds while it waits for its nested calls.
#[derive(Clone)]
pub struct HeldSlot(pub(crate) Arc<Process>);

impl HeldSlot {
    /// Ends the slot's process now, and every request in it.
    pub fn kill(&self) {
        self.0.connection.peer.close();
    }

    pub(crate) fn is_in(&self, process: &Arc<Process>) -> bool {
        Arc::ptr_eq(&self.0, process)
    }
}
