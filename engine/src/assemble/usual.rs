//! How long the spans of each name usually take, and so when an open one is overdue.

use kernspan_model::{BoundedMap, Siblings, Span};

use super::silence::{SILENCE_NS, name_key};

/// The size of a generation of names.
const NAMES: usize = 1_000;
/// Four for each doubling, from [`SILENCE_NS`] up to a quarter of an hour.
const BUCKETS: usize = 80;
/// Nothing is usual before so many spans. At the second number, all counts are halved.
const SPANS: [u32; 2] = [4, 1_024];
/// A time is usual if one span in so many has it.
const ONE_IN: u32 = 5;
/// A span is overdue only by so much more.
pub(super) const MARGIN_NS: u64 = 8_000_000;
/// A span of a name that has no usual time is overdue after such a silence.
const PATIENCE_NS: u64 = 1_000_000_000;
/// While the engine is busy, it looks at one short span in so many.
const SAMPLED: u64 = 16;

/// Stands for the name of any span of another SDK, which is not known while it is open. The copies of
/// that SDK's server spans count for it.
pub(super) const FOREIGN: u64 = 0;
const SERVER: u8 = 2;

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

    /// The longest that is usual, and a quarter more.
    fn usual_ns(&self, spans: u32) -> u64 {
        let mut longer = 0;
        let bucket = self.0.iter().rposition(|count| {
            longer += u32::from(*count);
            longer * ONE_IN > spans
        });
        let usual = bucket.map_or(0.0, |it| SILENCE_NS as f32 * ((it + 1) as f32 / 4.0).exp2());
        (1.25 * usual) as u64
    }
}

struct Name {
    spans: u32,
    durations: Histogram,
    silences: Histogram,
    sleeps: Histogram,
    /// The name that its spans have while they are open, if that is another.
    begun_as: Option<u64>,
}

impl Name {
    fn new() -> Box<Self> {
        let [durations, silences, sleeps] = [(); 3].map(|()| Histogram([0; BUCKETS]));
        Box::new(Self { spans: 0, durations, silences, sleeps, begun_as: None })
    }

    fn add(&mut self, ns: u64, spans: u32) {
        self.spans += spans;
        self.durations.add(ns);
        if self.spans >= SPANS[1] {
            self.spans /= 2;
            let all = [&mut self.durations, &mut self.silences, &mut self.sleeps];
            all.into_iter().flat_map(|it| &mut it.0).for_each(|count| *count /= 2);
        }
    }
}

/// For how many spans one counts, if it is looked at.
#[inline(always)]
fn weight(id: u64, duration_ns: u64, is_busy: bool) -> Option<u32> {
    if is_busy && duration_ns < SILENCE_NS {
        return id.is_multiple_of(SAMPLED).then_some(SAMPLED as u32);
    }
    Some(1)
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
            if let Some(weight) = weight(span.context.span, span.duration(), is_busy) {
                self.learn_span(span, weight);
            }
        }
    }

    pub fn learn_siblings(&mut self, Siblings { shared, each, .. }: &mut Siblings, is_busy: bool) {
        for own in each {
            if let Some(weight) = weight(own.id, own.end.saturating_sub(own.start), is_busy) {
                own.write_on(shared);
                self.learn_span(shared, weight);
            }
        }
    }

    fn learn_span(&mut self, span: &Span, weight: u32) {
        if span.is_leaf() {
            return;
        }
        let is_foreign = span.is_imported() && span.extras().kind == SERVER;
        let name = self.0.touch(if is_foreign { FOREIGN } else { name_key(span) }, Name::new);
        name.add(span.duration(), weight);
        if let Some(begun_as) = name.begun_as {
            self.0.touch(begun_as, Name::new).add(span.duration(), weight);
        }
    }

    /// An HTTP request gets its route's name late, and must be told to be overdue before that.
    pub fn learn_renaming(&mut self, former: u64, span: &Span) {
        if former != name_key(span) {
            self.0.touch(name_key(span), Name::new).begun_as = Some(former);
        }
    }

    pub fn learn_silence(&mut self, name: u64, ns: u64) {
        self.0.touch(name, Name::new).silences.add(ns);
    }

    pub fn learn_sleep(&mut self, name: u64, ns: u64) {
        self.0.touch(name, Name::new).sleeps.add(ns);
    }

    fn known(&self, name: u64) -> Option<&Name> {
        self.0.get(&name).map(|it| &**it).filter(|it| it.spans >= SPANS[0])
    }

    /// After how long an open span is overdue, if that is known.
    pub fn span_limit_ns(&self, span: &Span) -> Option<u64> {
        self.known(name_key(span)).map(|name| name.durations.usual_ns(name.spans) + MARGIN_NS)
    }

    /// The same for a silence in a span of this name.
    pub fn silence_limit_ns(&self, name: u64) -> u64 {
        self.known(name).map_or(PATIENCE_NS, |it| it.silences.usual_ns(it.spans) + MARGIN_NS)
    }

    /// How much of one silence a span of this name may be asleep for before that is unusual.
    pub fn sleep_limit_ns(&self, name: u64) -> Option<u64> {
        self.known(name).map(|it| it.sleeps.usual_ns(it.spans) + SILENCE_NS)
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
        assert_eq!(usual.silence_limit_ns(1), 1_000 * MS);
    }
}
