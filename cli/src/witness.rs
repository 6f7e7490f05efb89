//! Distinguishes a signal that was sent to the launcher alone, which must be forwarded, from one
//! that the program received too.
//!
//! The kernel does not say whether a signal went to one process, to its group, or to every process
//! of a service. So two idle child processes, the *witnesses*, report which signals they get. One is
//! in the launcher's process group, and the other in a group of its own.

use std::ffi::{OsString, c_int};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use kernspan_probe::{os, warn};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

/// A witness that does not answer is stopped, or the machine is badly overloaded.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

/// A signal, and the process that sent it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Sent {
    pub signal: c_int,
    pub sender: c_int,
}

const ANSWER: Sent = Sent { signal: 0, sender: 0 };

pub struct Witness {
    pid: Pid,
    /// `None` once it has ended.
    socket: Option<UnixStream>,
    is_reaped: bool,
    unanswered: usize,
    seen: Vec<(Instant, Sent)>,
}

/// The one in our process group, and the one outside it.
pub type Witnesses = Option<[Witness; 2]>;

/// They get the program's words as arguments, so that a `pkill -f` for the program finds them too.
/// Call it before the program is forked, so that `pgrep -n` finds the program.
pub fn start(path: &Path, words: &[OsString]) -> Witnesses {
    let start = |in_own_group| Witness::start(path, words, in_own_group);
    let complain = |error: &_| {
        warn(format_args!(
            "a signal to the process group will reach the program twice: cannot run {}: {error}",
            path.display()
        ));
    };
    start(false).and_then(|inside| Ok([inside, start(true)?])).inspect_err(complain).ok()
}

impl Witness {
    fn start(path: &Path, words: &[OsString], in_own_group: bool) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_read_timeout(Some(ANSWER_TIMEOUT))?;
        let mut command = Command::new(path);
        command.arg0("signal-witness").args(words).env_clear();
        command.stdin(OwnedFd::from(theirs));
        if in_own_group {
            command.process_group(0);
        }
        let pid = Pid::from_child(&os::with_signals_blocked(|| command.spawn())?);
        Ok(Self { pid, socket: Some(socket), is_reaped: false, unanswered: 0, seen: Vec::new() })
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// Readable when there is something to [`receive`](Self::receive).
    pub fn socket(&self) -> Option<&UnixStream> {
        self.socket.as_ref()
    }

    pub fn note_reaped(&mut self, pid: Pid) {
        self.is_reaped |= pid == self.pid;
    }

    /// Takes one message. Returns false if none came.
    pub fn receive(&mut self) -> bool {
        let mut words = [[0; 4]; 2];
        match self.socket.as_mut().map(|socket| socket.read_exact(words.as_flattened_mut())) {
            Some(Ok(())) => {
                let [signal, sender] = words.map(c_int::from_ne_bytes);
                match (Sent { signal, sender }) {
                    ANSWER => self.unanswered -= 1,
                    sent => self.seen.push((Instant::now(), sent)),
                }
                return true;
            }
            Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => {}
            _ => self.socket = None,
        }
        false
    }

    fn order(&mut self, order: c_int) -> bool {
        self.socket.as_mut().is_some_and(|socket| socket.write_all(&order.to_ne_bytes()).is_ok())
    }

    /// Takes all that it has got so far, even if it has not had a core since. That also ends
    /// [`wake_us_with`](Self::wake_us_with).
    pub fn catch_up(&mut self) {
        self.unanswered += usize::from(self.order(0));
        while self.unanswered > 0 && self.receive() {}
    }

    /// Whether it has got this signal too. Each one that it got counts once.
    pub fn take(&mut self, sent: Sent) -> bool {
        let found = self.seen.iter().position(|(_, seen)| *seen == sent);
        found.map(|index| self.seen.remove(index)).is_some()
    }

    /// Forgets the signals from more than `age` before `time`.
    pub fn forget(&mut self, time: Instant, age: Duration) {
        self.seen.retain(|(at, _)| time.saturating_duration_since(*at) <= age);
    }

    /// Has it send us SIGCONT once this stopped process runs again, or has ended.
    pub fn wake_us_with(&mut self, stopped: Pid) -> bool {
        self.order(stopped.as_raw_pid())
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        if !self.is_reaped && kill_process(self.pid, Signal::KILL).is_ok() {
            let _ = waitpid(Some(self.pid), WaitOptions::empty());
        }
    }
}
