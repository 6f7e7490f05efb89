//! Hides from PTI every device that is not a GPU, and the calls that concern it.
//!
//! PTI has no setting for this. So while it starts, some of its imports are pointed at us: those with
//! which it initialises Level Zero and lists the drivers, and `dlsym`, with which it finds the
//! functions that register its callbacks. We register each callback inside one of ours.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};
use std::{mem, ptr};

use kernspan_probe::contain_panic;
use kernspan_probe::got_patch::{self, Patch};
use level_zero_sys::tracing_layer::{self as layer, Callback, RegisterCallback, TracerHandle};
use level_zero_sys::ze;

use super::loader::Loader;
use super::objects::{Arguments, Subject};

/// One function of Level Zero. The layer does not tell a callback which it is for, so each has its own.
struct Slot {
    target: OnceLock<(Subject, RegisterCallback)>,
    /// PTI's prologue and epilogue.
    callbacks: [AtomicPtr<c_void>; 2],
}

const SLOT_COUNT: usize = 256;

static SLOTS: [Slot; SLOT_COUNT] = [const {
    Slot { target: OnceLock::new(), callbacks: [const { AtomicPtr::new(ptr::null_mut()) }; 2] }
}; SLOT_COUNT];

const REGISTRARS: [[RegisterCallback; 16]; SLOT_COUNT / 16] = {
    macro_rules! square {
        ($($row:literal)*) => { square!(@rows [$($row)*] $($row)*) };
        (@rows $columns:tt $($row:literal)*) => { [$(square!(@row $row $columns)),*] };
        (@row $row:literal [$($column:literal)*]) => { [$(register::<{ 16 * $row + $column }>),*] };
    }
    square!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)
};

static DRIVERS: OnceLock<Vec<usize>> = OnceLock::new();

// Decided before the call, after which its handles may be gone. The layer traces no nested call.
thread_local!(static IS_HIDDEN: Cell<bool> = const { Cell::new(false) });

/// Runs `start`, in which PTI sets itself up, and sees these drivers.
pub(super) fn around_start<R>(
    loader: Loader,
    drivers: &[ze::DriverHandle],
    start: impl FnOnce() -> R,
) -> R {
    DRIVERS.get_or_init(|| drivers.iter().map(|driver| driver.0.expose_provenance()).collect());
    // SAFETY: a function's address fits a `usize`.
    let of_loader = |name| unsafe { loader.0.symbol::<usize>(name) }.ok();
    let pairs = [
        (Some(libc::dlsym as *const () as usize), look_up as *const () as usize),
        (of_loader(c"zeInit"), initialise as *const () as usize),
        (of_loader(c"zeDriverGet"), list_drivers as *const () as usize),
    ];
    let patches = pairs.map(|(from, to)| Some(Patch { name: None, from: from?, to }));
    let mut patches: Vec<_> = patches.into_iter().flatten().collect();
    // SAFETY: the two functions of a pair have one type, and stay loaded.
    let apply =
        |patches: &[Patch]| unsafe { got_patch::patch_callers(patches, super::find::is_core) };
    apply(&patches);
    let result = start();
    patches.iter_mut().for_each(|patch| mem::swap(&mut patch.from, &mut patch.to));
    apply(&patches);
    result
}

/// Only a process's first `zeInit` counts. PTI's asks for GPUs alone, which would keep an NPU from a
/// library that starts later, and the program has started its GPUs already.
extern "C" fn initialise(_flags: u32) -> ze::Status {
    ze::SUCCESS
}

unsafe extern "C" fn list_drivers(count: *mut u32, drivers: *mut usize) -> ze::Status {
    let all = DRIVERS.get().map_or(&[][..], Vec::as_slice);
    // SAFETY: PTI passes the address of a count, and null or room for so many drivers.
    unsafe {
        let listed = if drivers.is_null() { all.len() } else { all.len().min(*count as usize) };
        if !drivers.is_null() {
            drivers.copy_from_nonoverlapping(all.as_ptr(), listed);
        }
        *count = listed as u32;
    }
    ze::SUCCESS
}

unsafe extern "C" fn look_up(library: *mut c_void, name: *const c_char) -> *mut c_void {
    static USED: AtomicUsize = AtomicUsize::new(0);
    // SAFETY: these are the arguments of `dlsym`. PTI names a library, so the caller does not matter.
    let (address, name) = unsafe { (libc::dlsym(library, name), CStr::from_ptr(name)) };
    let subject = contain_panic(|| {
        let function = name.to_str().ok()?.strip_prefix("zelTracer")?;
        Subject::of(&format!("ze{}", function.strip_suffix("RegisterCallback")?))
    });
    let Some(subject) = subject.filter(|_| !address.is_null()) else { return address };
    let index = USED.fetch_add(1, Ordering::Relaxed);
    // PTI does without a function that it cannot find.
    let Some(slot) = SLOTS.get(index) else { return ptr::null_mut() };
    // SAFETY: a function of this name has this type.
    let original = unsafe { mem::transmute::<*mut c_void, RegisterCallback>(address) };
    slot.target.get_or_init(|| (subject, original));
    REGISTRARS.as_flattened()[index] as *mut c_void
}

// There are hundreds of these two. Their bodies are `extern "C"`, so that each is a jump with no landing pad.
unsafe extern "C" fn register<const INDEX: usize>(
    tracer: TracerHandle,
    when: u32,
    callback: Callback,
) -> ze::Status {
    let (prologue, epilogue) = (wrapper::<INDEX, false>, wrapper::<INDEX, true>);
    // SAFETY: PTI passes what the original takes.
    unsafe { register_in(tracer, when, callback, &SLOTS[INDEX], prologue, epilogue) }
}

unsafe extern "C" fn wrapper<const INDEX: usize, const IS_EPILOGUE: bool>(
    params: *mut c_void,
    result: ze::Status,
    user: *mut c_void,
    instance: *mut *mut c_void,
) {
    // SAFETY: the layer passes the parameters of the slot's function.
    unsafe { call_unless_hidden(params, result, user, instance, &SLOTS[INDEX], IS_EPILOGUE) }
}

/// # Safety
///
/// `tracer` must be one of the layer's.
#[inline(never)]
unsafe extern "C" fn register_in(
    tracer: TracerHandle,
    when: u32,
    callback: Callback,
    slot: &Slot,
    prologue: Callback,
    epilogue: Callback,
) -> ze::Status {
    let Some((_, original)) = slot.target.get() else { return ze::ERROR_UNINITIALIZED };
    let side = usize::from(when != layer::REGISTER_PROLOGUE);
    slot.callbacks[side].store(callback as *mut c_void, Ordering::Release);
    // SAFETY: the wrapper has the callback's type, and stays loaded.
    unsafe { original(tracer, when, [prologue, epilogue][side]) }
}

/// Calls PTI's callback, unless the call is hidden from it.
///
/// # Safety
///
/// The arguments must be those of the slot's function.
#[inline(never)]
unsafe extern "C" fn call_unless_hidden(
    params: *mut c_void,
    result: ze::Status,
    user: *mut c_void,
    instance: *mut *mut c_void,
    slot: &Slot,
    is_epilogue: bool,
) {
    let Some((subject, _)) = slot.target.get() else { return };
    if !is_epilogue {
        // SAFETY: the caller's promise is the same.
        IS_HIDDEN.set(!contain_panic(|| unsafe { !subject.is_foreign(Arguments(params)) }));
    }
    let callback = slot.callbacks[usize::from(is_epilogue)].load(Ordering::Acquire);
    // SAFETY: it is null, or what `register_in` stored, and takes these arguments.
    unsafe {
        let callback = mem::transmute::<*mut c_void, Option<Callback>>(callback);
        if let Some(callback) = callback.filter(|_| !IS_HIDDEN.get()) {
            callback(params, result, user, instance);
        }
    }
}
