//! Process-wide operations: attach to an engine, pause, flush, and claim a vendor's library.
//!
//! A process may hold several copies of this crate: in the executable, in the injected library, in
//! a plugin. They elect one *owner*, which holds the state, and reach it through a table of C
//! functions. Only slow paths call those; each copy writes records with its own inlined code.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use crate::control::Control;
use crate::resource::{self, Source};
pub use crate::table::{CURE_FOR_DAEMONS, ENGINE_VARIABLE, control};
use crate::table::{DEVICES_ACTIVE, OFF, Table, UNINITIALISED, activate, table};
pub(crate) use crate::table::{count_loss, epoch};
use crate::{DeviceApi, FlushReport, SpanContext, host, sys};

pub(crate) fn owner() -> &'static Table {
    static ELECTED: AtomicBool = AtomicBool::new(false);
    if !ELECTED.load(Acquire) {
        activate(sys::keeping_errno(host::elect));
        ELECTED.store(true, Release);
    }
    table()
}

/// Changes this process's switches. A pause holds for its later sessions and its forks too.
pub fn change_control(change: fn(&Control)) {
    is_recording();
    change(control());
}

/// Whether an engine takes this process's records. The first call looks for the launcher.
#[inline(always)]
pub fn is_recording() -> bool {
    let epoch = epoch();
    epoch > UNINITIALISED || epoch == UNINITIALISED && check_engine()
}

/// Whether it has looked for an engine, and has none.
#[inline(always)]
pub fn is_known_off() -> bool {
    epoch() == OFF
}

/// Like [`is_recording`], but it never looks for the launcher.
pub fn is_attached() -> bool {
    epoch() > UNINITIALISED
}

/// Like [`is_recording`], but also notices an engine that has stopped, and detaches from it.
#[cold]
pub fn check_engine() -> bool {
    (owner().binding)().epoch != OFF
}

pub(crate) fn intern(text: &[u8]) -> u32 {
    // SAFETY: the pointer and the length come from one slice.
    unsafe { (owner().intern)(text.as_ptr(), text.len()) }
}

/// Replaces the resource attributes from `source`, for this process and its forks, until it stops recording.
pub fn set_resource(source: Source, attributes: &[(String, String)]) {
    (owner().set_resource)(source, intern(resource::encode(attributes).as_bytes()));
}

/// Starts recording for the engine at `address`.
pub fn attach(address: &str) -> io::Result<()> {
    // SAFETY: the pointer and the length come from one slice.
    match unsafe { (owner().attach)(address.as_ptr(), address.len()) } {
        0 => Ok(()),
        errno => Err(io::Error::from_raw_os_error(errno)),
    }
}

/// Stops recording.
pub fn detach() {
    (owner().detach)();
}

/// True for the first caller in the process: a vendor's profiling library serves only one client.
pub fn claim(api: DeviceApi) -> bool {
    let bit = 1 << api as u32;
    owner().claims.fetch_or(bit, Relaxed) & bit == 0
}

/// Tells the engine to keep a history of which span was current on each thread, which it needs to
/// find the parents of device work. Call it before the first launch.
pub fn expect_device_work() {
    owner().claims.fetch_or(DEVICES_ACTIVE, Relaxed);
    if let Some(segment) = (owner().binding)().segment.present() {
        segment.header().devices_active.store(1, Release);
    }
}

/// Registers the function that flushes the records buffered in this copy's vendor libraries, for
/// any copy to call. Its argument is a timeout in nanoseconds.
pub fn on_drain(drain: extern "C" fn(u64)) {
    owner().drain.store(drain as *mut (), Release);
}

/// Registers the function that waits for the device work which this copy has seen launched, for any
/// copy to call.
pub fn on_synchronize(synchronize: extern "C" fn()) {
    owner().synchronize.store(synchronize as *mut (), Release);
}

/// Calls what [`on_synchronize`] was given.
pub fn synchronize() {
    let pointer = owner().synchronize.load(Acquire);
    // SAFETY: the pointer is null or such a function, in a library that is never unloaded.
    unsafe { std::mem::transmute::<*mut (), Option<extern "C" fn()>>(pointer) }.inspect(|it| it());
}

/// Registers the function that reads another SDK's current span, for the ITT and NVTX collectors of
/// every copy. It returns [`SpanContext::NONE`] if there is none, and may omit the `tracestate` if
/// its argument is false.
pub fn share_ambient(current: extern "C" fn(with_state: bool) -> SpanContext) {
    owner().ambient.store(current as *mut (), Release);
}

/// Calls what [`share_ambient`] was given.
#[inline(always)]
pub fn ambient() -> Option<SpanContext> {
    ask_for_ambient(true)
}

/// The id of [`ambient`]'s span, or zero.
#[inline(always)]
pub fn ambient_id() -> u64 {
    ask_for_ambient(false).map_or(0, |ambient| ambient.span)
}

#[inline(always)]
fn ask_for_ambient(with_state: bool) -> Option<SpanContext> {
    type Current = Option<extern "C" fn(bool) -> SpanContext>;
    // SAFETY: the pointer is null or such a function, in a library that is never unloaded.
    unsafe { std::mem::transmute::<*mut (), Current>(table().ambient.load(Acquire)) }?(with_state)
        .valid()
}

/// Calls what [`on_drain`] was given.
pub fn drain(timeout: Duration) {
    // SAFETY: the pointer is null or such a function, in a library that is never unloaded.
    let drain = unsafe {
        std::mem::transmute::<*mut (), Option<extern "C" fn(u64)>>(owner().drain.load(Acquire))
    };
    drain.inspect(|drain| drain(timeout.as_nanos() as u64));
}

/// Asks an engine in another process to deliver all that this one has recorded, and waits for its
/// counts. `None` if there is no engine, or no answer in time.
pub fn request_flush(timeout: Duration) -> Option<FlushReport> {
    let binding = (owner().binding)();
    let header = binding.segment.present()?.header();
    let request = header.flush_requested.fetch_add(1, Release).wrapping_add(1);
    let asked = Instant::now();
    while (header.flush_answered.load(Acquire).wrapping_sub(request) as i32) < 0 {
        if asked.elapsed() >= timeout || binding.segment.is_abandoned() {
            return None;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    Some(FlushReport {
        exported: header.exported.load(Relaxed),
        folded: header.folded.load(Relaxed),
        dropped: header.dropped.each_ref().map(|count| count.load(Relaxed)),
    })
}
