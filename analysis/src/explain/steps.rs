//! Goes on from a request into the batch step that made it slow.

use kernspan_model::from_hex;
use rustc_hash::FxHashMap;

use super::explanation::{Cause, Explanation};
use super::requests::explain_all;
use super::search::{Matches, keep_longest};
use super::source::Source;
use crate::survey::Survey;

/// Where a request's first cause is a batch step that was unusual, gives it that step's causes.
pub(super) fn go_into_steps(
    requests: &mut [&mut Explanation],
    source: &mut dyn Source,
) -> Result<(), String> {
    let step_of = |request: &Explanation| {
        from_hex(request.causes.first().filter(|it| it.is_in_step)?.trace_id.as_deref()?)
    };
    let mut steps =
        Matches::from_iter(requests.iter().filter_map(|it| step_of(it)).map(|id| (id, None)));
    if steps.is_empty() {
        return Ok(());
    }
    let mut survey = Survey::default();
    let mut offer = |judged: &_, baseline: &_| keep_longest(&mut steps, judged, baseline);
    source.spans(&|_, _| true, &mut |process, span| survey.add(process, span, &mut offer))?;
    survey.finish(offer);
    let unusual = Vec::from_iter(steps.values().flatten().filter(|it| it.judged.is_unusual()));
    if unusual.is_empty() {
        return Ok(());
    }
    let explained = explain_all(source, &survey, &unusual)?;
    let explained = FxHashMap::from_iter(explained.iter().map(|(key, step)| (key.0, step)));
    for request in requests {
        if let Some(step) = step_of(request).and_then(|trace| explained.get(&trace)) {
            take_causes_of_step(request, (*step).clone());
        }
    }
    Ok(())
}

/// The first cause is that the request's steps took longer, and the longest of them knows why.
fn take_causes_of_step(request: &mut Explanation, step: Explanation) {
    let steps = request.causes[0].clone();
    let share = (steps.extra_ns as f64 / step.extra_ns.max(1) as f64).min(1.0);
    let place = step.trace_id.unwrap_or_default();
    for cause in step.causes {
        let extra_ns = ((cause.extra_ns as f64 * share) as u64).min(request.causes[0].extra_ns);
        request.causes[0].extra_ns -= extra_ns;
        let within = |at: u64| {
            let time = step.start_unix_ns.saturating_add(at);
            time.saturating_sub(request.start_unix_ns).min(request.duration_ns)
        };
        let times = cause.times.iter().map(|time| (within(time.0), within(time.1)));
        let times = Vec::from_iter(times.filter(|time| time.0 < time.1));
        request.causes.push(Cause {
            extra_ns,
            evidence: format!("in its step {place}: {}", cause.evidence),
            trace_id: cause.trace_id.or(steps.trace_id.clone()),
            step_id: steps.trace_id.clone(),
            times: if times.is_empty() { steps.times.clone() } else { times },
            ..cause
        });
    }
    request.causes.sort_by_key(|cause| !cause.extra_ns);
    // What is left of the first may be no more than rounding.
    let rest = request.causes.pop_if(|cause| cause.extra_ns < 100).map_or(0, |it| it.extra_ns);
    request.causes.iter_mut().take(1).for_each(|first| first.extra_ns += rest);
}
