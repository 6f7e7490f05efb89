//! How long the spans of each name usually take, and so when an open one is overdue.

use kernspan_model::{BoundedMap, Span};

use super::silence::{SILENCE_NS, name_key};

/// The size of a generation of names.
const NAMES: usize = 1_000;
/// Four for each doubling, from [`SILENCE_NS`] up to a quarter of an hour.
const BUCKETS: usize = 80;
/// Nothing is usual before so many spans. At the second number, all counts are halved.
const SPANS: [u32; 2] = [4, 1_024];
/// A time is usual if one span in so many has it.
const ONE_IN: u32 = 5;
/// Overdue is a quarter more than that, and this.
pub(super) const MARGIN_NS: u64 = 8_000_000;
/// A span of a name that has no usual time is overdue after such a silence.
const PATIENCE_NS: u64 = 1_000_000_000;
/// While the engine is busy, it looks at one short span in so many.
const SAMPLED: u64 = 16;

/// How many times were of each length. Those under [`SILENCE_NS`] are left out.
struct Histogram([u16; BUCKETS]);

impl Histogram {
    fn add(&mut self, ns: u64) {
        if ns >= SILENCE_NS {
            let bucket = (4.0 * (ns as f32 / SILENCE_NS as f32).log2()) as usize;
            let count = &mut self.0[bucket.min(BUCKETS - 1)];
            *count = count.saturating_add(1);
        }
    }

    fn limit_ns(&self, spans: u32) -> u64 {
        let mut longer = 0;
        let bucket = self.0.iter().rposition(|count| {
            longer += u32::from(*count);
            longer * ONE_IN > spans
        });
        let usual = bucket.map_or(0.0, |it| SILENCE_NS as f32 * ((it + 1) as f32 / 4.0).exp2());
        (1.25 * usual) as u64 + MARGIN_NS
    }
}

struct Name {
    spans: u32,
    durations: Histogram,
    silences: Histogram,
}

impl Name {
    fn new() -> Box<Self> {
        let [durations, silences] = [(); 2].map(|()| Histogram([0; BUCKETS]));
        Box::new(Self { spans: 0, durations, silences })
    }
}

/// By [`name_key`].
pub(super) struct UsualTimes(BoundedMap<u64, Box<Name>>);

impl Default for UsualTimes {
    fn default() -> Self {
        Self(BoundedMap::new(NAMES))
    }
}

impl UsualTimes {
    pub fn learn(&mut self, spans: &[Box<Span>], is_busy: bool) {
        for span in spans {
            let is_sampled = is_busy && span.duration() < SILENCE_NS;
            if is_sampled && !span.context.span.is_multiple_of(SAMPLED) || span.is_leaf() {
                continue;
            }
            let name = self.0.touch(name_key(span), Name::new);
            name.spans += if is_sampled { SAMPLED as u32 } else { 1 };
            name.durations.add(span.duration());
            if name.spans >= SPANS[1] {
                name.spans /= 2;
                name.durations.0.iter_mut().chain(&mut name.silences.0).for_each(|it| *it /= 2);
            }
        }
    }

    pub fn learn_silence(&mut self, name: u64, ns: u64) {
        self.0.touch(name, Name::new).silences.add(ns);
    }

    fn known(&self, name: u64) -> Option<&Name> {
        self.0.get(&name).map(|it| &**it).filter(|it| it.spans >= SPANS[0])
    }

    /// After how long an open span is overdue, if that is known.
    pub fn span_limit_ns(&self, span: &Span) -> Option<u64> {
        self.known(name_key(span)).map(|name| name.durations.limit_ns(name.spans))
    }

    /// The same for a silence in a span of this name.
    pub fn silence_limit_ns(&self, name: Option<u64>) -> u64 {
        let name = name.and_then(|name| self.known(name));
        name.map_or(PATIENCE_NS, |it| it.silences.limit_ns(it.spans))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    fn span(id: u64, ms: u64) -> Box<Span> {
        let mut span = Box::new(Span { name: "decode".into(), end: ms * MS, ..Span::default() });
        span.context.span = id;
        span
    }

    #[test]
    fn rare_long_spans_do_not_become_usual_and_common_ones_do() {
        for (one_in, is_overdue) in [(10, true), (3, false)] {
            let spans = (0..5_000).map(|id| span(id, if id % one_in == 0 { 100 } else { 0 }));
            let mut usual = UsualTimes::default();
            usual.learn(&Vec::from_iter(spans), true);
            let limit_ns = usual.span_limit_ns(&span(0, 0)).unwrap();
            assert_eq!((limit_ns < 100 * MS, limit_ns > 5 * MS), (is_overdue, true));
        }
    }

    #[test]
    fn a_new_name_is_overdue_only_after_a_long_silence() {
        let usual = UsualTimes::default();
        assert_eq!(usual.span_limit_ns(&span(0, 0)), None);
        assert_eq!(usual.silence_limit_ns(Some(1)), 1_000 * MS);
    }
}
