//! Has the cards sampled that traced processes use, and turns the samples into counters.

use kernspan_host::cards::{CardSampler, CardsInUse};
use kernspan_probe::warn;

use crate::process::Process;
use crate::timeline::Timeline;

pub(crate) struct Cards {
    is_on: bool,
    /// It is started for the first card that does work.
    sampler: Option<CardSampler>,
    in_use: CardsInUse,
}

impl Cards {
    pub fn new(is_on: bool) -> Self {
        Self { is_on, sampler: None, in_use: CardsInUse::default() }
    }

    /// A card's samples go to the first process that uses it.
    pub fn pass(&mut self, processes: &mut [Process], timeline: &Timeline) {
        if !self.is_on || self.sampler.is_none() && !processes.iter().any(Process::has_devices) {
            return;
        }
        let mut in_use = CardsInUse::default();
        for process in processes.iter().filter(|it| !it.control().is_paused()) {
            in_use.traced.push(process.pid());
            for [_, uuid] in process.cards() {
                in_use.users.entry(uuid.to_string()).or_default().push(process.pid());
            }
        }
        if self.sampler.is_none() && !in_use.users.is_empty() {
            let say = |error: &_| warn(format_args!("GPUs' clocks are not sampled: {error}"));
            self.sampler = CardSampler::start().inspect_err(say).ok();
            self.is_on = self.sampler.is_some();
        }
        let Some(sampler) = &mut self.sampler else { return };
        if in_use != self.in_use {
            sampler.follow(in_use.clone());
            self.in_use = in_use;
        }
        for sample in sampler.samples() {
            let user = processes.iter_mut().find_map(|process| {
                let card =
                    process.cards().find(|[_, uuid]| **uuid == *sample.uuid)?.map(Clone::clone);
                Some((process, card))
            });
            user.into_iter()
                .for_each(|(process, card)| process.add_card_sample(card, &sample, timeline));
        }
    }
}
