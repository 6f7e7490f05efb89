//! When each device was busy.

use kernspan_model::intervals::{Interval, IntervalUnion};
use kernspan_model::{BoundedMap, DeviceWork, ProcessKey};
use rustc_hash::FxHashMap;

use super::gaps::{Activity, Gaps};
use crate::DeviceRow;

/// Later ones are not listed.
const MAX_DEVICES: usize = 4096;
/// The devices of at least so many processes are remembered.
const MAX_USERS: usize = 28_000;

struct Device {
    row: DeviceRow,
    busy: IntervalUnion,
}

#[derive(Default)]
pub(super) struct Devices {
    all: Vec<Device>,
    by_key: FxHashMap<u64, usize>,
    /// For each device of a process: its index there, its API, and its place in `all`. OpenCL and
    /// Level Zero both count from zero.
    by_user: BoundedMap<u32, Vec<(u64, String, usize)>>,
    /// How many intervals all may hold together.
    capacity: usize,
    pub gaps: Gaps,
    /// Whether work came too far out of order to be compared with the rest.
    pub is_estimate: bool,
}

impl Devices {
    pub fn new(capacity: usize) -> Self {
        Self { by_user: BoundedMap::new(MAX_USERS), capacity, ..Self::default() }
    }

    /// Gives the device's index.
    #[inline]
    pub fn add(
        &mut self,
        process: &ProcessKey,
        work: &DeviceWork<'_>,
        time: Interval,
    ) -> Option<usize> {
        let known = self.by_user.get(&process.number).map_or(&[][..], Vec::as_slice);
        let known = known.iter().find(|(own, api, _)| *own == work.device_index && api == work.api);
        let Some(index) = known.map(|(.., index)| *index).or_else(|| self.learn(process, work))
        else {
            self.is_estimate = true;
            return None;
        };
        let share = (self.capacity / self.all.len()).max(64);
        let device = &mut self.all[index];
        device.row.operations += 1;
        self.is_estimate |= !device.busy.add(time);
        if device.busy.len() >= share {
            self.gaps.update(index, device.busy.merged());
            device.busy.fold(share / 2);
        }
        Some(index)
    }

    #[cold]
    fn learn(&mut self, process: &ProcessKey, work: &DeviceWork<'_>) -> Option<usize> {
        let key = process.device(work);
        if !self.by_key.contains_key(&key) && self.all.len() < MAX_DEVICES {
            let row = DeviceRow {
                api: work.api.to_owned(),
                index: work.device_index,
                name: work.device_name.to_owned(),
                uuid: work.device_uuid.to_owned(),
                process: process.title(),
                ..DeviceRow::default()
            };
            self.by_key.insert(key, self.all.len());
            self.all.push(Device { row, busy: IntervalUnion::default() });
        }
        let index = *self.by_key.get(&key)?;
        let known = self.by_user.touch(process.number, Vec::new);
        known.truncate(MAX_DEVICES);
        known.push((work.device_index, work.api.to_owned(), index));
        Some(index)
    }

    pub fn update_gaps(&mut self) {
        for (index, device) in self.all.iter_mut().enumerate() {
            self.gaps.update(index, device.busy.merged());
        }
    }

    #[inline]
    pub fn show(&mut self, activity: Activity) {
        self.gaps.show(activity, |process, device| {
            self.by_user.get(&process).is_some_and(|known| known.iter().any(|it| it.2 == device))
        });
    }

    /// The rows in their order, each with its index in [`Gaps`].
    pub fn rows(&mut self) -> Vec<(usize, DeviceRow)> {
        let row = |device: &mut Device| DeviceRow {
            busy_ns: device.busy.within((0, u64::MAX)),
            ..device.row.clone()
        };
        let mut rows: Vec<_> = self.all.iter_mut().map(row).enumerate().collect();
        rows.sort_by_cached_key(|(_, it)| (it.api.clone(), it.index, it.process.clone()));
        rows
    }
}
