//! Descriptors that the program may close behind our back, as a daemon does with all that it has.
//!
//! The number may then be given to a file of the program's, which we must neither use nor close.

use std::mem::{self, ManuallyDrop};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use crate::sys::checked;

/// Above what a program opens soonest, and inside the first 64: to grow the table of a process that
/// has threads takes milliseconds.
const ASIDE: RawFd = 40;

/// A file or a socket that is used, and closed, only while its number still means it.
pub struct Held<T: AsRawFd> {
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

impl<T: AsRawFd> Held<T> {
    /// Keeps the number that it has.
    pub fn in_place(inner: T) -> Self {
        Self { identity: identity(inner.as_raw_fd()), inner: ManuallyDrop::new(inner) }
    }

    /// Moves it to a higher number, which also keeps it from standing in for a closed stderr.
    pub fn aside(inner: T) -> Self
    where
        T: From<OwnedFd>,
    {
        // SAFETY: `fcntl` on a descriptor that we own.
        match checked(unsafe { libc::fcntl(inner.as_raw_fd(), libc::F_DUPFD_CLOEXEC, ASIDE) }) {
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

impl<T: AsRawFd> Drop for Held<T> {
    fn drop(&mut self) {
        if self.get().is_some() {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.inner) };
        }
    }
}
