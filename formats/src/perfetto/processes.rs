//! The tracks of processes and threads.

use std::collections::BTreeMap;

use kernspan_model::{ProcessKey, Text};
use rustc_hash::{FxHashMap, FxHashSet};

use super::ids::Ids;
use super::lanes::{Extent, Lane, Lanes};
use super::proto::{Fields, Packets, packet, track};

/// Above every process id of Linux.
const FIRST_SYNTHETIC_PID: u32 = 1 << 23;

struct Thread {
    lane: Lane,
    name: Option<Text>,
}

pub(super) struct Process {
    pub uuid: u64,
    /// Its own, unless another process in the trace has that.
    pub pid: u32,
    name: String,
    is_described: bool,
    threads: FxHashMap<u32, Thread>,
    unthreaded: Lanes,
    /// By thread, or zero.
    stalls: FxHashMap<u32, Lanes>,
}

#[derive(Default)]
pub(super) struct ProcessTracks {
    /// By [`ProcessKey::number`].
    all: BTreeMap<u32, Process>,
    pids: FxHashSet<u32>,
}

impl ProcessTracks {
    pub fn learn(&mut self, key: &ProcessKey, ids: &Ids) {
        let process = self.all.entry(key.number).or_insert_with(|| {
            let own = key.pid.filter(|pid| (1..FIRST_SYNTHETIC_PID).contains(pid));
            Process {
                uuid: ids.of(("process", key.number)),
                pid: own
                    .filter(|pid| self.pids.insert(*pid))
                    .unwrap_or(FIRST_SYNTHETIC_PID + key.number),
                name: String::new(),
                is_described: false,
                threads: FxHashMap::default(),
                unthreaded: Lanes::default(),
                stalls: FxHashMap::default(),
            }
        });
        process.name = match key.pid {
            Some(pid) if pid != process.pid => format!("{} on {}", key.title(), key.host),
            _ => key.service.clone(),
        };
    }

    pub fn name_thread(&mut self, process: u32, thread: u32, name: &Text, ids: &Ids) {
        if let Some(process) = self.all.get_mut(&process) {
            process.thread(thread, ids).name = Some(name.clone());
        }
    }

    /// Describes it, once in a window.
    pub fn get(&mut self, number: u32, packets: &mut Packets<'_>) -> &mut Process {
        let process = self.all.get_mut(&number).expect("each was learnt with its spans");
        if !std::mem::replace(&mut process.is_described, true) {
            packets.describe(packet::TRACK, |out| {
                out.number(track::UUID, process.uuid).nested(track::PROCESS, |out| {
                    out.number(1, process.pid.into()).text(6, &process.name);
                });
            });
        }
        process
    }

    /// Gives how many tracks it remembers.
    pub fn end_window(&mut self) -> usize {
        let mut tracks = 0;
        for process in self.all.values_mut() {
            process.is_described = false;
            let threads = process.threads.values_mut().map(|thread| &mut thread.lane);
            let others = process.stalls.values_mut().chain([&mut process.unthreaded]);
            let lanes = threads.chain(others.flat_map(|lanes| &mut lanes.all));
            tracks += 1 + lanes.map(Lane::end_window).count();
        }
        tracks
    }

    /// Evicts all but their process ids. The tracks of threads get the same uuids again.
    pub fn evict_tracks(&mut self) {
        self.all
            .values_mut()
            .for_each(|it| (it.threads, it.unthreaded, it.stalls) = Default::default());
    }
}

impl Process {
    fn thread(&mut self, id: u32, ids: &Ids) -> &mut Thread {
        let new = || Thread { lane: Lane::new(ids.of((self.uuid, id))), name: None };
        self.threads.entry(id).or_insert_with(new)
    }

    pub fn thread_track(&mut self, id: u32, ids: &Ids, packets: &mut Packets<'_>) -> &mut Lane {
        let pid = self.pid;
        let Thread { lane, name } = self.thread(id, ids);
        if !std::mem::replace(&mut lane.is_described, true) {
            packets.describe(packet::TRACK, |out| {
                out.number(track::UUID, lane.uuid).nested(track::THREAD, |out| {
                    out.number(1, pid.into()).number(2, id.into());
                    name.iter().fold(out, |out, name| out.text(5, name));
                });
            });
        }
        lane
    }

    /// Stalls have tracks of their own under their thread's. On that one, a stall that does not nest
    /// would push markers off it, or cut those of an earlier window short.
    pub fn place_stall(
        &mut self,
        thread: u32,
        slice: Extent,
        ids: &mut Ids,
        packets: &mut Packets<'_>,
    ) -> u64 {
        let (parent, name) = match thread {
            0 => (self.uuid, "Async stalls"),
            _ => (self.thread_track(thread, ids, packets).uuid, "Stalls"),
        };
        let lanes = self.stalls.entry(thread).or_default();
        let lane = lanes.place(Extent { parent: 0, ..slice }, || ids.fresh());
        if !std::mem::replace(&mut lane.is_described, true) {
            packets.track(lane.uuid, parent, name, |_| ());
        }
        lane.uuid
    }

    /// The track for a marker or a call: its thread's if it has one and nests there.
    pub fn place(
        &mut self,
        thread: u32,
        slice: Extent,
        ids: &mut Ids,
        packets: &mut Packets<'_>,
    ) -> u64 {
        if thread != 0 {
            let lane = self.thread_track(thread, ids, packets);
            if lane.nest(slice) {
                return lane.uuid;
            }
        }
        let lane = self.unthreaded.place(slice, || ids.fresh());
        if !std::mem::replace(&mut lane.is_described, true) {
            packets.track(lane.uuid, self.uuid, "Async spans", |_| ());
        }
        lane.uuid
    }
}
