//! File descriptors that are checked before each use.
//!
//! The traced program may close our descriptors, as a daemon closes all that it has. The number may
//! then be reused for a file of the program's, which we must neither write to nor close.

use std::mem::{self, ManuallyDrop};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use crate::sys::checked;

/// Above the numbers that a program uses first, but below 64: growing the descriptor table of a
/// process that has threads takes milliseconds.
const LOWEST_NUMBER: RawFd = 40;

/// A file or a socket that is used, and closed, only while its descriptor still refers to it.
pub struct GuardedFd<T: AsRawFd> {
    inner: ManuallyDrop<T>,
    identity: Option<Identity>,
}

/// A device and an inode.
pub(super) type Identity = (libc::dev_t, libc::ino_t);

pub(super) fn identity(fd: RawFd) -> Option<Identity> {
    // SAFETY: zero is valid for all its fields, and the pointer is to a live local.
    unsafe {
        let mut status: libc::stat = mem::zeroed();
        (libc::fstat(fd, &mut status) == 0).then_some((status.st_dev, status.st_ino))
    }
}

impl<T: AsRawFd> GuardedFd<T> {
    /// Keeps the number that it has.
    pub fn in_place(inner: T) -> Self {
        Self { identity: identity(inner.as_raw_fd()), inner: ManuallyDrop::new(inner) }
    }

    /// Moves it to a higher number, which also keeps it from standing in for a closed stderr.
    pub fn renumbered(inner: T) -> Self
    where
        T: From<OwnedFd>,
    {
        // SAFETY: `fcntl` on a descriptor that we own.
        match checked(unsafe {
            libc::fcntl(inner.as_raw_fd(), libc::F_DUPFD_CLOEXEC, LOWEST_NUMBER)
        }) {
            // SAFETY: the descriptor is new, so nothing else owns it.
            Ok(moved) => Self::in_place(unsafe { OwnedFd::from_raw_fd(moved) }.into()),
            Err(_) => Self::in_place(inner),
        }
    }

    /// Whether `other` is the file that this was made from.
    pub fn was(&self, other: &impl AsRawFd) -> bool {
        identity(other.as_raw_fd()) == self.identity
    }

    /// `None` once the program has closed it. Each call is a system call.
    pub fn get(&self) -> Option<&T> {
        self.was(&*self.inner).then_some(&self.inner)
    }
}

impl<T: AsRawFd> Drop for GuardedFd<T> {
    fn drop(&mut self) {
        if self.get().is_some() {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.inner) };
        }
    }
}
