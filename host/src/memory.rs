//! The memory of a process, read without stopping it.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;

pub(crate) struct Memory(pub File);

impl Memory {
    pub fn open(pid: u32) -> Option<Self> {
        File::open(format!("/proc/{pid}/mem")).ok().map(Self)
    }

    /// Gives fewer bytes where the mapped memory ends.
    pub fn bytes(&self, address: u64, most: usize) -> Vec<u8> {
        let mut bytes = vec![0; most];
        let read = self.0.read_at(&mut bytes, address).unwrap_or(0);
        bytes.truncate(read);
        bytes
    }

    pub fn words(&self, address: u64, most: usize) -> Vec<u64> {
        let bytes = self.bytes(address, most * 8);
        bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect()
    }

    pub fn word(&self, address: u64, offset: usize) -> Option<u64> {
        word(&self.bytes(address.checked_add(offset as u64)?, 8), 0)
    }
}

/// Whether we lack the right to read the memory of a thread that is still alive.
pub(crate) fn is_refused(pid: u32, tid: u32) -> bool {
    let path = |name| format!("/proc/{pid}/task/{tid}/{name}");
    // The files of a thread that is ending belong to root, and its sizes are zero.
    File::open(path("mem")).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
        && fs::read(path("statm")).is_ok_and(|sizes| !sizes.starts_with(b"0 "))
}

pub(crate) fn word(bytes: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
}

pub(crate) fn int(bytes: &[u8], offset: usize) -> Option<i32> {
    Some(i32::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
}
