//! Times a marker on a CUDA stream, through whichever copy of the probe has the process's CUDA collector.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::process;
use crate::table::table;

/// The collector's functions.
#[repr(C)]
pub struct Functions {
    /// Takes a stream's handle. Returns what `end` takes, or `None` if nothing is timed.
    pub begin: unsafe extern "C" fn(stream: usize) -> Option<NonNull<()>>,
    /// Call it once.
    pub end: End,
    /// The same for a marker that is not timed. CUPTI must not be detached while it launches, either.
    pub begin_untimed: extern "C" fn() -> Option<NonNull<()>>,
    /// Call it once, with what that returned.
    pub end_untimed: End,
}

type End = unsafe extern "C" fn(NonNull<()>);

/// For the collector, if it times steps.
pub fn provide(functions: &'static Functions) {
    process::owner().stream_timer.store(std::ptr::from_ref(functions).cast_mut().cast(), Release);
}

#[inline]
fn functions() -> Option<&'static Functions> {
    // SAFETY: the pointer is null or to a static of a library that is never unloaded.
    unsafe { table().stream_timer.load(Acquire).cast::<Functions>().as_ref() }
}

/// Whether a timer would do anything. That changes at most once, when CUDA starts.
#[inline]
pub fn is_on() -> bool {
    functions().is_some()
}

/// Times what a stream is given until this is dropped, as the work of the current marker.
#[derive(Debug)]
pub struct StreamTimer(NonNull<()>, End);

// SAFETY: the collector lets any thread end a step.
unsafe impl Send for StreamTimer {}

impl StreamTimer {
    /// Call it even for a marker that is not recorded, as after a pause.
    ///
    /// # Safety
    ///
    /// `stream` must be a CUDA stream's handle until the timer is dropped.
    #[inline]
    pub unsafe fn begin(stream: usize, is_recorded: bool) -> Option<Self> {
        let functions = functions()?;
        // SAFETY: the caller's promise is the same.
        match is_recorded.then(|| unsafe { (functions.begin)(stream) }).flatten() {
            Some(step) => Some(Self(step, functions.end)),
            None => Some(Self((functions.begin_untimed)()?, functions.end_untimed)),
        }
    }
}

impl Drop for StreamTimer {
    fn drop(&mut self) {
        // SAFETY: this function's counterpart gave the pointer, and nothing else has it.
        unsafe { self.1(self.0) }
    }
}
