//! The flag behind events, fences and synchronisation.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use level_zero_sys::ze;

use crate::ffi::Result;
use crate::{clock, lock};

pub const FOREVER: u64 = u64::MAX;

/// When a command ran, on the host clock.
#[derive(Clone, Copy, Default)]
pub struct Interval {
    pub start_ns: u64,
    pub end_ns: u64,
}

impl Interval {
    pub fn now() -> Self {
        let now = clock::host_ns();
        Self { start_ns: now, end_ns: now }
    }

    pub fn to_kernel_timestamps(self) -> ze::KernelTimestampResult {
        let ticks = ze::KernelTimestampData {
            kernel_start: clock::ticks_at(self.start_ns),
            kernel_end: clock::ticks_at(self.end_ns),
        };
        ze::KernelTimestampResult { global: ticks, context: ticks }
    }
}

#[derive(Default)]
pub struct Signal {
    raised_by: Mutex<Option<Interval>>,
    changed: Condvar,
}

impl Signal {
    pub fn raise(&self, interval: Interval) {
        *lock(&self.raised_by) = Some(interval);
        self.changed.notify_all();
    }

    pub fn reset(&self) {
        *lock(&self.raised_by) = None;
    }

    pub fn poll(&self) -> Result<Interval> {
        lock(&self.raised_by).ok_or(ze::NOT_READY)
    }

    pub fn wait(&self, timeout_ns: u64) -> Result {
        let timeout = Duration::from_nanos(timeout_ns);
        let (raised_by, _) = self
            .changed
            .wait_timeout_while(lock(&self.raised_by), timeout, |state| state.is_none())
            .unwrap_or_else(PoisonError::into_inner);
        raised_by.map(drop).ok_or(ze::NOT_READY)
    }
}
