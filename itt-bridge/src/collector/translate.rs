//! Translates handles that another collector made into our own, by their text.

use std::ffi::{c_char, c_int, c_void};

use super::clocks::{Clock, Query};
use super::counters::Handle;
use super::handles::{Domain, StringHandle};
use super::ids::Id;

/// Turns an argument that the other collector may have made into one of ours.
pub(super) trait Translate: Sized {
    fn translate(self) -> Self {
        self
    }
}

impl Translate for Option<&Domain> {
    fn translate(self) -> Self {
        self.map(|theirs| Domain::create(theirs.text()))
    }
}

impl Translate for Option<&StringHandle> {
    fn translate(self) -> Self {
        self.map(|theirs| StringHandle::create(theirs.text()))
    }
}

macro_rules! unchanged {
    ($($type:ty),*) => {$(impl Translate for $type {})*};
}
unchanged!(c_int, u32, u64, usize, *const c_char, *const c_void, *mut c_void);
unchanged!(Id, Option<&Id>, Clock, Option<Query>, Handle);
