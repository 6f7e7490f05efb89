//! Times that the program gives: ITT's own timestamps, and those of its clock domains.

use std::ffi::c_void;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use kernspan_probe::clock::monotonic_ns;

use super::registry::Registry;

/// `__itt_get_clock_info_fn`, which stores a frequency and the present reading.
pub(super) type Query = unsafe extern "C" fn(info: *mut [u64; 2], data: *mut c_void);

/// A pointer to an `__itt_clock_domain`, which may be another collector's.
#[repr(transparent)]
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Clock(usize);

/// It begins as `__itt_clock_domain` does.
#[repr(C)]
struct Known {
    frequency: AtomicU64,
    base: AtomicU64,
    query: Query,
    data: usize,
    reserved: [usize; 3],
    base_ns: AtomicU64,
    theirs: Option<Clock>,
}

static CLOCKS: Registry<Known> = Registry::new();

impl Known {
    fn handle(&self) -> Clock {
        self.theirs.unwrap_or(Clock(std::ptr::from_ref(self).expose_provenance()))
    }

    fn read(&self) {
        let mut info = [0; 2];
        // SAFETY: the program gave the function for this, with its argument.
        unsafe { (self.query)(&mut info, std::ptr::with_exposed_provenance_mut(self.data)) };
        self.base_ns.store(monotonic_ns(), Relaxed);
        self.frequency.store(info[0], Relaxed);
        self.base.store(info[1], Relaxed);
    }
}

impl Clock {
    pub const NONE: Self = Self(0);

    /// The monotonic time of a reading, or zero for now.
    pub fn ns(self, time: u64) -> u64 {
        let clock =
            (self != Self::NONE).then(|| CLOCKS.iter().rfind(|clock| clock.handle() == self));
        let Some(clock) = clock.flatten().filter(|_| time != NO_TIME) else { return 0 };
        let base = [clock.base.load(Relaxed), clock.base_ns.load(Relaxed)];
        along(base, [clock.frequency.load(Relaxed), 1_000_000_000], time)
    }
}

/// `__itt_timestamp_none`
const NO_TIME: u64 = u64::MAX;

/// Converts a clock reading to monotonic time, given one known pair and a rate of `ticks` in `ns`.
/// Returns zero for a time that is negative or in the future.
fn along([base, base_ns]: [u64; 2], [ticks, ns]: [u64; 2], time: u64) -> u64 {
    let since = i128::from(time.wrapping_sub(base) as i64) * i128::from(ns);
    let time_ns = since.checked_div(ticks.into()).map(|since| since + i128::from(base_ns));
    let time_ns = time_ns.and_then(|ns| u64::try_from(ns).ok());
    time_ns.filter(|ns| *ns <= monotonic_ns() + 1_000_000_000).unwrap_or(0)
}

pub(super) fn clock_domain_create(
    theirs: Option<Clock>,
    query: Option<Query>,
    data: *mut c_void,
) -> Clock {
    let known = query.and_then(|query| {
        let [frequency, base, base_ns] = [0; 3].map(AtomicU64::new);
        let data = data.expose_provenance();
        CLOCKS.push(Known { frequency, base, query, data, reserved: [0; 3], base_ns, theirs })
    });
    known.inspect(|known| known.read()).map(Known::handle).or(theirs).unwrap_or_default()
}

pub(super) fn clock_domain_reset() {
    CLOCKS.iter().for_each(Known::read);
}

/// The first and the latest timestamp of the collector behind ours, each with its monotonic time.
static THEIR_TIMESTAMPS: Mutex<Option<[[u64; 2]; 2]>> = Mutex::new(None);

pub(super) fn get_timestamp(theirs: Option<u64>) -> u64 {
    let now_ns = monotonic_ns();
    if let Some((time, mut known)) =
        theirs.and_then(|time| Some((time, THEIR_TIMESTAMPS.try_lock().ok()?)))
    {
        known.get_or_insert([[time, now_ns]; 2])[1] = [time, now_ns];
    }
    theirs.unwrap_or(now_ns)
}

/// The monotonic time of what [`get_timestamp`] gave, or zero for now.
pub(super) fn timestamp_ns(time: u64) -> u64 {
    let known = if super::chain::is_active() {
        THEIR_TIMESTAMPS.try_lock().ok().map(|known| *known)
    } else {
        Some(None)
    };
    match known.filter(|_| time != NO_TIME) {
        Some(Some([first, last])) => along(
            last,
            [last[0].wrapping_sub(first[0]).max(1), last[1].saturating_sub(first[1])],
            time,
        ),
        Some(None) => along([0, 0], [1, 1], time),
        None => 0,
    }
}
