//! Our own callbacks in the loader's tracing layer.

use std::collections::VecDeque;
use std::ffi::{CStr, c_void};
use std::sync::{Mutex, PoisonError};
use std::{mem, ptr};

use kernspan_probe::clock::monotonic_ns;
use kernspan_probe::dynamic::Library;
use kernspan_probe::{Launch, contain_panic, os};
use level_zero_sys::tracing_layer::{self as layer, Callback};
use level_zero_sys::ze;

use super::loader::Loader;

const ENABLE_VARIABLE: &str = "ZE_ENABLE_TRACING_LAYER";
const API_VERSION_1_0: u32 = 1 << 16;

const HOOKS: [(&CStr, Callback); 3] = [
    (c"zelTracerCommandListCreateRegisterCallback", before_list_create),
    (c"zelTracerCommandListCreateImmediateRegisterCallback", before_list_create),
    (c"zelTracerCommandQueueExecuteCommandListsRegisterCallback", before_execute),
];

pub(super) fn layer_is_loaded() -> bool {
    Library::if_loaded(layer::LIBRARY_NAME).is_some()
}

/// Registers the callbacks. Loading the layer initialises nothing.
pub(super) fn install(loader: Option<&Loader>, initialised: bool) -> Result<(), String> {
    let library = Library::if_loaded(layer::LIBRARY_NAME).or_else(|| loader?.own_tracing_layer());
    let library = library.map_or_else(|| Library::open(layer::LIBRARY_NAME), Ok)?;
    if !initialised {
        // The loader reads it once, when it is initialised.
        os::add_variable(ENABLE_VARIABLE, "1");
        if std::env::var_os(ENABLE_VARIABLE).is_none_or(|value| value != "1") {
            return Err(format!("{ENABLE_VARIABLE} is set to something other than 1"));
        }
    }
    let check = |status| match status {
        ze::SUCCESS => Ok(()),
        status => Err(format!("the tracing layer refused a tracer (error {status:#x})")),
    };
    // SAFETY: the symbols have these types, the pointers are to live locals, and a zeroed table is
    // valid. The callbacks stay loaded, and never read the user data.
    unsafe {
        let mut table: layer::TracerTable = mem::zeroed();
        let get_table =
            library.symbol::<layer::GetTracerApiProcAddrTable>(c"zelGetTracerApiProcAddrTable")?;
        check(get_table(API_VERSION_1_0, &mut table))?;
        let (create, set_enabled) =
            table.create.zip(table.set_enabled).ok_or("the tracing layer has no tracers")?;
        let stype = layer::STRUCTURE_TYPE_TRACER_DESC;
        let description =
            layer::TracerDesc { stype, next: ptr::null(), user_data: ptr::dangling_mut() };
        let mut tracer = ptr::null_mut();
        check(create(&description, &mut tracer))?;
        for (name, callback) in HOOKS {
            check(library.symbol::<layer::RegisterCallback>(name)?(
                tracer,
                layer::REGISTER_PROLOGUE,
                callback,
            ))?;
        }
        check(set_enabled(tracer, 1))
    }
}

extern "C" fn before_list_create(
    _: *mut c_void,
    _: ze::Status,
    _: *mut c_void,
    _: *mut *mut c_void,
) {
    contain_panic(super::start_pti);
}

/// A call that ran recorded command lists.
struct Execution {
    ns: u64,
    queue: usize,
    thread: u32,
}

const REMEMBERED_EXECUTIONS: usize = 1 << 16;
static EXECUTIONS: Mutex<VecDeque<Execution>> = Mutex::new(VecDeque::new());

/// PTI gives a replayed operation the thread that once recorded it, so we note the one that runs it.
unsafe extern "C" fn before_execute(
    params: *mut c_void,
    _: ze::Status,
    _: *mut c_void,
    _: *mut *mut c_void,
) {
    contain_panic(|| {
        if !super::is_running() {
            return;
        }
        // SAFETY: the first member of the parameters points at the queue argument.
        let queue = unsafe { **params.cast::<*const usize>() };
        let thread = os::thread_id();
        let mut executions = EXECUTIONS.lock().unwrap_or_else(PoisonError::into_inner);
        if executions.len() == REMEMBERED_EXECUTIONS {
            executions.pop_front();
        }
        executions.push_back(Execution { ns: monotonic_ns(), queue, thread });
    });
}

/// The thread and time of the last execution on `queue` that began by `submit_ns`.
pub(super) fn execution(queue: usize, submit_ns: u64) -> Option<Launch> {
    let executions = EXECUTIONS.lock().unwrap_or_else(PoisonError::into_inner);
    let earlier = executions.partition_point(|execution| execution.ns <= submit_ns);
    let found = executions.range(..earlier).rev().find(|execution| execution.queue == queue)?;
    Some(Launch { thread: found.thread, ns: found.ns })
}
