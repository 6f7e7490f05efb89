//! The traced process's end.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::time::Duration;

use kernspan_analysis::Report;
use kernspan_engine::{CONTROL_SUFFIX, PROFILE_REQUEST};
use kernspan_probe::os;

/// An engine that is stopped, or far behind, must not hold the program for good.
const TIMEOUT: Duration = Duration::from_secs(30);

/// A profile that is being taken.
pub struct ProfileClient(BufReader<UnixStream>);

impl ProfileClient {
    /// Begins one at the engine of this address.
    pub fn open(engine: &str) -> io::Result<Self> {
        let address = SocketAddr::from_abstract_name(format!("{engine}{CONTROL_SUFFIX}"))?;
        let mut stream = UnixStream::connect_addr(&address)?;
        os::trusted_engine(&stream)?;
        stream.write_all(PROFILE_REQUEST.as_bytes()).map_err(explain)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        let mut client = Self(BufReader::new(stream));
        client.0.read_exact(&mut [0]).map_err(explain)?;
        Ok(client)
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
