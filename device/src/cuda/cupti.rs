//! CUPTI's functions, and switching its records on and off.

use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use kernspan_cuda_sys::cupti::{self as sys, SUCCESS, Status};
use kernspan_probe::clock::monotonic_ns;
use kernspan_probe::dynamic::Library;
use kernspan_probe::process;

use super::calls::{Api, Calls};
use super::{buffers, records};

/// What CUDA 12.0 reports. Older records have other layouts.
const OLDEST_VERSION: u32 = 18;

/// What CUDA 12.6 reports. Earlier versions may crash when they are attached again after graphs have run.
const OLDEST_THAT_DETACHES: u32 = 24;

/// The functions with which a client begins, or that tell whether it is at work.
pub(super) const CLIENT_CALLS: &[&CStr] = &[
    c"cuptiSubscribe",
    c"cuptiSubscribe_v2",
    c"cuptiActivityRegisterCallbacks",
    c"cuptiActivityRegisterTimestampCallback",
    c"cuptiActivityEnable",
    c"cuptiActivityDisable",
    c"cuptiSetThreadIdType",
    c"cuptiFinalize",
];

/// CUPTI, from just before it is first called.
pub(super) static CUPTI: OnceLock<Cupti> = OnceLock::new();

/// What another client has set, and a window replaces. The addresses are of its callbacks.
#[derive(Clone, Copy)]
pub(super) struct ClientSettings {
    pub buffers: Option<[usize; 2]>,
    pub clock: Option<usize>,
    pub thread_ids: u32,
}

impl ClientSettings {
    pub const DEFAULT: Self =
        Self { buffers: None, clock: None, thread_ids: sys::ACTIVITY_THREAD_ID_TYPE_DEFAULT };
}

#[derive(Clone, Copy)]
pub(super) struct Subscriber(*mut c_void);

const WORK_KINDS: [u32; 4] = [
    sys::ACTIVITY_KIND_CONCURRENT_KERNEL,
    sys::ACTIVITY_KIND_MEMCPY,
    sys::ACTIVITY_KIND_MEMCPY2,
    sys::ACTIVITY_KIND_MEMSET,
];

/// They say which stream or event a call records in, or waits for.
const SYNC_KINDS: [u32; 2] = [sys::ACTIVITY_KIND_CUDA_EVENT, sys::ACTIVITY_KIND_SYNCHRONIZATION];

pub(super) struct Cupti {
    pub library: Library,
    /// Made on first use, since it takes calls of CUPTI.
    apis: OnceLock<[Api; 2]>,
    /// Whether CUDA was running before it.
    is_late: bool,
    version: sys::GetVersion,
    call_name: sys::GetCallbackName,
    /// For the driver's API and the runtime's.
    enable_one: [Option<sys::ActivityEnableApi>; 2],
    time_events: Option<sys::ActivityEnableEventTimes>,
    next_record: sys::ActivityGetNextRecord,
    register_callbacks: sys::ActivityRegisterCallbacks,
    register_clock: sys::ActivityRegisterTimestampCallback,
    enable: sys::ActivityEnable,
    disable: sys::ActivityEnable,
    flush_all: sys::ActivityFlushAll,
    dropped: sys::ActivityGetNumDroppedRecords,
    set_thread_ids: sys::SetThreadIdType,
    subscribe: sys::Subscribe,
    unsubscribe: sys::Unsubscribe,
    enable_domain: sys::EnableDomain,
    finalize: sys::Finalize,
    result_text: sys::GetResultString,
}

/// Whether the records are ours. If not, the next profiler expects CUPTI's default clock.
static OURS: AtomicBool = AtomicBool::new(false);

extern "C" fn now() -> u64 {
    if OURS.load(Ordering::Relaxed) { monotonic_ns() } else { crate::common::wall_clock_ns() }
}

impl Cupti {
    /// Looks up every symbol, and calls none.
    pub fn look_up(library: Library, is_late: bool) -> Result<Self, String> {
        // SAFETY: each symbol has the type of the field that takes it.
        unsafe {
            Ok(Self {
                library,
                is_late,
                apis: OnceLock::new(),
                version: library.symbol(c"cuptiGetVersion")?,
                call_name: library.symbol(c"cuptiGetCallbackName")?,
                enable_one: [c"cuptiActivityEnableDriverApi", c"cuptiActivityEnableRuntimeApi"]
                    .map(|name| library.symbol(name).ok()),
                time_events: library.symbol(c"cuptiActivityEnableCudaEventDeviceTimestamps").ok(),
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
                enable_domain: library.symbol(c"cuptiEnableDomain")?,
                finalize: library.symbol(c"cuptiFinalize")?,
            })
        }
    }

    /// The same, for a version whose records we can read.
    pub fn load(library: Library, is_late: bool) -> Result<Self, String> {
        let cupti = Self::look_up(library, is_late)?;
        let is_known = cupti.version() >= OLDEST_VERSION;
        is_known.then_some(cupti).ok_or_else(|| "this libcupti is older than CUDA 12".to_owned())
    }

    fn version(&self) -> u32 {
        let mut version = 0;
        // SAFETY: the pointer is to a live local.
        unsafe { (self.version)(&mut version) };
        version
    }

    pub fn check_can_detach(&self) -> Result<(), String> {
        let reason = "this libcupti is older than CUDA 12.6, and cannot be detached safely; \
                      upgrade it, or use --gpu kernels";
        (self.version() >= OLDEST_THAT_DETACHES).then_some(()).ok_or_else(|| reason.to_owned())
    }

    fn apis(&self) -> &[Api; 2] {
        let api = |kind, domain, enable_one| Api {
            kind,
            domain,
            calls: Calls::of(domain, self.call_name),
            enable_one,
        };
        self.apis.get_or_init(|| {
            [
                api(sys::ACTIVITY_KIND_DRIVER, sys::CB_DOMAIN_DRIVER_API, self.enable_one[0]),
                api(sys::ACTIVITY_KIND_RUNTIME, sys::CB_DOMAIN_RUNTIME_API, self.enable_one[1]),
            ]
        })
    }

    /// Whether the call with this callback id may give the device work.
    pub fn launches(&self, domain: u32, id: u32) -> bool {
        self.apis().iter().any(|api| api.domain == domain && api.calls.launches(id))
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

    /// CUPTI has room for one subscriber, and other profilers take it.
    fn subscribe(&self, callback: sys::Callback) -> Result<Subscriber, String> {
        let mut handle = ptr::null_mut();
        // SAFETY: the pointer is to a live local, and the callback stays loaded.
        self.check("start", unsafe { (self.subscribe)(&mut handle, callback, ptr::null_mut()) })?;
        Ok(Subscriber(handle))
    }

    /// Has `callback` called as each call of the driver or the runtime begins and returns.
    pub fn subscribe_to_calls(&self, callback: sys::Callback) -> Result<Subscriber, String> {
        let subscriber = self.subscribe(callback)?;
        // SAFETY: CUPTI has just given the handle.
        let enable = |api: &Api| unsafe { (self.enable_domain)(1, subscriber.0, api.domain) };
        let status = self.apis().iter().map(enable).max().unwrap_or(SUCCESS);
        self.check("follow calls", status).inspect_err(|_| self.unsubscribe(subscriber))?;
        Ok(subscriber)
    }

    pub fn unsubscribe(&self, subscriber: Subscriber) {
        // SAFETY: CUPTI gave the handle.
        unsafe { (self.unsubscribe)(subscriber.0) };
    }

    /// For the whole run. We only see whether the subscriber's place is free: holding it would keep other
    /// profilers out.
    pub fn enable(&self, span_per_replay: bool) -> Result<(), String> {
        extern "C" fn ignore(_: *mut c_void, _: u32, _: u32, _: *const c_void) {}
        self.unsubscribe(self.subscribe(ignore)?);
        let enable_all = || {
            self.take_records()?;
            let graphs = span_per_replay.then_some(sys::ACTIVITY_KIND_GRAPH_TRACE);
            self.enable_kinds(WORK_KINDS.into_iter().chain(graphs))?;
            self.enable_sync_records();
            if kernspan_probe::setting::wants_stalls() {
                // Without it, the loading of code only shows as a slow launch.
                let _ = self.enable_kinds([sys::ACTIVITY_KIND_OVERHEAD]);
            }
            self.check("trace launches", self.switch_calls(true))
        };
        enable_all().inspect_err(|_| self.disable())
    }

    /// The program is running, so calls come first: work is of no use without its launch.
    pub fn enable_for_window(&self) -> Result<(), String> {
        self.take_records()?;
        self.check("trace launches", self.switch_calls(true))?;
        self.enable_sync_records();
        self.enable_kinds(WORK_KINDS)
    }

    /// Without them, `explain` infers what work waited for.
    fn enable_sync_records(&self) {
        // To time events would add work to the program's streams.
        // SAFETY: it takes no pointers.
        self.time_events.map(|switch| unsafe { switch(0) });
        let _ = self.enable_kinds(SYNC_KINDS);
    }

    /// It must come before any kind is enabled.
    fn take_records(&self) -> Result<(), String> {
        OURS.store(true, Ordering::Relaxed);
        // SAFETY: the callbacks have the types that CUPTI wants, and stay loaded.
        unsafe {
            self.check(
                "give the system's thread ids",
                (self.set_thread_ids)(sys::ACTIVITY_THREAD_ID_TYPE_SYSTEM),
            )?;
            self.check("take a clock", (self.register_clock)(now))?;
            self.check("take buffers", (self.register_callbacks)(buffers::requested, completed))
        }
    }

    fn enable_kinds(&self, kinds: impl IntoIterator<Item = u32>) -> Result<(), String> {
        // SAFETY: it takes no pointers.
        let enable = |kind| self.check("trace device work", unsafe { (self.enable)(kind) });
        kinds.into_iter().try_for_each(enable)
    }

    /// Switches the records of work and of waits off or on again. The rest cannot come back:
    ///
    /// - To trace a graph that was instantiated while that was off crashes its next replay.
    /// - Calls that go off before the first context is made stay off. If they go off during a call,
    ///   the driver calls inside it are recorded too from then on.
    pub fn set_idle(&self, is_idle: bool) {
        for kind in WORK_KINDS.into_iter().chain(SYNC_KINDS) {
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
        self.apis().iter().map(switch).max().unwrap_or(SUCCESS)
    }

    /// Work that has been launched still gets its records.
    pub fn switch_off(&self) {
        self.switch_calls(false);
        for kind in WORK_KINDS
            .into_iter()
            .chain(SYNC_KINDS)
            .chain([sys::ACTIVITY_KIND_GRAPH_TRACE, sys::ACTIVITY_KIND_OVERHEAD])
        {
            // SAFETY: it takes no pointers.
            unsafe { (self.disable)(kind) };
        }
    }

    /// Takes the last records, and leaves CUPTI as it was before [`enable`](Self::enable).
    pub fn disable(&self) {
        self.switch_off();
        self.flush(true);
        self.restore(&ClientSettings::DEFAULT);
    }

    pub fn restore(&self, ClientSettings { buffers, clock, thread_ids }: &ClientSettings) {
        use std::mem::transmute;
        OURS.store(false, Ordering::Relaxed);
        // SAFETY: the addresses are those that the client gave to the same functions.
        unsafe {
            (self.set_thread_ids)(*thread_ids);
            clock.map(|clock| {
                (self.register_clock)(transmute::<usize, extern "C" fn() -> u64>(clock))
            });
            buffers.map(|[requested, completed]| {
                (self.register_callbacks)(
                    transmute::<usize, sys::BufferRequested>(requested),
                    transmute::<usize, sys::BufferCompleted>(completed),
                )
            });
        }
    }

    /// Has another client's buffers go back to it, before ours take their place.
    pub fn return_buffers(&self) {
        // SAFETY: it takes no pointers, and this is not one of CUPTI's callbacks.
        unsafe { (self.flush_all)(sys::ACTIVITY_FLAG_FLUSH_FORCED) };
    }

    /// Detaches CUPTI. No thread may launch meanwhile, or be anywhere in a call but at its end.
    pub fn finalize(&self) {
        // SAFETY: it takes no pointers.
        unsafe { (self.finalize)() };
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

unsafe extern "C" fn completed(_: *mut c_void, _: u32, buffer: *mut u8, _: usize, used: usize) {
    buffers::take_back(buffer, || {
        if let Some(cupti) = CUPTI.get().filter(|_| used > 0 && process::is_recording()) {
            let (mut record, mut reader) = (ptr::null(), records::Reader::default());
            // SAFETY: CUPTI has filled `used` bytes, and gives pointers to whole records in them.
            unsafe {
                while (cupti.next_record)(buffer, used, &mut record) == SUCCESS {
                    reader.write(record, cupti.apis());
                }
            }
        }
    });
}
