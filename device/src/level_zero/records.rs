//! Turns PTI's records into ours.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::sync::{Mutex, PoisonError};

use kernspan_probe::{DeviceApi, DeviceOp, DeviceWork, Launch, Name, process, writer};
use level_zero_sys::pti;

use super::hooks;

/// Level Zero has handles and UUIDs where spans want small numbers.
struct Numbering<K> {
    known: BTreeMap<K, u32>,
    next: u32,
}

impl<K: Ord> Numbering<K> {
    /// A program that makes queues without end must not make this grow without end.
    const MAX_KNOWN: usize = 1 << 16;

    const fn new() -> Self {
        Self { known: BTreeMap::new(), next: 0 }
    }

    fn number(&mut self, key: K) -> u32 {
        if self.known.len() == Self::MAX_KNOWN {
            self.known.clear();
        }
        *self.known.entry(key).or_insert_with(|| {
            self.next = self.next.wrapping_add(1);
            self.next.wrapping_sub(1)
        })
    }
}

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
pub(super) fn number_devices(devices: Vec<([u8; 16], Vec<u8>)>) {
    let mut numbers = NUMBERS.lock().unwrap_or_else(PoisonError::into_inner);
    for (uuid, name) in devices {
        let names = [&name, crate::uuid_text(uuid).as_bytes()].map(|text| Name::intern(text).id);
        numbers.device_names.insert(uuid, names);
        numbers.devices.number(uuid);
    }
}

/// The fields that all four kinds of record have under the same names, at different offsets.
macro_rules! work {
    ($record:ident, $op:expr, $uuid:ident, $bytes:expr) => {{
        let queue = $record.queue_handle.addr();
        // Only a recorded list is submitted later than its operations were appended.
        let launch = if $record.submit_timestamp > $record.append_timestamp {
            hooks::execution(queue, $record.submit_timestamp)
        } else {
            Some(Launch { thread: $record.thread_id, ns: $record.append_timestamp })
        };
        let mut numbers = NUMBERS.lock().unwrap_or_else(PoisonError::into_inner);
        DeviceWork {
            api: DeviceApi::LevelZero,
            op: $op,
            device: numbers.devices.number($record.$uuid),
            context: numbers.contexts.number($record.context_handle.addr()),
            stream: numbers.queues.number(queue),
            correlation: $record.correlation_id,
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
/// `record` must point at a whole record of PTI's.
pub(super) unsafe fn write(record: *const pti::RecordBase) {
    if !process::is_recording() {
        return;
    }
    // SAFETY: the kind says which struct the record is. A kernel's name is null or a C string.
    let (work, name) = unsafe {
        match (*record).view_kind {
            pti::VIEW_DEVICE_GPU_KERNEL => {
                let kernel = &*record.cast::<pti::RecordKernel>();
                let name =
                    if kernel.name.is_null() { c"(unnamed)" } else { CStr::from_ptr(kernel.name) };
                (work!(kernel, DeviceOp::Kernel, device_uuid, 0), name.to_bytes())
            }
            pti::VIEW_DEVICE_GPU_MEM_COPY => {
                let copy = &*record.cast::<pti::RecordMemoryCopy>();
                (
                    work!(copy, DeviceOp::Copy, device_uuid, copy.bytes),
                    copy_name(copy.mem_src, copy.mem_dst),
                )
            }
            pti::VIEW_DEVICE_GPU_MEM_COPY_P2P => {
                let copy = &*record.cast::<pti::RecordMemoryCopyP2p>();
                (work!(copy, DeviceOp::Copy, src_uuid, copy.bytes), &b"copy P2P"[..])
            }
            pti::VIEW_DEVICE_GPU_MEM_FILL => {
                let fill = &*record.cast::<pti::RecordMemoryFill>();
                (work!(fill, DeviceOp::Fill, device_uuid, fill.bytes), &b"fill"[..])
            }
            _ => return,
        }
    };
    writer::device_work(&work, Name::shared(name));
}

/// H is the host's memory, whether or not the driver allocated it; D a device's; S shared.
fn copy_name(source: pti::MemoryType, destination: pti::MemoryType) -> &'static [u8] {
    const NAMES: [[&str; 3]; 3] = [
        ["copy H2H", "copy H2D", "copy H2S"],
        ["copy D2H", "copy D2D", "copy D2S"],
        ["copy S2H", "copy S2D", "copy S2S"],
    ];
    let side = |memory| match memory {
        pti::MEMORY_TYPE_DEVICE => 1,
        pti::MEMORY_TYPE_SHARED => 2,
        _ => 0,
    };
    NAMES[side(source)][side(destination)].as_bytes()
}
