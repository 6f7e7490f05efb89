//! CUPTI's functions, and switching its records on and off.

use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};

use kernspan_cuda_sys::cupti::{self as sys, SUCCESS, Status};
use kernspan_probe::clock::monotonic_ns;
use kernspan_probe::dynamic::Library;

use super::buffers;
use super::calls::{Api, Calls};

/// What CUDA 12.0 reports. Older records have other layouts.
const OLDEST_VERSION: u32 = 18;

const WORK_KINDS: [u32; 4] = [
    sys::ACTIVITY_KIND_CONCURRENT_KERNEL,
    sys::ACTIVITY_KIND_MEMCPY,
    sys::ACTIVITY_KIND_MEMCPY2,
    sys::ACTIVITY_KIND_MEMSET,
];

pub(super) struct Cupti {
    pub library: Library,
    pub apis: [Api; 2],
    /// Whether CUDA was running before it.
    is_late: bool,
    pub next_record: sys::ActivityGetNextRecord,
    register_callbacks: sys::ActivityRegisterCallbacks,
    register_clock: sys::ActivityRegisterTimestampCallback,
    enable: sys::ActivityEnable,
    disable: sys::ActivityEnable,
    flush_all: sys::ActivityFlushAll,
    dropped: sys::ActivityGetNumDroppedRecords,
    set_thread_ids: sys::SetThreadIdType,
    subscribe: sys::Subscribe,
    unsubscribe: sys::Unsubscribe,
    result_text: sys::GetResultString,
}

/// Whether the records are ours. If not, the next profiler expects CUPTI's default clock.
static OURS: AtomicBool = AtomicBool::new(false);

extern "C" fn now() -> u64 {
    if OURS.load(Ordering::Relaxed) { monotonic_ns() } else { crate::common::wall_clock_ns() }
}

impl Cupti {
    /// Looks up every symbol, and switches nothing on.
    pub fn load(library: Library, is_late: bool) -> Result<Self, String> {
        // SAFETY: each symbol has the type of the field or variable that takes it.
        unsafe {
            let mut version = 0;
            library.symbol::<sys::GetVersion>(c"cuptiGetVersion")?(&mut version);
            if version < OLDEST_VERSION {
                return Err("this libcupti is older than CUDA 12".to_owned());
            }
            let get_name = library.symbol(c"cuptiGetCallbackName")?;
            let api = |kind, domain, enable_one| Api {
                kind,
                calls: Calls::of(domain, get_name),
                enable_one: library.symbol(enable_one).ok(),
            };
            Ok(Self {
                library,
                is_late,
                next_record: library.symbol(c"cuptiActivityGetNextRecord")?,
                register_callbacks: library.symbol(c"cuptiActivityRegisterCallbacks")?,
                register_clock: library.symbol(c"cuptiActivityRegisterTimestampCallback")?,
                enable: library.symbol(c"cuptiActivityEnable")?,
                disable: library.symbol(c"cuptiActivityDisable")?,
                flush_all: library.symbol(c"cuptiActivityFlushAll")?,
                dropped: library.symbol(c"cuptiActivityGetNumDroppedRecords")?,
                set_thread_ids: library.symbol(c"cuptiSetThreadIdType")?,
                subscribe: library.symbol(c"cuptiSubscribe")?,
                unsubscribe: library.symbol(c"cuptiUnsubscribe")?,
                result_text: library.symbol(c"cuptiGetResultString")?,
                apis: [
                    api(
                        sys::ACTIVITY_KIND_DRIVER,
                        sys::CB_DOMAIN_DRIVER_API,
                        c"cuptiActivityEnableDriverApi",
                    ),
                    api(
                        sys::ACTIVITY_KIND_RUNTIME,
                        sys::CB_DOMAIN_RUNTIME_API,
                        c"cuptiActivityEnableRuntimeApi",
                    ),
                ],
            })
        }
    }

    fn check(&self, step: &str, status: Status) -> Result<(), String> {
        let mut text = c"an unknown error".as_ptr();
        let hint = match status {
            SUCCESS => return Ok(()),
            sys::ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED => {
                return Err(
                    "another profiler, such as torch.profiler or Nsight, is using CUPTI".to_owned()
                );
            }
            sys::ERROR_INSUFFICIENT_PRIVILEGES => "; the driver lets only administrators profile",
            _ => "",
        };
        // SAFETY: the pointer is to a live local, which is left at a static C string or null.
        let text = unsafe {
            (self.result_text)(status, &mut text);
            if text.is_null() { c"an unknown error" } else { CStr::from_ptr(text) }
        };
        Err(format!("CUPTI cannot {step}: {} ({status}){hint}", text.to_string_lossy()))
    }

    /// CUPTI has room for one subscriber, and other profilers take it. We only see whether it is
    /// free: holding it would keep them out.
    fn check_unused(&self) -> Result<(), String> {
        extern "C" fn ignore(_: *mut c_void, _: u32, _: u32, _: *const c_void) {}
        let mut subscriber = ptr::null_mut();
        // SAFETY: the pointer is to a live local, and the handle is used only if it was made.
        unsafe {
            self.check("start", (self.subscribe)(&mut subscriber, ignore, ptr::null_mut()))?;
            self.check("start", (self.unsubscribe)(subscriber))
        }
    }

    pub fn enable(&self, span_per_replay: bool) -> Result<(), String> {
        self.check_unused()?;
        OURS.store(true, Ordering::Relaxed);
        let graphs = span_per_replay.then_some(sys::ACTIVITY_KIND_GRAPH_TRACE);
        // SAFETY: the callbacks have the types that CUPTI wants, and stay loaded. The clock and the
        // thread ids are set before any kind is enabled, as CUPTI requires.
        let enable_all = || unsafe {
            self.check(
                "give the system's thread ids",
                (self.set_thread_ids)(sys::ACTIVITY_THREAD_ID_TYPE_SYSTEM),
            )?;
            self.check("take a clock", (self.register_clock)(now))?;
            self.check(
                "take buffers",
                (self.register_callbacks)(buffers::requested, buffers::completed),
            )?;
            let mut kinds = WORK_KINDS.into_iter().chain(graphs);
            kinds.try_for_each(|kind| self.check("trace device work", (self.enable)(kind)))?;
            if kernspan_probe::setting::wants_stalls() {
                // Without it, the loading of code only shows as a slow launch.
                (self.enable)(sys::ACTIVITY_KIND_OVERHEAD);
            }
            self.check("trace launches", self.switch_calls(true))
        };
        enable_all().inspect_err(|_| self.disable())
    }

    /// Switches the records of kernels, copies and fills off or on again. The rest cannot come back:
    ///
    /// - To trace a graph that was instantiated while that was off crashes its next replay.
    /// - Calls that go off before the first context is made stay off. If they go off during a call,
    ///   the driver calls inside it are recorded too from then on.
    pub fn set_idle(&self, is_idle: bool) {
        for kind in WORK_KINDS {
            // SAFETY: they take no pointers.
            unsafe { (if is_idle { self.disable } else { self.enable })(kind) };
        }
    }

    /// Returns the last failure, if any.
    fn switch_calls(&self, on: bool) -> Status {
        // SAFETY: these take no pointers.
        let switch = |api: &Api| unsafe {
            match api.enable_one {
                Some(enable_one) if !self.is_late => {
                    api.calls.ids().map(|id| enable_one(id, on.into())).max().unwrap_or(SUCCESS)
                }
                // Once there is a context, CUPTI ignores a call that is switched on by itself.
                enable_one if on => {
                    let status = (self.enable)(api.kind);
                    if let Some(enable_one) = enable_one {
                        api.calls.other_ids.iter().for_each(|&id| _ = enable_one(id, 0));
                    }
                    status
                }
                _ => (self.disable)(api.kind),
            }
        };
        self.apis.iter().map(switch).max().unwrap_or(SUCCESS)
    }

    /// Takes the last records, and leaves CUPTI as it was before [`enable`](Self::enable).
    pub fn disable(&self) {
        self.switch_calls(false);
        for kind in WORK_KINDS
            .into_iter()
            .chain([sys::ACTIVITY_KIND_GRAPH_TRACE, sys::ACTIVITY_KIND_OVERHEAD])
        {
            // SAFETY: it takes no pointers.
            unsafe { (self.disable)(kind) };
        }
        self.flush(true);
        // SAFETY: it takes no pointers.
        unsafe { (self.set_thread_ids)(sys::ACTIVITY_THREAD_ID_TYPE_DEFAULT) };
        OURS.store(false, Ordering::Relaxed);
    }

    /// Has CUPTI hand back its buffers, and counts what it dropped. `forced` takes also those with
    /// work that has not finished, whose records then have no times.
    pub fn flush(&self, forced: bool) {
        let mut dropped = 0;
        // SAFETY: the pointer is to a live local, and this is not one of CUPTI's callbacks.
        unsafe {
            (self.flush_all)(if forced { sys::ACTIVITY_FLAG_FLUSH_FORCED } else { 0 });
            (self.dropped)(ptr::null_mut(), 0, &mut dropped);
        }
        kernspan_probe::writer::count_loss(kernspan_probe::Loss::Vendor, dropped);
    }
}
