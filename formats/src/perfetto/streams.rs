//! The tracks of device work: API > Device > Context > Stream, or the queues of Perfetto's GPU slices.

use std::collections::BTreeMap;

use kernspan_model::{DeviceWork, ProcessKey, Span, Value, keys};
use rustc_hash::FxHashMap;

use super::arguments::each_identifier;
use super::ids::Ids;
use super::lanes::{Extent, Lanes};
use super::processes::{Process, ProcessTracks};
use super::proto::{Fields, Packets, gpu_event, interned, packet};

/// The process, the API, the device and the context.
type Path = (u32, String, u64, u64);
/// The process, device, context, stream and queue. Two APIs may share those numbers.
type Numbers = (u32, u64, u64, Option<u64>, Option<u64>);

pub(super) struct Stream {
    path: Path,
    title: String,
    device_name: String,
    /// The place of its device among those of all processes.
    gpu: u64,
    lanes: Lanes,
}

#[derive(Default)]
pub(super) struct Streams {
    all: Vec<Stream>,
    indices: FxHashMap<Numbers, Vec<usize>>,
    gpus: FxHashMap<u64, (u64, String)>,
    /// Counts the times that the streams were evicted, after which the groups are new ones.
    era: u32,
}

impl Streams {
    pub fn index(&mut self, process: &ProcessKey, work: &DeviceWork<'_>) -> usize {
        let queue = work.queue.filter(|_| work.stream.is_none());
        let key = (process.number, work.device_index, work.context, work.stream, queue);
        let indices = self.indices.entry(key).or_default();
        if let Some(index) = indices.iter().find(|it| self.all[**it].path.1 == work.api_title()) {
            return *index;
        }
        let next = (self.gpus.len() as u64, work.device_name.to_owned());
        indices.push(self.all.len());
        self.all.push(Stream {
            path: (process.number, work.api_title().to_owned(), work.device_index, work.context),
            title: work.lane_title(),
            device_name: work.device_name.to_owned(),
            gpu: self.gpus.entry(process.device(work)).or_insert(next).0,
            lanes: Lanes::default(),
        });
        self.all.len() - 1
    }

    /// The plain track for a slice. Its parent is described at the end, when its siblings are known.
    pub fn track(
        &mut self,
        index: usize,
        slice: Extent,
        ids: &mut Ids,
        packets: &mut Packets<'_>,
    ) -> u64 {
        let Stream { path, title, lanes, .. } = &mut self.all[index];
        let lane = lanes.place(slice, || ids.fresh());
        if !std::mem::replace(&mut lane.is_described, true) {
            packets.track(lane.uuid, ids.of((self.era, &*path)), title, |_| ());
        }
        lane.uuid
    }

    /// Describes the levels above the streams. One that has no siblings stands in for its parent.
    pub fn describe_groups(
        &self,
        processes: &mut ProcessTracks,
        ids: &Ids,
        packets: &mut Packets<'_>,
    ) {
        let mut apis: BTreeMap<_, BTreeMap<_, BTreeMap<_, _>>> = BTreeMap::new();
        for stream @ Stream { path: (process, api, device, context), .. } in &self.all {
            apis.entry((*process, api))
                .or_default()
                .entry(device)
                .or_default()
                .insert(context, stream);
        }
        for ((process, api), devices) in apis {
            let process = processes.get(process, packets).uuid;
            let uuid = |stream: &Stream| ids.of((self.era, &stream.path));
            let only = |contexts: &BTreeMap<_, &Stream>| {
                contexts.values().next().filter(|_| contexts.len() == 1).map(|stream| uuid(stream))
            };
            let api_uuid = devices.values().next().filter(|_| devices.len() == 1).and_then(only);
            let api_uuid = api_uuid.unwrap_or_else(|| ids.of((self.era, process, api)));
            packets.track(api_uuid, process, api, |_| ());
            for (device, contexts) in &devices {
                let mut parent = api_uuid;
                if devices.len() > 1 {
                    parent = only(contexts).unwrap_or_else(|| ids.of((api_uuid, device)));
                    let name = contexts.values().next().map_or("", |stream| &stream.device_name);
                    let title = format!("Device {device}: {name}");
                    packets.track(parent, api_uuid, title.trim_end_matches(": "), |_| ());
                }
                for (context, stream) in contexts.iter().filter(|_| contexts.len() > 1) {
                    packets.track(uuid(stream), parent, &format!("Context {context}"), |_| ());
                }
            }
        }
    }

    /// Writes a GPU slice. `body` is from [`gpu_event_body`], and `link` is how its launch names it.
    pub fn gpu_slice(
        &mut self,
        (index, process): (usize, &Process),
        (slice, link, body): (Extent, u64, &[u8]),
        ids: &mut Ids,
        packets: &mut Packets<'_>,
    ) {
        let Stream { path, title, gpu, lanes, .. } = &mut self.all[index];
        let lane = lanes.place(slice, || ids.fresh());
        // These must be unique in the whole trace, and fit 32 bits.
        let [context, queue] = [ids.of(&*path), lane.uuid].map(|id| id >> 33 | 2);
        if !std::mem::replace(&mut lane.is_described, true) {
            let api = kernspan_probe::DeviceApi::ALL.iter().find(|api| api.info().title == path.1);
            let name = format!("Process {}, device {}: {title}", process.pid, path.2);
            packets.describe(packet::INTERNED, |out| {
                out.nested(interned::CONTEXTS, |out| {
                    out.number(1, context).number(2, process.pid.into());
                    out.number(3, api.map_or(0, |api| api.info().perfetto_id));
                });
                out.nested(interned::SPECIFICATIONS, |out| {
                    out.number(1, queue).text(2, &name);
                });
            });
        }
        packets.timed(slice.start, packet::GPU_EVENT, |out| {
            out.number(gpu_event::ID, link).number(gpu_event::DURATION, slice.end - slice.start);
            out.number(gpu_event::CONTEXT, context).number(gpu_event::GPU, *gpu);
            out.number(gpu_event::QUEUE, queue).number(gpu_event::STAGE, COMPUTE_STAGE);
            out.extend_from_slice(body);
        });
    }

    /// Names the devices of GPU slices.
    pub fn describe_gpus(&self, packets: &mut Packets<'_>) {
        let mut gpus: Vec<_> = self.gpus.values().collect();
        gpus.sort();
        if !gpus.is_empty() {
            packets.describe(packet::GPU_INFO, |out| {
                gpus.iter().fold(out, |out, (_, name)| {
                    out.nested(1, |out| {
                        out.text(1, name);
                    })
                });
            });
        }
    }

    /// Gives how many tracks it remembers.
    pub fn end_window(&mut self) -> usize {
        self.all.iter_mut().flat_map(|it| &mut it.lanes.all).map(|lane| lane.end_window()).count()
    }

    pub fn evict(&mut self) {
        (self.all, self.indices) = Default::default();
        self.era += 1;
    }
}

/// The id of the one stage that all GPU slices have.
const COMPUTE_STAGE: u64 = 1;

/// Adds that stage to an `InternedData`.
pub(super) fn intern_stage(out: &mut Vec<u8>) {
    out.nested(interned::SPECIFICATIONS, |out| {
        out.number(1, COMPUTE_STAGE).text(2, "Compute").number(4, 2);
    });
}

/// The fields of a `GpuRenderStageEvent` that do not depend on its queue.
pub(super) fn gpu_event_body(out: &mut Vec<u8>, span: &Span, work: &DeviceWork<'_>) {
    out.text(gpu_event::NAME, &span.name);
    each_identifier(span, |key, text| {
        out.nested(gpu_event::EXTRA, |out| {
            out.text(1, key).text(2, text);
        });
    });
    out.nested(gpu_event::LAUNCH, |out| {
        // The plugin groups by these two, which must be integers.
        for (name, number) in [("device", Some(work.device_index)), ("stream", work.stream)] {
            number.iter().fold(&mut *out, |out, number| {
                out.nested(3, |out| {
                    out.text(2, name).number(4, *number);
                })
            });
        }
        for (key, value) in &span.attributes {
            let argument = |out: &mut Vec<u8>, number| _ = out.text(2, key).number(3, number);
            match (&**key, value) {
                (keys::GPU_GRID | keys::GPU_BLOCK, Value::Triple(sizes)) => {
                    out.nested(if key == keys::GPU_GRID { 1 } else { 2 }, |out| {
                        (1..).zip(*sizes).for_each(|(field, it)| _ = out.number(field, it.into()))
                    })
                }
                (_, Value::Int(number)) => out.nested(3, |out| argument(out, *number as u64)),
                (_, Value::Bool(flag)) => out.nested(3, |out| argument(out, (*flag).into())),
                (_, Value::Text(text)) => out.nested(3, |out| _ = out.text(2, key).text(6, text)),
                _ => out,
            };
        }
    });
}
