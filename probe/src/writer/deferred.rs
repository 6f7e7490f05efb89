//! The fast path of a guarded marker. Its record is written at once, but its frame is *deferred*: only
//! its id is noted, and the frame is pushed if something else needs the stack before the marker ends.

use std::num::{NonZeroU32, NonZeroU64};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::slot::{FastWriter, SiteThread, with_fast_writer};
use super::stream::field_records;
use super::{Nested, Token};
use crate::control::SWITCHED_OFF;
use crate::record::{Head, tag};
use crate::switch::Switch;
use crate::table::table;
use crate::thread_state::ThreadWriter;
use crate::{NameSite, Seed, clock};

/// What [`try_begin_at_site`] needs to know of a domain, in the form that takes the fewest instructions.
#[derive(Debug)]
pub struct SiteDomain {
    /// The control word for which the domain is on. No control word is [`SWITCHED_OFF`].
    is_on_for: AtomicU64,
    /// The head of its markers' first records, but for the name.
    head: AtomicU64,
}

impl SiteDomain {
    /// One that admits no marker yet.
    pub const fn closed() -> Self {
        Self { is_on_for: AtomicU64::new(SWITCHED_OFF), head: AtomicU64::new(0) }
    }

    /// Admits markers for as long as `switch` is right about the domain, whose id never changes.
    #[inline]
    pub fn open(&self, id: NonZeroU32, switch: &Switch) {
        // Threads share it, so it is written only when it changes.
        if let Some(word) = switch.on_for().filter(|word| *word != self.is_on_for.load(Relaxed)) {
            self.head.store(Head::pack(tag::BEGIN, 0, id.get(), 0), Relaxed);
            self.is_on_for.store(word, Release);
        }
    }
}

/// The part of [`try_begin_guarded`] that is short enough for each call site to have a copy: a
/// [fixed](NameSite::fixed) name, no fields, and no span of another SDK.
#[inline(always)]
pub fn try_begin_at_site(
    thread: SiteThread,
    domain: &SiteDomain,
    name: &NameSite,
    has_no_ambient: impl FnOnce() -> bool,
) -> Option<Token> {
    let table = table();
    let writer = FastWriter::of(thread, table)?;
    if domain.is_on_for.load(Acquire) != table.control().word.load(Relaxed) || !has_no_ambient() {
        return None;
    }
    let head = domain.head.load(Relaxed) | Head::pack(0, 0, 0, name.fixed_id()?.get());
    writer.lend(
        #[inline(always)]
        |writer| {
            let used = writer.stream.used;
            let token = writer.defer_frame(0)?;
            // SAFETY: the limit lies inside the chunk, and a stream with none counts as full.
            unsafe { writer.stream.write_reserved::<true>(used, [head, clock::ticks(true)]) };
            Some(token)
        },
    )
}

/// The fast path of [`begin`](super::begin) for a guarded marker. On `None` it has begun nothing, and
/// the caller goes there.
#[inline(always)]
pub fn try_begin_guarded(marker: &Nested<'_>) -> Option<Token> {
    with_fast_writer(
        #[inline(always)]
        |writer| {
            // Deferred frames have the ambient span of the frame beneath them.
            if marker.ambient != 0 && writer.stack.top()?.ambient != marker.ambient {
                return None;
            }
            let token = writer.defer_frame(marker.fields.iter().map(field_records).sum())?;
            writer.write_plain_begin(marker);
            Some(token)
        },
    )
}

/// Ends the innermost span if its frame is still deferred, and `token` is its. On false it has done
/// nothing, and the caller goes to [`end_token`](super::end_token).
#[inline(always)]
pub fn try_end_deferred(thread: SiteThread, token: Token) -> bool {
    let Some(span) = NonZeroU64::new(token.0) else { return false };
    let Some(writer) = FastWriter::of(thread, table()) else { return false };
    let ended = writer.lend(
        #[inline(always)]
        |writer| {
            writer.deferred.pop_if_last(span)?;
            let end = [Head::pack(tag::END, 0, 0, 0), clock::ticks(true)];
            // SAFETY: the limit leaves room for the end of each deferred frame.
            unsafe { writer.stream.write_reserved::<false>(writer.stream.used, end) };
            Some(())
        },
    );
    ended.is_some()
}

impl ThreadWriter {
    /// Notes the span whose records come next, if there is room for them and for its end.
    #[inline(always)]
    fn defer_frame(&mut self, field_records: usize) -> Option<Token> {
        let span = Seed::span_id(self.stream.first_offset.wrapping_add(self.stream.used as u64));
        self.deferred.push_within(span, self.stream.used + field_records).then_some(Token(span))
    }
}
