//! Where a closure's time goes, as tables and as data.
//!
//! ```
//! kernspan::domain!(OPS = "demo::op");
//!
//! let (sum, report) = kernspan::profile(|| {
//!     let _op = kernspan::task!(OPS, "sum");
//!     (1..=100).sum::<u32>()
//! });
//! println!("{report}");
//! # #[cfg(target_os = "linux")]
//! assert_eq!((sum, report.markers[0].times.calls), (5050, 1));
//! ```

#[cfg_attr(not(target_os = "linux"), path = "unsupported.rs")]
mod recording;

use std::time::{Duration, Instant};

use kernspan_analysis::Durations;
pub use kernspan_analysis::{
    CallRow, ClassRow, DeviceRow, Gap, IdleTime, MarkerRow, OperationRow, RankRow, Report,
    StallRow, Times,
};

use recording::Recording;

/// Runs `work`, waits for the devices, and returns its result with a report of all that the process's
/// threads recorded meanwhile.
///
/// It needs no session and disturbs none, also under `kernspan run`. Under VTune, unitrace or Nsight
/// it limits that tool to `work` instead; see [`Options::external`]. If nothing can be recorded,
/// `work` still runs, and the report is incomplete and says why.
pub fn profile<R>(work: impl FnOnce() -> R) -> (R, Report) {
    Options::new().profile(work)
}

/// Like [`profile()`], but warms `work` up and then repeats it for a second. It returns the last result,
/// and [`Report::per_call`] has the spread of the calls' times, each with its wait for the devices.
pub fn bench_profile<R>(work: impl FnMut() -> R) -> (R, Report) {
    Options::new().bench_profile(work)
}

/// The settings of [`profile()`] and [`bench_profile`].
///
/// ```
/// let options = kernspan::profile::Options::new().warm_up(2).calls(10);
/// let (_, report) = options.bench_profile(|| (1..=100).sum::<u32>());
/// assert_eq!(report.per_call.map(|times| times.calls), Some(10));
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing runs until `profile` or `bench_profile` is called"]
pub struct Options {
    external: Option<bool>,
    raw: bool,
    warm_up: u64,
    calls: u64,
    duration: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self::new()
    }
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self { external: None, raw: false, warm_up: 1, calls: 3, duration: Duration::from_secs(1) }
    }

    /// Whether to leave the recording to another tool, and only switch that on before the closure and
    /// off after it, through ITT and the CUDA profiler API. The report then has only the closure's own
    /// times. The default is true under VTune, unitrace and Nsight.
    pub fn external(self, external: bool) -> Self {
        Self { external: Some(external), ..self }
    }

    /// Whether to show the calls that poll a device.
    pub fn raw(self, raw: bool) -> Self {
        Self { raw, ..self }
    }

    /// How many calls `bench_profile` makes before it measures. The default is one.
    pub fn warm_up(self, calls: u64) -> Self {
        Self { warm_up: calls, ..self }
    }

    /// Has `bench_profile` measure so many calls, and at least one.
    pub fn calls(self, calls: u64) -> Self {
        Self { calls, duration: Duration::ZERO, ..self }
    }

    /// Has `bench_profile` measure for so long, and at least three calls.
    pub fn duration(self, duration: Duration) -> Self {
        Self { duration, calls: Self::new().calls, ..self }
    }

    /// See [`profile()`].
    pub fn profile<R>(self, work: impl FnOnce() -> R) -> (R, Report) {
        let measurement = self.prepare().begin();
        (work(), measurement.end())
    }

    /// See [`bench_profile`].
    pub fn bench_profile<R>(self, mut work: impl FnMut() -> R) -> (R, Report) {
        // First, so that the collectors warm up too.
        let (calls, duration, warm_up) = (self.calls, self.duration, self.warm_up);
        let measurement = self.prepare();
        (0..warm_up).for_each(|_| drop(std::hint::black_box(work())));
        let mut durations = Durations::default();
        let measurement = measurement.begin();
        let result = loop {
            let call_began = Instant::now();
            let result = std::hint::black_box(work());
            measurement.recording.wait_for_devices();
            durations.add(call_began.elapsed().as_nanos() as u64);
            if durations.count() >= calls && measurement.began.elapsed() >= duration {
                break result;
            }
        };
        let mut report = measurement.report();
        report.per_call = Some(durations.times());
        (result, report)
    }

    /// The first step of [`profile`](Self::profile), for Python's `with`. Only this one changes the
    /// environment, and only the others wait.
    #[doc(hidden)]
    pub fn prepare(self) -> Measurement {
        Measurement {
            recording: Recording::prepare(self.external),
            began: Instant::now(),
            raw: self.raw,
        }
    }
}

/// A profile that is being taken.
#[doc(hidden)]
pub struct Measurement {
    recording: Recording,
    began: Instant,
    raw: bool,
}

impl Measurement {
    /// Waits for the devices, and starts the clock.
    pub fn begin(mut self) -> Self {
        self.recording.begin();
        self.began = Instant::now();
        self
    }

    /// Waits for the devices, and reports.
    pub fn end(self) -> Report {
        self.recording.wait_for_devices();
        self.report()
    }

    fn report(self) -> Report {
        let wall = self.began.elapsed();
        let mut report = self.recording.end(self.raw);
        report.wall_ns = wall.as_nanos() as u64;
        report
    }
}
