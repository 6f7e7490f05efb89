//! Keeps a program from forking while our thread is in a management library. The child would find that
//! library's locks taken for ever.

use std::cell::Cell;
use std::sync::Once;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use kernspan_probe::clock::monotonic_ns;

const PATIENCE_NS: u64 = 1_000_000_000;

/// When its holder began to ask for it, or zero if it is free.
static HOLDER: AtomicU64 = AtomicU64::new(0);
/// The last holder that was waited for in vain.
static HUNG: AtomicU64 = AtomicU64::new(0);

thread_local!(static HOLDS: Cell<bool> = const { Cell::new(false) });

/// A driver that hangs must not hang the program too, nor slow each of its forks.
extern "C" fn take() {
    let began = monotonic_ns();
    while !HOLDS.get() {
        match HOLDER.compare_exchange(0, began, Ordering::Acquire, Ordering::Relaxed) {
            Ok(_) => HOLDS.set(true),
            Err(holder) if holder == HUNG.load(Ordering::Relaxed) => return,
            Err(holder) if monotonic_ns() - began > PATIENCE_NS => {
                return HUNG.store(holder, Ordering::Relaxed);
            }
            Err(_) => std::thread::sleep(Duration::from_micros(200)),
        }
    }
}

extern "C" fn release() {
    if HOLDS.replace(false) {
        HOLDER.store(0, Ordering::Release);
    }
}

extern "C" fn reset() {
    HOLDS.set(false);
    HOLDER.store(0, Ordering::Release);
}

pub(super) struct Guard(());

pub(super) fn hold() -> Guard {
    static WATCHING: Once = Once::new();
    WATCHING.call_once(|| {
        // SAFETY: the handlers only use the clock, atomics and a plain thread-local, and stay loaded.
        unsafe { libc::pthread_atfork(Some(take), Some(release), Some(reset)) };
    });
    take();
    Guard(())
}

impl Drop for Guard {
    fn drop(&mut self) {
        release();
    }
}
