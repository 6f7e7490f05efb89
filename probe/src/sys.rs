//! Safe wrappers of the system calls that kernspan needs in order to leave its host undisturbed.

use std::ffi::CStr;
use std::fmt::Display;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::os::fd::FromRawFd;
use std::{io, mem, ptr, thread};

/// `CLOCK_MONOTONIC_RAW`, in nanoseconds: the engine's timeline, and that of device records.
#[inline]
pub fn monotonic_ns() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live `timespec`.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC_RAW, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// The id that the kernel has for the calling thread.
pub fn thread_id() -> u32 {
    // SAFETY: the call takes no arguments.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

/// The effective user id.
pub fn user_id() -> u32 {
    // SAFETY: the call takes no arguments.
    unsafe { libc::geteuid() }
}

/// The size of a page of memory. On Arm it depends on how the kernel was built.
pub fn page_bytes() -> usize {
    // SAFETY: the call takes no pointers.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Whether there is a process of this id, of any user.
pub(crate) fn exists(pid: u32) -> bool {
    // SAFETY: signal 0 only asks.
    let answer = checked(unsafe { libc::kill(pid as libc::pid_t, 0) });
    !answer.is_err_and(|error| error.raw_os_error() == Some(libc::ESRCH))
}

/// Runs `work`, and leaves `errno` as it was: a marker may stand between a call and its check.
pub fn keeping_errno<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: the C library returns the address of this thread's `errno`.
    unsafe {
        let before = *libc::__errno_location();
        let result = work();
        *libc::__errno_location() = before;
        result
    }
}

/// A random number that differs between a process and its forks.
pub fn random_u64() -> u64 {
    let mut word = 0u64;
    // SAFETY: the buffer is 8 writable bytes.
    unsafe { libc::getrandom((&raw mut word).cast(), 8, libc::GRND_NONBLOCK) };
    // The call fails early in boot and in some sandboxes, and then this part has to do.
    word ^ RandomState::new().hash_one((std::process::id(), monotonic_ns()))
}

/// Runs `work` with all signals blocked on this thread.
pub fn with_signals_blocked<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: zeroed signal sets are valid, and the calls only touch these two.
    unsafe {
        let (mut all, mut before) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let result = work();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        result
    }
}

/// Starts a thread that takes none of the program's signals, and raises none by a failed write.
pub fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<thread::JoinHandle<T>> {
    with_signals_blocked(|| thread::Builder::new().name(name.to_owned()).spawn(work))
}

/// Writes one line to stderr. It takes no lock, and gives up on a closed or stuck stderr.
pub fn warn(message: impl Display) {
    let mut line = format!("kernspan: {}", crate::printable(&message.to_string()));
    // A pipe that polls as writable may have room for no more.
    while line.len() >= libc::PIPE_BUF {
        line.pop();
    }
    line.push('\n');
    let mut stderr = libc::pollfd { fd: 2, events: libc::POLLOUT, revents: 0 };
    // SAFETY: the pointers are to live locals, with their lengths; a zeroed set is valid.
    let write = || unsafe {
        if libc::poll(&mut stderr, 1, 100) != 1 || stderr.revents != libc::POLLOUT {
            return;
        }
        let written = checked(libc::write(2, line.as_ptr().cast(), line.len()));
        let raised = match written.map_err(|error| error.raw_os_error()) {
            Err(Some(libc::EPIPE)) => libc::SIGPIPE,
            Err(Some(libc::EFBIG)) => libc::SIGXFSZ,
            _ => return,
        };
        // Take the signal back, or it would kill the program.
        let mut set = mem::zeroed();
        libc::sigaddset(&mut set, raised);
        libc::sigtimedwait(&set, ptr::null_mut(), &mem::zeroed());
    };
    keeping_errno(|| with_signals_blocked(write));
}

/// Runs `handler` when the process exits normally.
pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: a function pointer stays valid until the C library has run it.
    unsafe { libc::atexit(handler) };
}

/// Makes a file of `bytes` zeros that lives in memory.
pub fn memory_file(name: &CStr, bytes: u64) -> io::Result<File> {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: the pointer is to a live `rlimit`.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
    // Going past the limit would kill the program with SIGXFSZ.
    if limit.rlim_cur != libc::RLIM_INFINITY && limit.rlim_cur < bytes as libc::rlim_t {
        return Err(io::Error::from_raw_os_error(libc::EFBIG));
    }
    let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
    // SAFETY: the name is a C string, and nothing else owns the new descriptor.
    let file = unsafe { File::from_raw_fd(checked(libc::memfd_create(name.as_ptr(), flags))?) };
    file.set_len(bytes)?;
    Ok(file)
}

/// Turns the `-1` of a C call into its error.
pub(crate) fn checked<T: PartialOrd + Default>(result: T) -> io::Result<T> {
    if result < T::default() { Err(io::Error::last_os_error()) } else { Ok(result) }
}
