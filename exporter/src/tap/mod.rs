//! A profile of one process for a while, from whichever engine reads it.
//!
//! The engine may be the launcher's, so the process always asks over a socket. It connects, and gets
//! a line feed once all that came before has been drained. Later it sends a byte, and gets the report
//! as a line of JSON.

mod server;

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::time::Duration;

use kernspan_analysis::Report;
use kernspan_probe::os;

pub use server::Taps;

/// An engine that is stopped, or far behind, must not hold the program for good.
const PATIENCE: Duration = Duration::from_secs(30);

fn socket_name(engine: &str) -> String {
    format!("{engine}/profile")
}

/// A profile that is being taken.
pub struct Tap(BufReader<UnixStream>);

impl Tap {
    /// Begins one at the engine of this address.
    pub fn open(engine: &str) -> io::Result<Self> {
        let stream =
            UnixStream::connect_addr(&SocketAddr::from_abstract_name(socket_name(engine))?)?;
        os::trusted_engine(&stream)?;
        os::await_admission(&stream)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        let mut tap = Self(BufReader::new(stream));
        tap.0.read_exact(&mut [0]).map_err(explain)?;
        Ok(tap)
    }

    /// Ends it. Polls are left out unless `shows_polls`.
    pub fn close(mut self, shows_polls: bool) -> io::Result<Report> {
        // The standard library's sockets raise no SIGPIPE.
        self.0.get_mut().write_all(&[shows_polls.into()]).map_err(explain)?;
        let mut line = Vec::new();
        self.0.read_until(b'\n', &mut line).map_err(explain)?;
        serde_json::from_slice(&line).map_err(|error| explain(error.into()))
    }
}

fn explain(error: io::Error) -> io::Error {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, TimedOut, UnexpectedEof, WouldBlock};
    match error.kind() {
        WouldBlock | TimedOut => io::Error::other("the engine did not answer in time"),
        BrokenPipe | ConnectionReset | UnexpectedEof => io::Error::other("the engine hung up"),
        _ => error,
    }
}
