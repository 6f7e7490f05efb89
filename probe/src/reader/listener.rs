//! The engine's socket.

use std::io;
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::{Duration, Instant};

use super::Reader;
use crate::linux::{close_in_forked_children, environment, os, socket};

/// How long a connection may stay silent. A probe speaks at once, unless it is stopped.
const GREETING_TIMEOUT: Duration = Duration::from_secs(60);
/// Leaves descriptors for the program when many processes start at once.
const MAX_ACCEPTED_AT_ONCE: usize = 128;

/// Takes the segments of processes of the same user.
pub struct Listener {
    socket: UnixListener,
    address: String,
    silent: Vec<(UnixStream, u32, Instant)>,
}

impl Listener {
    /// Listens at a new, random address.
    pub fn bind() -> io::Result<Self> {
        let address = format!("{}{:016x}", environment::address_prefix(), os::random_u64());
        let socket = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&address)?)?;
        socket.set_nonblocking(true)?;
        close_in_forked_children(socket.as_raw_fd());
        Ok(Self { socket, address, silent: Vec::new() })
    }

    /// What [`attach`](crate::process::attach) and the launcher's variable take.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Gives processes that have joined, in order, or why one was turned away. It does not wait.
    pub fn accept(&mut self) -> Vec<io::Result<Reader>> {
        let mut joined = Vec::new();
        for stream in self.socket.incoming().map_while(Result::ok).take(MAX_ACCEPTED_AT_ONCE) {
            match socket::trusted_peer(&stream) {
                Ok(pid) => self.silent.push((stream, pid, Instant::now())),
                Err(_) => joined.push(Err(io::Error::other("it runs as another user"))),
            }
        }
        self.silent.retain(|(stream, pid, since)| {
            match socket::receive(stream) {
                Ok(Some((hello, files))) => joined.push(Reader::new(*pid, &hello, files)),
                Ok(None) => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    return since.elapsed() < GREETING_TIMEOUT;
                }
                Err(error) => joined.push(Err(error)),
            }
            false
        });
        joined
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        close_in_forked_children(-1);
    }
}
