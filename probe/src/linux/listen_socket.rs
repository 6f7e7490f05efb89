//! A listening socket of an engine.

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::guarded_fd::{self, GuardedFd};
use super::peer::Peer;
use super::socket;
use crate::sys;

/// The [`label`] of each open socket, or zero.
static OPEN: [AtomicU64; 8] = [const { AtomicU64::new(0) }; 8];

/// A socket's number and inode.
fn label(fd: RawFd) -> u64 {
    guarded_fd::identity(fd).map_or(0, |(_, inode)| (fd as u64) << 32 | u64::from(inode as u32))
}

/// For a forked child, which would else take connections that nobody serves.
extern "C" fn close_inherited() {
    for open in OPEN.iter().map(|open| open.swap(0, Relaxed)).filter(|open| *open != 0) {
        let fd = (open >> 32) as RawFd;
        if label(fd) == open {
            // SAFETY: its owner is the engine's thread, which does not exist in the child.
            unsafe { libc::close(fd) };
        }
    }
}

/// A connection that a [`ListenSocket`] has accepted.
pub struct Connection {
    /// It does not block.
    pub stream: UnixStream,
    /// The peer's process id.
    pub pid: u32,
    /// Whether the peer runs as another user than we did when the socket was opened.
    pub is_other_user: bool,
}

/// An abstract Unix socket for processes of our user, and for our descendants whatever their user.
/// If the program closes it, it opens again.
pub struct ListenSocket {
    name: String,
    /// Our user when it was opened. Callers see that one, even if we have since become another.
    user: u32,
    socket: GuardedFd<UnixListener>,
    label: u64,
}

impl ListenSocket {
    /// Listens under this name.
    pub fn open(name: &str) -> io::Result<Self> {
        static WATCHING: std::sync::Once = std::sync::Once::new();
        WATCHING.call_once(|| {
            // SAFETY: the handler only closes our own descriptors.
            unsafe { libc::pthread_atfork(None, None, Some(close_inherited)) };
        });
        let socket = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
        socket.set_nonblocking(true)?;
        let socket = GuardedFd::renumbered(socket);
        let label = socket.get().map_or(0, |socket| label(socket.as_raw_fd()));
        OPEN.iter().find(|open| open.compare_exchange(0, label, Relaxed, Relaxed).is_ok());
        Ok(Self { name: name.to_owned(), user: sys::user_id(), socket, label })
    }

    /// The next connection, or why it was refused. `None` if nobody waits.
    pub fn accept(&mut self) -> Option<io::Result<Connection>> {
        let Some(socket) = self.socket.get() else {
            *self = Self::open(&self.name).ok()?;
            return None;
        };
        // An `accept` that finds nobody has made a socket by then, which is most of an idle pass.
        if !socket::is_readable(socket) {
            return None;
        }
        Some(socket.accept().and_then(|(stream, _)| {
            let peer = Peer::of(&stream)?;
            let is_other_user = peer.user != self.user;
            if is_other_user && !peer.is_admitted() {
                return Err(io::Error::other("it runs as another user, and is no descendant"));
            }
            stream.set_nonblocking(true)?;
            Ok(Connection { stream, pid: peer.pid, is_other_user })
        }))
    }

    /// Sleeps until somebody calls, or for `longest`.
    pub fn wait(&self, longest: Duration) {
        match self.socket.get() {
            Some(socket) => _ = socket::becomes_readable(socket, longest),
            None => std::thread::sleep(longest),
        }
    }
}

impl Drop for ListenSocket {
    fn drop(&mut self) {
        OPEN.iter().find(|open| open.compare_exchange(self.label, 0, Relaxed, Relaxed).is_ok());
    }
}
