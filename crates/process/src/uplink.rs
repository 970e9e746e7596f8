//! A warden's end of the lifeline, which all of its threads share.

use std::{
    collections::{HashMap, HashSet},
    io::Write,
    net::{Shutdown, SocketAddr},
    os::unix::net::UnixStream,
    sync::mpsc::{SyncSender, sync_channel},
};

use parking_lot::Mutex;

use crate::lifeline::{self, Notice};

const MAX_DENIALS: usize = 32;

pub(crate) struct Uplink {
    lifeline: Mutex<UnixStream>,
    denials: Mutex<HashSet<String>>,
    /// Those that wait for the daemon's answer, by id.
    dials: Mutex<HashMap<u64, SyncSender<Option<SocketAddr>>>>,
}

impl Uplink {
    pub(crate) fn new(lifeline: UnixStream) -> Self {
        Self { lifeline: lifeline.into(), denials: Mutex::default(), dials: Mutex::default() }
    }

    pub(crate) fn notify(&self, notice: &Notice) {
        // If the daemon is gone, the thread that reads its orders is finding that out.
        let _ = lifeline::line(notice).and_then(|line| self.lifeline.lock().write_all(&line));
    }

    /// Tells the daemon that no descendant is left.
    pub(crate) fn hang_up(&self) {
        let _ = self.lifeline.lock().shutdown(Shutdown::Write);
    }

    /// Tells the daemon once of each thing that is denied, up to a limit.
    pub(crate) fn denied(&self, what: String) {
        let mut denials = self.denials.lock();
        if denials.len() < MAX_DENIALS && denials.insert(what.clone()) {
            self.notify(&Notice::Denied { what });
        }
    }

    /// Asks where a socket that dials `to` from the port `from` may be connected, and waits.
    pub(crate) fn dial(&self, id: u64, to: SocketAddr, from: u16) -> Option<SocketAddr> {
        let (answer, answered) = sync_channel(1);
        self.dials.lock().insert(id, answer);
        self.notify(&Notice::Dial { id, to, from });
        answered.recv().ok().flatten()
    }

    pub(crate) fn answer(&self, dial: u64, to: Option<SocketAddr>) {
        if let Some(waiting) = self.dials.lock().remove(&dial) {
            let _ = waiting.send(to);
        }
    }
}
