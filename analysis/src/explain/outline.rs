//! Compares by phases and their sums, when the request or all of the others have been folded.

use kernspan_model::{Text, keys};
use rustc_hash::FxHashMap;

use super::activity::{Finding, Key, Measure, against};
use super::breakdown::{Breakdown, Phase};
use super::causes::copy::COPIES;
use super::causes::host::HOST;
use super::causes::kernel::{LONGER, MORE_KERNELS};
use super::causes::queue::WAITING;
use super::causes::step::TIMED_STEP;
use super::causes::unaccounted::{UNACCOUNTED, UNKNOWN};
use super::typical::Typical;
use crate::text::{bytes, count, duration};

pub(super) fn findings(request: &Breakdown, typical: &Typical) -> Vec<Finding> {
    let (none, longest) = (Phase::default(), Longest::of(request));
    let (mut findings, mut on_host) = (Vec::new(), Vec::new());
    // A phase may wait for the work of an earlier one.
    let mut awaited_later = 0.0;
    for (name, own) in &request.phases {
        let usual = typical.phases.get(name).unwrap_or(&none);
        // A folded member has no sums of its steps.
        let is_known = !own.is_step || usual.device_ns > 0.0;
        let device = (own.device_ns - usual.device_ns).max(0.0) * f64::from(is_known);
        let device = device.min(most_on_device(request, name));
        let wall = (own.wall - usual.wall).max(0.0);
        findings.push(on_device(&longest, name, [own, usual], device));
        awaited_later += (device - wall).max(0.0);
        on_host.push((name, [own, usual], (wall - device).max(0.0)));
    }
    let all: f64 = on_host.iter().map(|(_, _, extra)| extra).sum();
    let factor = (1.0 - awaited_later / all.max(1.0)).max(0.0);
    let rest = on_host.into_iter();
    findings.extend(
        rest.map(|(name, phases, extra)| off_device(&longest, name, phases, extra * factor)),
    );
    findings
}

/// The sums count a timed step's time also while the device waited for the host to launch it.
fn most_on_device(request: &Breakdown, phase: &Text) -> f64 {
    let entries = || request.entries.iter().filter(|((its, _), _)| its == phase);
    let has_steps = entries().any(|((_, key), _)| key.is(&TIMED_STEP));
    let on_device = entries().filter(|((_, key), _)| key.activity.measure != Measure::WallTime);
    if has_steps { on_device.map(|(_, entry)| entry.total).sum() } else { f64::MAX }
}

/// The longest thing that a request with detail did in each phase, on the device and off it.
struct Longest<'a>(FxHashMap<(&'a str, bool), (&'a Key, f64)>);

impl<'a> Longest<'a> {
    fn of(request: &'a Breakdown) -> Self {
        let mut longest = FxHashMap::default();
        for ((phase, key), entry) in &request.entries {
            let place = (&**phase, key.activity.measure != Measure::WallTime);
            let known = longest.entry(place).or_insert((key, entry.on_path));
            if entry.on_path >= known.1 {
                *known = (key, entry.on_path);
            }
        }
        Self(longest)
    }

    /// `None` unless it is long enough to be most of `extra`.
    fn get(&self, phase: &'a str, extra: f64, is_on_device: bool) -> Option<&'a Key> {
        let (key, ns) = self.0.get(&(phase, is_on_device))?;
        (*ns >= extra / 2.0).then_some(key)
    }
}

fn on_device(longest: &Longest<'_>, phase: &Text, phases: [&Phase; 2], extra: f64) -> Finding {
    let [own, usual] = phases;
    let longest = longest.get(phase, extra, true);
    let is_copy =
        longest.map_or(own.bytes > 2.0 * usual.bytes, |key| key.activity.measure == Measure::Bytes);
    let (kind, evidence) = if is_copy {
        (COPIES, format!("copied {}", against(own.bytes, usual.bytes, bytes)))
    } else if own.kernels > 0.0
        && (own.kernels - usual.kernels) * usual.device_ns >= extra / 2.0 * usual.kernels
    {
        (MORE_KERNELS, format!("kernels: {}", against(own.kernels, usual.kernels, count)))
    } else {
        (LONGER, format!("device time {}", against(own.device_ns, usual.device_ns, duration)))
    };
    let newcomer = own.top_kernels.first().filter(|it| !usual.top_kernels.contains(it) && !is_copy);
    let name = longest.map(|key| &key.name).or(newcomer).unwrap_or(phase);
    let finding = Finding::new(kind, &**name, extra, format!("in {phase}, {evidence}"));
    Finding { keys: Vec::from_iter(longest.cloned()), ..finding }
}

fn off_device(
    longest: &Longest<'_>,
    phase: &Text,
    [own, usual]: [&Phase; 2],
    extra: f64,
) -> Finding {
    let detail = format!("{phase} took {}", against(own.wall, usual.wall, duration));
    let key =
        longest.get(phase, extra, false).cloned().unwrap_or(Key::new(&UNKNOWN, phase.clone()));
    let finding = (key.activity.finding)(&key, extra, detail);
    if finding.kind != UNACCOUNTED {
        return finding;
    }
    // With no device work and no steps, nothing but the host can have taken the time.
    let is_host = own.device_ns + usual.device_ns == 0.0 && !own.is_step && own.has_folded;
    let kind = if phase == keys::QUEUE {
        WAITING
    } else if is_host {
        HOST
    } else {
        UNACCOUNTED
    };
    Finding { kind, name: phase.to_string(), ..finding }
}
