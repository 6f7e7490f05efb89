//! What a card's own counters say of device work that was slow or late.

use kernspan_model::card::THROTTLE_REASONS;

use super::activity::Finding;
use super::breakdown::{Breakdown, Timeline};
use super::causes::card::{GPU_CLOCK, UNTRACED, UNTRACED_PROCESS};
use super::causes::kernel::LONGER;
use super::causes::queue::{UNKNOWN_WORK, is_larger};
use super::causes::step::LONGER_STEP;
use super::typical::Typical;
use crate::survey::{CardState, Cards, Untraced};

/// A clock that is less below the usual one explains nothing.
const LEAST_SLOWDOWN: f64 = 0.03;
/// The clock swings between its samples, so work may lose more than they show.
const MARGIN: f64 = 1.5;

/// The card that did most of a request's work, from its first launch to its last end.
pub(super) fn state(cards: &Cards, timeline: &Timeline<'_>) -> Option<CardState> {
    let work = || timeline.spans.iter().filter_map(|(node, _)| Some((*node, node.work()?.device)));
    let (_, device) = work().max_by_key(|(node, _)| node.duration())?;
    let times = work().filter(|it| it.1 == device).map(|(node, _)| node.reach());
    cards.state(device, times.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))?)
}

/// Moves time from device work to the state of its card, where that was not the usual one.
pub(super) fn blame(findings: &mut Vec<Finding>, request: &Breakdown, typical: &Typical) {
    let Some(card) = &request.card else { return };
    let own = request.totals();
    let has_grown = |finding: &Finding| {
        let pair = |key| own.get(key).zip(typical.entries.get(key));
        finding.keys.iter().filter_map(pair).any(|(own, usual)| is_larger(own, usual))
    };
    let is_slower = |it: &Finding| [LONGER, LONGER_STEP].contains(&it.kind) && !has_grown(it);
    let is_unknown = |it: &Finding| it.name == UNKNOWN_WORK && it.kind.name == UNTRACED.name;

    // A busy neighbour also drives the card to its limit. But one that was only seen later may have begun later.
    let is_in_the_way =
        card.is_surely_shared || findings.iter().any(|it| it.extra > 0.0 && is_unknown(it));
    let throttling = throttling(card, typical);
    let (first, last) = if is_in_the_way { (None, throttling) } else { (throttling, None) };
    first.into_iter().for_each(|cause| take(findings, is_slower, cause));
    if let Some(Untraced { name, pid }) = &card.busy {
        let id = pid.map_or(String::new(), |pid| format!(" {pid}"));
        let detail = format!(
            "process{id}, which is not traced, was running kernels on the device about then"
        );
        let name = format!("{UNTRACED_PROCESS} {name}").trim_end().to_owned();
        let is_its = |it: &Finding| is_unknown(it) || is_slower(it) && !typical.is_card_shared;
        take(findings, is_its, Finding::new(UNTRACED, name, f64::MAX, detail));
    } else if card.others > 0 {
        let remark = format!("; untraced processes that had the device open: {}", card.others);
        findings.iter_mut().filter(|it| is_unknown(it)).for_each(|it| it.detail += &remark);
    }
    last.into_iter().for_each(|cause| take(findings, is_slower, cause));
}

/// Its `extra` is the most that the lower clock accounts for.
fn throttling(card: &CardState, typical: &Typical) -> Option<Finding> {
    let slowdown = typical.clock_hz / card.clock_hz - 1.0;
    (card.throttled != 0 && card.clock_hz > 0.0 && slowdown >= LEAST_SLOWDOWN).then(|| {
        let reasons = THROTTLE_REASONS.iter().filter(|(bit, _)| card.throttled & bit != 0);
        // The hardware's own flag comes with either of the others.
        let reason = reasons.map(|(_, name)| *name).next().unwrap_or("hardware");
        let [mhz, usual_mhz] = [card.clock_hz, typical.clock_hz].map(|hz| hz / 1e6);
        let detail = format!("its kernels ran at {mhz:.0} MHz, typically {usual_mhz:.0} MHz");
        let most = MARGIN * slowdown * typical.phases.values().map(|it| it.device_ns).sum::<f64>();
        Finding::new(GPU_CLOCK, format!("{reason} limit"), most, detail)
    })
}

/// Gives `cause` as much as its `extra`, out of the findings that `is_its` chooses.
fn take(findings: &mut Vec<Finding>, is_its: impl Fn(&Finding) -> bool, mut cause: Finding) {
    let mut its = Vec::from_iter(findings.iter_mut().filter(|it| it.extra > 0.0 && is_its(it)));
    let all: f64 = its.iter().map(|it| it.extra).sum();
    cause.extra = cause.extra.min(all);
    for finding in &mut its {
        finding.extra *= 1.0 - cause.extra / all;
        cause.keys.extend(finding.keys.iter().cloned());
    }
    findings.push(cause);
}
