//! A profile as data. The SDK exports these types, and `--json` prints them, so their names last.

use serde::{Deserialize, Serialize};

/// Where the time went. It prints as tables, 100 columns wide unless a width is given: `{report:80}`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Report {
    /// From the first start to the last end, or the time that a profiled closure took.
    pub wall_ns: u64,
    /// How many spans went into it.
    pub spans: u64,
    /// Whether records are missing, so that times are too low and a gap need not be idle.
    pub incomplete: bool,
    /// What is missing, and what else to know when reading it.
    pub notes: Vec<String>,
    /// The time of each call of the closure, from `bench_profile`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub per_call: Option<Times>,
    /// Markers, the domain with the most time first, and so within each.
    pub markers: Vec<MarkerRow>,
    /// Calls of vendors' APIs, the most time first.
    pub api_calls: Vec<CallRow>,
    /// How many polls are left out of `api_calls`.
    pub hidden_polls: u64,
    /// The devices that did work.
    pub devices: Vec<DeviceRow>,
    /// Kernels, copies, fills and graphs, the most time first.
    pub operations: Vec<OperationRow>,
    /// The same by class, the most time first, less graphs and steps.
    pub kernel_classes: Vec<ClassRow>,
    /// The ranks of each communicator.
    pub ranks: Vec<RankRow>,
    /// The longest times between two operations of a device, the longest first.
    pub idle_gaps: Vec<Gap>,
    /// Stalls of the host, the most time first.
    pub stalls: Vec<StallRow>,
}

impl Report {
    /// Marks it as incomplete, for this reason.
    #[doc(hidden)]
    pub fn note_loss(&mut self, reason: impl Into<String>) {
        self.incomplete = true;
        self.notes.insert(0, reason.into());
    }
}

/// How often something ran, and for how long. Past 256 calls, percentiles are within 0.8%.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Times {
    /// How often.
    pub calls: u64,
    /// The sum over all calls, also where they overlap.
    pub total_ns: u64,
    /// The shortest.
    pub min_ns: u64,
    /// The median.
    pub p50_ns: u64,
    /// The 99th percentile.
    pub p99_ns: u64,
    /// The longest.
    pub max_ns: u64,
}

/// The markers of one name in one domain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MarkerRow {
    /// Their domain.
    pub domain: String,
    /// Their name.
    pub name: String,
    /// Their durations.
    #[serde(flatten)]
    pub times: Times,
    /// Their time during which no child marker was open.
    pub self_ns: u64,
    /// The sum of the device work that they and their descendants launched.
    pub device_ns: u64,
}

/// The calls of one function of a vendor's API.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CallRow {
    /// The function.
    pub name: String,
    /// `launch`, `wait`, `poll` or `other`.
    pub kind: String,
    /// Their durations.
    #[serde(flatten)]
    pub times: Times,
}

/// One device. Processes that share it are counted together.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DeviceRow {
    /// `cuda`, `level_zero` or `opencl`.
    pub api: String,
    /// Its index in the first process that used it.
    pub index: u64,
    /// Its model, if known.
    pub name: String,
    /// Its UUID, if known.
    pub uuid: String,
    /// The first process that used it.
    pub process: String,
    /// How many operations it ran.
    pub operations: u64,
    /// The time during which it ran at least one.
    pub busy_ns: u64,
    /// Why it ran none in the rest of the time. `None` in an incomplete report.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub idle: Option<IdleTime>,
}

/// A device's idle time, by its reasons.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct IdleTime {
    /// The host was at work, and had yet to launch the next operation.
    pub launching_ns: u64,
    /// The host had waited for the device, and so had launched nothing ahead.
    pub sync_ns: u64,
    /// A thread that launches work was stalled.
    pub stall_ns: u64,
    /// Work had been launched, and had yet to start.
    pub starting_ns: u64,
    /// No marker was open in any process that uses the device.
    pub no_work_ns: u64,
}

/// The kernels and copies of one class.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ClassRow {
    /// `matrix`, `attention`, `elementwise`, `collective`, `copy` or `other`.
    pub class: String,
    /// How many ran.
    pub calls: u64,
    /// For how long.
    pub total_ns: u64,
}

/// One rank's part in the collectives of a communicator.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RankRow {
    /// The communicator's id.
    pub communicator: String,
    /// The rank.
    pub rank: u64,
    /// Its process.
    pub process: String,
    /// How many collectives were matched with those of all other ranks.
    pub collectives: u64,
    /// At how many of them it arrived last.
    pub last: u64,
    /// The sum of the times by which it arrived after the first rank.
    pub late_ns: u64,
    /// The longest of those.
    pub max_late_ns: u64,
    /// For how long it waited for the last rank.
    pub wait_ns: u64,
    /// The rest of its time in them.
    pub transfer_ns: u64,
}

/// The device operations of one name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct OperationRow {
    /// `kernel`, `copy`, `fill` or `graph`.
    pub op: String,
    /// The kernel's name, `copy H2D` and the like.
    pub name: String,
    /// Such as `add`, where kernels of one name do several things. Otherwise it is empty.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub operation: String,
    /// Their durations.
    #[serde(flatten)]
    pub times: Times,
    /// The bytes copied or filled, or zero.
    pub bytes: u64,
    /// Those bytes over the total time.
    pub bytes_per_second: u64,
}

/// A time between two operations of a device.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Gap {
    /// An index into [`Report::devices`].
    pub device: usize,
    /// When it began, from the start of the profile.
    pub start_ns: u64,
    /// Its length.
    pub duration_ns: u64,
    /// The innermost marker or API call that filled half of it, or else the one that filled most.
    pub host: Option<String>,
    /// How much of it that one filled.
    pub host_ns: u64,
}

/// The stalls of the host that have one kind and reason.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StallRow {
    /// `gc`, `compile`, `event_loop`, `gil`, `cpu_wait`, `page_faults` or `blocked`.
    pub kind: String,
    /// Such as `generation 2` or `socket`.
    pub reason: String,
    /// How many there were. One that delayed several spans counts once.
    pub count: u64,
    /// The time that they took.
    pub total_ns: u64,
    /// The longest. Short ones that were recorded as a sum count with their mean.
    pub max_ns: u64,
    /// How many spans they were recorded under.
    pub delayed_spans: u64,
    /// How many traces those are in: requests, and batch steps.
    pub delayed_traces: u64,
}
