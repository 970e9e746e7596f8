//! The listening socket, which only the daemon's own user may use.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::{FileTypeExt, PermissionsExt},
    time::Duration,
};

use interprocess::local_socket::{
    GenericFilePath, ListenerOptions,
    tokio::{Listener, Stream, prelude::*},
};
use turnhouse_home::{Home, Ownership};

/// How often to look whether the socket file is still there.
const LOOK_EVERY: Duration = Duration::from_secs(2);
const AFTER_ERROR: Duration = Duration::from_millis(100);

pub(crate) struct Socket<'a> {
    home: &'a Home,
    listener: Listener,
}

pub(crate) struct Client {
    pub(crate) stream: Stream,
    pub(crate) pid: Option<u32>,
}

impl<'a> Socket<'a> {
    /// Only the owner of the home may replace what a dead daemon left.
    pub(crate) async fn bind(home: &'a Home, _: &Ownership) -> io::Result<Self> {
        Ok(Self { home, listener: listen(home).await? })
    }

    /// Waits for a client of our own user.
    pub(crate) async fn accept(&mut self) -> Client {
        loop {
            match tokio::time::timeout(LOOK_EVERY, self.listener.accept()).await {
                Ok(Ok(stream)) => match stream.peer_creds() {
                    Ok(peer) if peer.euid() == Some(rustix::process::geteuid().as_raw()) => {
                        return Client {
                            stream,
                            pid: peer.pid().and_then(|pid| pid.try_into().ok()),
                        };
                    }
                    _ => tracing::warn!("refused a connection from another user"),
                },
                Ok(Err(error)) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(AFTER_ERROR).await;
                }
                Err(_) => self.restore().await,
            }
        }
    }

    /// Temporary folders get cleaned, and a daemon with no socket could not even be stopped.
    async fn restore(&mut self) {
        if self.home.socket().exists() || !self.home.data().exists() {
            return;
        }
        match listen(self.home).await {
            Ok(listener) => self.listener = listener,
            Err(error) => tracing::warn!(%error, "cannot make the socket again"),
        }
    }
}

impl Drop for Socket<'_> {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.home.socket());
    }
}

async fn listen(home: &Home) -> io::Result<Listener> {
    home.create_socket_folder().map_err(io::Error::other)?;
    let path = home.socket();
    let name = path.to_fs_name::<GenericFilePath>()?;
    if fs::symlink_metadata(path).is_ok_and(|meta| meta.file_type().is_socket()) {
        if Stream::connect(name.clone()).await.is_ok() {
            return Err(io::Error::other("the daemon of another home listens there"));
        }
        fs::remove_file(path)?;
    }
    let listener = ListenerOptions::new().name(name).reclaim_name(false).create_tokio()?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    Ok(listener)
}
