//! Passing bytes both ways, and counting them.

use std::io;

use rustix::{
    net::{Shutdown, shutdown},
    pipe::{self, PipeFlags, SpliceFlags},
};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, Interest},
    net::TcpStream,
};
use tokio_util::{either::Either, io::InspectReader};
use turnhouse_gate::Traffic;

const PIPE_BYTES: usize = 256 * 1024;

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// A connection to a server: bare, or inside TLS.
pub(crate) type Stream = Either<TcpStream, Box<dyn Duplex>>;

/// Sends `first`, and then passes all that either side sends until both have ended.
pub(crate) async fn both_ways(
    mut client: TcpStream,
    mut server: Stream,
    first: &[u8],
    traffic: &mut Traffic,
) -> io::Result<()> {
    server.write_all(first).await?;
    traffic.sent_bytes += first.len() as u64;
    let Traffic { sent_bytes, received_bytes } = traffic;
    match server {
        Either::Left(server) => {
            tokio::try_join!(
                splice(&client, &server, sent_bytes),
                splice(&server, &client, received_bytes)
            )?;
        }
        Either::Right(server) => {
            let ((from_client, to_client), (from_server, to_server)) =
                (client.split(), tokio::io::split(server));
            tokio::try_join!(
                copy(from_client, to_server, sent_bytes),
                copy(from_server, to_client, received_bytes)
            )?;
        }
    }
    Ok(())
}

/// As `both_ways`, but the server gets only `more` bytes after `first`, and the client's wait is over
/// with the server's side.
pub(crate) async fn one_request(
    mut client: TcpStream,
    server: Stream,
    first: &[u8],
    more: u64,
    traffic: &mut Traffic,
) -> io::Result<()> {
    let ((from_client, to_client), (from_server, mut to_server)) =
        (client.split(), tokio::io::split(server));
    let Traffic { sent_bytes, received_bytes } = traffic;
    let mut request = InspectReader::new(first.chain(from_client.take(more)), |read| {
        *sent_bytes += read.len() as u64
    });
    let send = async {
        tokio::io::copy(&mut request, &mut to_server).await?;
        std::future::pending().await
    };
    tokio::select! {
        failed = send => failed,
        received = copy(from_server, to_client, received_bytes) => received,
    }
}

async fn copy(
    from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    count: &mut u64,
) -> io::Result<()> {
    tokio::io::copy(&mut InspectReader::new(from, |read| *count += read.len() as u64), &mut to)
        .await?;
    to.shutdown().await
}

/// As `copy`, but the bytes stay in the kernel.
async fn splice(from: &TcpStream, to: &TcpStream, count: &mut u64) -> io::Result<()> {
    let (outlet, inlet) = pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
    // The user may have reached their limit on pipes, and the default size works too.
    let _ = pipe::fcntl_setpipe_size(&inlet, PIPE_BYTES);
    let flags = SpliceFlags::NONBLOCK | SpliceFlags::MOVE;
    loop {
        let fill = || Ok(pipe::splice(from, None, &inlet, None, PIPE_BYTES, flags)?);
        let mut held = from.async_io(Interest::READABLE, fill).await?;
        if held == 0 {
            return Ok(shutdown(to, Shutdown::Write)?);
        }
        *count += held as u64;
        while held > 0 {
            let drain = || Ok(pipe::splice(&outlet, None, to, None, held, flags)?);
            held -= to.async_io(Interest::WRITABLE, drain).await?;
        }
    }
}
