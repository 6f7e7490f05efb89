//! Relays the program's `sd_notify` messages, such as `READY=1`. By default systemd takes them only
//! from the process that it started, which is the launcher.

use std::ffi::OsStr;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::process::Command;
use std::thread::JoinHandle;
use std::time::Duration;

use kernspan_probe::os;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use rustix::process::Pid;

const VARIABLE: &str = "NOTIFY_SOCKET";
/// systemd's own limit.
const MAX_MESSAGE: usize = 4096;
/// Room for a sender, and for as many descriptors as the kernel lets a message carry.
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(253), ScmCredentials(1));

pub struct Relay {
    socket: UnixDatagram,
    manager: SocketAddr,
}

impl Relay {
    /// Has the program notify us. `None` if nobody waits for that from this process.
    pub fn bind(command: &mut Command) -> Option<Self> {
        let pid = std::process::id().to_string();
        if os::variable("SYSTEMD_EXEC_PID").is_some_and(|started| started != pid) {
            return None;
        }
        let manager = match std::env::var_os(VARIABLE)?.as_bytes() {
            [b'@', name @ ..] => SocketAddr::from_abstract_name(name).ok()?,
            path @ [b'/', ..] => SocketAddr::from_pathname(OsStr::from_bytes(path)).ok()?,
            _ => return None,
        };
        let name = format!("kernspan-notify-{:016x}", os::random_u64());
        let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name).ok()?).ok()?;
        rustix::net::sockopt::set_socket_passcred(&socket, true).ok()?;
        command.env(VARIABLE, format!("@{name}"));
        Some(Self { socket, manager })
    }

    pub fn start(self, program: Pid) -> io::Result<Relaying> {
        let socket = self.socket.try_clone()?;
        let thread = os::spawn("kernspan-notify", move || while self.relay_one(program) {})?;
        Ok(Relaying { socket, thread: Some(thread) })
    }

    /// Returns false once the socket is shut down and empty.
    fn relay_one(&self, program: Pid) -> bool {
        let (mut text, mut room) = ([0; MAX_MESSAGE], [MaybeUninit::uninit(); CONTROL_BYTES]);
        let mut control = RecvAncillaryBuffer::new(&mut room);
        let body = &mut [IoSliceMut::new(&mut text)];
        let received = recvmsg(&self.socket, body, &mut control, RecvFlags::CMSG_CLOEXEC);
        let (mut sender, mut files) = (None, Vec::new());
        for part in control.drain() {
            match part {
                RecvAncillaryMessage::ScmCredentials(it) => sender = Some(it.pid),
                RecvAncillaryMessage::ScmRights(it) => files.extend(it),
                _ => {}
            }
        }
        let (Ok(received), Some(sender)) = (received, sender) else { return false };
        // systemd too ignores a message that it would have to cut.
        if received.flags.contains(ReturnFlags::TRUNC) {
            return true;
        }
        if sender == program || os::descends_from(sender.as_raw_pid() as u32, std::process::id()) {
            // The launcher stays the main process, so that it is waited for and its status counts.
            let claim = format!("MAINPID={program}");
            let lines = text[..received.bytes].split(|byte| *byte == b'\n');
            let lines: Vec<_> = lines.filter(|line| *line != claim.as_bytes()).collect();
            let _ = self.send(&lines.join(&b'\n'), &files);
        }
        true
    }

    /// It connects each time, since the manager may have been restarted.
    fn send(&self, text: &[u8], files: &[OwnedFd]) -> io::Result<usize> {
        let socket = UnixDatagram::unbound()?;
        socket.set_write_timeout(Some(Duration::from_secs(1)))?;
        socket.connect_addr(&self.manager)?;
        let files: Vec<_> = files.iter().map(AsFd::as_fd).collect();
        let mut room = [MaybeUninit::uninit(); CONTROL_BYTES];
        let mut control = SendAncillaryBuffer::new(&mut room);
        control.push(SendAncillaryMessage::ScmRights(&files));
        Ok(sendmsg(socket, &[IoSlice::new(text)], &mut control, SendFlags::NOSIGNAL)?)
    }
}

/// Dropping it waits until all that the program has sent has been relayed.
pub struct Relaying {
    socket: UnixDatagram,
    thread: Option<JoinHandle<()>>,
}

impl Drop for Relaying {
    fn drop(&mut self) {
        if self.socket.shutdown(Shutdown::Read).is_ok() {
            self.thread.take().map(JoinHandle::join);
        }
    }
}
