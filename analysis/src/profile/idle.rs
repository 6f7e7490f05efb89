//! Divides all of a device's idle time among its reasons.
//!
//! It lists when each device was busy, and what the processes that use it were doing. When the lists are
//! full, it settles the earlier half of the time, and forgets that.

use kernspan_model::intervals::Interval;
use rustc_hash::FxHashMap;

use crate::IdleTime;

/// A thread with no markers that makes no call for so long has no work.
pub(super) const PAUSE_NS: u64 = 1_000_000;
const MAX_LAUNCHERS: usize = 64;

/// Intervals in any order. One that meets the last is joined with it, as a parent is with its children.
#[derive(Clone, Default)]
pub(super) struct Times(Vec<Interval>);

impl Times {
    #[inline]
    pub fn add(&mut self, (mut start, mut end): Interval) {
        while let Some(last) = self.0.pop_if(|last| last.0 <= end && start <= last.1) {
            (start, end) = (start.min(last.0), end.max(last.1));
        }
        self.0.push((start, end));
    }

    /// In order and apart.
    fn union(all: impl IntoIterator<Item = Interval>) -> Self {
        let (mut all, mut union) = (Vec::from_iter(all), Self::default());
        all.sort_by_key(|time| time.0);
        all.into_iter().for_each(|time| union.add(time));
        union
    }

    /// Takes out what `cover` covers, and gives that. Both are in order and apart.
    fn take(&mut self, Self(cover): &Self) -> Self {
        let (mut taken, mut left, mut cover) = (Vec::new(), Vec::new(), &cover[..]);
        for &(mut start, end) in &self.0 {
            cover = &cover[cover.iter().take_while(|it| it.1 <= start).count()..];
            for part in cover.iter().take_while(|it| it.0 < end) {
                left.extend((start < part.0).then_some((start, part.0)));
                taken.push((part.0.max(start), part.1.min(end)));
                start = part.1;
            }
            left.extend((start < end).then_some((start, end)));
        }
        self.0 = left;
        Self(taken)
    }

    fn total(&self) -> u64 {
        self.0.iter().map(|(start, end)| end - start).sum()
    }
}

/// What one process was doing.
#[derive(Clone, Default)]
pub(super) struct Host {
    /// When any of its markers was open.
    pub working: Times,
    /// Its calls that waited for a device.
    pub waits: Vec<Interval>,
    /// With their threads.
    pub stalls: Vec<(Interval, u32)>,
    /// The threads that launch work, if calls are recorded.
    launchers: Vec<u32>,
}

impl Host {
    #[inline]
    pub fn note_launcher(&mut self, thread: u32) {
        if !self.launchers.contains(&thread) && self.launchers.len() < MAX_LAUNCHERS {
            self.launchers.push(thread);
        }
    }

    fn len(&self) -> usize {
        self.working.0.len() + self.waits.len() + self.stalls.len()
    }

    fn stalls_of_launchers(&self) -> impl Iterator<Item = Interval> {
        let launches = |thread| self.launchers.is_empty() || self.launchers.contains(thread);
        self.stalls.iter().filter(move |(_, thread)| launches(thread)).map(|(time, _)| *time)
    }
}

#[derive(Clone, Default)]
struct Device {
    busy: Times,
    /// From each operation's launch to its start.
    queued: Times,
    users: Vec<u32>,
    /// All but [`IdleTime::no_work_ns`], up to [`Idle::settled`].
    sums: IdleTime,
}

#[derive(Default)]
pub(super) struct Idle {
    /// That of the spans that are being added. It is not in `hosts` meanwhile.
    pub host: Host,
    process: u32,
    hosts: FxHashMap<u32, Host>,
    /// By their indices in [`Devices`](super::devices::Devices).
    devices: Vec<Device>,
    /// How many intervals are in `hosts` and `devices`.
    held: usize,
    capacity: usize,
    settled: u64,
}

impl Idle {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, ..Self::default() }
    }

    /// Spans of `process` follow.
    pub fn turn_to(&mut self, process: u32) {
        if self.held + self.host.len() > self.capacity {
            self.settle_half();
        }
        if process != self.process {
            let next = self.hosts.remove(&process).unwrap_or_default();
            self.held = self.held + self.host.len() - next.len();
            self.hosts.insert(self.process, std::mem::replace(&mut self.host, next));
            self.process = process;
        }
    }

    #[inline]
    pub fn add_work(&mut self, device: usize, launch: u64, time: Interval) {
        if self.devices.len() <= device {
            self.devices.resize_with(device + 1, Device::default);
        }
        let Device { busy, queued, users, .. } = &mut self.devices[device];
        if users.last() != Some(&self.process) {
            users.retain(|user| *user != self.process);
            users.push(self.process);
        }
        self.held -= busy.0.len() + queued.0.len();
        busy.add(time);
        queued.add((launch, time.0));
        self.held += busy.0.len() + queued.0.len();
    }

    /// The reasons for a device's `idle_ns`, which lie within `wall`.
    pub fn of(&self, device: usize, wall: Interval, idle_ns: u64) -> Option<IdleTime> {
        let mut sums = self.sums(self.devices.get(device)?, (self.settled.max(wall.0), wall.1));
        let mut left = idle_ns;
        // Work that came after its time was settled has filled some of what was counted.
        for part in
            [&mut sums.starting_ns, &mut sums.stall_ns, &mut sums.sync_ns, &mut sums.launching_ns]
        {
            *part = left.min(*part);
            left -= *part;
        }
        Some(IdleTime { no_work_ns: left, ..sums })
    }

    fn sums(&self, device: &Device, time: Interval) -> IdleTime {
        let host =
            |user| if user == &self.process { Some(&self.host) } else { self.hosts.get(user) };
        let hosts = || device.users.iter().filter_map(host);
        let mut gaps = Times(Vec::from_iter((time.0 < time.1).then_some(time)));
        gaps.take(&Times::union(device.busy.0.iter().copied()));
        // A host that had not waited would have been ahead by as long as it waited.
        let lost_lead = |&(start, end): &Interval| {
            let gap =
                gaps.0.get(gaps.0.partition_point(|gap| gap.1 < end)).filter(|gap| gap.0 <= end);
            (start, gap.map_or(end, |gap| gap.1.min(end.saturating_add(end - start))))
        };
        let waits = Times::union(hosts().flat_map(|it| &it.waits).map(lost_lead));

        let mut sums = device.sums;
        sums.starting_ns += gaps.take(&Times::union(device.queued.0.iter().copied())).total();
        let mut with_work = gaps.take(&Times::union(hosts().flat_map(|it| &it.working.0).copied()));
        sums.stall_ns +=
            with_work.take(&Times::union(hosts().flat_map(Host::stalls_of_launchers))).total();
        sums.sync_ns += with_work.take(&waits).total();
        sums.launching_ns += with_work.total();
        sums
    }

    #[cold]
    fn settle_half(&mut self) {
        let hosts = self.hosts.values().chain([&self.host]).flat_map(|host| {
            host.working.0.iter().chain(&host.waits).chain(host.stalls.iter().map(|it| &it.0))
        });
        let devices = self.devices.iter().flat_map(|it| it.busy.0.iter().chain(&it.queued.0));
        let mut ends = Vec::from_iter(hosts.chain(devices).map(|time| time.1));
        let middle = ends.len() / 2;
        let until = self.settled.max(*ends.select_nth_unstable(middle).1);
        for index in 0..self.devices.len() {
            self.devices[index].sums = self.sums(&self.devices[index], (self.settled, until));
        }
        self.settled = until;

        for Host { working, waits, stalls, .. } in self.hosts.values_mut().chain([&mut self.host]) {
            [&mut working.0, waits].into_iter().for_each(|times| times.retain(|it| it.1 > until));
            stalls.retain(|(time, _)| time.1 > until);
        }
        self.hosts.retain(|_, host| host.len() > 0);
        self.held = self.hosts.values().map(Host::len).sum();
        for Device { busy, queued, users, .. } in &mut self.devices {
            [&mut *busy, &mut *queued]
                .into_iter()
                .for_each(|times| times.0.retain(|it| it.1 > until));
            users.retain(|user| *user == self.process || self.hosts.contains_key(user));
            self.held += busy.0.len() + queued.0.len();
        }
    }
}
