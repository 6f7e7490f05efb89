//! Emits markers as NVTX ranges, to the tool that the environment names, such as Nsight.

use std::ffi::{CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStringExt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::{mem, ptr};

use kernspan_cuda_sys::nvtx::{
    self, EventAttributes, ExportTableCallbacks, ExportTableVersionInfo,
};
use kernspan_probe::dynamic::{self, Library};
use kernspan_probe::{Name, TextMap, with_nul};

use super::TOOL_VARIABLE;

/// No module of NVTX has a higher callback id.
const LAST_ID: usize = 15;

/// The functions that the tool gives, by module and id. We call only those with domains, but
/// Nsight Compute refuses a client that lacks a module.
static FUNCTIONS: [[AtomicPtr<c_void>; LAST_ID + 1]; nvtx::CB_MODULE_SIZE as usize] =
    [const { [const { AtomicPtr::new(ptr::null_mut()) }; LAST_ID + 1] };
        nvtx::CB_MODULE_SIZE as usize];

/// Whether a tool other than ours is loaded. Ours gets the SDK's markers directly.
pub fn is_active() -> bool {
    static ACTIVE: OnceLock<bool> = OnceLock::new();
    *ACTIVE.get_or_init(|| load_tool().is_some_and(|status| status != 0))
}

fn load_tool() -> Option<c_int> {
    let path = std::env::var_os(TOOL_VARIABLE)
        .filter(|path| !path.is_empty() && !dynamic::is_our_collector(path))?;
    let tool = Library::open(&CString::new(path.into_vec()).ok()?).ok()?;
    // SAFETY: the symbol has this type, and our tables are as NVTX defines them.
    Some(unsafe {
        tool.symbol::<nvtx::InitializeInjection>(c"InitializeInjectionNvtx2").ok()?(Some(
            export_table,
        ))
    })
}

extern "C" fn export_table(id: u32) -> *const c_void {
    extern "C" fn ignore_version(_: u32) {}
    static CALLBACKS: ExportTableCallbacks = ExportTableCallbacks {
        struct_size: size_of::<ExportTableCallbacks>(),
        get_module_function_table: Some(module_table),
    };
    static VERSION: ExportTableVersionInfo = ExportTableVersionInfo {
        struct_size: size_of::<ExportTableVersionInfo>(),
        version: nvtx::VERSION as u32,
        reserved0: 0,
        set_injection_version: Some(ignore_version),
    };
    match id {
        nvtx::ETID_CALLBACKS => (&raw const CALLBACKS).cast(),
        nvtx::ETID_VERSIONINFO => (&raw const VERSION).cast(),
        _ => ptr::null(),
    }
}

unsafe extern "C" fn module_table(
    module: u32,
    table: *mut nvtx::FunctionTable,
    last: *mut u32,
) -> c_int {
    let Some(slots) = FUNCTIONS.get(module as usize).filter(|_| module != 0) else { return 0 };
    // The tool may keep the list. As in NVTX's own, it has a null at each end.
    let mut addresses: Vec<_> =
        slots.iter().map(|slot| slot.as_ptr().cast()).chain([ptr::null_mut()]).collect();
    addresses[0] = ptr::null_mut();
    // SAFETY: the tool passes null, or the addresses of its variables.
    unsafe {
        table
            .as_mut()
            .into_iter()
            .for_each(|table| *table = mem::take(&mut addresses).leak().as_ptr());
        last.as_mut().into_iter().for_each(|last| *last = LAST_ID as u32 + 1);
    }
    1
}

/// Calls the tool's function of this id and type, if it has given one.
macro_rules! call {
    ($id:ident as fn($($type:ty),*) $(-> $output:ty)?, $($argument:expr),*) => {{
        let function = FUNCTIONS[nvtx::CB_MODULE_CORE2 as usize][nvtx::$id].load(Ordering::Acquire);
        // SAFETY: the type is the one that NVTX defines for the id. Domains come from the tool, and
        // other pointers are to values that outlive the call.
        unsafe {
            mem::transmute::<*mut c_void, Option<unsafe extern "C" fn($($type),*) $(-> $output)?>>(function)
                .map(|function| function($($argument),*))
        }
    }};
}

/// The tool's handle, or zero for the default domain.
fn domain_handle(name: Name<'_>) -> usize {
    static DOMAINS: TextMap<usize> = TextMap::new();
    let create = |name: &std::ffi::CStr| {
        call!(CBID_CORE2_DOMAIN_CREATE_A as fn(*const c_char) -> usize, name.as_ptr()).unwrap_or(0)
    };
    DOMAINS.get_or_insert(name.text, create).copied().unwrap_or(0)
}

fn with_attributes<R>(name: Name<'_>, call: impl FnOnce(*const EventAttributes) -> R) -> R {
    with_nul(name.text, |text| {
        call(&EventAttributes {
            version: nvtx::VERSION,
            size: size_of::<EventAttributes>() as u16,
            message_type: nvtx::MESSAGE_TYPE_ASCII,
            message: text.as_ptr().cast(),
            ..EventAttributes::default()
        })
    })
}

/// An NVTX range, which ends when dropped. Unless it is `OVERLAPPED`, that must be on its own thread.
#[derive(Debug)]
pub struct Range<const OVERLAPPED: bool> {
    domain: usize,
    id: u64,
}

impl<const OVERLAPPED: bool> Range<OVERLAPPED> {
    /// Begins a range, if there is a tool.
    pub fn begin(domain: Name<'_>, name: Name<'_>) -> Option<Self> {
        let domain = is_active().then(|| domain_handle(domain))?;
        let id = with_attributes(name, |attributes| match OVERLAPPED {
            true => call!(
                CBID_CORE2_DOMAIN_RANGE_START_EX as fn(usize, *const EventAttributes) -> u64,
                domain,
                attributes
            ),
            false => call!(
                CBID_CORE2_DOMAIN_RANGE_PUSH_EX as fn(usize, *const EventAttributes) -> c_int,
                domain,
                attributes
            )
            .map(|_| 0),
        })?;
        Some(Self { domain, id })
    }
}

impl<const OVERLAPPED: bool> Drop for Range<OVERLAPPED> {
    fn drop(&mut self) {
        if OVERLAPPED {
            call!(CBID_CORE2_DOMAIN_RANGE_END as fn(usize, u64), self.domain, self.id);
        } else {
            call!(CBID_CORE2_DOMAIN_RANGE_POP as fn(usize) -> c_int, self.domain);
        }
    }
}

/// Marks an instant, if there is a tool.
pub fn mark(domain: Name<'_>, name: Name<'_>) {
    if is_active() {
        let domain = domain_handle(domain);
        with_attributes(name, |attributes| {
            call!(
                CBID_CORE2_DOMAIN_MARK_EX as fn(usize, *const EventAttributes),
                domain,
                attributes
            )
        });
    }
}
