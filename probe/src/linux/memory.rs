//! Makes, maps and releases segments.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::atomic::Ordering::Relaxed;

use crate::clock;
use crate::segment::{Segment, store};
use crate::sys::{self, checked};

/// Far longer than a thread takes to finish a record.
const REUSE_AFTER_NS: u64 = 5_000_000_000;

/// The segments of earlier sessions, and when each ended. A thread may be in the middle of a record,
/// so none is ever unmapped. Later segments take their places instead, or a program with many sessions
/// would run out of mappings.
pub(crate) struct Retired(VecDeque<(Segment, u64)>);

impl Retired {
    pub const fn new() -> Self {
        Self(VecDeque::new())
    }

    pub fn push(&mut self, segment: Segment) {
        self.0.push_back((segment, sys::monotonic_ns()));
    }

    fn take(&mut self, chunks: u32) -> Option<Segment> {
        let now = sys::monotonic_ns();
        let mut old = self.0.iter().take_while(|(_, since)| now - since >= REUSE_AFTER_NS);
        let index = old.position(|(old, _)| old.chunks() == chunks && old.is_abandoned())?;
        Some(self.0.remove(index)?.0)
    }
}

/// Makes a segment whose size can never change, so that no access to it can fault.
pub(crate) fn create(chunks: u32, retired: &mut Retired) -> io::Result<(Segment, File)> {
    let bytes = Segment::bytes(chunks) as u64;
    let file = sys::memory_file(c"kernspan", bytes)?;
    // SAFETY: `fcntl` on a descriptor that we own.
    checked(unsafe {
        libc::fcntl(file.as_raw_fd(), libc::F_ADD_SEALS, libc::F_SEAL_SHRINK | libc::F_SEAL_GROW)
    })?;
    let segment = map_over(&file, chunks, retired.take(chunks))?;
    let header = segment.header();
    store(&header.seed, [sys::random_u64(), sys::random_u64()]);
    header.uses_tsc.store(clock::tsc_is_reliable().into(), Relaxed);
    Ok((segment, file))
}

/// Maps a segment, after checking that it cannot shrink under us.
pub(crate) fn map(file: &File, chunks: u32) -> io::Result<Segment> {
    map_over(file, chunks, None)
}

/// `old` must have as many chunks.
fn map_over(file: &File, chunks: u32, old: Option<Segment>) -> io::Result<Segment> {
    let bytes = Segment::bytes(chunks);
    // SAFETY: `fcntl` on a descriptor that we own.
    let seals = checked(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_GET_SEALS) })?;
    if seals & libc::F_SEAL_SHRINK == 0 || file.metadata()?.len() != bytes as u64 {
        return Err(io::Error::other("its shared memory is unsealed or of the wrong size"));
    }
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let (place, flags) = old.map_or((std::ptr::null_mut(), 0), |old| (old.base(), libc::MAP_FIXED));
    // SAFETY: the kernel picks the address, or it is that of a segment of the same size, which any
    // view of it still finds mapped.
    let base = unsafe {
        libc::mmap(place.cast(), bytes, access, libc::MAP_SHARED | flags, file.as_raw_fd(), 0)
    };
    if base == libc::MAP_FAILED {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the mapping has the segment's size, and stays until `unmap`.
    let segment = unsafe { Segment::from_raw(base.cast(), chunks) };
    // A core dump would fault in the whole pool.
    advise(&segment, 0..bytes, libc::MADV_DONTDUMP);
    Ok(segment)
}

/// # Safety
///
/// No view of this mapping may be used afterwards.
pub(crate) unsafe fn unmap(segment: &Segment) {
    // SAFETY: the range is one whole mapping, which the caller gives up.
    unsafe { libc::munmap(segment.base().cast(), Segment::bytes(segment.chunks())) };
}

/// Faults in chunks before a traced thread has to. Kernels before 5.14 ignore it.
pub(crate) fn prefault(segment: &Segment, chunks: Range<u32>) {
    let offset = |index: u32| Segment::chunk_offset(index.min(segment.chunks()));
    // The range must begin at a page, which may hold several chunks.
    let start = offset(chunks.start) / sys::page_bytes() * sys::page_bytes();
    advise(segment, start..offset(chunks.end), libc::MADV_POPULATE_WRITE);
}

/// Tells the writers that the engine has stopped reading, and releases the pages of all chunks. The
/// mapping stays valid for a thread that is still writing.
pub(crate) fn abandon(segment: &Segment) {
    segment.header().abandoned.store(1, Relaxed);
    let chunks = Segment::chunk_offset(0)..Segment::chunk_offset(segment.chunks());
    advise(segment, chunks, libc::MADV_REMOVE);
}

fn advise(segment: &Segment, bytes: Range<usize>, advice: libc::c_int) {
    // SAFETY: the range lies inside the mapping, whose contents are atomics that may be zeroed.
    unsafe { libc::madvise(segment.base().add(bytes.start).cast(), bytes.len(), advice) };
}

/// A handle that becomes readable when this process dies, on kernels that have them.
pub(super) fn own_pidfd() -> Option<File> {
    // SAFETY: the call takes no pointers.
    let fd = checked(unsafe { libc::syscall(libc::SYS_pidfd_open, libc::getpid(), 0) }).ok()?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Some(unsafe { File::from_raw_fd(fd as libc::c_int) })
}
