//! What the monitor has seen of one thread, besides its counters.

use std::collections::VecDeque;

use kernspan_host::{Sleep, Subject};
use kernspan_model::Text;
use kernspan_model::intervals::Interval;
use kernspan_model::stall::Frame;
use kernspan_probe::SpanContext;

/// What was seen so near to a short wait for the GIL or a core is taken to hold for that wait too.
pub(super) const NEAR_NS: u64 = 50_000_000;

/// What a thread slept on at one time.
pub(super) struct Sighting {
    pub ns: u64,
    pub sleep: Sleep,
    /// For the GIL: the holder's name and its span.
    pub holder: (Option<Text>, Option<SpanContext>),
}

/// Who wanted a core while the thread waited for one.
pub(super) struct Crowd {
    pub ns: u64,
    /// The names of the threads on its core.
    pub neighbours: Vec<Text>,
    pub runnable: usize,
}

pub(super) struct Stack {
    pub ns: u64,
    pub subject: Subject,
    pub text: String,
}

/// Each list is in order of time.
#[derive(Default)]
pub(super) struct Evidence {
    pub sightings: VecDeque<Sighting>,
    pub crowds: VecDeque<Crowd>,
    pub stacks: VecDeque<Stack>,
}

impl Evidence {
    pub fn forget_before(&mut self, ns: u64) {
        let ns = ns.saturating_sub(NEAR_NS);
        self.sightings.drain(..self.sightings.partition_point(|it| it.ns < ns));
        self.crowds.drain(..self.crowds.partition_point(|it| it.ns < ns));
        self.stacks.drain(..self.stacks.partition_point(|it| it.ns < ns));
    }

    /// The best guess at what it slept on at `ns`, within a silence.
    ///
    /// Any sleep in Python ends with a wait for the GIL, so one sighting of that says little. But such a
    /// wait wakes every 5 ms, and so `is_broken`.
    pub fn sleep_at(&self, ns: u64, (start, end): Interval, is_broken: bool) -> Option<&Sighting> {
        let later = self.sightings.partition_point(|it| it.ns < ns);
        let near =
            || [later.wrapping_sub(1), later].into_iter().filter_map(|it| self.sightings.get(it));
        let within = || near().filter(|it| (start..=end).contains(&it.ns));
        let distance = |it: &&Sighting| it.ns.abs_diff(ns);
        let is_gil = |it: &&Sighting| matches!(it.sleep, Sleep::Gil(_));
        let may_be_gil = is_broken || within().filter(is_gil).count() == 2;
        let is_near_gil = |it: &&Sighting| is_broken && is_gil(it) && distance(it) < NEAR_NS;
        let rank = |it: &&Sighting| (is_broken && !is_gil(it), distance(it));
        let best = within().filter(|it| may_be_gil || !is_gil(it)).min_by_key(rank);
        best.or_else(|| near().min_by_key(distance).filter(is_near_gil))
    }

    pub fn name_holder(&mut self, thread: u32, name: &Text) {
        for sighting in self.sightings.iter_mut().filter(|it| it.sleep == Sleep::Gil(Some(thread)))
        {
            sighting.holder.0 = Some(name.clone());
        }
    }

    /// The thread that was most often on its core around this time, and the most that were runnable.
    pub fn crowd_in(&self, (start, end): Interval) -> (Option<Text>, Option<usize>) {
        let around = start.saturating_sub(NEAR_NS)..=end + NEAR_NS;
        let crowds = || self.crowds.iter().filter(|it| around.contains(&it.ns)).take(32);
        let names = || crowds().flat_map(|it| &it.neighbours);
        let times = |name: &&Text| names().filter(|it| it == name).count();
        // One that was seldom there only happened to be.
        let name =
            names().take(64).max_by_key(times).filter(|it| 2 * times(it) >= crowds().count());
        (name.cloned(), crowds().map(|it| it.runnable).max())
    }

    /// Of the stacks of this time, the one that has the most functions in common with the others. Among
    /// equals it is the first, since the last may be of the usual work that followed.
    pub fn stack_in(&self, (start, end): Interval, subjects: &[Subject]) -> Text {
        let is_wanted =
            |it: &&Stack| (start..=end).contains(&it.ns) && subjects.contains(&it.subject);
        let stacks = Vec::from_iter(self.stacks.iter().filter(is_wanted).take(32).map(|it| {
            (&it.text, Vec::from_iter(it.text.lines().map(|line| Frame::parse(line).function)))
        }));
        let common = |own: &[&str], other: &[&str]| {
            own.iter().rev().zip(other.iter().rev()).take_while(|(a, b)| a == b).count()
        };
        let likeness =
            |(_, own): &&(_, Vec<&str>)| stacks.iter().map(|it| common(own, &it.1)).sum::<usize>();
        stacks
            .iter()
            .rev()
            .max_by_key(likeness)
            .map(|(text, _)| Text::Owned((*text).clone()))
            .unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn between_a_timer_and_the_gil_the_wake_ups_decide() {
        let (timer, gil) = (Sleep::Call("timer", String::new()), Sleep::Gil(None));
        let sighting = |(ns, sleep)| Sighting { ns, sleep, holder: (None, None) };
        let sightings = [(100, timer.clone()), (140, gil.clone())].map(sighting).into();
        let evidence = Evidence { sightings, ..Evidence::default() };
        let guess = |is_broken| evidence.sleep_at(120, (0, 200), is_broken).map(|it| &it.sleep);
        assert_eq!([guess(false), guess(true)], [Some(&timer), Some(&gil)]);
    }
}
