//! State that the GIL guards.

use pyo3::Python;

/// Lets a `Cell` or a `RefCell` be shared between threads, at no cost.
#[derive(Default)]
pub struct UnderGil<T>(T);

// SAFETY: only a thread that is attached gets at the value. The module declares that it needs the
// GIL, so one is attached at a time, and `Ungil` keeps the reference from outlasting that.
unsafe impl<T: Send> Sync for UnderGil<T> {}

impl<T> UnderGil<T> {
    pub const fn new(value: T) -> Self {
        Self(value)
    }

    #[inline(always)]
    pub fn get(&self, _: Python<'_>) -> &T {
        &self.0
    }
}
