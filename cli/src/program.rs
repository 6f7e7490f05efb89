//! Starts the program with the descriptors and signal dispositions that it would have had without
//! the launcher, and closes the launcher's copies.

#![expect(
    unsafe_code,
    reason = "the standard library cannot fork, or handle inherited descriptors"
)]

use std::ffi::c_int;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{env, fs, mem, ptr};

use kernspan_probe::process::{CURE_FOR_DAEMONS, ENGINE_VARIABLE};
use kernspan_probe::{os, warn};
use rustix::process::{Pid, WaitId, WaitIdOptions, WaitOptions, getpid, wait, waitid};

/// systemd's variables that say which process the others are meant for.
const PID_VARIABLES: [&str; 3] = ["LISTEN_PID", "WATCHDOG_PID", "SYSTEMD_EXEC_PID"];
/// Helpers such as Python's resource tracker end by themselves soon after the program.
const LINGER: Duration = Duration::from_millis(200);

static IGNORED_SIGPIPE: AtomicBool = AtomicBool::new(false);
static CLOSED_STREAMS: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];

/// To be run before Rust's runtime, which ignores SIGPIPE and opens standard streams that are closed.
/// systemd starts services with SIGPIPE ignored, and a server may depend on that.
pub extern "C" fn note_inherited_state() {
    // SAFETY: zero is valid for all its fields, and with no new action the call only fills it.
    let action = unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(libc::SIGPIPE, ptr::null(), &mut action);
        action
    };
    IGNORED_SIGPIPE.store(action.sa_sigaction == libc::SIG_IGN, Ordering::Relaxed);
    for (stream, is_closed) in (0..).zip(&CLOSED_STREAMS) {
        is_closed.store(!is_inherited(stream), Ordering::Relaxed);
    }
}

/// Every descriptor that we open is closed on `exec`.
fn is_inherited(descriptor: c_int) -> bool {
    // SAFETY: the call takes no pointers.
    unsafe { libc::fcntl(descriptor, libc::F_GETFD) == 0 }
}

/// Turns this process into the program. As in a shell, a script with no `#!` line is run by `sh`.
pub fn exec(mut command: Command) -> io::Error {
    let restore = || {
        if IGNORED_SIGPIPE.load(Ordering::Relaxed) {
            // SAFETY: the call takes no pointers.
            unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
        }
        let closed = (0..).zip(&CLOSED_STREAMS).filter(|(_, it)| it.load(Ordering::Relaxed));
        // SAFETY: the streams take a closed descriptor for one that is empty.
        closed.for_each(|(stream, _)| _ = unsafe { libc::close(stream) });
        Ok(())
    };
    // SAFETY: the hook makes only system calls.
    unsafe { command.pre_exec(restore) }.exec()
}

/// The process that becomes the program once the engine listens. If this is dropped, it ends.
pub struct Program {
    pid: Pid,
    line: UnixStream,
    /// The children that we had before it, such as those of a shell that we have replaced.
    siblings: Vec<u32>,
}

impl Program {
    /// Call it before any thread is started or any signal handled.
    pub fn fork(mut command: Command, siblings: Vec<u32>) -> io::Result<Self> {
        // Orphans stay our descendants, which lets them in at the engine as any user.
        let _ = rustix::process::set_child_subreaper(Some(getpid()));
        let (line, mut child_line) = UnixStream::pair()?;
        let launcher = std::process::id().to_string();
        // SAFETY: no other thread of ours can hold a lock, and the child never returns from here.
        match unsafe { libc::fork() } {
            -1 => return Err(io::Error::last_os_error()),
            0 => drop(line),
            pid => {
                return Ok(Self { pid: Pid::from_raw(pid).expect("it is not 0"), line, siblings });
            }
        }
        let mut engine = String::new();
        if child_line.read_to_string(&mut engine).is_ok_and(|len| len > 0) {
            command.env(ENGINE_VARIABLE, engine);
            for name in PID_VARIABLES {
                if env::var_os(name).is_some_and(|pid| pid == *launcher) {
                    command.env(name, std::process::id().to_string());
                }
            }
            // It names the launcher a second way, and LISTEN_PID is enough without it.
            command.env_remove("LISTEN_PIDFDID");
            let errno = exec(command).raw_os_error().unwrap_or(libc::EINVAL);
            let _ = child_line.write_all(&errno.to_ne_bytes());
        }
        // SAFETY: it ends the child, with none of the launcher's exit handlers.
        unsafe { libc::_exit(125) }
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// A process that was killed while it waited counts as started, and its status tells of that.
    pub fn start(&mut self, engine: &str) -> io::Result<()> {
        let mut errno = [0; 4];
        let _ = (self.line.write_all(engine.as_bytes()), self.line.shutdown(Shutdown::Write));
        match self.line.read_exact(&mut errno) {
            Ok(()) => Err(io::Error::from_raw_os_error(c_int::from_ne_bytes(errno))),
            Err(_) => Ok(()),
        }
    }

    /// Once the program has ended, says so if it has left processes behind.
    pub fn report_survivors(self) {
        // Those in a container end with us.
        if std::process::id() == 1 {
            return;
        }
        let began = Instant::now();
        while let Ok(ended) = wait(WaitOptions::NOHANG) {
            if children().iter().all(|child| self.siblings.contains(child)) {
                return;
            }
            if began.elapsed() > LINGER {
                return warn(format_args!(
                    "the program has ended, so the processes that it left running are no longer \
                     traced; {CURE_FOR_DAEMONS}"
                ));
            }
            if ended.is_none() {
                std::thread::sleep(Duration::from_millis(2));
            }
        }
    }
}

/// This process's children. If there are none, that takes one system call.
pub fn children() -> Vec<u32> {
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    let is_child = |pid: &u32| os::ancestors(*pid).next() == Some(std::process::id());
    waitid(WaitId::All, peek).map_or(Vec::new(), |_| all_processes().filter(is_child).collect())
}

pub fn all_processes() -> impl Iterator<Item = u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// Closes our copies of the program's descriptors, so that its peers see when it closes a pipe or a
/// socket, or gives up a lock. Stderr stays, for our own messages.
pub fn release_inherited() {
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open: Vec<c_int> = entries.filter_map(|it| it.file_name().to_str()?.parse().ok()).collect();
    let others = open.into_iter().filter(|it| *it > libc::STDERR_FILENO && is_inherited(*it));
    // SAFETY: nothing in this process owns an inherited descriptor.
    others.for_each(|descriptor| _ = unsafe { libc::close(descriptor) });
    if let Ok(null) = fs::File::options().read(true).write(true).open("/dev/null") {
        let streams =
            [libc::STDIN_FILENO, libc::STDOUT_FILENO].into_iter().filter(|it| is_inherited(*it));
        // SAFETY: the streams stay open, on another file.
        streams.for_each(|stream| _ = unsafe { libc::dup2(null.as_raw_fd(), stream) });
    }
}
