//! A descriptor table for one thread.
//!
//! After `init()` the monitor is in the program, whose descriptors it must not use up, and which may
//! close all that it has.

use std::fs;

/// Gives the calling thread, and those that it starts, an empty table. False if that is refused.
pub(super) fn make_private() -> bool {
    // SAFETY: the calls take no pointers. They close only the new table's copies, which nothing on
    // this thread owns.
    unsafe {
        if libc::syscall(libc::SYS_close_range, 0, u32::MAX, libc::CLOSE_RANGE_UNSHARE) == 0 {
            return true;
        }
        // Before Linux 5.9.
        if libc::unshare(libc::CLONE_FILES) != 0 {
            return false;
        }
        let entries = fs::read_dir("/proc/thread-self/fd").into_iter().flatten().flatten();
        let numbers =
            Vec::from_iter(entries.filter_map(|it| it.file_name().to_str()?.parse().ok()));
        numbers.into_iter().for_each(|number| _ = libc::close(number));
        true
    }
}
