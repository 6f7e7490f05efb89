//! The thread that takes snapshots for an engine in another process, which cannot set our timers.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use super::dynamic::Library;
use super::snapshot::{self, Mailbox};
use crate::segment::Segment;
use crate::{setting, sys};

/// How soon the thread notices that it should end. Less than a segment's time in retirement.
const CHECK_EVERY: Duration = Duration::from_secs(1);

/// Starts the thread if the engine will need it. `segment` must never be unmapped.
pub(super) fn start(segment: Segment, is_attached: impl Fn() -> bool + Send + 'static) {
    if !setting::wants_stalls() || !perf_is_refused() || !snapshot::is_supported() || is_python() {
        return;
    }
    // SAFETY: the mapping lasts as long as the process.
    let mailbox: &'static Mailbox = unsafe { &*segment.mailbox() };
    let serve = move || {
        while is_attached() && !segment.is_abandoned() && !is_last_thread() {
            snapshot::wait_while(&mailbox.request, CHECK_EVERY, |tid| tid == 0);
            let tid = mailbox.request.load(Acquire);
            if tid != 0 {
                mailbox.fill(tid);
                mailbox.request.store(0, Release);
                snapshot::wake(&mailbox.request);
            }
        }
    };
    mailbox.is_served.store(sys::spawn("kernspan-stacks", serve).is_ok().into(), Release);
}

fn perf_is_refused() -> bool {
    let read = |path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
    let status = read("/proc/thread-self/status");
    let is_filtered =
        status.lines().any(|line| line.starts_with("Seccomp:") && !line.ends_with('0'));
    let paranoia = read("/proc/sys/kernel/perf_event_paranoid").trim().parse::<i32>();
    is_filtered || !paranoia.is_ok_and(|level| level <= 2 || sys::user_id() == 0)
}

/// Python's frames can be read from outside, and it warns of a fork in a process with threads.
fn is_python() -> bool {
    // SAFETY: the address is not used.
    unsafe { Library::GLOBAL.symbol::<usize>(c"Py_IsInitialized") }.is_ok()
}

/// After `pthread_exit` in `main`, a process ends with its last thread. This opens nothing, because
/// a descriptor would take a number that the program expects to get.
fn is_last_thread() -> bool {
    // The folder has two links, one for the main thread even if it has ended, and one for us.
    fs::read_link("/proc/self/exe").is_err_and(|error| error.kind() == ErrorKind::NotFound)
        && fs::metadata("/proc/self/task").map_or(true, |tasks| tasks.nlink() <= 4)
}
