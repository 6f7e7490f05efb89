//! Divides all of a device's idle time among its reasons.
//!
//! It lists when each device was busy, and what the processes that use it were doing. When the lists are
//! full, it settles the earlier half of the time, and forgets that.

use kernspan_model::intervals::{Interval, merge};
use rustc_hash::FxHashMap;

use crate::IdleTime;

const MAX_LAUNCHERS: usize = 64;
const MAX_UNCLAIMED: usize = 4096;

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
        let mut all = Vec::from_iter(all);
        merge(&mut all);
        Self(all)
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

    /// They must be in order and apart.
    fn covers(&self, (start, end): Interval) -> bool {
        self.0.get(self.0.partition_point(|it| it.1 < end)).is_some_and(|it| it.0 <= start)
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
    settled: Settled,
}

/// The part of a device's time whose intervals are forgotten.
#[derive(Clone, Default)]
struct Settled {
    until: u64,
    /// All but [`IdleTime::no_work_ns`].
    sums: IdleTime,
    /// Periods, and their time with no work. A long marker, which is written at its end, may yet cover one.
    unclaimed: Vec<(Interval, u64)>,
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
        let device = self.devices.get(device)?;
        let mut sums = self.settle(device, (device.settled.until.max(wall.0), wall.1)).sums;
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

    /// What is settled of `device` with `time` added.
    fn settle(&self, device: &Device, time: Interval) -> Settled {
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
        let working = Times::union(hosts().flat_map(|it| &it.working.0).copied());

        let Settled { mut sums, mut unclaimed, .. } = device.settled.clone();
        for (_, ns) in unclaimed.extract_if(.., |(time, _)| working.covers(*time)) {
            sums.launching_ns += ns;
        }
        sums.starting_ns += gaps.take(&Times::union(device.queued.0.iter().copied())).total();
        let mut with_work = gaps.take(&working);
        sums.stall_ns +=
            with_work.take(&Times::union(hosts().flat_map(Host::stalls_of_launchers))).total();
        sums.sync_ns += with_work.take(&waits).total();
        sums.launching_ns += with_work.total();

        // The first gap goes back to the beginning of time.
        gaps.0.retain(|gap| gap.0 > 0);
        let hull = gaps.0.first().zip(gaps.0.last()).map(|(first, last)| (first.0, last.1));
        unclaimed.extend(hull.map(|hull| (hull, gaps.total())));
        unclaimed.drain(..unclaimed.len().saturating_sub(MAX_UNCLAIMED));
        Settled { until: time.1, sums, unclaimed }
    }

    /// Each goes by its own times, since the files of several hosts are read one after another.
    #[cold]
    fn settle_half(&mut self) {
        let least = self.capacity / (4 * (self.hosts.len() + 1 + self.devices.len()));
        let middle = |times: &mut dyn Iterator<Item = &Interval>| {
            let mut ends = Vec::from_iter(times.map(|time| time.1));
            let middle = ends.len() / 2;
            if ends.len() > least { *ends.select_nth_unstable(middle).1 } else { 0 }
        };
        let hosts = self.hosts.iter().chain([(&self.process, &self.host)]);
        let untils = FxHashMap::from_iter(hosts.map(|(process, it)| {
            let stalls = it.stalls.iter().map(|(time, _)| time);
            (*process, middle(&mut it.working.0.iter().chain(&it.waits).chain(stalls)))
        }));
        for index in 0..self.devices.len() {
            let device @ Device { busy, queued, users, settled } = &self.devices[index];
            let own = middle(&mut busy.0.iter().chain(&queued.0)).max(settled.until);
            let until =
                users.iter().filter_map(|user| untils.get(user).copied()).fold(own, u64::max);
            self.devices[index].settled = self.settle(device, (settled.until, until));
        }

        let hosts = self.hosts.iter_mut().map(|(process, host)| (*process, host));
        for (process, host) in hosts.chain([(self.process, &mut self.host)]) {
            let (Host { working, waits, stalls, .. }, until) = (host, untils[&process]);
            [&mut working.0, waits].into_iter().for_each(|times| times.retain(|it| it.1 > until));
            stalls.retain(|(time, _)| time.1 > until);
        }
        self.hosts.retain(|_, host| host.len() > 0);
        self.held = self.hosts.values().map(Host::len).sum();
        for Device { busy, queued, users, settled } in &mut self.devices {
            [&mut *busy, &mut *queued]
                .into_iter()
                .for_each(|times| times.0.retain(|it| it.1 > settled.until));
            users.retain(|user| *user == self.process || self.hosts.contains_key(user));
            self.held += busy.0.len() + queued.0.len();
        }
    }
}
