//! A file records its own losses in notes, as the attributes of resources that have no spans. That is plain
//! OTLP, which backends ignore and the reader adds up.

use std::time::{Duration, Instant};

use kernspan_model::keys::{DROPPED_PREFIX, PART_CONTINUED, PART_EARLIER_SPANS};
use kernspan_model::{Attribute, Cause, Counts, Resource, Value};

const INTERVAL: Duration = Duration::from_secs(1);
/// Beside the keys of the causes: the places where records were cut short or overwritten.
const DAMAGE: &str = "damage";
/// And the spans that were gone from the file that this one was converted from.
const REMOVED: &str = "removed";

/// Decides when a file gets a note of new losses.
#[derive(Default)]
pub(super) struct LossNotes {
    /// How many spans the file's sink has been given.
    pub seen: u64,
    noted: Counts,
    /// When it last looked, and what the file's own queue had lost by then.
    last_look: Option<(Instant, u64)>,
}

impl LossNotes {
    /// What has been lost since the last note. While the file itself is losing spans, a note would be
    /// lost with them, so it waits unless `is_urgent`.
    pub fn next(&mut self, counts: &Counts, own_losses: u64, is_urgent: bool) -> Option<Resource> {
        if !is_urgent && self.last_look.is_some_and(|(at, _)| at.elapsed() < INTERVAL) {
            return None;
        }
        let before = self.last_look.replace((Instant::now(), own_losses));
        if !is_urgent && before.map_or(0, |(_, lost)| lost) < own_losses {
            return None;
        }
        let mut all = counts.for_sink(self.seen);
        all[Cause::Export] = all[Cause::Export].saturating_add(own_losses);
        let new = all.losses_since(&self.noted);
        self.noted += new;
        let losses = Cause::ALL.map(|cause| (cause.key(), new[cause]));
        let others = [(DAMAGE, new.damage()), (REMOVED, new.removed())];
        let losses = losses.into_iter().chain(others).filter(|(_, it)| *it > 0);
        let attribute =
            |(key, count): (_, u64)| (format!("{DROPPED_PREFIX}{key}").into(), count.into());
        let attributes: Vec<_> = losses.map(attribute).collect();
        (!attributes.is_empty()).then_some(Resource { attributes })
    }
}

/// What begins each part of a recording but the first.
pub fn head_note(earlier_spans: u64) -> Resource {
    Resource { attributes: vec![(PART_EARLIER_SPANS.into(), earlier_spans.into())] }
}

/// Says that spans are missing in so many places, where it is not known how many.
pub fn damage_note(places: u64) -> Resource {
    Resource { attributes: vec![(format!("{DROPPED_PREFIX}{DAMAGE}").into(), places.into())] }
}

/// What ends each part but the last.
pub fn tail_note() -> Resource {
    Resource { attributes: vec![(PART_CONTINUED.into(), Value::Bool(true))] }
}

/// Adds up the notes of a recording as it is read.
#[derive(Default)]
pub(crate) struct NoteReader {
    /// How many spans were written before the last part that began, and were not read.
    missing: u64,
    /// Whether a part has ended, and the next has not begun.
    is_between_parts: bool,
}

impl NoteReader {
    /// Adds what a resource says was lost, after so many spans. A cause of a later version is taken
    /// for damage.
    pub fn read(&mut self, attributes: &[Attribute], spans: u64, counts: &mut Counts) {
        for (key, value) in attributes {
            let number = value.as_int().unwrap_or(0).max(0) as u64;
            if key == PART_EARLIER_SPANS {
                self.missing = self.missing.max(number.saturating_sub(spans));
                self.is_between_parts = false;
            }
            self.is_between_parts |= key == PART_CONTINUED;
            let Some(key) = key.strip_prefix(DROPPED_PREFIX) else { continue };
            match Cause::ALL.into_iter().find(|cause| cause.key() == key) {
                Some(cause) => counts[cause] = counts[cause].saturating_add(number),
                None if key == REMOVED => counts.add_removed(number),
                None => counts.add_damage(number),
            }
        }
    }

    /// Adds the parts that are not there.
    #[cfg(feature = "input")]
    pub fn finish(&self, counts: &mut Counts) {
        counts.add_removed(self.missing);
        counts.add_damage(self.is_between_parts.into());
    }
}
