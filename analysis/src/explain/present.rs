//! Turns findings into an [`Explanation`].

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::breakdown::{Breakdown, Timeline};
use super::compare::causes;
use super::explanation::{Behind, Cause, Explanation, Track};
use super::findings::{Finding, culprit};
use super::node::{Node, hex};
use super::peers::LEAST_EXTRA;
use super::typical::Typical;
use crate::text::{self, count};
use kernspan_model::ProcessKey;
use kernspan_model::intervals::{Interval, IntervalUnion};

const MAX_OUTLINE_ROWS: usize = 6;
/// Gaps shorter than this part of the request are closed, which bounds the times of a row.
const RESOLUTION: u64 = 500;

pub(super) struct Subject<'a> {
    pub root: &'a Node,
    pub breakdown: Breakdown,
    pub timeline: Timeline,
    pub processes: &'a FxHashMap<u32, Arc<ProcessKey>>,
}

impl Subject<'_> {
    /// Leaves it to the caller to say which request it is, and how it stands among the others.
    pub fn explain(&self, typical: Option<&Typical>) -> Explanation {
        let duration = self.root.duration() as f64;
        let typical_ns = typical.map_or(duration, |typical| typical.duration);
        let extra = duration - typical_ns;
        let mut explanation = Explanation {
            extra_ns: extra as i64,
            name: self.root.name.to_string(),
            start_unix_ns: self.root.start,
            duration_ns: self.root.duration(),
            typical_ns: typical_ns as u64,
            size: self.root.size(),
            waterfall: self.waterfall(),
            ..Explanation::default()
        };
        let last = self.timeline.device.iter().map(|(_, end)| *end).max().unwrap_or(0);
        let overhang = last.saturating_sub(self.root.end);
        if self.root.id != 0 && overhang as f64 > LEAST_EXTRA * duration {
            explanation.notes.push(format!(
                "It did not wait for its device work, which went on for {} more. That time is not \
                 part of it.",
                text::duration(overhang)
            ));
        }
        let Some(typical) = typical.filter(|_| extra > LEAST_EXTRA * typical_ns) else {
            return explanation;
        };
        let findings = causes((&self.breakdown, &self.timeline), typical, extra);
        explanation.causes = findings.iter().map(|finding| self.cause(finding)).collect();
        let coarse = "so the causes come from phases and their sums.";
        if self.breakdown.is_folded {
            explanation.notes.push(format!("Its detail was folded, {coarse}"));
        } else if typical.entries.is_empty() {
            explanation.notes.push(format!("No ordinary request has its detail here, {coarse}"));
        }
        if let missing @ 1.. = self.breakdown.launches_without_work {
            explanation.notes.push(format!(
                "Incomplete: {} of its launches have no record of their work, whose time may show \
                 as synchronisation.",
                count(missing)
            ));
        }
        explanation
    }

    fn cause(&self, finding: &Finding) -> Cause {
        let Timeline { path, blames, .. } = &self.timeline;
        let behind = culprit(finding.blames(blames)).map(|blame| Behind {
            work: blame.name.to_string(),
            owner: blame.owner.as_deref().map(str::to_owned),
            trace_id: hex(blame.trace),
            process: Some(blame.process)
                .filter(|process| *process != self.root.process)
                .and_then(|process| Some(self.processes.get(&process)?.title())),
        });
        let keys: FxHashSet<_> = finding.keys.iter().collect();
        let on_path = path.iter().filter(|(_, key)| keys.contains(key)).map(|it| it.0);
        let track = match finding.owner {
            Some(_) => self.track("", finding.blames(blames).map(|blame| blame.time)),
            None => self.track("", on_path),
        };
        Cause {
            kind: finding.kind,
            name: finding.title(blames),
            extra_ns: finding.extra as u64,
            detail: finding.detail.clone(),
            behind,
            times: track.times,
        }
    }

    fn waterfall(&self) -> Vec<Track> {
        let mut by_name = FxHashMap::<&str, Vec<Interval>>::default();
        for (time, name) in &self.timeline.outline {
            by_name.entry(name).or_default().push(*time);
        }
        let mut tracks: Vec<_> =
            by_name.into_iter().map(|(name, times)| self.track(name, times.into_iter())).collect();
        tracks.sort_by(|a, b| (b.total_ns, &a.label).cmp(&(a.total_ns, &b.label)));
        tracks.truncate(MAX_OUTLINE_ROWS);
        tracks.sort_by_key(|track| track.times.first().copied());
        tracks.push(self.track("its device work", self.timeline.device.iter().copied()));
        tracks.retain(|track| track.total_ns > 0);
        tracks
    }

    fn track(&self, label: &str, times: impl Iterator<Item = Interval>) -> Track {
        let (first, last) = self.root.time();
        let mut coverage = IntervalUnion::default();
        let within = |time: u64| time.clamp(first, last) - first;
        let times = times.map(|(start, end)| (within(start), within(end)));
        times.filter(|(start, end)| start < end).for_each(|time| _ = coverage.add(time));
        let mut times = coverage.merged().to_vec();
        let total_ns = times.iter().map(|(start, end)| end - start).sum();
        times.dedup_by(|next, kept| {
            let is_near = next.0 - kept.1 <= (last - first) / RESOLUTION;
            kept.1 = if is_near { next.1 } else { kept.1 };
            is_near
        });
        Track { label: label.to_owned(), times, total_ns }
    }
}
