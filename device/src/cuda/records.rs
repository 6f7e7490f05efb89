//! Turns CUPTI's records into ours. Work and the call that launched it come apart, in any order,
//! and the engine pairs them by correlation id.

use std::ffi::CStr;

use kernspan_cuda_sys::cupti;
use kernspan_probe::{DeviceApi, DeviceCall, DeviceOp, DeviceWork, KernelShape, Name, writer};

use super::cupti::Api;
use super::driver;

/// The fields that all records of work have under the same names, at different offsets.
macro_rules! work {
    ($record:ident, $op:expr) => {
        DeviceWork {
            api: DeviceApi::Cuda,
            op: $op,
            device: $record.device_id,
            device_names: driver::device_names($record.device_id),
            context: $record.context_id,
            stream: $record.stream_id,
            correlation: $record.correlation_id,
            graph: $record.graph_id,
            start_ns: $record.start,
            end_ns: $record.end,
            ..DeviceWork::default()
        }
    };
}

/// # Safety
///
/// `record` must point at a whole record of CUPTI's.
pub(super) unsafe fn write(record: *const u32, apis: &[Api]) {
    // SAFETY: the kind says which struct the record is. A kernel's name is null or a C string.
    let (work, name) = unsafe {
        match *record {
            cupti::ACTIVITY_KIND_CONCURRENT_KERNEL => {
                let kernel = &*record.cast::<cupti::Kernel>();
                let shape = KernelShape {
                    grid: kernel.grid,
                    block: kernel.block,
                    registers: kernel.registers_per_thread.into(),
                    shared_memory: kernel
                        .static_shared_memory
                        .saturating_add(kernel.dynamic_shared_memory),
                };
                let name =
                    if kernel.name.is_null() { c"(unnamed)" } else { CStr::from_ptr(kernel.name) };
                (
                    DeviceWork {
                        shape,
                        queue: Some(kernel.channel_id),
                        ..work!(kernel, DeviceOp::Kernel)
                    },
                    name,
                )
            }
            cupti::ACTIVITY_KIND_MEMCPY => {
                let copy = &*record.cast::<cupti::Memcpy>();
                (
                    DeviceWork {
                        bytes: copy.bytes,
                        queue: Some(copy.channel_id),
                        ..work!(copy, DeviceOp::Copy)
                    },
                    copy_name(copy.copy_kind),
                )
            }
            cupti::ACTIVITY_KIND_MEMCPY2 => {
                let copy = &*record.cast::<cupti::MemcpyPeer>();
                (
                    DeviceWork {
                        bytes: copy.bytes,
                        queue: Some(copy.channel_id),
                        ..work!(copy, DeviceOp::Copy)
                    },
                    c"copy P2P",
                )
            }
            cupti::ACTIVITY_KIND_MEMSET => {
                let fill = &*record.cast::<cupti::Memset>();
                (
                    DeviceWork {
                        bytes: fill.bytes,
                        queue: Some(fill.channel_id),
                        ..work!(fill, DeviceOp::Fill)
                    },
                    c"fill",
                )
            }
            cupti::ACTIVITY_KIND_GRAPH_TRACE => {
                let graph = &*record.cast::<cupti::GraphTrace>();
                (work!(graph, DeviceOp::Graph), c"graph")
            }
            kind => {
                if let Some(api) = apis.iter().find(|api| api.kind == kind) {
                    write_call(&*record.cast(), api);
                }
                return;
            }
        }
    };
    writer::device_work(&work, Name::shared(name.to_bytes()));
}

fn write_call(record: &cupti::Api, api: &Api) {
    if let Some((role, name)) = api.calls.get(record.cbid) {
        let &cupti::Api { thread_id: thread, correlation_id: correlation, start, end, .. } = record;
        writer::device_call(
            &DeviceCall {
                api: DeviceApi::Cuda,
                role,
                repeats: 0,
                thread,
                correlation,
                start_ns: start,
                end_ns: end,
            },
            name,
        );
    }
}

/// CUDA's arrays are device memory.
fn copy_name(kind: u8) -> &'static CStr {
    match kind {
        cupti::ACTIVITY_MEMCPY_KIND_HTOD | cupti::ACTIVITY_MEMCPY_KIND_HTOA => c"copy H2D",
        cupti::ACTIVITY_MEMCPY_KIND_DTOH | cupti::ACTIVITY_MEMCPY_KIND_ATOH => c"copy D2H",
        cupti::ACTIVITY_MEMCPY_KIND_ATOA..=cupti::ACTIVITY_MEMCPY_KIND_DTOD => c"copy D2D",
        cupti::ACTIVITY_MEMCPY_KIND_HTOH => c"copy H2H",
        cupti::ACTIVITY_MEMCPY_KIND_PTOP => c"copy P2P",
        _ => c"copy",
    }
}
