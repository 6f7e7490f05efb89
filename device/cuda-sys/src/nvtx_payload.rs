//! NVTX's payload extension, which passes structs along with a schema that describes them.
//!
//! These are the prefixes that its versions 0x0103 and 0x0104 share.

use core::ffi::{c_char, c_void};

pub const MODULE_ID: u16 = 2;
/// The high byte of every compatibility id so far.
pub const COMPAT_MAJOR: u16 = 1;

pub const CBID_PAYLOAD_SCHEMA_REGISTER: usize = 0;
pub const CBID_PAYLOAD_ENUM_REGISTER: usize = 1;
pub const CBID_MARK_PAYLOAD: usize = 2;
pub const CBID_RANGE_PUSH_PAYLOAD: usize = 3;
pub const CBID_RANGE_POP_PAYLOAD: usize = 4;
pub const CBID_RANGE_START_PAYLOAD: usize = 5;
pub const CBID_RANGE_END_PAYLOAD: usize = 6;
pub const CBID_DOMAIN_IS_ENABLED: usize = 7;

/// In event attributes: the payload points at `reserved0` of [`Data`].
pub const TYPE_EXT: i32 = 0xdfbd_0009_u32 as i32;

pub const ENTRY_FLAG_POINTER: u64 = 1 << 1;
pub const ENTRY_FLAG_OFFSET_FROM_BASE: u64 = 1 << 2;
pub const ENTRY_FLAG_OFFSET_FROM_HERE: u64 = 1 << 3;
pub const ENTRY_FLAG_ARRAY_FIXED_SIZE: u64 = 1 << 4;
pub const ENTRY_FLAG_ARRAY_ZERO_TERMINATED: u64 = 2 << 4;
pub const ENTRY_FLAG_ARRAY_LENGTH_INDEX: u64 = 3 << 4;
pub const ENTRY_FLAG_DEEP_COPY: u64 = 1 << 8;
pub const ENTRY_FLAG_HIDE: u64 = 1 << 9;
pub const ENTRY_FLAG_EVENT_MESSAGE: u64 = 1 << 10;
/// The bits that say which kind of array an entry is.
pub const ARRAY_BITS: u64 = 7 << 4;

pub const ENTRY_TYPE_CHAR: u64 = 1;
pub const ENTRY_TYPE_UCHAR: u64 = 2;
pub const ENTRY_TYPE_SHORT: u64 = 3;
pub const ENTRY_TYPE_USHORT: u64 = 4;
pub const ENTRY_TYPE_INT: u64 = 5;
pub const ENTRY_TYPE_UINT: u64 = 6;
pub const ENTRY_TYPE_LONG: u64 = 7;
pub const ENTRY_TYPE_ULONG: u64 = 8;
pub const ENTRY_TYPE_LONGLONG: u64 = 9;
pub const ENTRY_TYPE_ULONGLONG: u64 = 10;
pub const ENTRY_TYPE_INT8: u64 = 11;
pub const ENTRY_TYPE_UINT8: u64 = 12;
pub const ENTRY_TYPE_INT16: u64 = 13;
pub const ENTRY_TYPE_UINT16: u64 = 14;
pub const ENTRY_TYPE_INT32: u64 = 15;
pub const ENTRY_TYPE_UINT32: u64 = 16;
pub const ENTRY_TYPE_INT64: u64 = 17;
pub const ENTRY_TYPE_UINT64: u64 = 18;
pub const ENTRY_TYPE_FLOAT: u64 = 19;
pub const ENTRY_TYPE_DOUBLE: u64 = 20;
pub const ENTRY_TYPE_LONGDOUBLE: u64 = 21;
pub const ENTRY_TYPE_SIZE: u64 = 22;
pub const ENTRY_TYPE_ADDRESS: u64 = 23;
pub const ENTRY_TYPE_WCHAR: u64 = 24;
pub const ENTRY_TYPE_CHAR8: u64 = 25;
pub const ENTRY_TYPE_CHAR16: u64 = 26;
pub const ENTRY_TYPE_CHAR32: u64 = 27;
pub const ENTRY_TYPE_BYTE: u64 = 32;
pub const ENTRY_TYPE_INT128: u64 = 33;
pub const ENTRY_TYPE_UINT128: u64 = 34;
pub const ENTRY_TYPE_FLOAT16: u64 = 42;
pub const ENTRY_TYPE_FLOAT32: u64 = 43;
pub const ENTRY_TYPE_FLOAT64: u64 = 44;
pub const ENTRY_TYPE_FLOAT128: u64 = 45;
pub const ENTRY_TYPE_BF16: u64 = 50;
pub const ENTRY_TYPE_TF32: u64 = 52;
pub const ENTRY_TYPE_CATEGORY: u64 = 68;
pub const ENTRY_TYPE_COLOR_ARGB: u64 = 69;
pub const ENTRY_TYPE_SCOPE_ID: u64 = 70;
pub const ENTRY_TYPE_PID_UINT32: u64 = 71;
pub const ENTRY_TYPE_PID_UINT64: u64 = 72;
pub const ENTRY_TYPE_TID_UINT32: u64 = 73;
pub const ENTRY_TYPE_TID_UINT64: u64 = 74;
pub const ENTRY_TYPE_CSTRING: u64 = 75;
pub const ENTRY_TYPE_CSTRING_UTF8: u64 = 76;
pub const ENTRY_TYPE_CSTRING_UTF16: u64 = 77;
pub const ENTRY_TYPE_CSTRING_UTF32: u64 = 78;
pub const ENTRY_TYPE_NVTX_REGISTERED_STRING_HANDLE: u64 = 80;

pub const SCHEMA_ID_STATIC_START: u64 = 1 << 24;
pub const SCHEMA_ID_DYNAMIC_START: u64 = 1 << 32;
pub const SCHEMA_TYPE_STATIC: u64 = 1;
pub const SCHEMA_TYPE_DYNAMIC: u64 = 2;

pub const SCHEMA_ATTR_FIELD_TYPE: u64 = 1 << 2;
pub const SCHEMA_ATTR_FIELD_ENTRIES: u64 = 1 << 4;
pub const SCHEMA_ATTR_FIELD_NUM_ENTRIES: u64 = 1 << 5;
pub const SCHEMA_ATTR_FIELD_STATIC_SIZE: u64 = 1 << 6;
pub const SCHEMA_ATTR_FIELD_ALIGNMENT: u64 = 1 << 7;
pub const SCHEMA_ATTR_FIELD_SCHEMA_ID: u64 = 1 << 8;
pub const ENUM_ATTR_FIELD_ENTRIES: u64 = 1 << 2;
pub const ENUM_ATTR_FIELD_NUM_ENTRIES: u64 = 1 << 3;
pub const ENUM_ATTR_FIELD_SIZE: u64 = 1 << 4;
pub const ENUM_ATTR_FIELD_SCHEMA_ID: u64 = 1 << 5;

/// `nvtxExtModuleSegment_t`
#[repr(C)]
pub struct ModuleSegment {
    _segment_id: usize,
    pub slot_count: usize,
    pub function_slots: *mut *const c_void,
}

/// `nvtxExtModuleInfo_t`
#[repr(C)]
pub struct ModuleInfo {
    _version_and_size: [u16; 2],
    pub module_id: u16,
    pub compat_id: u16,
    pub segments_count: usize,
    pub segments: *const ModuleSegment,
}

/// `nvtxPayloadData_t`. A size of `usize::MAX` leaves it to the tool.
#[repr(C)]
pub struct Data {
    pub schema_id: u64,
    pub size: usize,
    pub payload: *const u8,
}

/// `nvtxPayloadSchemaEntry_t`
#[repr(C)]
pub struct SchemaEntry {
    pub flags: u64,
    pub entry_type: u64,
    pub name: *const c_char,
    _description: *const c_char,
    pub array_or_union_detail: u64,
    pub offset: u64,
    _semantics_and_reserved: [*const c_void; 2],
}

/// `nvtxPayloadSchemaAttr_t`. Fields that the mask leaves out may be uninitialised.
#[repr(C)]
pub struct SchemaAttr {
    pub field_mask: u64,
    _name: *const c_char,
    pub schema_type: u64,
    _flags: u64,
    pub entries: *const SchemaEntry,
    pub num_entries: usize,
    pub payload_static_size: usize,
    pub pack_align: usize,
    pub schema_id: u64,
}

/// `nvtxPayloadEnum_t`
#[repr(C)]
pub struct EnumEntry {
    pub name: *const c_char,
    pub value: u64,
    pub is_flag: i8,
}

/// `nvtxPayloadEnumAttr_t`. Fields that the mask leaves out may be uninitialised.
#[repr(C)]
pub struct EnumAttr {
    pub field_mask: u64,
    _name: *const c_char,
    pub entries: *const EnumEntry,
    pub num_entries: usize,
    pub size_of_enum: usize,
    pub schema_id: u64,
}
