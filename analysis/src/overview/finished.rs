//! What is left when all spans have been seen.

use kernspan_model::request::Class;
use kernspan_model::{ProcessKey, Span, Text};
use rustc_hash::FxHashSet;

use super::held::{BUDGET, HeldRequest, Packing, fit, times_of};
use super::incidents::{Incident, Incidents, Lifetime, MAX_INCIDENTS};
use super::index::{Index, Latencies, MAX_ROWS};
use super::steps::{BatchStep, MAX_STEPS, Steps};
use crate::Times;

/// The requests of one name, or of all names of a class.
#[derive(Clone, Debug)]
pub struct Group {
    /// The name of their roots, or `None` for all names.
    pub name: Option<Text>,
    /// What they stand for.
    pub class: Class,
    /// What rows and causes refer to it by. All names together have none.
    pub number: Option<usize>,
    /// Those of all its requests.
    pub latencies: Latencies<Times>,
}

/// All that the page shows of requests.
#[derive(Default)]
pub struct Overview {
    /// Those that matter most come first.
    pub groups: Vec<Group>,
    /// Every request. Its rows are in the order of their starts.
    pub index: Index,
    /// The first is the one that `explain` takes.
    pub held: Vec<HeldRequest>,
    /// The processes, by their starts.
    pub lifetimes: Vec<Lifetime>,
    pub(super) incidents: Incidents,
    pub(super) steps: Steps,
    pub(super) packing: Packing,
}

impl Overview {
    /// Keeps at most this `share` of what it may have of each thing.
    pub fn shrink(&mut self, share: f64) {
        let part = |most: usize| (most as f64 * share) as usize;
        fit(&mut self.held, part(BUDGET), &self.packing.templates);
        self.steps.fit(&times_of(&self.held), part(MAX_STEPS));
        self.incidents.keep_longest(part(MAX_INCIDENTS));
        let held = FxHashSet::from_iter(self.held.iter().map(HeldRequest::key));
        self.index.thin(part(MAX_ROWS), |key| held.contains(key));
        self.index.rows.sort_unstable_by_key(|row| (row.time, row.key));
    }

    /// The spans of a request, each with its process. The root is the first.
    pub fn spans<'a>(
        &'a self,
        held: &'a HeldRequest,
    ) -> impl Iterator<Item = (&'a ProcessKey, Span)> {
        held.unpack(&self.packing)
    }

    /// A process that has a span here.
    pub fn process(&self, number: u32) -> Option<&ProcessKey> {
        let listed = || self.lifetimes.iter().map(|it| &it.process).find(|it| it.number == number);
        self.packing.processes.get(&number).or_else(listed).map(|process| &**process)
    }

    /// The longest, in the order of their times, and how long the longest other one was.
    pub fn incidents(&self) -> (&[Incident], u64) {
        (&self.incidents.all, self.incidents.least_ns)
    }

    /// Those that ran during the held requests, by their starts.
    pub fn steps(&self) -> &[BatchStep] {
        &self.steps.all
    }

    /// Whether there was no room for some of those that ran during a request.
    pub fn lacks_steps(&self, held: &HeldRequest) -> bool {
        self.steps.cut.contains(&held.request.time())
    }
}
