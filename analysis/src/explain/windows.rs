//! What [windows](kernspan_model::window) change in a comparison. Few requests have their kernels, those are
//! slowed by it, and what a window found holds for the slow steps around it too.

use kernspan_model::stall::StallKind;
use kernspan_model::window::OVERHEAD;
use kernspan_model::{hex, keys};

use super::activity::Finding;
use super::breakdown::{Breakdown, Timeline};
use super::causes::host::{HOST, MARKER};
use super::causes::kernel::LONGER;
use super::causes::stall;
use super::causes::step::{LONGER_STEP, TIMED_STEP};
use super::causes::unaccounted::UNACCOUNTED;
use super::node::Node;
use crate::survey::{FoundKernel, SlowKernels};
use crate::text::duration;

/// What a window found holds for so long, if steps are slow by a like amount: at most so many times more.
const HOLDS_NS: u64 = 3_600_000_000_000;
const ALIKE: f64 = 4.0;
const RECORDING: &str = "recording kernels";

/// How device work is seen.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Detail {
    /// Without what windows recorded, so that all requests are alike.
    Steps,
    /// With the kernels of windows, in place of their steps.
    Kernels,
}

impl Detail {
    pub fn shows(self, node: &Node) -> bool {
        !node.is_in_window || node.is_step() == (self == Self::Steps)
    }
}

/// Whether a window recorded all the device work among these spans.
pub(super) fn has_all_kernels(nodes: &[&Node]) -> bool {
    nodes.iter().any(|it| it.is_in_window)
        && nodes.iter().all(|it| it.is_in_window || !it.is_step())
}

/// Moves time from slow steps to the kernel that makes them so. A timed marker that waits for its own
/// work seems to have spent that time on the host.
pub(super) fn name_kernels(
    SlowKernels(all): &SlowKernels,
    findings: &mut Vec<Finding>,
    timeline: &Timeline<'_>,
) {
    let mut named = Vec::new();
    for finding in findings.iter_mut().filter(|_| !all.is_empty()) {
        let step = match &finding.keys[..] {
            [key] if key.is(&TIMED_STEP) => key.name.to_string(),
            [key] if key.is(&MARKER) => format!("{}{}", key.name, keys::STEP_SUFFIX),
            _ => continue,
        };
        let steps = timeline.spans.iter().map(|(node, _)| *node).filter(|it| it.name == step);
        let tells_of = |found: &FoundKernel, node: &Node| {
            (found.process, &*found.slow.step) == (node.process, &*step)
                && node.end.checked_sub(found.slow.since).is_some_and(|ns| ns < HOLDS_NS)
        };
        let count = |found: &FoundKernel| steps.clone().filter(|it| tells_of(found, it)).count();
        let latest = all.iter().filter(|it| count(it) > 0).max_by_key(|it| it.slow.since);
        let Some(found @ FoundKernel { slow, trace, .. }) = latest else { continue };
        let most = count(found) as f64 * slow.extra_ns() as f64;
        if most <= ALIKE * finding.extra {
            // The window's steps are a sample, and this request's may be a little slower.
            let extra = if finding.extra <= 1.25 * most { finding.extra } else { most };
            let [ns, typical_ns] = [slow.ns, slow.typical_ns].map(duration);
            let detail = format!(
                "inferred from a window, trace {}: in each {step} it took {ns}, typically {typical_ns}",
                hex(*trace)
            );
            finding.extra -= extra;
            let keys = finding.keys.clone();
            named.push(Finding { keys, ..Finding::new(LONGER, &*slow.kernel, extra, detail) });
        }
    }
    findings.append(&mut named);
}

/// Recording kernels slows a request, which its spans cannot tell from the program being slow. So as much of
/// that kind of extra time as a window may cost is put down to the window.
pub(super) fn take_overhead(findings: &mut Vec<Finding>, request: &Breakdown, extra: f64) {
    let is_open_to_doubt = |it: &&mut Finding| [LONGER_STEP, HOST, UNACCOUNTED].contains(&it.kind);
    let share = request.in_window_ns as f64 / request.duration.max(1) as f64;
    let most = OVERHEAD * share * (request.duration as f64 - extra).max(0.0);
    let all: f64 = findings.iter_mut().filter(is_open_to_doubt).map(|it| it.extra.max(0.0)).sum();
    let taken = most.min(all);
    if taken > 0.0 {
        findings.iter_mut().filter(is_open_to_doubt).for_each(|it| it.extra *= 1.0 - taken / all);
        let detail = format!(
            "a window was open for {}, which may cost that much",
            duration(request.in_window_ns)
        );
        findings.push(Finding::new(stall::kind(StallKind::Profiler, ""), RECORDING, taken, detail));
    }
}
