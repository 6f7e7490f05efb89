//! Finds out what a thread sleeps on, from the system call that it is in.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use libc::*;

use super::proc;
use crate::python::Interpreter;
use crate::sample::Sleep;

const LOCKS: [c_long; 5] = [SYS_futex, SYS_flock, SYS_fcntl, SYS_semop, SYS_semtimedop];
const TIMERS: [c_long; 2] = [SYS_nanosleep, SYS_clock_nanosleep];
/// Their first argument is a descriptor.
const ON_DESCRIPTORS: [c_long; 21] = [
    SYS_read,
    SYS_write,
    SYS_readv,
    SYS_writev,
    SYS_pread64,
    SYS_pwrite64,
    SYS_preadv,
    SYS_pwritev,
    SYS_recvfrom,
    SYS_recvmsg,
    SYS_recvmmsg,
    SYS_sendto,
    SYS_sendmsg,
    SYS_sendmmsg,
    SYS_accept,
    SYS_accept4,
    SYS_connect,
    SYS_fsync,
    SYS_fdatasync,
    SYS_getdents64,
    SYS_ioctl,
];
const ON_PATHS: [c_long; 5] = [SYS_openat, SYS_newfstatat, SYS_statx, SYS_unlinkat, SYS_close];
/// `poll`, `select` and `epoll_wait`, which newer architectures lack.
const OLD: [c_long; 3] = if cfg!(target_arch = "x86_64") { [7, 23, 232] } else { [c_long::MIN; 3] };
/// Parts of the names of the kernel's functions in which threads sleep.
const CHANNELS: [(&str, &str); 10] = [
    ("futex", "lock"),
    ("lock_inode", "lock"),
    ("nanosleep", "timer"),
    ("pipe", "pipe"),
    ("wait_for_partner", "pipe"),
    ("sk_wait", "socket"),
    ("unix_stream", "socket"),
    ("wait_woken", "socket"),
    ("poll", "poll"),
    ("do_wait", "child process"),
];

/// What it takes to tell the sleeps of one process.
pub(super) struct Sleeps {
    pub pid: u32,
    pub interpreter: Option<Interpreter>,
}

impl Sleeps {
    /// `state` is the letter in the thread's `stat`. `None` if it has woken, or nothing can be read.
    pub fn of(&self, thread: u32, state: char) -> Option<Sleep> {
        if state.eq_ignore_ascii_case(&'T') {
            return Some(call("stop signal"));
        }
        // Where that takes rights that we lack, the name of the kernel's function says less.
        let sleep = match self.read(thread, "syscall", |text| Some(parse(text))) {
            Some(words) => words.and_then(|it| self.in_call(thread, it)),
            None => self.by_channel(thread),
        };
        sleep.or((state == 'D').then(|| call("file")))
    }

    fn read<T>(&self, thread: u32, name: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        proc::read(&File::open(format!("/proc/{}/task/{thread}/{name}", self.pid)).ok()?, parse)
    }

    fn by_channel(&self, thread: u32) -> Option<Sleep> {
        let find = |text: &str| CHANNELS.into_iter().find(|(part, _)| text.contains(part));
        self.read(thread, "wchan", find).map(|(_, what)| call(what))
    }

    fn in_call(&self, thread: u32, (number, [first, second]): (c_long, [u64; 2])) -> Option<Sleep> {
        let [is_poll, is_select] =
            [[OLD[0], SYS_ppoll], [OLD[1], SYS_pselect6]].map(|it| it.contains(&number));
        let python = self.interpreter.as_ref().filter(|it| number == SYS_futex && it.is_gil(first));
        Some(match number {
            -1 => Sleep::PageFault,
            _ if python.is_some() => Sleep::Gil(python?.gil_holder().filter(|it| *it != thread)),
            _ if LOCKS.contains(&number) => call("lock"),
            _ if TIMERS.contains(&number) || is_poll && second == 0 || is_select && first == 0 => {
                call("timer")
            }
            _ if ON_DESCRIPTORS.contains(&number) => self.on_descriptor(thread, first as c_int)?,
            // As a call with a timeout does.
            _ if is_poll && second == 1 => self.on_descriptor(thread, self.polled(first)?)?,
            _ if is_poll || is_select || [OLD[2], SYS_epoll_pwait].contains(&number) => {
                call("poll")
            }
            _ => match self.by_channel(thread) {
                Some(sleep) => sleep,
                None if ON_PATHS.contains(&number) => call("file"),
                None => Sleep::Call("system call", format!("number {number}")),
            },
        })
    }

    fn polled(&self, address: u64) -> Option<c_int> {
        let mut descriptor = [0; size_of::<c_int>()];
        let memory = File::open(format!("/proc/{}/mem", self.pid)).ok()?;
        memory.read_exact_at(&mut descriptor, address).ok()?;
        Some(c_int::from_ne_bytes(descriptor))
    }

    /// It goes by the link alone. To ask the file itself could hang as the thread does.
    fn on_descriptor(&self, thread: u32, descriptor: c_int) -> Option<Sleep> {
        let target =
            fs::read_link(format!("/proc/{}/task/{thread}/fd/{descriptor}", self.pid)).ok()?;
        let target = target.to_string_lossy().into_owned();
        Some(match target.split_once(':').filter(|_| !target.starts_with('/')) {
            Some(("socket", _)) => call("socket"),
            Some(("pipe", _)) => call("pipe"),
            Some((_, "[timerfd]")) => call("timer"),
            Some(_) => call("poll"),
            None if self.by_channel(thread) == Some(call("pipe")) => Sleep::Call("pipe", target),
            None if target.starts_with("/dev/") && !target.starts_with("/dev/shm/") => {
                Sleep::Call("device", target)
            }
            None => Sleep::Call("file", target),
        })
    }
}

fn call(what: &'static str) -> Sleep {
    Sleep::Call(what, String::new())
}

/// The call's number and its first two arguments. `None` for a thread that is running.
pub(super) fn parse(text: &str) -> Option<(c_long, [u64; 2])> {
    let mut words = text.split_whitespace();
    let number = words.next()?.parse().ok()?;
    let mut argument = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
    Some((number, [argument()?, argument()?]))
}
