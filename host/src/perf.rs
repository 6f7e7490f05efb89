//! Software events of `perf_event_open`, and their rings.

#[cfg(feature = "fuzzing")]
mod fuzzing;

use std::fs::{self, File};
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::{io, ptr, slice};

pub(crate) const CPU_CLOCK: u64 = 0;
pub(crate) const DUMMY: u64 = 9;
pub(crate) const SAMPLE_TIME: u64 = 1 << 2;
const SOFTWARE: u32 = 1;
const EXCLUDE_KERNEL_AND_HYPERVISOR: u64 = 1 << 5 | 1 << 6;
const USE_CLOCK: u64 = 1 << 25;
const CLOSE_ON_EXEC: libc::c_ulong = 8;
/// Where the ring's first page has the positions of the writer and of the reader, in words.
const HEAD: usize = 128;
const TAIL: usize = 129;

/// Whether `perf_event_open` may be used here. If not, gives the cause and the cure.
pub fn check() -> Result<(), String> {
    static ANSWER: OnceLock<Result<(), String>> = OnceLock::new();
    // Asked each time, since a program may install a filter at any moment.
    if may_be_filtered() {
        let why = "a seccomp filter may forbid perf_event_open";
        return Err(format!("{why}; run without one (Docker: --security-opt seccomp=unconfined)"));
    }
    let ask = || {
        let opened = Attributes { config: DUMMY, ..Attributes::default() }.open(0);
        opened.map(drop).map_err(|error| match error.kind() {
            io::ErrorKind::PermissionDenied => {
                "perf_event_open is not permitted; set the sysctl kernel.perf_event_paranoid to 2"
                    .to_owned()
            }
            _ => format!("perf_event_open fails: {error}; it needs a kernel with perf events"),
        })
    };
    ANSWER.get_or_init(ask).clone()
}

/// A filter may kill its caller, and there is no way to ask it first.
fn may_be_filtered() -> bool {
    let Ok(status) = fs::read("/proc/thread-self/status") else { return true };
    let status = String::from_utf8_lossy(&status);
    status.lines().filter_map(|line| line.strip_prefix("Seccomp:")).any(|mode| mode.trim() != "0")
}

/// `perf_event_attr`, as far as Linux 4.1 has it.
#[repr(C)]
#[derive(Default)]
pub(crate) struct Attributes {
    pub kind: u32,
    pub size: u32,
    pub config: u64,
    pub sample_period: u64,
    pub sample_type: u64,
    pub read_format: u64,
    pub flags: u64,
    pub wakeup_events: u32,
    pub unused: [u32; 7],
    pub user_registers: u64,
    pub user_stack_bytes: u32,
    pub clock: i32,
}

impl Attributes {
    fn open(mut self, tid: u32) -> io::Result<File> {
        (self.kind, self.size) = (SOFTWARE, size_of::<Self>() as u32);
        self.flags |= EXCLUDE_KERNEL_AND_HYPERVISOR | USE_CLOCK;
        self.clock = libc::CLOCK_MONOTONIC_RAW;
        // SAFETY: the pointer is to a live struct that states its own size.
        let fd = unsafe {
            libc::syscall(libc::SYS_perf_event_open, &raw mut self, tid, -1, -1, CLOSE_ON_EXEC)
        };
        if fd < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is new, so nothing else owns it.
        Ok(unsafe { File::from_raw_fd(fd as libc::c_int) })
    }
}

/// The records of one event. The mapping keeps the event alive, even without its descriptor.
pub(crate) struct Ring {
    base: *mut AtomicU64,
    page_words: usize,
    data_words: usize,
}

impl Ring {
    /// `bytes` must be a power of two. The ring has at least one page.
    pub fn open(attributes: Attributes, tid: u32, bytes: usize) -> Option<(Self, File)> {
        if tid == 0 || check().is_err() {
            return None;
        }
        let file = attributes.open(tid).ok()?;
        let page = kernspan_probe::os::page_bytes();
        let data = bytes.max(page);
        let (bytes, access) = (page + data, libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: the kernel picks the address.
        let base = unsafe {
            libc::mmap(ptr::null_mut(), bytes, access, libc::MAP_SHARED, file.as_raw_fd(), 0)
        };
        let ring = || Self { base: base.cast(), page_words: page / 8, data_words: data / 8 };
        (base != libc::MAP_FAILED).then(|| (ring(), file))
    }

    /// Passes each new record's type, flags and body to `visit`. Returns the least room, in bytes,
    /// that the kernel can have had since the last call.
    pub fn drain(&mut self, mut visit: impl FnMut(u32, u16, &[u64])) -> usize {
        // SAFETY: the mapping has this size, and lasts as long as `self`.
        let words = unsafe { slice::from_raw_parts(self.base, self.page_words + self.data_words) };
        let (control, data) = words.split_at(self.page_words);
        let word = |index: u64| data[index as usize % data.len()].load(Relaxed);
        let (start, end) = (control[TAIL].load(Relaxed) / 8, control[HEAD].load(Acquire) / 8);
        let (mut at, mut body) = (start, Vec::new());
        while at < end {
            let [a, b, c, d, e, f, g, h] = word(at).to_ne_bytes();
            let length = u64::from(u16::from_ne_bytes([g, h]) / 8).max(1);
            body.clear();
            body.extend((at + 1..at + length).map(word));
            visit(u32::from_ne_bytes([a, b, c, d]), u16::from_ne_bytes([e, f]), &body);
            at += length;
        }
        control[TAIL].store(end * 8, Release);
        let used = (control[HEAD].load(Acquire) / 8).saturating_sub(start);
        data.len().saturating_sub(used as usize) * 8
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: the range is our whole mapping, and no reference to it is left.
        unsafe { libc::munmap(self.base.cast(), (self.page_words + self.data_words) * 8) };
    }
}
