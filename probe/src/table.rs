//! The table of shared state and C functions through which all copies of the probe in a process
//! reach the owning copy. See [`process`](crate::process).

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};

use crate::control::Control;
use crate::offers::Match;
use crate::resource::Source;
use crate::segment::{Header, Segment};
use crate::thread_state::{Inherited, Slot};
use crate::trace_state::{RING, Ring};
use crate::{Loss, SpanContext};

/// Names the launcher's engine in the environment of the processes that it serves.
pub const ENGINE_VARIABLE: &str = "KERNSPAN_ENGINE";

/// For messages about a process that lives longer than its engine.
pub const CURE_FOR_DAEMONS: &str = "keep a daemon in the foreground, or start it with no launcher \
                                    and have it call init() after it has detached";

/// The epoch while nothing is recorded.
pub(crate) const OFF: u64 = 0;
/// The epoch before the first look for an engine, and again in a forked child.
pub(crate) const UNINITIALISED: u64 = 1;

pub(crate) const DEVICES_ACTIVE: u32 = 1 << 31;

#[repr(C)]
pub(crate) struct Table {
    /// [`OFF`], [`UNINITIALISED`], or a number that changes with each segment.
    pub epoch: AtomicU64,
    /// One bit for each API that has had a `claim`, and [`DEVICES_ACTIVE`].
    pub claims: AtomicU32,
    /// Null, or what `on_drain` was given.
    pub drain: AtomicPtr<()>,
    /// Null, or what `on_synchronize` was given.
    pub synchronize: AtomicPtr<()>,
    /// Null, or what `share_ambient` was given.
    pub ambient: AtomicPtr<()>,
    /// Null, or what `stream_timer::provide` was given.
    pub stream_timer: AtomicPtr<()>,
    /// The switches in the segment's header, or the owner's own while there is no segment.
    pub control: AtomicPtr<Control>,
    /// The segment's header, or null.
    pub header: AtomicPtr<Header>,
    /// Whether any hand-off is on offer. If not, an inference need not call `claim_offer`.
    pub has_offers: AtomicBool,
    pub inferences_finished: AtomicU32,
    pub trace_states: &'static Ring,
    /// The calling thread's state, or null if it cannot be made.
    pub slot: extern "C" fn() -> *const Slot,
    /// Joins an engine if the process has not looked for one yet, and returns what a thread needs
    /// in order to write.
    pub binding: extern "C" fn() -> Binding,
    pub intern: unsafe extern "C" fn(text: *const u8, len: usize) -> u32,
    /// Returns zero or an `errno`.
    pub attach: unsafe extern "C" fn(address: *const u8, len: usize) -> i32,
    pub detach: extern "C" fn(),
    pub set_resource: extern "C" fn(source: Source, name: u32),
    /// Returns a ticket.
    pub offer: extern "C" fn(span: SpanContext, caller: u64, is_standing: bool) -> u64,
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

impl Binding {
    pub const OFF: Self =
        Self { epoch: OFF, segment: Segment::ABSENT, thread: 0, inherited: Inherited::NONE };
}

/// The switches while there is no segment.
pub(crate) static DETACHED_CONTROL: Control = Control::new();

impl Table {
    #[inline(always)]
    pub fn control(&self) -> &'static Control {
        // SAFETY: it points at a static of the owner, or into a segment, which is never unmapped.
        unsafe { &*self.control.load(Acquire) }
    }

    /// A table whose functions do nothing.
    pub const fn inert(epoch: u64) -> Self {
        macro_rules! returning {
            ($($type:ty),* => $result:ty: $value:expr) => {{
                extern "C" fn function($(_: $type),*) -> $result { $value }
                function
            }};
        }
        Self {
            epoch: AtomicU64::new(epoch),
            claims: AtomicU32::new(0),
            drain: AtomicPtr::new(ptr::null_mut()),
            synchronize: AtomicPtr::new(ptr::null_mut()),
            ambient: AtomicPtr::new(ptr::null_mut()),
            stream_timer: AtomicPtr::new(ptr::null_mut()),
            control: AtomicPtr::new((&raw const DETACHED_CONTROL).cast_mut()),
            header: AtomicPtr::new(ptr::null_mut()),
            has_offers: AtomicBool::new(false),
            inferences_finished: AtomicU32::new(0),
            trace_states: &RING,
            slot: returning!(=> *const Slot: ptr::null()),
            binding: returning!(=> Binding: Binding::OFF),
            intern: returning!(*const u8, usize => u32: 0),
            attach: returning!(*const u8, usize => i32: -1),
            detach: returning!(=> (): ()),
            set_resource: returning!(Source, u32 => (): ()),
            offer: returning!(SpanContext, u64, bool => u64: 0),
            close_offer: returning!(u64, bool => (): ()),
            claim_offer: returning!(u64 => Match: Match::default()),
        }
    }
}

static UNELECTED: Table = Table::inert(UNINITIALISED);
/// [`UNELECTED`] until this copy knows the owner, then the owner's table.
static ACTIVE: AtomicPtr<Table> = AtomicPtr::new((&raw const UNELECTED).cast_mut());

pub(crate) fn activate(owner: &'static Table) {
    ACTIVE.store(ptr::from_ref(owner).cast_mut(), Relaxed);
}

#[inline(always)]
pub(crate) fn table() -> &'static Table {
    // SAFETY: it points at a static of this copy, or of one that the election pinned in memory.
    unsafe { &*ACTIVE.load(Relaxed) }
}

#[inline(always)]
pub(crate) fn epoch() -> u64 {
    table().epoch.load(Relaxed)
}

/// This process's switches. Call [`is_recording`](crate::process::is_recording) first, which finds the copy that has them.
#[inline(always)]
pub fn control() -> &'static Control {
    table().control()
}

/// Counts a loss, if there is a segment. It takes no lock and needs no writer.
#[cold]
pub(crate) fn count_loss(loss: Loss, count: usize) {
    // SAFETY: it is null or points into a segment, which is never unmapped.
    if let Some(header) = unsafe { table().header.load(Acquire).as_ref() } {
        header.count_loss(loss, count);
    }
}
