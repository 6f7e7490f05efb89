//! W3C `tracestate`.
//!
//! A [`SpanContext`](crate::SpanContext) is `Copy`, so it cannot own a string. It holds an id
//! instead, and the strings are in a ring buffer, where the newest overwrite the oldest. A thread
//! that writes a context into a record also writes its string, which the engine keeps while the
//! spans that use it are open.

use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::MAX_TEXT;
use crate::text::hash;

/// 4 MiB, of which only the pages in use take memory.
const RING_WORDS: u32 = 1 << 19;
const RECENT_TEXTS: usize = 1024;
const LENGTH_MASK: u64 = 0xffff;
/// W3C's limit.
const MAX_MEMBERS: usize = 32;
/// W3C has longer members go first when a `tracestate` is cut.
const LONG_MEMBER: usize = 128;

/// Only that of the process's owning copy is used.
pub(crate) static RING: Ring = Ring::new();

/// A key and its value.
pub(crate) type Member<'a> = (&'a [u8], &'a [u8]);

pub(crate) fn members(header: &[u8]) -> impl Iterator<Item = Member<'_>> {
    let members = header.split(|byte| *byte == b',').map(<[u8]>::trim_ascii);
    members.filter(|member| !member.is_empty()).map(|member| {
        let mut parts = member.splitn(2, |byte| *byte == b'=');
        (parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
    })
}

/// A client chooses the text, and it goes into the headers of further calls.
fn is_valid((key, value): &Member<'_>) -> bool {
    let begins_key = |byte: &u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
    let is_in_key = |byte: &u8| begins_key(byte) || b"_-*/@".contains(byte);
    let is_in_value = |byte: &u8| matches!(byte, b' '..=b'~') && !b",=".contains(byte);
    (key.first().is_some_and(begins_key) && key.len() <= 256 && key.iter().all(is_in_key))
        && ((1..=256).contains(&value.len()) && value.iter().all(is_in_value))
}

/// Texts, each after a word with its length and a checksum. A text's id is the position of that word,
/// counted on past the ring's end. Nothing waits, so it is safe across `fork` and in a signal handler:
/// a text that was overwritten, even while it was read or written, fails its checksum.
#[repr(C)]
pub(crate) struct Ring {
    next: AtomicU32,
    /// The ids of recent texts by their hash, since most requests of a service have the same.
    recent: [AtomicU32; RECENT_TEXTS],
    words: [AtomicU64; RING_WORDS as usize],
}

impl Ring {
    const fn new() -> Self {
        Self {
            next: AtomicU32::new(0),
            recent: [const { AtomicU32::new(0) }; _],
            words: [const { AtomicU64::new(0) }; _],
        }
    }

    /// Stores the members that are valid and fit. Returns the id, and whether that was all of them.
    pub fn store_members<'a, I>(&self, members: impl Fn() -> I) -> (u32, bool)
    where
        I: Iterator<Item = Member<'a>>,
    {
        let valid = || members().filter(is_valid).take(MAX_MEMBERS);
        let length = |(key, value): Member<'_>| key.len() + 1 + value.len();
        let short = valid().map(length).filter(|length| *length <= LONG_MEMBER);
        // Here each member has a comma after it.
        let mut text = [0; MAX_TEXT + 1];
        let mut room_for_long = text.len().saturating_sub(short.map(|length| length + 1).sum());
        let (mut used, mut kept) = (0, 0);
        for member @ (key, value) in valid() {
            let (is_long, needed) = (length(member) > LONG_MEMBER, length(member) + 1);
            if used + needed > text.len() || is_long && needed > room_for_long {
                continue;
            }
            room_for_long -= if is_long { needed } else { 0 };
            for part in [key, b"=", value, b","] {
                text[used..][..part.len()].copy_from_slice(part);
                used += part.len();
            }
            kept += 1;
        }
        (if used == 0 { 0 } else { self.store(&text[..used - 1]) }, kept == members().count())
    }

    fn store(&self, text: &[u8]) -> u32 {
        let recent = &self.recent[(hash(text) >> 40) as usize % RECENT_TEXTS];
        let known = recent.load(Acquire);
        // One that is about to be overwritten would not last for a new request.
        let is_young = self.next.load(Relaxed).wrapping_sub(known) < RING_WORDS / 8;
        if known != 0 && is_young && self.read(known, |known| known == text) == Some(true) {
            return known;
        }
        let id = self.next.fetch_add(1 + text.len().div_ceil(8) as u32, Relaxed);
        if id == 0 {
            return self.store(text);
        }
        self.word(id, 0).store(first_word(id, text), Relaxed);
        for (index, part) in text.chunks(8).enumerate() {
            let mut word = [0; 8];
            word[..part.len()].copy_from_slice(part);
            self.word(id, 1 + index).store(u64::from_ne_bytes(word), Relaxed);
        }
        recent.store(id, Release);
        id
    }

    pub fn read<R>(&self, id: u32, read: impl FnOnce(&[u8]) -> R) -> Option<R> {
        let first = self.word(id, 0).load(Relaxed);
        let length = (first & LENGTH_MASK) as usize;
        let mut copy = [MaybeUninit::<u64>::uninit(); MAX_TEXT / 8];
        for (index, place) in copy.get_mut(..length.div_ceil(8))?.iter_mut().enumerate() {
            place.write(self.word(id, 1 + index).load(Relaxed));
        }
        // SAFETY: the loop has written at least `length` bytes.
        let text = unsafe { std::slice::from_raw_parts(copy.as_ptr().cast(), length) };
        (first == first_word(id, text)).then(|| read(text))
    }

    fn word(&self, id: u32, index: usize) -> &AtomicU64 {
        &self.words[(id.wrapping_add(index as u32) % RING_WORDS) as usize]
    }
}

fn first_word(id: u32, text: &[u8]) -> u64 {
    let checksum = hash([hash(text), id.into()].map(u64::to_ne_bytes).as_flattened());
    checksum & !LENGTH_MASK | text.len() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    fn store(ring: &Ring, header: &str) -> (u32, bool) {
        ring.store_members(|| members(header.as_bytes()))
    }

    fn text(ring: &Ring, id: u32) -> Option<String> {
        ring.read(id, |text| String::from_utf8(text.to_vec()).unwrap())
    }

    #[test]
    fn only_members_that_are_invalid_or_find_no_room_are_left_out() {
        static RING: Ring = Ring::new();
        let listed = |count, value: &str| {
            (0..count).map(|n| format!("k{n:02}={value}")).collect::<Vec<_>>().join(",")
        };
        let long = "x".repeat(250);
        for (header, kept, is_whole) in [
            (" ot=th:8 ,\t,t@v=a b,".to_owned(), "ot=th:8,t@v=a b".to_owned(), true),
            ("A=1,b,c=,d=1=2,e=\x1b,f=1\r\n2,g=é,ok=1".to_owned(), "ok=1".to_owned(), false),
            (listed(32, "1"), listed(32, "1"), true),
            (listed(33, "1"), listed(32, "1"), false),
            (
                listed(20, &long) + ",ot=th:8,last=0123456789",
                listed(15, &long) + ",ot=th:8,last=0123456789",
                false,
            ),
        ] {
            let stored = store(&RING, &header);
            assert_eq!((text(&RING, stored.0), stored.1), (Some(kept), is_whole), "{header}");
        }
        assert_eq!([store(&RING, ""), store(&RING, "nonsense")], [(0, true), (0, false)]);
    }

    #[test]
    fn a_text_is_shared_while_young_and_is_never_taken_for_another() {
        static RING: Ring = Ring::new();
        assert_eq!(store(&RING, "a=1"), store(&RING, "a=1"));
        let header = |n: usize| format!("a={n:0200},b={n:0200}");
        let fill = move |numbers: std::ops::Range<usize>| {
            numbers.map(|n| (n, store(&RING, &header(n)).0)).collect::<Vec<_>>()
        };
        let other = std::thread::spawn(move || fill(0..6_000));
        let ids = [fill(6_000..12_000), other.join().unwrap()].concat();
        let found = ids.into_iter().filter_map(|(n, id)| Some((text(&RING, id)?, header(n))));
        let found = found.inspect(|(found, stored)| assert_eq!(found, stored)).count();
        assert!((10_000..10_100).contains(&found), "{found}");
    }
}
