//! The system calls on systems other than Linux, where nothing is recorded.

use std::ffi::CStr;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::thread;

/// A file. No traced program shares the process here, so nobody else closes it.
pub struct GuardedFd<T>(T);

impl<T> GuardedFd<T> {
    /// Takes the file.
    pub fn in_place(inner: T) -> Self {
        Self(inner)
    }

    /// The same.
    pub fn renumbered(inner: T) -> Self {
        Self(inner)
    }

    /// The file.
    pub fn get(&self) -> Option<&T> {
        Some(&self.0)
    }
}

/// A random number.
pub fn random_u64() -> u64 {
    RandomState::new().hash_one(std::process::id())
}

/// Starts a thread.
pub fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<thread::JoinHandle<T>> {
    thread::Builder::new().name(name.to_owned()).spawn(work)
}

/// Makes a temporary file of `bytes` zeros, which no folder lists.
pub fn memory_file(name: &CStr, bytes: u64) -> io::Result<File> {
    let path = std::env::temp_dir().join(format!("{}-{:x}", name.to_string_lossy(), random_u64()));
    let file = File::create_new(&path)?;
    fs::remove_file(path)?;
    file.set_len(bytes)?;
    Ok(file)
}

/// Threads are not told apart here.
pub fn thread_id() -> u32 {
    0
}

/// Runs `work`.
pub fn keeping_errno<R>(work: impl FnOnce() -> R) -> R {
    work()
}

/// Nothing is recorded here, so no time is needed.
pub fn monotonic_ns() -> u64 {
    0
}

/// Writes one line to stderr.
pub fn warn(message: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "kernspan: {}", crate::printable(&message.to_string()));
}
