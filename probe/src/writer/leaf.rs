//! The fast path of a guarded marker. Most markers have nothing inside them, so one begins as a *leaf*:
//! its record is written, but it gets a frame only if something else needs the writer before it ends.

use std::num::NonZeroU32;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::slot::{FastWriter, with_fast_writer};
use super::stream::field_records;
use super::{Nested, Token};
use crate::control::SWITCHED_OFF;
use crate::record::{Head, tag};
use crate::switch::Switch;
use crate::table::table;
use crate::thread_state::ThreadWriter;
use crate::{NameSite, clock};

/// What [`try_begin_leaf`] needs to know of a domain, in the form that takes the fewest instructions.
#[derive(Debug)]
pub struct LeafDomain {
    /// The control word for which the domain is on. No control word is [`SWITCHED_OFF`].
    is_on_for: AtomicU64,
    /// The head of its markers' first records, but for the name.
    head: AtomicU64,
}

impl LeafDomain {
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

/// The part of [`try_begin_guarded`] that is short enough for each call site to have a copy: no
/// fields, no leaf around it, and no span of another SDK. It is given a [fixed](NameSite::fixed) name.
#[inline(always)]
pub fn try_begin_leaf(
    domain: &LeafDomain,
    name: &NameSite,
    has_no_ambient: impl FnOnce() -> bool,
) -> Option<Token> {
    let table = table();
    let writer = FastWriter::of(table)?;
    if domain.is_on_for.load(Acquire) != table.control().word.load(Relaxed) || !has_no_ambient() {
        return None;
    }
    let head = domain.head.load(Relaxed) | Head::pack(0, 0, 0, name.fixed_id()?.get());
    writer.lend(
        #[inline(always)]
        |writer| {
            let used = writer.stream.used;
            if writer.leaf != 0 || used >= writer.leaf_limit {
                return None;
            }
            let token = writer.make_next_span_leaf();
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
            if writer.leaf != 0 {
                writer.give_leaf_a_frame();
                writer.limit_leaves();
            }
            let fields: usize = marker.fields.iter().map(field_records).sum();
            if writer.stream.used + fields >= writer.leaf_limit
                || marker.ambient != 0 && writer.stack.top()?.ambient != marker.ambient
            {
                return None;
            }
            let token = writer.make_next_span_leaf();
            writer.write_plain_begin(marker);
            Some(token)
        },
    )
}

/// Ends a span that is still a leaf. On false it has done nothing, and the caller goes to
/// [`end_token`](super::end_token).
#[inline(always)]
pub fn try_end_leaf(token: Token) -> bool {
    token != Token::NONE
        && FastWriter::of(table()).is_some_and(
            #[inline(always)]
            |writer| {
                writer.lend(
                    #[inline(always)]
                    |writer| writer.end_leaf(token),
                )
            },
        )
}

impl ThreadWriter {
    #[inline(always)]
    fn make_next_span_leaf(&mut self) -> Token {
        self.leaf = self.stream.seed.span_id(self.stream.serial());
        Token(self.leaf)
    }

    /// `token` is not [`Token::NONE`].
    #[inline(always)]
    fn end_leaf(&mut self, token: Token) -> bool {
        if self.leaf != token.0 {
            return false;
        }
        self.leaf = 0;
        let end = [Head::pack(tag::END, 0, 0, 0), clock::ticks(true)];
        // SAFETY: the limit left room for it, and nothing else is written while there is a leaf.
        unsafe { self.stream.write_reserved::<false>(self.stream.used, end) };
        true
    }
}
