//! How NVTX 3, which is compiled into each library that uses it, meets a tool.

use core::ffi::{c_int, c_void};

pub const VERSION: u16 = 3;
pub const NO_PUSH_POP_TRACKING: c_int = -2;
pub const ETID_CALLBACKS: u32 = 1;
pub const ETID_VERSIONINFO: u32 = 3;
pub const CB_MODULE_CORE: u32 = 1;
pub const CB_MODULE_CORE2: u32 = 5;
pub const CB_MODULE_SIZE: u32 = 7;

pub const CBID_CORE_MARK_EX: usize = 1;
pub const CBID_CORE_MARK_A: usize = 2;
pub const CBID_CORE_MARK_W: usize = 3;
pub const CBID_CORE_RANGE_START_EX: usize = 4;
pub const CBID_CORE_RANGE_START_A: usize = 5;
pub const CBID_CORE_RANGE_START_W: usize = 6;
pub const CBID_CORE_RANGE_END: usize = 7;
pub const CBID_CORE_RANGE_PUSH_EX: usize = 8;
pub const CBID_CORE_RANGE_PUSH_A: usize = 9;
pub const CBID_CORE_RANGE_PUSH_W: usize = 10;
pub const CBID_CORE_RANGE_POP: usize = 11;

pub const CBID_CORE2_DOMAIN_MARK_EX: usize = 1;
pub const CBID_CORE2_DOMAIN_RANGE_START_EX: usize = 2;
pub const CBID_CORE2_DOMAIN_RANGE_END: usize = 3;
pub const CBID_CORE2_DOMAIN_RANGE_PUSH_EX: usize = 4;
pub const CBID_CORE2_DOMAIN_RANGE_POP: usize = 5;
pub const CBID_CORE2_DOMAIN_REGISTER_STRING_A: usize = 10;
pub const CBID_CORE2_DOMAIN_REGISTER_STRING_W: usize = 11;
pub const CBID_CORE2_DOMAIN_CREATE_A: usize = 12;
pub const CBID_CORE2_DOMAIN_CREATE_W: usize = 13;

pub const MESSAGE_TYPE_ASCII: i32 = 1;
pub const MESSAGE_TYPE_UNICODE: i32 = 2;
pub const MESSAGE_TYPE_REGISTERED: i32 = 3;

pub const PAYLOAD_TYPE_UNSIGNED_INT64: i32 = 1;
pub const PAYLOAD_TYPE_INT64: i32 = 2;
pub const PAYLOAD_TYPE_DOUBLE: i32 = 3;
pub const PAYLOAD_TYPE_UNSIGNED_INT32: i32 = 4;
pub const PAYLOAD_TYPE_INT32: i32 = 5;
pub const PAYLOAD_TYPE_FLOAT: i32 = 6;

/// `nvtxEventAttributes_v2`
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct EventAttributes {
    pub version: u16,
    pub size: u16,
    pub category: u32,
    pub color_type: i32,
    pub color: u32,
    pub payload_type: i32,
    pub reserved0: i32,
    /// A union, of which 32-bit members take the first bytes.
    pub payload: u64,
    pub message_type: i32,
    pub message: *const c_void,
}

/// A list of the addresses of a module's function pointers, by callback id.
pub type FunctionTable = *const *mut *const c_void;

/// `NvtxExportTableCallbacks`. `last` is set to the highest index of the table.
#[repr(C)]
pub struct ExportTableCallbacks {
    pub struct_size: usize,
    pub get_module_function_table: Option<
        unsafe extern "C" fn(module: u32, table: *mut FunctionTable, last: *mut u32) -> c_int,
    >,
}

/// `NvtxExportTableVersionInfo`
#[repr(C)]
pub struct ExportTableVersionInfo {
    pub struct_size: usize,
    pub version: u32,
    pub reserved0: u32,
    pub set_injection_version: Option<extern "C" fn(version: u32)>,
}

pub type GetExportTable = unsafe extern "C" fn(id: u32) -> *const c_void;
/// `InitializeInjectionNvtx2`, which gives zero for failure.
pub type InitializeInjection = unsafe extern "C" fn(Option<GetExportTable>) -> c_int;
