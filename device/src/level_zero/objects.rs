//! Tracks the program's Level Zero handles: which are foreign, and which command lists are empty.
//!
//! A *foreign* device is any but a GPU that PTI knows, such as an NPU. All that is created on it is
//! foreign too. PTI must not see those: it aborts on a device that it does not know, and adds GPU
//! commands to the lists of one that it does.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::{Mutex, Once, OnceLock};

use kernspan_probe::{contain_panic, warn};
use level_zero_sys::tracing_layer::{Callback, REGISTER_EPILOGUE, REGISTER_PROLOGUE};
use level_zero_sys::ze;

use super::loader::Loader;
use super::unfinished;
use crate::common::lock;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Foreign,
    /// A GPU's list that has no kernel, copy or fill.
    Empty,
    /// Any other list or queue of a GPU.
    Traced,
}

static OBJECTS: Mutex<BTreeMap<usize, State>> = Mutex::new(BTreeMap::new());
/// The devices and sub-devices that PTI knows, from just before it starts.
static GPUS: OnceLock<Vec<usize>> = OnceLock::new();

// What this thread is destroying. It has left the table, since another thread may get its address.
thread_local!(static DYING: Cell<Option<(usize, State)>> = const { Cell::new(None) });

/// The parameters that the tracing layer gives a callback: pointers to the function's arguments.
#[derive(Clone, Copy)]
pub(super) struct Arguments(pub *mut c_void);

impl Arguments {
    /// # Safety
    ///
    /// The function must have an argument of this type at this place.
    pub unsafe fn get<T: Copy>(self, index: usize) -> T {
        // SAFETY: the caller vouches for it.
        unsafe { **self.0.cast::<*const T>().add(index) }
    }

    /// # Safety
    ///
    /// The function must take a queue or a list, a count, and so many lists.
    pub unsafe fn executed_lists<'a>(self) -> &'a [usize] {
        // SAFETY: the caller vouches for it.
        unsafe { crate::common::list(self.get(2), self.get::<u32>(1) as usize) }
    }
}

/// The callbacks that keep the table, each with its function and its time. Each prologue is paired
/// with [`destroyed`].
pub(super) const CALLBACKS: [(&str, u32, Callback); 15] = [
    ("zeContextCreate", REGISTER_EPILOGUE, context_created::<2>),
    ("zeContextCreateEx", REGISTER_EPILOGUE, context_created::<4>),
    ("zeCommandQueueCreate", REGISTER_EPILOGUE, created_on_device),
    ("zeCommandListCreate", REGISTER_EPILOGUE, created_on_device),
    ("zeCommandListCreateImmediate", REGISTER_EPILOGUE, created_on_device),
    ("zeEventPoolCreate", REGISTER_EPILOGUE, child_created::<4>),
    ("zeEventCreate", REGISTER_EPILOGUE, child_created::<2>),
    ("zeFenceCreate", REGISTER_EPILOGUE, child_created::<2>),
    ("zeCommandListReset", REGISTER_EPILOGUE, reset),
    ("zeContextDestroy", REGISTER_PROLOGUE, destroying::<false>),
    ("zeCommandQueueDestroy", REGISTER_PROLOGUE, destroying::<true>),
    ("zeCommandListDestroy", REGISTER_PROLOGUE, destroying::<true>),
    ("zeEventPoolDestroy", REGISTER_PROLOGUE, destroying::<false>),
    ("zeEventDestroy", REGISTER_PROLOGUE, destroying::<false>),
    ("zeFenceDestroy", REGISTER_PROLOGUE, destroying::<false>),
];

pub(super) fn set_gpus(devices: Vec<usize>) {
    GPUS.get_or_init(|| devices);
}

/// Warns about the first foreign device.
pub(super) fn is_foreign_device(device: usize) -> bool {
    if GPUS.get().is_some_and(|gpus| gpus.contains(&device)) {
        return false;
    }
    // The driver will refuse a null device, and we must not ask it of one.
    let loader = Loader::if_loaded().filter(|_| device != 0);
    let Some(found) = loader.and_then(|it| it.describe(ze::DeviceHandle(device as _))) else {
        return true;
    };
    if found.is_gpu && GPUS.get().is_none() {
        return false;
    }
    static WARNED: Once = Once::new();
    WARNED.call_once(|| {
        let name = String::from_utf8_lossy(&found.name);
        let reason = if found.is_gpu { "does not list it" } else { "traces only GPUs" };
        warn(format_args!(
            "work on \"{name}\" is not traced, because PTI {reason}; host spans go on"
        ));
    });
    true
}

fn state(handle: usize) -> Option<State> {
    let dying = DYING.get().filter(|(dying, _)| *dying == handle).map(|(_, state)| state);
    dying.or_else(|| lock(&OBJECTS).get(&handle).copied())
}

/// Which of a function's arguments tell whether its call is foreign.
#[derive(Clone, Copy)]
pub(super) enum Subject {
    /// The second is a device.
    NewOnDevice,
    /// The first is a list.
    List,
    /// A queue, a count and lists.
    Execution,
    /// The first is some other handle.
    Handle,
}

impl Subject {
    /// `None` for a function that has nothing to do with a device's commands.
    pub fn of(function: &str) -> Option<Self> {
        let function = function.strip_prefix("ze")?;
        let is_of = |kinds: &[&str]| kinds.iter().any(|kind| function.starts_with(kind));
        match function {
            "CommandListCreate" | "CommandListCreateImmediate" | "CommandQueueCreate" => {
                Some(Self::NewOnDevice)
            }
            "CommandQueueExecuteCommandLists" => Some(Self::Execution),
            _ if is_of(&["CommandList"]) => Some(Self::List),
            _ => is_of(&[
                "CommandQueue",
                "Context",
                "Event",
                "Fence",
                "MemAlloc",
                "MemFree",
                "ModuleCreate",
            ])
            .then_some(Self::Handle),
        }
    }

    /// # Safety
    ///
    /// The arguments must be those of a function with this subject, before it is called.
    pub unsafe fn is_foreign(self, arguments: Arguments) -> bool {
        // SAFETY: each subject says what its arguments are.
        unsafe {
            match self {
                Self::NewOnDevice => is_foreign_device(arguments.get(1)),
                Self::List => is_foreign_list(arguments.get(0)),
                Self::Execution => arguments.executed_lists().iter().any(|it| is_foreign_list(*it)),
                Self::Handle => state(arguments.get(0)) == Some(State::Foreign),
            }
        }
    }
}

/// A list from before our start is asked for its device. PTI would fail on one that cannot tell.
fn is_foreign_list(list: usize) -> bool {
    let ask = || {
        let device = Loader::if_loaded().filter(|_| list != 0).and_then(|it| it.device_of(list));
        let state =
            if device.is_none_or(is_foreign_device) { State::Foreign } else { State::Traced };
        if DYING.get().is_none() {
            lock(&OBJECTS).insert(list, state);
        }
        state
    };
    state(list).unwrap_or_else(ask) == State::Foreign
}

pub(super) fn is_empty(list: usize) -> bool {
    state(list) == Some(State::Empty)
}

pub(super) fn note_append(list: usize) {
    change(list, State::Empty, State::Traced);
}

fn change(list: usize, from: State, to: State) {
    lock(&OBJECTS).get_mut(&list).into_iter().filter(|it| **it == from).for_each(|it| *it = to);
}

/// # Safety
///
/// The argument at `OUT` must be where the function has put a new handle, if it succeeded.
unsafe fn created<const OUT: usize>(
    params: *mut c_void,
    result: ze::Status,
    state: impl FnOnce(Arguments) -> Option<State>,
) {
    contain_panic(|| {
        // SAFETY: the caller vouches for it.
        let handle = unsafe { Arguments(params).get::<*const usize>(OUT).as_ref() };
        let handle = *handle.filter(|_| result == ze::SUCCESS)?;
        match state(Arguments(params)) {
            Some(state) => lock(&OBJECTS).insert(handle, state),
            None => lock(&OBJECTS).remove(&handle),
        }
    });
}

/// Defines callbacks, each of which must be registered only for functions that it suits.
macro_rules! callbacks {
    ($(fn $name:ident $(<$constant:ident: $type:ty>)? ($params:ident, $result:ident) $body:block)*) => {$(
        pub(super) unsafe extern "C" fn $name $(<const $constant: $type>)? (
            $params: *mut c_void,
            $result: ze::Status,
            _: *mut c_void,
            _: *mut *mut c_void,
        ) $body
    )*};
}
pub(super) use callbacks;

callbacks! {
    fn context_created<OUT: usize>(params, result) {
        // SAFETY: the first argument is a driver.
        unsafe {
            created::<OUT>(params, result, |arguments| {
                let has_gpu = !Loader::if_loaded()?.gpus(arguments.get(0)).is_empty();
                (!has_gpu).then_some(State::Foreign)
            });
        }
    }

    fn created_on_device(params, result) {
        // SAFETY: the second argument is a device, and the fourth takes the handle.
        unsafe {
            created::<3>(params, result, |arguments| {
                Some(if is_foreign_device(arguments.get(1)) { State::Foreign } else { State::Empty })
            });
        }
    }

    fn child_created<OUT: usize>(params, result) {
        // SAFETY: the first argument is the parent's handle.
        unsafe {
            created::<OUT>(params, result, |it| state(it.get(0)).filter(|it| *it == State::Foreign));
        }
    }

    fn reset(params, result) {
        if result == ze::SUCCESS {
            // SAFETY: the only argument is a list.
            contain_panic(|| change(unsafe { Arguments(params).get(0) }, State::Traced, State::Empty));
        }
    }

    fn destroying<IS_STREAM: bool>(params, _result) {
        contain_panic(|| {
            // SAFETY: the only argument is a handle.
            let handle = unsafe { Arguments(params).get(0) };
            let state = lock(&OBJECTS).remove(&handle);
            if IS_STREAM {
                unfinished::forget(handle);
            }
            DYING.set(Some(state.map_or((0, State::Foreign), |state| (handle, state))));
        });
    }

    fn destroyed(_params, _result) {
        DYING.set(None);
    }
}
