//! The one active probe of a process.
//!
//! A process may hold several copies of this crate: in the executable, in the injected library, in
//! a plugin. They elect one owner and reach it through a table of C functions. Only slow paths use
//! the table; each copy writes records with its own inlined code.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use crate::control::Control;
use crate::handoff::Match;
use crate::resource::Source;
use crate::segment::{Header, Segment};
use crate::trace_state::Ring;
use crate::writer::Slot;
use crate::{DeviceApi, FlushReport, Loss, SpanContext, host};

/// Names the launcher's engine in the environment of the processes that it serves.
pub const ENGINE_VARIABLE: &str = "KERNSPAN_ENGINE";

/// For messages about a process that lives longer than its engine.
pub const CURE_FOR_DAEMONS: &str = "keep a daemon in the foreground, or start it with no launcher \
                                    and have it call init() after it has detached";

/// The epoch while nothing is recorded.
pub(crate) const OFF: u64 = 0;
/// The epoch before the first look for an engine, and again in a forked child.
pub(crate) const UNSETTLED: u64 = 1;

pub(crate) const DEVICES_ACTIVE: u32 = 1 << 31;

#[repr(C)]
pub(crate) struct Table {
    /// [`OFF`], [`UNSETTLED`], or a number that changes with each segment.
    pub epoch: AtomicU64,
    /// One bit for each API that has had a [`claim`], and [`DEVICES_ACTIVE`].
    pub claims: AtomicU32,
    /// Null, or what [`on_drain`] was given.
    pub drain: AtomicPtr<()>,
    /// Null, or what [`on_synchronize`] was given.
    pub synchronize: AtomicPtr<()>,
    /// Null, or what [`share_ambient`] was given.
    pub ambient: AtomicPtr<()>,
    /// The switches in the segment's header, or the owner's own while there is no segment.
    pub control: AtomicPtr<Control>,
    /// The segment's header, or null.
    pub header: AtomicPtr<Header>,
    /// Spares inferences the call of `claim_offer`.
    pub has_offers: AtomicBool,
    pub inferences_finished: AtomicU32,
    pub trace_states: &'static Ring,
    /// The calling thread's state, or null if it cannot be made.
    pub slot: extern "C" fn() -> *const Slot,
    /// Settles the process, and gives what a thread needs to write.
    pub binding: extern "C" fn() -> Binding,
    pub intern: unsafe extern "C" fn(text: *const u8, len: usize) -> u32,
    /// Gives zero or an `errno`.
    pub attach: unsafe extern "C" fn(address: *const u8, len: usize) -> i32,
    pub detach: extern "C" fn(),
    pub set_resource: extern "C" fn(source: Source, name: u32),
    /// Gives a ticket.
    pub offer: extern "C" fn(span: SpanContext, caller: u64) -> u64,
    pub close_offer: extern "C" fn(ticket: u64, withdrawn: bool),
    pub claim_offer: extern "C" fn(current: u64) -> Match,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Binding {
    pub epoch: u64,
    pub segment: Segment,
    pub thread: u32,
    pub inherited: Inherited,
}

/// The context in `TRACEPARENT`. It is the parent of spans that have no other, but only for a while:
/// a server would else put all its requests in one trace.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Inherited {
    pub context: SpanContext,
    pub until_ns: u64,
}

impl Inherited {
    pub const NONE: Self = Self { context: SpanContext::NONE, until_ns: 0 };

    #[inline]
    pub fn parent(&self) -> Option<SpanContext> {
        self.context.valid().filter(|_| host::monotonic_ns() < self.until_ns)
    }
}

impl Binding {
    pub const OFF: Self =
        Self { epoch: OFF, segment: Segment::ABSENT, thread: 0, inherited: Inherited::NONE };
}

/// This copy's own table until the election, then the owner's.
static TABLE: AtomicPtr<Table> = AtomicPtr::new((&raw const host::TABLE).cast_mut());

#[inline(always)]
fn table() -> &'static Table {
    // SAFETY: it points at a static of this copy, or of one that the election pinned in memory.
    unsafe { &*TABLE.load(Relaxed) }
}

pub(crate) fn owner() -> &'static Table {
    static ELECTED: AtomicBool = AtomicBool::new(false);
    if !ELECTED.load(Acquire) {
        TABLE.store(std::ptr::from_ref(host::keeping_errno(host::elect)).cast_mut(), Relaxed);
        ELECTED.store(true, Release);
    }
    table()
}

#[inline(always)]
pub(crate) fn epoch() -> u64 {
    table().epoch.load(Relaxed)
}

/// This process's switches. Call [`is_recording`] first, which finds the copy that has them.
#[inline(always)]
pub fn control() -> &'static Control {
    // SAFETY: it points at a static of the owner, or into a segment, which is never unmapped.
    unsafe { &*table().control.load(Acquire) }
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
    epoch > UNSETTLED || epoch == UNSETTLED && check_engine()
}

/// Like [`is_recording`], but also notices an engine that has stopped, and detaches from it.
#[cold]
pub fn check_engine() -> bool {
    (owner().binding)().epoch != OFF
}

/// Counts a loss, if there is a segment. It takes no lock and needs no writer.
#[cold]
pub(crate) fn count_loss(loss: Loss, count: usize) {
    // SAFETY: it is null or points into a segment, which is never unmapped.
    if let Some(header) = unsafe { table().header.load(Acquire).as_ref() } {
        header.count_loss(loss, count);
    }
}

pub(crate) fn intern(text: &[u8]) -> u32 {
    // SAFETY: the pointer and the length come from one slice.
    unsafe { (owner().intern)(text.as_ptr(), text.len()) }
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

/// Tells this and every later engine to remember which span was current when. Call it before the
/// first launch.
pub fn expect_device_work() {
    owner().claims.fetch_or(DEVICES_ACTIVE, Relaxed);
    if let Some(segment) = (owner().binding)().segment.present() {
        segment.header().devices_active.store(1, Release);
    }
}

/// Lets every copy of the probe take the records that this copy's vendor library holds back. The
/// function gets the nanoseconds that it may take.
pub fn on_drain(drain: extern "C" fn(u64)) {
    owner().drain.store(drain as *mut (), Release);
}

/// Lets every copy of the probe wait for the device work that this copy has seen launched.
pub fn on_synchronize(synchronize: extern "C" fn()) {
    owner().synchronize.store(synchronize as *mut (), Release);
}

/// Calls what [`on_synchronize`] was given.
pub fn synchronize() {
    let pointer = owner().synchronize.load(Acquire);
    // SAFETY: the pointer is null or such a function, in a library that is never unloaded.
    unsafe { std::mem::transmute::<*mut (), Option<extern "C" fn()>>(pointer) }.inspect(|it| it());
}

/// Lets the ITT and NVTX collectors of every copy see another SDK's current span. The function
/// gives [`SpanContext::NONE`] for none, and may leave the `tracestate` out if it is given false.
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
