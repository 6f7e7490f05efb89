//! The engine's socket.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use super::Reader;
use crate::linux::os::{self, Connection, ListenSocket};
use crate::linux::{environment, socket};

/// How long a connection may stay silent. A probe speaks at once, unless it is stopped.
const GREETING_TIMEOUT: Duration = Duration::from_secs(60);
/// Leaves descriptors for the program when many processes start at once.
const MAX_ACCEPTED_AT_ONCE: usize = 128;

/// Takes the segments of processes of the same user, and of descendants of any user.
pub struct Listener {
    socket: ListenSocket,
    address: String,
    silent: Vec<(UnixStream, u32, Instant)>,
    has_more: bool,
    /// Whether a caller waits that cannot be accepted, as for lack of descriptors.
    is_stuck: bool,
}

impl Listener {
    /// Listens at a new, random address.
    pub fn bind() -> io::Result<Self> {
        let address = format!("{}{:016x}", environment::address_prefix(), os::random_u64());
        let socket = ListenSocket::open(&address)?;
        Ok(Self { socket, address, silent: Vec::new(), has_more: false, is_stuck: false })
    }

    /// What [`attach`](crate::process::attach) and the launcher's variable take.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Returns processes that have joined, in order, or why one was turned away. It does not wait.
    pub fn accept(&mut self) -> Vec<io::Result<Reader>> {
        let mut joined = Vec::new();
        (self.has_more, self.is_stuck) = (false, false);
        for count in 1..=MAX_ACCEPTED_AT_ONCE {
            match self.socket.accept() {
                Some(Ok(Connection { mut stream, pid, is_other_user })) => {
                    if is_other_user {
                        // For `await_admission`, which may have given up.
                        let _ = stream.write(&[0]);
                    }
                    self.silent.push((stream, pid, Instant::now()));
                }
                // The system's own failures, as for lack of descriptors, leave the caller waiting.
                Some(Err(error)) if error.raw_os_error().is_none() => joined.push(Err(error)),
                failure => {
                    self.is_stuck = failure.is_some();
                    break;
                }
            }
            self.has_more = count == MAX_ACCEPTED_AT_ONCE;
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

    /// Sleeps until a process calls, or for `longest`. One of another user waits for its admission.
    pub fn wait(&self, longest: Duration) {
        if self.is_stuck { std::thread::sleep(longest) } else { self.socket.wait(longest) }
    }

    /// Ends a [`wait`](Self::wait) of the listener at `address`.
    pub fn wake(address: &str) {
        let _ = socket::connect(address.as_bytes());
    }

    /// Whether the last [`accept`](Self::accept) may have left some waiting.
    pub fn has_more(&self) -> bool {
        self.has_more
    }
}
