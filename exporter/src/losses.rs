//! A file tells of its own losses, as the attributes of resources that have no spans. That is plain
//! OTLP, which backends ignore and the reader adds up.

use std::time::{Duration, Instant};

use kernspan_engine::conventions::DROPPED_PREFIX;
use kernspan_engine::{Attribute, Cause, Counts, Resource};

const INTERVAL: Duration = Duration::from_secs(1);
/// Beside the keys of the causes: the places where records were cut short or overwritten.
const DAMAGE: &str = "damage";

#[derive(Default)]
pub(crate) struct LossNotes {
    /// How many spans the file's sink has been shown.
    pub seen: u64,
    heard: Counts,
    noted: Counts,
    /// When it last looked, and what the file's own queue had lost by then.
    last_look: Option<(Instant, u64)>,
}

impl LossNotes {
    pub fn hear(&mut self, counts: &Counts) {
        self.heard = counts.for_sink(self.seen);
    }

    /// What has been lost since the last note. While the file itself is losing spans, a note would be
    /// lost with them, so it waits unless `is_urgent`.
    pub fn next(&mut self, own_losses: u64, is_urgent: bool) -> Option<Resource> {
        if !is_urgent && self.last_look.is_some_and(|(at, _)| at.elapsed() < INTERVAL) {
            return None;
        }
        let before = self.last_look.replace((Instant::now(), own_losses));
        if !is_urgent && before.map_or(0, |(_, lost)| lost) < own_losses {
            return None;
        }
        let mut all = self.heard;
        all[Cause::Export] = all[Cause::Export].saturating_add(own_losses);
        let new = all.losses_since(&self.noted);
        self.noted += new;
        let losses = Cause::ALL.map(|cause| (cause.key(), new[cause]));
        let losses = losses.into_iter().chain([(DAMAGE, new.damage())]).filter(|(_, it)| *it > 0);
        let attribute =
            |(key, count): (_, u64)| (format!("{DROPPED_PREFIX}{key}").into(), count.into());
        let attributes: Vec<_> = losses.map(attribute).collect();
        (!attributes.is_empty()).then_some(Resource { attributes })
    }
}

/// Adds what a resource in a file says was lost. A cause of a later version is taken for damage.
pub(crate) fn read(attributes: &[Attribute], counts: &mut Counts) {
    for (key, value) in attributes {
        let Some(key) = key.strip_prefix(DROPPED_PREFIX) else { continue };
        let lost = value.as_int().unwrap_or(0).max(0) as u64;
        match Cause::ALL.into_iter().find(|cause| cause.key() == key) {
            Some(cause) => counts[cause] = counts[cause].saturating_add(lost),
            None => counts.add_damage(lost),
        }
    }
}
