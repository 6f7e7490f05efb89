//! Keeps a program from forking while our thread is in a management library. The child would find that
//! library's locks taken for ever.

use std::cell::Cell;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

static IS_TAKEN: AtomicBool = AtomicBool::new(false);

thread_local!(static HOLDS: Cell<bool> = const { Cell::new(false) });

/// It gives up after a second: a driver that hangs must not hang the program too.
extern "C" fn take() {
    let is_taken_by_another = |_: &u32| {
        HOLDS.set(HOLDS.get() || !IS_TAKEN.swap(true, Ordering::Acquire));
        !HOLDS.get()
    };
    for _ in (0..5_000).take_while(is_taken_by_another) {
        std::thread::sleep(Duration::from_micros(200));
    }
}

extern "C" fn release() {
    if HOLDS.replace(false) {
        IS_TAKEN.store(false, Ordering::Release);
    }
}

extern "C" fn reset() {
    HOLDS.set(false);
    IS_TAKEN.store(false, Ordering::Release);
}

pub(super) struct Guard(());

pub(super) fn hold() -> Guard {
    static WATCHING: Once = Once::new();
    WATCHING.call_once(|| {
        // SAFETY: the handlers only use an atomic and a plain thread-local, and stay loaded.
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
