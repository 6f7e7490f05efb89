//! Turns PTI's records into ours.

use std::collections::BTreeMap;
use std::sync::Mutex;

use kernspan_probe::{DeviceApi, DeviceOp, DeviceWork, Name, process, writer};
use level_zero_sys::pti;

use super::launches;
use super::loader::Device;
use crate::common::{Memory, c_name, lock};
use crate::numbering::Numbering;

/// `gpu.queue.id` is an engine's group times this, plus its index in the group.
const ENGINES_PER_GROUP: u32 = 100;

struct Numbers {
    devices: Numbering<[u8; 16]>,
    device_names: BTreeMap<[u8; 16], [u32; 2]>,
    contexts: Numbering<usize>,
    queues: Numbering<usize>,
}

static NUMBERS: Mutex<Numbers> = Mutex::new(Numbers {
    devices: Numbering::new(),
    device_names: BTreeMap::new(),
    contexts: Numbering::new(),
    queues: Numbering::new(),
});

/// Gives devices the numbers that the program knows them by.
pub(super) fn number_devices(devices: Vec<Device>) {
    let mut numbers = lock(&NUMBERS);
    for Device { uuid, name, .. } in devices {
        let names =
            [&name, crate::common::uuid_text(uuid).as_bytes()].map(|text| Name::intern(text).id);
        numbers.device_names.insert(uuid, names);
        numbers.devices.number(uuid);
    }
}

/// The fields that all four kinds of record have under the same names, at different offsets.
macro_rules! work {
    ($record:ident, $op:ident, $uuid:ident, $bytes:expr, $engine:expr) => {{
        let queue = $record.queue_handle.addr();
        // Only a recorded list is submitted later than its operations were appended.
        let (launch, correlation) = if $record.submit_timestamp > $record.append_timestamp {
            launches::execution(queue, $record.submit_timestamp)
        } else {
            launches::append($record.thread_id, $record.append_timestamp)
        };
        let mut numbers = lock(&NUMBERS);
        DeviceWork {
            api: DeviceApi::LevelZero,
            op: DeviceOp::$op,
            device: numbers.devices.number($record.$uuid),
            context: numbers.contexts.number($record.context_handle.addr()),
            stream: numbers.queues.number(queue),
            queue: $engine,
            correlation,
            launch,
            start_ns: $record.start_timestamp,
            end_ns: $record.end_timestamp,
            bytes: $bytes,
            device_names: numbers.device_names.get(&$record.$uuid).copied().unwrap_or_default(),
            ..DeviceWork::default()
        }
    }};
}

/// # Safety
///
/// `record` must point at a whole record of PTI's, and a `…_v2` one if `has_engine`.
pub(super) unsafe fn write(record: *const pti::RecordBase, has_engine: bool) {
    if !process::is_recording() {
        return;
    }
    let engine = |older_size: usize, handles: usize| {
        let engine = record.wrapping_byte_add(older_size + handles * size_of::<usize>());
        // SAFETY: the callers below give the place of these fields in the record of their kind.
        let pti::RecordEngine { ordinal, index } = has_engine.then(|| unsafe { *engine.cast() })?;
        // PTI gives the highest number for an engine that it does not know.
        ordinal.checked_mul(ENGINES_PER_GROUP)?.checked_add(index).filter(|_| index != u32::MAX)
    };
    // SAFETY: the kind says which struct the record is. A kernel's name is null or a C string.
    let (work, name): (_, &[u8]) = unsafe {
        match (*record).view_kind {
            pti::VIEW_DEVICE_GPU_KERNEL => {
                let kernel = &*record.cast::<pti::RecordKernel>();
                let engine = engine(size_of_val(kernel), 1);
                (work!(kernel, Kernel, device_uuid, 0, engine), c_name(kernel.name))
            }
            pti::VIEW_DEVICE_GPU_MEM_COPY => {
                let copy = &*record.cast::<pti::RecordMemoryCopy>();
                let name = copy_name(copy.mem_src, copy.mem_dst);
                (work!(copy, Copy, device_uuid, copy.bytes, engine(size_of_val(copy), 1)), name)
            }
            pti::VIEW_DEVICE_GPU_MEM_COPY_P2P => {
                let copy = &*record.cast::<pti::RecordMemoryCopyP2p>();
                (work!(copy, Copy, src_uuid, copy.bytes, engine(size_of_val(copy), 2)), b"copy P2P")
            }
            pti::VIEW_DEVICE_GPU_MEM_FILL => {
                let fill = &*record.cast::<pti::RecordMemoryFill>();
                (work!(fill, Fill, device_uuid, fill.bytes, engine(size_of_val(fill), 1)), b"fill")
            }
            _ => return,
        }
    };
    writer::device_work(&work, Name::shared(name));
}

fn copy_name(source: pti::MemoryType, destination: pti::MemoryType) -> &'static [u8] {
    let side = |memory| match memory {
        pti::MEMORY_TYPE_DEVICE => Memory::Device,
        pti::MEMORY_TYPE_SHARED => Memory::Shared,
        _ => Memory::Host,
    };
    side(source).copy_to(side(destination)).as_bytes()
}
