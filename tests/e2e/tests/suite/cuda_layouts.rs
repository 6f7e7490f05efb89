//! Our CUPTI and NVTX declarations against NVIDIA's headers.

use std::fmt::Write;
use std::mem::offset_of;
use std::path::{Path, PathBuf};
use std::process::Command;

use kernspan_cuda_sys::{cupti, nvtx, nvtx_payload};
use kernspan_tests::{component, in_repository};

use crate::c_programs::nvidia;

/// C expressions, each with the value that we take it to have.
pub type Claims = Vec<(String, i64)>;

pub fn assert_compiles(header: &str, claims: &Claims, folders: &[PathBuf]) {
    let mut source = format!("#include <stddef.h>\n#include <{header}>\n");
    for (expression, value) in claims {
        writeln!(source, "_Static_assert({expression} == {value}, \"{expression}\");").unwrap();
    }
    let file = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
    std::fs::write(&file, source).unwrap();
    let includes = folders.iter().map(|folder| format!("-I{}", folder.display()));
    let output =
        Command::new("cc").arg("-fsyntax-only").args(includes).arg(file.path()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// `device_id` is `deviceId` in C.
fn camel_case(name: &str) -> String {
    let capital = |word: &str| word[..1].to_uppercase() + &word[1..];
    name.split('_')
        .enumerate()
        .map(|(index, word)| if index == 0 { word.into() } else { capital(word) })
        .collect()
}

macro_rules! fields {
    ($claims:ident, $ours:ty, $theirs:expr, $($field:ident $(as $c_name:literal)?),*) => {$(
        let field = [$($c_name.to_owned(),)? camel_case(stringify!($field))][0].clone();
        $claims.push((format!("offsetof({}, {field})", $theirs), offset_of!($ours, $field) as i64));
    )*};
}

macro_rules! constants {
    ($claims:ident, $prefix:literal, $module:ident, $($name:ident),*) => {
        $claims.extend([$((concat!($prefix, stringify!($name)).into(), $module::$name as i64)),*]);
    };
}

/// The highest-numbered struct of a name, which is the one that the library writes.
fn newest(folder: &Path, record: &str) -> String {
    let header = std::fs::read_to_string(folder.join("cupti_activity.h")).unwrap();
    let name = format!("CUpti_Activity{record}");
    let endings = header
        .lines()
        .filter_map(|line| line.strip_prefix("} ")?.strip_prefix(&name)?.strip_suffix(';'));
    let version = endings.filter_map(|ending| ending.parse::<u32>().ok()).max();
    name + &version.map(|version| version.to_string()).unwrap_or_default()
}

#[test]
fn cupti_records_and_constants_are_those_of_12_0_to_13_5() {
    use cupti::{Api, GraphTrace, Kernel, Memcpy, MemcpyPeer, Memset, Overhead};
    let oldest =
        component("cuda").join("nvidia-cuda-cupti-cu12-12.0.146/nvidia/cuda_cupti/include");
    for folder in
        [oldest, nvidia("cuda-cupti-13.0.85", "include"), nvidia("cuda-cupti-13.5.76", "include")]
    {
        let mut claims = Claims::new();
        macro_rules! work {
            ($ours:ty, $record:literal, $($more:tt)*) => {
                let theirs = newest(&folder, $record);
                fields!(claims, $ours, theirs, kind, start, end, device_id, context_id, stream_id, correlation_id, graph_id);
                fields!(claims, $ours, theirs, $($more)*);
            };
        }
        work!(Kernel, "Kernel", registers_per_thread, grid as "gridX", block as "blockX", static_shared_memory, dynamic_shared_memory, name, channel_id as "channelID");
        work!(Memcpy, "Memcpy", copy_kind, bytes, channel_id as "channelID");
        work!(MemcpyPeer, "MemcpyPtoP", bytes, channel_id as "channelID");
        work!(Memset, "Memset", bytes, channel_id as "channelID");
        work!(GraphTrace, "GraphTrace",);
        let theirs = newest(&folder, "CudaEvent");
        fields!(
            claims,
            cupti::CudaEvent,
            theirs,
            kind,
            correlation_id,
            context_id,
            stream_id,
            event_id
        );
        let theirs = newest(&folder, "Synchronization");
        fields!(
            claims,
            cupti::Synchronization,
            theirs,
            kind,
            correlation_id,
            context_id,
            stream_id,
            cuda_event_id
        );
        claims.push((
            "(uint32_t)CUPTI_SYNCHRONIZATION_INVALID_VALUE".into(),
            cupti::SYNCHRONIZATION_INVALID_VALUE.into(),
        ));
        let theirs = newest(&folder, "Overhead");
        fields!(claims, Overhead, theirs, kind, overhead_kind, object_kind, object_id, start, end);
        if theirs != "CUpti_ActivityOverhead" {
            constants!(
                claims,
                "CUPTI_",
                cupti,
                ACTIVITY_OVERHEAD_RUNTIME_TRIGGERED_MODULE_LOADING,
                ACTIVITY_OVERHEAD_LAZY_FUNCTION_LOADING
            );
        }
        fields!(
            claims,
            Api,
            "CUpti_ActivityAPI",
            kind,
            cbid,
            start,
            end,
            thread_id,
            correlation_id,
            return_value
        );
        constants!(
            claims,
            "CUPTI_",
            cupti,
            SUCCESS,
            ERROR_INSUFFICIENT_PRIVILEGES,
            ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED,
            ACTIVITY_KIND_MEMCPY,
            ACTIVITY_KIND_MEMSET,
            ACTIVITY_KIND_DRIVER,
            ACTIVITY_KIND_RUNTIME,
            ACTIVITY_KIND_CONCURRENT_KERNEL,
            ACTIVITY_KIND_MEMCPY2,
            ACTIVITY_KIND_OVERHEAD,
            ACTIVITY_KIND_CUDA_EVENT,
            ACTIVITY_KIND_SYNCHRONIZATION,
            ACTIVITY_OVERHEAD_DRIVER_COMPILER,
            ACTIVITY_OBJECT_THREAD,
            ACTIVITY_KIND_GRAPH_TRACE,
            ACTIVITY_MEMCPY_KIND_HTOD,
            ACTIVITY_MEMCPY_KIND_DTOH,
            ACTIVITY_MEMCPY_KIND_HTOA,
            ACTIVITY_MEMCPY_KIND_ATOH,
            ACTIVITY_MEMCPY_KIND_ATOA,
            ACTIVITY_MEMCPY_KIND_DTOD,
            ACTIVITY_MEMCPY_KIND_HTOH,
            ACTIVITY_MEMCPY_KIND_PTOP,
            ACTIVITY_FLAG_FLUSH_FORCED,
            ACTIVITY_THREAD_ID_TYPE_DEFAULT,
            ACTIVITY_THREAD_ID_TYPE_SYSTEM,
            CB_DOMAIN_DRIVER_API,
            CB_DOMAIN_RUNTIME_API,
            API_ENTER
        );
        fields!(claims, cupti::CallbackData, "CUpti_CallbackData", callback_site);
        let toolkit =
            ["cuda-runtime-13.5.76", "cuda-crt-13.5.79"].map(|wheel| nvidia(wheel, "include"));
        assert_compiles("cupti_activity.h", &claims, &[&[folder], &toolkit[..]].concat());
    }
}

#[test]
fn nvtx_structs_and_constants_are_those_of_its_headers() {
    use nvtx::{EventAttributes, ExportTableCallbacks, ExportTableVersionInfo};
    let mut claims =
        vec![("sizeof(nvtxEventAttributes_t)".to_owned(), size_of::<EventAttributes>() as i64)];
    fields!(
        claims,
        EventAttributes,
        "nvtxEventAttributes_t",
        version,
        size,
        category,
        payload_type,
        payload,
        message_type,
        message
    );
    fields!(claims, ExportTableCallbacks, "NvtxExportTableCallbacks", get_module_function_table as "GetModuleFunctionTable");
    fields!(claims, ExportTableVersionInfo, "NvtxExportTableVersionInfo", version, set_injection_version as "SetInjectionNvtxVersion");
    constants!(
        claims,
        "NVTX_",
        nvtx,
        VERSION,
        NO_PUSH_POP_TRACKING,
        ETID_CALLBACKS,
        ETID_VERSIONINFO,
        CB_MODULE_CORE,
        CB_MODULE_CORE2,
        CB_MODULE_SIZE,
        MESSAGE_TYPE_ASCII,
        MESSAGE_TYPE_UNICODE,
        MESSAGE_TYPE_REGISTERED,
        PAYLOAD_TYPE_UNSIGNED_INT64,
        PAYLOAD_TYPE_INT64,
        PAYLOAD_TYPE_DOUBLE,
        PAYLOAD_TYPE_UNSIGNED_INT32,
        PAYLOAD_TYPE_INT32,
        PAYLOAD_TYPE_FLOAT
    );
    let mut ids = Claims::new();
    constants!(
        ids,
        "",
        nvtx,
        CBID_CORE_MARK_EX,
        CBID_CORE_MARK_A,
        CBID_CORE_MARK_W,
        CBID_CORE_RANGE_START_EX,
        CBID_CORE_RANGE_START_A,
        CBID_CORE_RANGE_START_W,
        CBID_CORE_RANGE_END,
        CBID_CORE_RANGE_PUSH_EX,
        CBID_CORE_RANGE_PUSH_A,
        CBID_CORE_RANGE_PUSH_W,
        CBID_CORE_RANGE_POP,
        CBID_CORE2_DOMAIN_MARK_EX,
        CBID_CORE2_DOMAIN_RANGE_START_EX,
        CBID_CORE2_DOMAIN_RANGE_END,
        CBID_CORE2_DOMAIN_RANGE_PUSH_EX,
        CBID_CORE2_DOMAIN_RANGE_POP,
        CBID_CORE2_DOMAIN_REGISTER_STRING_A,
        CBID_CORE2_DOMAIN_REGISTER_STRING_W,
        CBID_CORE2_DOMAIN_CREATE_A,
        CBID_CORE2_DOMAIN_CREATE_W
    );
    for (name, id) in ids {
        let (module, function) = name["CBID_".len()..].split_once('_').unwrap();
        claims.push((
            format!(
                "NVTX_CBID_{module}_{}",
                &camel_case(&format!("x_{}", function.to_lowercase()))[1..]
            ),
            id,
        ));
    }
    assert_compiles("nvtx3/nvToolsExt.h", &claims, &[nvidia("nvtx-13.0.85", "include")]);
}

#[test]
fn the_payload_extensions_structs_and_constants_are_those_of_its_header() {
    use nvtx_payload::*;
    let mut claims = Claims::new();
    fields!(
        claims,
        ModuleInfo,
        "nvtxExtModuleInfo_t",
        module_id,
        compat_id,
        segments_count,
        segments
    );
    fields!(claims, ModuleSegment, "nvtxExtModuleSegment_t", slot_count, function_slots);
    fields!(claims, Data, "nvtxPayloadData_t", schema_id, size, payload);
    fields!(claims, SchemaEntry, "nvtxPayloadSchemaEntry_t", flags, entry_type as "type", name, array_or_union_detail, offset);
    fields!(claims, SchemaAttr, "nvtxPayloadSchemaAttr_t", field_mask, schema_type as "type", entries, num_entries, payload_static_size, pack_align, schema_id);
    fields!(claims, EnumEntry, "nvtxPayloadEnum_t", name, value, is_flag);
    fields!(
        claims,
        EnumAttr,
        "nvtxPayloadEnumAttr_t",
        field_mask,
        entries,
        num_entries,
        size_of_enum,
        schema_id
    );
    claims.extend([
        ("sizeof(nvtxPayloadData_t)".into(), size_of::<Data>() as i64),
        ("sizeof(nvtxPayloadSchemaEntry_t)".into(), size_of::<SchemaEntry>() as i64),
        ("sizeof(nvtxPayloadEnum_t)".into(), size_of::<EnumEntry>() as i64),
        ("NVTX_EXT_PAYLOAD_MODULEID".into(), MODULE_ID.into()),
        ("NVTX_EXT_PAYLOAD_COMPATID / 256".into(), COMPAT_MAJOR.into()),
        ("NVTX_PAYLOAD_TYPE_EXT".into(), TYPE_EXT.into()),
    ]);
    // The rest are too many to list again, and have the header's own names.
    let source =
        std::fs::read_to_string(in_repository("device/cuda-sys/src/nvtx_payload.rs")).unwrap();
    let constants = source.lines().filter_map(|line| {
        let (name, rest) = line.strip_prefix("pub const ")?.split_once(": ")?;
        Some((name, rest.split_once(" = ")?.1.strip_suffix(';')?))
    });
    for (name, value) in constants {
        let theirs = match name.split_once('_').unwrap() {
            ("CBID", call) => {
                format!("NVTX3EXT_CBID_{}", camel_case(&format!("nvtx_{}", call.to_lowercase())))
            }
            ("ENTRY" | "SCHEMA" | "ENUM", _) => format!("NVTX_PAYLOAD_{name}"),
            _ => continue,
        };
        claims.push((format!("({theirs} == (0ull + {value}))"), 1));
    }
    assert!(claims.len() > 100);
    assert_compiles("nvtx3/nvToolsExtPayload.h", &claims, &[nvidia("nvtx-13.0.85", "include")]);
}
