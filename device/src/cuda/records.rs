//! Turns CUPTI's records into ours. Work and the call that launched it come apart, in any order,
//! and the engine pairs them by correlation id.

use std::collections::VecDeque;
use std::sync::Mutex;

use kernspan_cuda_sys::cupti;
use kernspan_probe::{
    CallRole, DeviceApi, DeviceCall, DeviceOp, DeviceWork, KernelShape, Name, SyncObjects, writer,
};

use super::calls::{self, Api};
use super::{coverage, driver};
use crate::common::{c_name, lock};

/// The fields that all records of work have under the same names, at different offsets.
macro_rules! work {
    ($record:ident, $op:ident $(, $field:ident: $value:expr)*) => {
        DeviceWork {
            $($field: $value,)*
            api: DeviceApi::Cuda,
            op: DeviceOp::$op,
            device: $record.device_id,
            device_names: driver::device_names($record.device_id),
            context: $record.context_id,
            stream: $record.stream_id,
            correlation: coverage::correlation($record.correlation_id),
            is_in_window: coverage::has_windows(),
            graph: $record.graph_id,
            start_ns: $record.start,
            end_ns: $record.end,
            ..DeviceWork::default()
        }
    };
}

/// The id of the last work in each of the last buffers. Its call may open another buffer.
static LAST_WORK: Mutex<VecDeque<u32>> = Mutex::new(VecDeque::new());
/// The same for the objects of calls.
static LAST_OBJECTS: Mutex<VecDeque<(u32, SyncObjects)>> = Mutex::new(VecDeque::new());
const REMEMBERED_BUFFERS: usize = 256;

const LOADING: &str = "CUDA loading code";
/// A shorter load is no stall.
const LEAST_LOAD_NS: u64 = 1_000_000;

/// Goes through one buffer.
///
/// CUPTI makes the record of work during its call, and that of the call when it returns. So a call
/// that no work precedes has launched none.
#[derive(Default)]
pub(super) struct Reader {
    /// The correlation ids of the work so far.
    work: Vec<u32>,
    /// The objects of the call that has this id. Their record too comes just before the call's.
    objects: Option<(u32, SyncObjects)>,
}

impl Reader {
    /// # Safety
    ///
    /// `record` must point at a whole record of CUPTI's.
    pub(super) unsafe fn write(&mut self, record: *const u32, apis: &[Api]) {
        // SAFETY: the kind says which struct the record is. A kernel's name is null or a C string.
        let (work, name): (_, &[u8]) = unsafe {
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
                    let queue = Some(kernel.channel_id);
                    (work!(kernel, Kernel, shape: shape, queue: queue), c_name(kernel.name))
                }
                cupti::ACTIVITY_KIND_MEMCPY => {
                    let copy = &*record.cast::<cupti::Memcpy>();
                    let work = work!(copy, Copy, bytes: copy.bytes, queue: Some(copy.channel_id));
                    (work, copy_name(copy.copy_kind))
                }
                cupti::ACTIVITY_KIND_MEMCPY2 => {
                    let copy = &*record.cast::<cupti::MemcpyPeer>();
                    (
                        work!(copy, Copy, bytes: copy.bytes, queue: Some(copy.channel_id)),
                        b"copy P2P",
                    )
                }
                cupti::ACTIVITY_KIND_MEMSET => {
                    let fill = &*record.cast::<cupti::Memset>();
                    (work!(fill, Fill, bytes: fill.bytes, queue: Some(fill.channel_id)), b"fill")
                }
                cupti::ACTIVITY_KIND_GRAPH_TRACE => {
                    let graph = &*record.cast::<cupti::GraphTrace>();
                    (work!(graph, Graph), b"graph")
                }
                cupti::ACTIVITY_KIND_CUDA_EVENT => {
                    let it = &*record.cast::<cupti::CudaEvent>();
                    let ids = [it.stream_id, it.event_id];
                    return self.note_objects(it.correlation_id, it.context_id, ids);
                }
                cupti::ACTIVITY_KIND_SYNCHRONIZATION => {
                    let it = &*record.cast::<cupti::Synchronization>();
                    let ids = [it.stream_id, it.cuda_event_id];
                    return self.note_objects(it.correlation_id, it.context_id, ids);
                }
                cupti::ACTIVITY_KIND_OVERHEAD => return write_overhead(&*record.cast()),
                kind => {
                    if let Some(api) = apis.iter().find(|api| api.kind == kind) {
                        self.write_call(&*record.cast(), api);
                    }
                    return;
                }
            }
        };
        self.note_work(work.correlation);
        writer::device_work(&work, Name::shared(name));
    }

    fn note_work(&mut self, correlation: u32) {
        if self.work.last() != Some(&correlation) {
            self.work.push(correlation);
        }
    }

    fn note_objects(&mut self, correlation: u32, context: u32, ids: [u32; 2]) {
        let [stream, event] =
            ids.map(|id| (id != cupti::SYNCHRONIZATION_INVALID_VALUE).then_some(id));
        let objects = SyncObjects { context, stream, event };
        self.objects = Some((coverage::correlation(correlation), objects));
    }

    fn objects_of(&self, correlation: u32) -> SyncObjects {
        let known = self
            .objects
            .or_else(|| lock(&LAST_OBJECTS).iter().find(|(id, _)| *id == correlation).copied());
        known.filter(|(id, _)| *id == correlation).unwrap_or_default().1
    }

    fn has_work(&self, correlation: u32) -> bool {
        self.work.iter().rev().any(|id| *id == correlation)
            || lock(&LAST_WORK).contains(&correlation)
    }

    fn write_call(&self, record: &cupti::Api, api: &Api) {
        let Some((role, name)) = api.calls.get(record.cbid) else { return };
        let &cupti::Api { thread_id: thread, start, end, .. } = record;
        if coverage::is_own(thread) {
            return;
        }
        let correlation = coverage::correlation(record.correlation_id);
        // A kernel that succeeded stays a launch, so that the loss of its record shows. At the edge
        // of a window, none was due.
        let launched_nothing = role == CallRole::Launch
            && end != 0
            && (record.return_value != 0
                || calls::may_be_empty(name)
                || !coverage::covers(start, end))
            && !self.has_work(correlation);
        let call = DeviceCall {
            api: DeviceApi::Cuda,
            role: if launched_nothing { CallRole::Other } else { role },
            repeats: 0,
            thread,
            correlation,
            start_ns: start,
            end_ns: end,
            is_in_window: coverage::has_windows(),
            objects: match role {
                CallRole::Launch => SyncObjects::default(),
                _ => self.objects_of(correlation),
            },
        };
        writer::device_call(&call, name);
        if calls::loads_code(name) {
            write_load(LOADING, thread, [start, end]);
        }
    }
}

fn write_overhead(record: &cupti::Overhead) {
    let reason = match record.overhead_kind {
        _ if record.object_kind != cupti::ACTIVITY_OBJECT_THREAD => return,
        cupti::ACTIVITY_OVERHEAD_DRIVER_COMPILER => "CUDA's driver compiling PTX",
        cupti::ACTIVITY_OVERHEAD_RUNTIME_TRIGGERED_MODULE_LOADING
        | cupti::ACTIVITY_OVERHEAD_LAZY_FUNCTION_LOADING => LOADING,
        _ => return,
    };
    write_load(reason, record.object_id[1], [record.start, record.end]);
}

fn write_load(reason: &str, thread: u32, [start_ns, end_ns]: [u64; 2]) {
    if end_ns.saturating_sub(start_ns) >= LEAST_LOAD_NS {
        let (api, role) = (DeviceApi::Cuda, CallRole::Load);
        let load = DeviceCall { api, role, thread, start_ns, end_ns, ..DeviceCall::default() };
        writer::device_call(&load, Name::shared(reason.as_bytes()));
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        remember(&LAST_WORK, self.work.last().copied());
        remember(&LAST_OBJECTS, self.objects);
    }
}

fn remember<T>(remembered: &Mutex<VecDeque<T>>, last: Option<T>) {
    if let Some(last) = last {
        let mut remembered = lock(remembered);
        remembered.truncate(REMEMBERED_BUFFERS - 1);
        remembered.push_front(last);
    }
}

/// CUDA's arrays are device memory.
fn copy_name(kind: u8) -> &'static [u8] {
    match kind {
        cupti::ACTIVITY_MEMCPY_KIND_HTOD | cupti::ACTIVITY_MEMCPY_KIND_HTOA => b"copy H2D",
        cupti::ACTIVITY_MEMCPY_KIND_DTOH | cupti::ACTIVITY_MEMCPY_KIND_ATOH => b"copy D2H",
        cupti::ACTIVITY_MEMCPY_KIND_ATOA..=cupti::ACTIVITY_MEMCPY_KIND_DTOD => b"copy D2D",
        cupti::ACTIVITY_MEMCPY_KIND_HTOH => b"copy H2H",
        cupti::ACTIVITY_MEMCPY_KIND_PTOP => b"copy P2P",
        _ => b"copy",
    }
}
