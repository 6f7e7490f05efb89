//! Mirrors markers to other profilers: to VTune through ITT, and to Nsight through NVTX.

use std::sync::atomic::{AtomicU8, Ordering};

#[cfg(all(feature = "nvtx", target_os = "linux"))]
use kernspan_device::nvtx::emit as nvtx;
#[cfg(all(feature = "itt", target_os = "linux"))]
use kernspan_itt::emit as itt;
use kernspan_probe::writer::Annotation;
use kernspan_probe::{Field, Name};

const ABSENT: u8 = 0;
const PRESENT: u8 = 1;
const UNKNOWN: u8 = 2;
static TOOLS: AtomicU8 = AtomicU8::new(UNKNOWN);

/// Whether any such tool is loaded.
#[inline(always)]
pub(crate) fn is_active() -> bool {
    match TOOLS.load(Ordering::Acquire) {
        ABSENT => false,
        PRESENT => true,
        _ => kernspan_probe::keeping_errno(look_for_tools),
    }
}

#[inline(always)]
pub(crate) fn is_known_absent() -> bool {
    TOOLS.load(Ordering::Acquire) == ABSENT
}

#[cold]
fn look_for_tools() -> bool {
    let found: &[bool] = &[
        #[cfg(all(feature = "itt", target_os = "linux"))]
        itt::is_active(),
        #[cfg(all(feature = "nvtx", target_os = "linux"))]
        nvtx::is_active(),
    ];
    let any = found.contains(&true);
    TOOLS.store(if any { PRESENT } else { ABSENT }, Ordering::Release);
    any
}

/// A marker in those tools, which ends when dropped. An `OVERLAPPED` one may do so on any thread.
#[derive(Debug)]
pub(crate) struct Mirror<const OVERLAPPED: bool> {
    #[cfg(all(feature = "itt", target_os = "linux"))]
    itt: Option<itt::Task<OVERLAPPED>>,
    #[cfg(all(feature = "nvtx", target_os = "linux"))]
    _nvtx: Option<nvtx::Range<OVERLAPPED>>,
}

#[cfg_attr(not(all(feature = "itt", target_os = "linux")), allow(unused_variables))]
impl<const OVERLAPPED: bool> Mirror<OVERLAPPED> {
    pub fn begin(domain: Name<'_>, name: Name<'_>, fields: &[Field<'_>]) -> Option<Self> {
        if !is_active() {
            return None;
        }
        Some(Self {
            #[cfg(all(feature = "itt", target_os = "linux"))]
            itt: itt::Task::begin(domain, name, fields),
            #[cfg(all(feature = "nvtx", target_os = "linux"))]
            _nvtx: nvtx::Range::begin(domain, name),
        })
    }

    /// An NVTX range has nothing but its name.
    pub fn annotate(&self, annotation: Annotation<'_>) {
        #[cfg(all(feature = "itt", target_os = "linux"))]
        if let Some(task) = &self.itt {
            task.annotate(annotation);
        }
    }
}

impl Mirror<true> {
    /// A scoped task for the time that it is entered, since unitrace ignores overlapped ones. Nsight
    /// shows both kinds of range.
    pub fn enter(&self) -> Mirror<false> {
        Mirror {
            #[cfg(all(feature = "itt", target_os = "linux"))]
            itt: self.itt.as_ref().map(itt::Task::scoped),
            #[cfg(all(feature = "nvtx", target_os = "linux"))]
            _nvtx: None,
        }
    }
}

#[cfg_attr(not(all(feature = "itt", target_os = "linux")), allow(unused_variables))]
pub(crate) fn mark(domain: Name<'_>, name: Name<'_>) {
    #[cfg(all(feature = "itt", target_os = "linux"))]
    itt::mark(domain, name);
    #[cfg(all(feature = "nvtx", target_os = "linux"))]
    nvtx::mark(domain, name);
}

#[cfg(all(feature = "itt", target_os = "linux"))]
pub(crate) use itt::{name_thread, sample, set_paused};
#[cfg(not(all(feature = "itt", target_os = "linux")))]
pub(crate) use without_itt::*;

#[cfg(not(all(feature = "itt", target_os = "linux")))]
mod without_itt {
    pub fn sample(_: super::Name<'_>, _: super::Name<'_>, _: kernspan_probe::Value<'_>) {}
    pub fn name_thread(_: &[u8]) {}
    pub fn set_paused(_: bool) {}
}
