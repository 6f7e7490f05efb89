//! Who is at the other end of a socket, and whether it is trusted.
//!
//! The kernel reports the peer's user and process id, and `/proc` its ancestors. Nothing that the
//! peer sends is trusted, so knowing the engine's address is not enough to connect.

use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::{fs, io};

use crate::sys::{self, checked};

const ROOT: u32 = 0;
/// Ends a walk that reused process ids have turned into a circle.
const MAX_GENERATIONS: usize = 4096;

#[derive(Clone, Copy)]
pub(super) struct Peer {
    /// Zero if it is outside our PID namespace.
    pub pid: u32,
    pub user: u32,
}

impl Peer {
    pub fn of(socket: &UnixStream) -> io::Result<Self> {
        let mut peer = libc::ucred { pid: 0, uid: u32::MAX, gid: 0 };
        let (fd, mut len) = (socket.as_raw_fd(), size_of_val(&peer) as libc::socklen_t);
        // SAFETY: the pointers are to live locals, and `len` is the buffer's size.
        checked(unsafe {
            let peer = (&raw mut peer).cast();
            libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, peer, &mut len)
        })?;
        Ok(Self { pid: peer.pid as u32, user: peer.uid })
    }

    fn is_same_user(self) -> bool {
        self.user == sys::user_id()
    }

    pub fn is_admitted(self) -> bool {
        // The id of a peer that has ended may be another's by now, but then hardly of its user.
        let is_still_there = || {
            let users = status_line(self.pid, "Uid:").unwrap_or_default();
            users.split_whitespace().any(|user| user.parse() == Ok(self.user))
        };
        self.is_same_user() || descends_from(self.pid, std::process::id()) && is_still_there()
    }
}

/// Whether the other end runs as our user.
pub fn is_same_user(socket: &UnixStream) -> bool {
    Peer::of(socket).is_ok_and(Peer::is_same_user)
}

/// Returns the process id of the engine at the other end, if it is our user's, root's or an
/// ancestor's. Anyone may listen under the name of an engine that has ended.
pub fn trusted_engine(socket: &UnixStream) -> io::Result<u32> {
    let engine = Peer::of(socket)?;
    if engine.is_same_user() || engine.user == ROOT || descends_from(std::process::id(), engine.pid)
    {
        return Ok(engine.pid);
    }
    Err(io::Error::from_raw_os_error(libc::EACCES))
}

fn status_line(pid: u32, key: &str) -> Option<String> {
    // A process chooses its name, which need not be UTF-8. The kernel escapes line feeds in it.
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    String::from_utf8_lossy(&status).lines().find_map(|line| Some(line.strip_prefix(key)?.into()))
}

/// A process's parent, that one's parent and so on, as far as `/proc` shows them.
pub fn ancestors(pid: u32) -> impl Iterator<Item = u32> {
    let parent = |pid: &u32| status_line(*pid, "PPid:")?.trim().parse().ok().filter(|it| *it > 0);
    std::iter::successors(parent(&pid), parent).take(MAX_GENERATIONS)
}

/// A process counts as its own descendant, since it may have changed its user since it listened.
pub fn descends_from(pid: u32, ancestor: u32) -> bool {
    // The `/proc` of another PID namespace would describe other processes under these ids.
    let is_our_proc = || {
        fs::read_link("/proc/self")
            .is_ok_and(|it| it.as_os_str() == &*std::process::id().to_string())
    };
    pid == ancestor || is_our_proc() && ancestors(pid).any(|it| it == ancestor)
}
