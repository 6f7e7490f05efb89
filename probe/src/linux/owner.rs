//! The state of the process, and the functions in the table. They run only in the owner, the one
//! copy of the probe that was elected to hold that state.

use std::cell::Cell;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::os::unix::ffi::OsStrExt;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{io, ptr, slice};

use super::socket::{self, Hello};
use super::{environment, memory, peer, snapshot_thread};
use crate::control::{Control, PAUSE_SIGN_SUFFIX};
use crate::offers::{Match, Offers};
use crate::resource::Source;
use crate::segment::{NAME_TABLE_WORDS, Priority, Segment, store};
use crate::table::{
    self, Binding, CURE_FOR_DAEMONS, DETACHED_CONTROL, DEVICES_ACTIVE, OFF, Table, UNINITIALISED,
};
use crate::thread_state::{Inherited, Slot};
use crate::{Loss, SpanContext, WIRE_VERSION, sys, truncation, warn};

pub(crate) static TABLE: Table = Table {
    slot,
    binding,
    intern,
    attach,
    detach,
    set_resource,
    offer,
    close_offer,
    claim_offer,
    ..Table::inert(UNINITIALISED)
};

/// `next` must last as long as the process.
fn publish_control(next: &Control) {
    TABLE.control.store(ptr::from_ref(next).cast_mut(), Release);
}

struct State {
    /// The engine's address, kept for forked children.
    engine: Option<Vec<u8>>,
    /// Its process, or zero if that is outside our PID namespace.
    engine_pid: u32,
    /// Never unmapped once threads have seen it: one may be in the middle of a record.
    segment: Option<Segment>,
    retired: memory::Retired,
    last_epoch: u64,
    /// Kept over forks and sessions, so that neither starts its time anew.
    inherited: Inherited,
    /// The name table, copied into each segment so that ids outlive sessions and forks.
    names: Vec<u64>,
    name_count: u32,
    resource: [u32; Source::COUNT],
    offers: Offers,
    thread_exit_key: Option<libc::pthread_key_t>,
}

static STATE: Mutex<State> = Mutex::new(State {
    engine: None,
    engine_pid: 0,
    segment: None,
    retired: memory::Retired::new(),
    last_epoch: UNINITIALISED,
    inherited: Inherited::NONE,
    names: Vec::new(),
    name_count: 0,
    resource: [0; _],
    offers: Offers::new(),
    thread_exit_key: None,
});

/// Set when a segment goes to another process's engine, until [`offer_snapshots`] has seen it.
static JOINED_OTHER_PROCESS: AtomicBool = AtomicBool::new(false);

thread_local! {
    static SLOT: Slot = const { Slot::new() };
    static HOLDS_STATE: Cell<bool> = const { Cell::new(false) };
    static HELD_FOR_FORK: Cell<Option<ManuallyDrop<MutexGuard<'static, State>>>> =
        const { Cell::new(None) };
}

/// Returns `None` rather than deadlock when a signal handler or an allocator comes back in, and
/// rather than let a panic cross the table.
fn with_state<R>(work: impl FnOnce(&mut State) -> R) -> Option<R> {
    // Only the owner gets here, possibly called by another copy before it has run any marker itself.
    table::activate(&TABLE);
    watch_forks();
    if HOLDS_STATE.replace(true) {
        return None;
    }
    let locked = || work(&mut STATE.lock().unwrap_or_else(PoisonError::into_inner));
    let result = sys::keeping_errno(|| std::panic::catch_unwind(AssertUnwindSafe(locked)));
    HOLDS_STATE.set(false);
    result.ok()
}

fn detach_control() {
    DETACHED_CONTROL.take_pause_from(table::control());
    publish_control(&DETACHED_CONTROL);
}

impl State {
    fn attach(&mut self, address: &[u8]) -> io::Result<()> {
        let socket = socket::connect(address)?;
        socket::await_admission(&socket)?;
        let chunks = environment::pool_chunks();
        let (sampler, inherited) = (environment::sampler(), environment::inherited());
        let (segment, file) = memory::create(chunks, &mut self.retired)?;
        // Untouched pages cost nothing, and a signal handler's first marker then needs no allocator.
        let _ = self.names.try_reserve_exact(NAME_TABLE_WORDS - self.names.len());
        if inherited.context != self.inherited.context {
            self.inherited = inherited;
        }
        self.inherited.context = inherited.context;
        self.resource[Source::Environment as usize] =
            environment::resource().map_or(0, |text| self.intern(text.as_bytes()));
        store(&segment.header().sampler, [sampler.threshold, sampler.follows_parent.into()]);
        for (shared, words) in segment.header().inherited.iter().zip(inherited.context.pack()) {
            store(shared, words);
        }
        segment.header().parent_pid.store(std::os::unix::process::parent_id(), Relaxed);
        segment.publish_names(&self.names, 0);
        for (shared, name) in segment.header().resource.iter().zip(self.resource) {
            shared.store(name, Release);
        }
        segment.header().devices_active.store(TABLE.claims.load(Relaxed) & DEVICES_ACTIVE, Release);
        let control = &segment.header().control;
        control.set_domains(&environment::domain_patterns());
        control.take_pause_from(table::control());
        if socket::connect(&[address, PAUSE_SIGN_SUFFIX.as_bytes()].concat()).is_ok() {
            control.pause_by_engine();
        }
        let address_here = segment.base() as u64;
        let hello =
            Hello { version: WIRE_VERSION, chunks, address: address_here, program: program() };
        if let Err(error) = socket::send(&socket, hello, &file, memory::own_pidfd().as_ref()) {
            memory::abandon(&segment);
            self.retired.push(segment);
            return Err(error);
        }
        self.engine = Some(address.to_vec());
        self.engine_pid = peer::trusted_engine(&socket).unwrap_or(0);
        self.set_segment(Some(segment));
        self.offers.clear();
        publish_control(control);
        self.last_epoch += 1;
        TABLE.epoch.store(self.last_epoch, Release);
        JOINED_OTHER_PROCESS.store(self.engine_pid != std::process::id(), Relaxed);
        Ok(())
    }

    /// An engine that was killed could not say so. Only a full pool is worth the system call.
    fn is_unread(&self, segment: &Segment) -> bool {
        segment.is_abandoned()
            || !segment.has_room(Priority::Normal)
                && self.engine_pid != 0
                && !sys::exists(self.engine_pid)
    }

    fn set_segment(&mut self, segment: Option<Segment>) -> Option<Segment> {
        let header = segment.map_or(ptr::null(), |segment| ptr::from_ref(segment.header()));
        TABLE.header.store(header.cast_mut(), Release);
        std::mem::replace(&mut self.segment, segment)
    }

    fn detach(&mut self) {
        self.engine = None;
        self.segment.into_iter().for_each(|segment| self.retired.push(segment));
        self.set_segment(None);
        self.resource = [0; _];
        TABLE.epoch.store(OFF, Release);
        detach_control();
    }

    /// Joins the parent's engine after a fork, or else the launcher's.
    fn join_engine(&mut self) {
        let engine = self.engine.take();
        match engine.or_else(|| Some(environment::launcher_address()?.into_bytes())) {
            Some(address) => {
                if let Err(error) = self.attach(&address) {
                    let pid = std::process::id();
                    let why = match error.kind() {
                        io::ErrorKind::ConnectionRefused => format!(
                            "it has ended, or is in another network namespace; {CURE_FOR_DAEMONS}"
                        ),
                        _ => error.to_string(),
                    };
                    warn(format_args!(
                        "process {pid} cannot join the engine, and is not traced: {why}"
                    ));
                    self.detach();
                }
            }
            None => self.detach(),
        }
    }

    fn intern(&mut self, text: &[u8]) -> u32 {
        let start = self.names.len();
        if start + 1 + text.len().div_ceil(8) > NAME_TABLE_WORDS {
            return 0;
        }
        self.names.push(text.len() as u64);
        self.names.extend(text.chunks(8).map(|part| {
            let mut word = [0; 8];
            word[..part.len()].copy_from_slice(part);
            u64::from_ne_bytes(word)
        }));
        if let Some(segment) = &self.segment {
            segment.publish_names(&self.names, start);
        }
        self.name_count += 1;
        self.name_count
    }
}

/// Not under the lock: it needs the loader's, whose holder may be waiting for ours in a constructor.
fn offer_snapshots() {
    if JOINED_OTHER_PROCESS.swap(false, Relaxed)
        && let Some((Some(segment), epoch)) = with_state(|state| (state.segment, state.last_epoch))
    {
        let start = || snapshot_thread::start(segment, move || TABLE.epoch.load(Relaxed) == epoch);
        sys::keeping_errno(|| crate::contain_panic(start));
    }
}

fn program() -> [u8; 128] {
    let path = std::env::current_exe().unwrap_or_default();
    let mut padded = [0; 128];
    let name = path.file_name().unwrap_or_default().as_bytes();
    padded.iter_mut().zip(name).for_each(|(to, from)| *to = *from);
    padded
}

extern "C" fn binding() -> Binding {
    let bind = |state: &mut State| {
        if TABLE.epoch.load(Relaxed) == UNINITIALISED {
            state.join_engine();
        }
        if let Some(segment) = state.segment.filter(|segment| state.is_unread(segment)) {
            memory::abandon(&segment);
            let pid = std::process::id();
            warn(format_args!(
                "process {pid} has outlived the engine that it joined, and is no longer traced; {CURE_FOR_DAEMONS}"
            ));
            state.detach();
        }
        Some(Binding {
            epoch: state.last_epoch,
            segment: state.segment?,
            thread: sys::thread_id(),
            inherited: state.inherited,
        })
    };
    with_state(bind).flatten().inspect(|_| offer_snapshots()).unwrap_or(Binding::OFF)
}

unsafe extern "C" fn intern(text: *const u8, len: usize) -> u32 {
    // SAFETY: callers pass the parts of a slice.
    let text = unsafe { slice::from_raw_parts(text, len) };
    with_state(|state| state.intern(truncation::clip_and_count(text))).unwrap_or(0)
}

unsafe extern "C" fn attach(address: *const u8, len: usize) -> i32 {
    // SAFETY: callers pass the parts of a slice.
    let address = unsafe { slice::from_raw_parts(address, len) };
    match with_state(|state| state.attach(address)).inspect(|_| offer_snapshots()) {
        Some(Ok(())) => 0,
        Some(Err(error)) => error.raw_os_error().unwrap_or(libc::EINVAL),
        None => libc::EDEADLK,
    }
}

extern "C" fn detach() {
    with_state(State::detach);
}

extern "C" fn set_resource(source: Source, name: u32) {
    with_state(|state| {
        state.resource[source as usize] = name;
        if let Some(segment) = &state.segment {
            segment.header().resource[source as usize].store(name, Release);
        }
    });
}

/// `work` also gets the count of finished inferences, and what stands for this thread.
fn with_offers<R: Default>(work: impl FnOnce(&mut Offers, u32, usize) -> R) -> R {
    let thread = SLOT.with(ptr::from_ref).addr();
    let result = with_state(|state| {
        let result = work(&mut state.offers, TABLE.inferences_finished.load(Acquire), thread);
        TABLE.has_offers.store(!state.offers.is_empty(), Release);
        result
    });
    result.unwrap_or_default()
}

extern "C" fn offer(span: SpanContext, caller: u64, is_standing: bool) -> u64 {
    with_offers(|offers, _, thread| {
        if is_standing {
            return offers.offer_to_all(span);
        }
        if offers.is_full() {
            table::count_loss(Loss::Handoff, 1);
        }
        offers.offer(span, thread, caller)
    })
}

extern "C" fn close_offer(ticket: u64, withdrawn: bool) {
    with_offers(|offers, finished, _| {
        offers.close(ticket, withdrawn, finished, sys::monotonic_ns())
    });
}

extern "C" fn claim_offer(current: u64) -> Match {
    with_offers(|offers, finished, thread| {
        offers.claim(thread, current, finished, sys::monotonic_ns())
    })
}

/// The slot has no Rust destructor, so markers still work in the destructors of other
/// thread-locals. A pthread key, whose destructor runs after those, retires it.
extern "C" fn slot() -> *const Slot {
    extern "C" fn retire(_: *mut c_void) {
        SLOT.with(|slot| slot.retire(TABLE.epoch.load(Relaxed)));
    }
    let key = with_state(|state| {
        let mut key = 0;
        // SAFETY: the pointer is to a live local, and the election pins the destructor's code.
        let mut create =
            || (unsafe { libc::pthread_key_create(&mut key, Some(retire)) } == 0).then_some(key);
        state.thread_exit_key = state.thread_exit_key.or_else(&mut create);
        state.thread_exit_key
    });
    let Some(key) = key.flatten() else { return ptr::null() };
    let slot = SLOT.with(ptr::from_ref);
    // SAFETY: the key exists, and the value only has to be non-null.
    unsafe { libc::pthread_setspecific(key, slot.cast()) };
    slot
}

fn watch_forks() {
    extern "C" fn before() {
        if !HOLDS_STATE.replace(true) {
            let state = STATE.lock().unwrap_or_else(PoisonError::into_inner);
            HELD_FOR_FORK.set(Some(ManuallyDrop::new(state)));
        }
    }
    fn release() -> Option<MutexGuard<'static, State>> {
        let state = HELD_FOR_FORK.take()?;
        HOLDS_STATE.set(false);
        Some(ManuallyDrop::into_inner(state))
    }
    extern "C" fn in_parent() {
        drop(release());
    }
    extern "C" fn in_child() {
        if release().is_some_and(|mut state| state.set_segment(None).is_some()) {
            TABLE.epoch.store(UNINITIALISED, Relaxed);
            detach_control();
        }
    }
    static WATCHING: AtomicBool = AtomicBool::new(false);
    if !WATCHING.load(Relaxed) && !WATCHING.swap(true, Relaxed) {
        // SAFETY: the handlers only take and release our own lock.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    }
}
