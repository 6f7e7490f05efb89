//! When each device was busy.

use rustc_hash::FxHashMap;

use super::gaps::{Activity, Gaps};
use crate::DeviceRow;
use kernspan_model::intervals::{Interval, IntervalUnion};
use kernspan_model::{DeviceKey, DeviceWork, ProcessKey};

/// Later ones are not listed.
const MAX_DEVICES: usize = 4096;
/// Past this many pairs of a process and a device, they are learnt anew.
const MAX_USERS: usize = 50_000;

struct Device {
    row: DeviceRow,
    busy: IntervalUnion,
    first_start: u64,
}

pub(super) struct Devices {
    all: Vec<Device>,
    by_key: FxHashMap<DeviceKey, usize>,
    /// By process and index: the API and the device. OpenCL and Level Zero both count from zero.
    by_user: FxHashMap<(u32, u64), Vec<(String, usize)>>,
    users: rustc_hash::FxHashSet<(u32, usize)>,
    /// How many intervals all may hold together.
    capacity: usize,
    pub gaps: Gaps,
    /// Whether work came too far out of order to be compared with the rest.
    pub is_estimate: bool,
}

impl Devices {
    pub fn new(capacity: usize) -> Self {
        let (all, by_key, by_user, users, gaps) = Default::default();
        Self { all, by_key, by_user, users, capacity, gaps, is_estimate: false }
    }

    #[inline]
    pub fn add(&mut self, process: &ProcessKey, work: &DeviceWork<'_>, time: Interval) {
        let known = self.by_user.get(&(process.number, work.device_index));
        let known = known.and_then(|apis| apis.iter().find(|(api, _)| api == work.api));
        let Some(index) = known.map(|(_, index)| *index).or_else(|| self.learn(process, work))
        else {
            return self.is_estimate = true;
        };
        let share = (self.capacity / self.all.len()).max(64);
        let device = &mut self.all[index];
        device.row.operations += 1;
        device.first_start = device.first_start.min(time.0);
        self.is_estimate |= !device.busy.add(time);
        if device.busy.len() >= share {
            self.gaps.update(index, device.busy.merged());
            device.busy.fold(share / 2);
        }
    }

    #[cold]
    fn learn(&mut self, process: &ProcessKey, work: &DeviceWork<'_>) -> Option<usize> {
        let key = DeviceKey::of(process, work);
        if !self.by_key.contains_key(&key) && self.all.len() < MAX_DEVICES {
            let row = DeviceRow {
                api: work.api.to_owned(),
                index: work.device_index,
                name: work.device_name.to_owned(),
                uuid: work.device_uuid.to_owned(),
                process: process.title(),
                ..DeviceRow::default()
            };
            self.by_key.insert(key.clone(), self.all.len());
            self.all.push(Device { row, busy: IntervalUnion::default(), first_start: u64::MAX });
        }
        let index = *self.by_key.get(&key)?;
        if self.by_user.len() >= MAX_USERS {
            (self.by_user, self.users) = Default::default();
        }
        let apis = self.by_user.entry((process.number, work.device_index)).or_default();
        apis.push((work.api.to_owned(), index));
        self.users.insert((process.number, index));
        Some(index)
    }

    pub fn update_gaps(&mut self) {
        for (index, device) in self.all.iter_mut().enumerate() {
            self.gaps.update(index, device.busy.merged());
        }
    }

    #[inline]
    pub fn show(&mut self, activity: Activity) {
        self.gaps.show(activity, |process, device| self.users.contains(&(process, device)));
    }

    /// The rows in their order, each with its index in [`Gaps`].
    pub fn rows(&mut self) -> Vec<(usize, DeviceRow)> {
        let row = |device: &mut Device| DeviceRow {
            busy_ns: device.busy.within((device.first_start, u64::MAX)),
            ..device.row.clone()
        };
        let mut rows: Vec<_> = self.all.iter_mut().map(row).enumerate().collect();
        rows.sort_by_cached_key(|(_, it)| (it.api.clone(), it.index, it.process.clone()));
        rows
    }
}
