//! Our own callbacks in the loader's tracing layer. They start PTI, and record the host's calls.

use std::cell::Cell;
use std::ffi::{CString, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering;
use std::{mem, ptr};

use kernspan_probe::dynamic::Library;
use kernspan_probe::{CallRole, DeviceApi, DeviceCall, contain_panic, process};
use level_zero_sys::tracing_layer::{self as layer, Callback};
use level_zero_sys::ze;

use super::loader::{AWAITS_INIT, Loader};
use super::objects::{self, Arguments, Subject};
use super::{launches, pti, status, unfinished, watchdog};
use crate::calls::Function;

const API_VERSION_1_0: u32 = 1 << 16;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// Adds an operation, which PTI reports, to the list in its first argument.
    Append,
    /// The same, where it depends on PTI's version whether it is reported.
    RareAppend,
    /// Runs recorded work on the queue or list in its first argument.
    Execute,
    /// The same, where the next two arguments are a count and so many lists.
    ExecuteLists,
    /// Waits as long as its second argument says.
    TimedWait,
    Wait,
    Poll,
    Other,
}

struct Hook {
    function: Function,
    kind: Kind,
    subject: OnceLock<Option<Subject>>,
    before: Callback,
    after: Callback,
}

/// The layer does not tell a callback which function it is for, so each gets its own two.
macro_rules! hooks {
    ($($kind:ident: $($name:ident)*,)*) => {[$($({
        static HOOK: Hook = Hook {
            function: Function::new(DeviceApi::LevelZero, concat!("ze", stringify!($name))),
            kind: Kind::$kind,
            subject: OnceLock::new(),
            before: on_entry,
            after: on_exit,
        };
        unsafe extern "C" fn on_entry(params: *mut c_void, _: ze::Status, _: *mut c_void, _: *mut *mut c_void) {
            // SAFETY: the layer passes the parameters of this very function.
            contain_panic(|| unsafe { HOOK.begin(Arguments(params)) });
        }
        extern "C" fn on_exit(_: *mut c_void, result: ze::Status, _: *mut c_void, _: *mut *mut c_void) {
            contain_panic(|| HOOK.end(result));
        }
        &HOOK
    },)*)*]};
}

static HOOKS: &[&Hook] = &hooks! {
    Append: CommandListAppendLaunchKernel CommandListAppendLaunchCooperativeKernel
        CommandListAppendLaunchKernelIndirect CommandListAppendMemoryCopy CommandListAppendMemoryFill,
    RareAppend: CommandListAppendLaunchKernelWithArguments CommandListAppendLaunchKernelWithParameters
        CommandListAppendMemoryCopyRegion CommandListAppendMemoryCopyFromContext
        CommandListAppendMemoryCopyWithParameters CommandListAppendMemoryFillWithParameters
        CommandListAppendImageCopy CommandListAppendImageCopyRegion
        CommandListAppendImageCopyToMemory CommandListAppendImageCopyFromMemory,
    ExecuteLists: CommandQueueExecuteCommandLists CommandListImmediateAppendCommandListsExp,
    Execute: CommandListImmediateAppendCommandListsWithParameters CommandListAppendGraphExt,
    TimedWait: CommandListHostSynchronize CommandQueueSynchronize EventHostSynchronize FenceHostSynchronize,
    Wait: DeviceSynchronize,
    Poll: EventQueryStatus FenceQueryStatus,
    Other: MemAllocDevice MemAllocHost MemAllocShared MemFree MemFreeExt ModuleCreate,
};

// The layer does not trace calls that are made inside another, so one for each thread is enough.
thread_local!(static CURRENT: Cell<Option<DeviceCall>> = const { Cell::new(None) });

impl Hook {
    /// # Safety
    ///
    /// `arguments` must be those of the function.
    unsafe fn begin(&self, arguments: Arguments) {
        if !status::is_running() {
            return;
        }
        // SAFETY: `Kind` says which of the arguments are handles or 64-bit integers.
        let argument = |index| unsafe { arguments.get::<usize>(index) };
        if matches!(self.kind, Kind::Append | Kind::RareAppend) {
            objects::note_append(argument(0));
        }
        let subject = self.subject.get_or_init(|| Subject::of(self.function.name));
        // SAFETY: the subject is this function's.
        if !process::is_recording() || subject.is_some_and(|it| unsafe { it.is_foreign(arguments) })
        {
            return;
        }
        // SAFETY: only a function of that kind asks.
        let lists = || unsafe { arguments.executed_lists() };
        let role = match self.kind {
            Kind::Append | Kind::RareAppend if is_immediate(argument(0)) => CallRole::Launch,
            Kind::ExecuteLists if lists().iter().all(|list| objects::is_empty(*list)) => {
                CallRole::Other
            }
            Kind::Execute | Kind::ExecuteLists => CallRole::Launch,
            Kind::TimedWait if argument(1) == 0 => CallRole::Poll,
            Kind::TimedWait | Kind::Wait => CallRole::Wait,
            Kind::Poll => CallRole::Poll,
            Kind::Append | Kind::RareAppend | Kind::Other => CallRole::Other,
        };
        let call = self.function.begin(role);
        if matches!(self.kind, Kind::Execute | Kind::ExecuteLists) {
            pti::warn_of_missed_replays();
            launches::note_execution(argument(0), &call);
        } else if role == CallRole::Launch {
            launches::note_append(&call);
        }
        if role == CallRole::Launch {
            unfinished::note_launch(argument(0), self.function.name.starts_with("zeCommandQueue"));
        }
        CURRENT.set(Some(call));
    }

    fn end(&self, result: ze::Status) {
        let Some(call) = CURRENT.take() else { return };
        if call.role == CallRole::Poll {
            return self.function.end_poll(call, result != ze::NOT_READY);
        }
        if (self.kind, call.role, result) == (Kind::Append, CallRole::Launch, ze::SUCCESS) {
            launches::expect_record();
        }
        let has_failed = call.role == CallRole::Launch && result != ze::SUCCESS;
        let role = if has_failed { CallRole::Other } else { call.role };
        self.function.end(DeviceCall { role, ..call });
    }
}

/// True also if the driver is too old to tell.
fn is_immediate(list: usize) -> bool {
    static QUERY: OnceLock<Option<ze::CommandListIsImmediate>> = OnceLock::new();
    let mut answer = 1;
    // SAFETY: the symbol has this type, the list is the program's, and the pointer is to a local.
    unsafe {
        let find = || Loader::if_loaded()?.0.symbol(c"zeCommandListIsImmediate").ok();
        if let Some(query) = QUERY.get_or_init(find).filter(|_| list != 0) {
            query(ze::CommandListHandle(list as _), &mut answer);
        }
    }
    answer != 0
}

objects::callbacks! {
    fn start_pti(params, _result) {
        // SAFETY: the second argument of a list's creation is its device.
        let device = unsafe { Arguments(params).get(1) };
        contain_panic(|| (!objects::is_foreign_device(device)).then(super::start_pti));
    }

    fn note_init(_params, _result) {
        AWAITS_INIT.store(false, Ordering::Relaxed);
    }

    fn answer_watchdog(_params, _result) {
        watchdog::note_hook();
    }
}

pub(super) fn layer_is_loaded() -> bool {
    Library::if_loaded(layer::LIBRARY_NAME).is_some()
}

/// Loading the layer initialises nothing.
pub(super) fn open_layer(loader: Option<&Loader>) -> Result<Library, String> {
    let library = Library::if_loaded(layer::LIBRARY_NAME).or_else(|| loader?.own_tracing_layer());
    library.map_or_else(|| Library::open(layer::LIBRARY_NAME), Ok).map_err(|reason| {
        format!("{reason}; install the loader's tracing layer, and add its folder to LD_LIBRARY_PATH or use `kernspan run`")
    })
}

/// Registers the callbacks. `is_early` if Level Zero has not been initialised.
pub(super) fn install(library: Library, is_early: bool) -> Result<(), String> {
    AWAITS_INIT.store(is_early, Ordering::Relaxed);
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
        let register = |function: &str, when, callback| {
            let name = format!("zelTracer{}RegisterCallback", &function["ze".len()..]);
            let name = CString::new(name).unwrap_or_default();
            check(library.symbol::<layer::RegisterCallback>(&name)?(tracer, when, callback))
        };
        register("zeCommandListCreate", layer::REGISTER_PROLOGUE, start_pti)?;
        register("zeCommandListCreateImmediate", layer::REGISTER_PROLOGUE, start_pti)?;
        register("zeDriverGetApiVersion", layer::REGISTER_PROLOGUE, answer_watchdog)?;
        register("zeInit", layer::REGISTER_PROLOGUE, note_init)?;
        for (function, when, callback) in objects::CALLBACKS {
            register(function, when, callback)?;
            if when == layer::REGISTER_PROLOGUE {
                register(function, layer::REGISTER_EPILOGUE, objects::destroyed)?;
            }
        }
        for hook in HOOKS {
            // An older layer lacks some, and so do the programs that it serves.
            let _ = register(hook.function.name, layer::REGISTER_PROLOGUE, hook.before)
                .and_then(|()| register(hook.function.name, layer::REGISTER_EPILOGUE, hook.after));
        }
        check(set_enabled(tracer, 1))
    }
}
