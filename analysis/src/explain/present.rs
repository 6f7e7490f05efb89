//! Turns findings into an [`Explanation`].

use kernspan_model::intervals::{Interval, IntervalUnion};
use kernspan_model::stall::StallKind;
use kernspan_model::{hex, keys};
use rustc_hash::{FxHashMap, FxHashSet};

use super::activity::{Blame, Blames, Finding};
use super::breakdown::{Breakdown, Timeline};
use super::compare::causes;
use super::evidence::{PeerMarkers, Site, differences};
use super::explanation::{Cause, Explanation, Track};
use super::node::{Node, Part};
use super::source::Source;
use super::stack::telling;
use super::typical::Typical;
use crate::baseline::{LEAST_EXTRA, SlowWait};
use crate::survey::SlowKernels;
use crate::text::{count, duration};

const MAX_OUTLINE_ROWS: usize = 6;
/// Gaps shorter than this part of the request are closed, which bounds the times of a row.
const RESOLUTION: u64 = 500;

pub(super) struct Subject<'a> {
    pub breakdown: Breakdown,
    pub timeline: Timeline<'a>,
    pub peers: &'a [&'a PeerMarkers<'a>],
    pub source: &'a dyn Source,
    pub slow_kernels: &'a SlowKernels,
}

impl Subject<'_> {
    fn root(&self) -> &Node {
        self.timeline.spans[0].0
    }

    /// Sets it against a typical duration and its parts, or only `wait` if it has one. The caller says
    /// which request it is, and how it stands among the others.
    pub fn explain(
        &mut self,
        typical: Option<(f64, &Typical)>,
        wait: Option<SlowWait>,
    ) -> Explanation {
        wait.inspect(|wait| self.timeline.focus(wait.time));
        let root = self.root();
        let typical_ns = typical.map_or(root.duration() as f64, |(ns, _)| ns);
        let extra = wait.map_or(root.duration() as f64 - typical_ns, |wait| wait.extra_ns());
        let mut explanation = Explanation {
            extra_ns: extra as i64,
            wait: wait.map(|it| (it.wait.name, it.ns() as u64)),
            name: root.name.to_string(),
            start_unix_ns: root.start,
            duration_ns: root.duration(),
            typical_ns: typical_ns as u64,
            waterfall: self.waterfall(),
            ..Explanation::default()
        };
        let Some((_, typical)) =
            typical.filter(|_| wait.is_some() || extra > LEAST_EXTRA * typical_ns)
        else {
            return explanation;
        };
        let findings = causes(&self.breakdown, &self.timeline, typical, self.slow_kernels, extra);
        let sites: Vec<_> = findings.iter().map(|it| Site::of(it, &self.timeline)).collect();
        explanation.causes =
            findings.iter().zip(&sites).map(|(it, site)| self.cause(it, site)).collect();
        let large = findings.iter().take_while(|it| it.extra >= extra / 5.0).count().max(1);
        explanation.differences =
            differences(&sites[..large.min(sites.len())], &self.timeline, self.peers);
        let outline = "so the causes come from phases and their sums.";
        if self.breakdown.is_folded {
            explanation.notes.push(format!("Its detail was folded, {outline}"));
        } else if typical.entries.is_empty() {
            explanation.notes.push(format!("No ordinary request has its detail here, {outline}"));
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

    /// The largest cause of `extra` nanoseconds.
    pub fn first_cause(&self, typical: &Typical, extra: f64) -> Option<Cause> {
        let findings = causes(&self.breakdown, &self.timeline, typical, self.slow_kernels, extra);
        findings.first().map(|it| self.cause(it, &Site::of(it, &self.timeline)))
    }

    fn cause(&self, finding: &Finding, site: &Site<'_>) -> Cause {
        let Timeline { path, blames, .. } = &self.timeline;
        let (name, mut evidence) = (finding.title(blames), finding.detail.clone());
        evidence.extend(site.occurrence.iter().map(|it| format!("; mostly in {it}")));
        let (culprit, step) = (finding.culprit(blames), self.timeline.longest_step(finding));
        evidence.extend(step.map(|step| format!("; the longest is trace {}", hex(step))));
        if let Some((blame, ns)) = culprit.filter(|_| finding.kind.blames == Blames::Request) {
            let (time, trace) = (duration(ns), hex(blame.trace));
            evidence = match &*blame.name {
                "" => format!("{evidence}; trace {trace} held the most of the cache"),
                work => format!("{time} behind the {work} of trace {trace}; {evidence}"),
            };
        } else if let Some((Blame { name: work, owner, trace, process, .. }, _)) = culprit {
            evidence += &match &**owner {
                _ if name.starts_with(&**work) => "; most in the way was".to_owned(),
                "" => format!("; meanwhile the device ran {work},"),
                _ => format!("; meanwhile the device ran {work} of {owner},"),
            };
            evidence += &format!(" trace {}", hex(*trace));
            let other = self.source.process(*process).filter(|_| *process != self.root().process);
            evidence.extend(other.map(|it| format!(", in {}", it.title())));
        }
        let stalls = self.timeline.stalls_of(finding);
        let detail = stalls.iter().map(|it| &it.detail).find(|it| !it.is_empty());
        evidence.extend(detail.map(|detail| format!("; {detail}")));
        let stack = stalls.iter().map(|it| &it.stack).find(|it| !it.is_empty());
        let is_anothers = stalls
            .first()
            .is_some_and(|it| matches!(it.kind, StallKind::Gil | StallKind::EventLoop));
        let who = if is_anothers { "the holder was " } else { "" };
        evidence.extend(stack.and_then(|it| telling(it)).map(|it| format!("; {who}in {it}")));
        let holder = stalls.iter().find_map(|it| it.culprit).map(|it| it.trace);
        evidence.extend(holder.map(|trace| format!("; it worked on trace {}", hex(trace))));
        let keys: FxHashSet<_> = finding.keys.iter().collect();
        let on_path = path.iter().filter(|(_, key, _)| keys.contains(key)).map(|it| it.0);
        let track = match finding.owner {
            Some(_) => self.track("", finding.blames(blames).map(|blame| blame.time)),
            None => self.track("", on_path),
        };
        let late = self.timeline.late_rank(finding);
        let other = culprit.map(|(blame, _)| blame.trace).or(late.map(|it| it.spans[1].0));
        Cause {
            kind: finding.kind,
            name,
            extra_ns: finding.extra as u64,
            evidence,
            trace_id: step.or(other).or(holder).map(hex),
            step_id: None,
            because: None,
            late,
            stack: stack.cloned().unwrap_or_default(),
            is_in_step: step.is_some(),
            times: track.times,
        }
    }

    fn waterfall(&self) -> Vec<Track> {
        let mut by_name = FxHashMap::<&str, Vec<Interval>>::default();
        let spans = || self.timeline.spans[1..].iter();
        // A generation fills its request, so its phases are shown in its place.
        let is_generation = |node: &Node| node.field(keys::GEN_AI_OPERATION).is_some();
        let is_shown = |parent: usize| parent == 0 || is_generation(self.timeline.spans[parent].0);
        for (node, _) in spans().filter(|(_, parent)| is_shown(*parent)) {
            if node.is_on_host_path()
                && !matches!(node.part, Part::Call(..))
                && !is_generation(node)
            {
                by_name.entry(&node.name).or_default().push(node.time());
            }
        }
        let mut tracks: Vec<_> =
            by_name.into_iter().map(|(name, times)| self.track(name, times.into_iter())).collect();
        tracks.sort_by(|a, b| (b.total_ns, &a.label).cmp(&(a.total_ns, &b.label)));
        tracks.truncate(MAX_OUTLINE_ROWS);
        tracks.sort_by_key(|track| track.times.first().copied());
        let device = spans().filter(|(node, _)| node.work().is_some()).map(|(node, _)| node.time());
        tracks.push(self.track("its device work", device));
        tracks.retain(|track| track.total_ns > 0);
        tracks
    }

    fn track(&self, label: &str, times: impl Iterator<Item = Interval>) -> Track {
        let (first, last) = self.root().time();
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
