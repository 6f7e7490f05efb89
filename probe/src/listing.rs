//! The entries that the macros embed in a binary, one for each domain and call site, so that
//! `kernspan markers` can list them. They are plain bytes with no pointers, so neither stripping
//! nor relocation changes them.
//!
//! An entry is [`MAGIC`], a kind, the hash of a domain, a length of two bytes, a name, and a
//! checksum. Later releases must read it, so the layout is fixed and only kinds may be added.

use crate::MAX_TEXT;
use crate::text::clip;

/// How each entry begins.
pub const MAGIC: [u8; 10] = *b"\xfekernspan\xfd";
const HEAD_BYTES: usize = MAGIC.len() + 1 + 8 + 2;
/// No entry is longer.
pub const MAX_ENTRY_BYTES: usize = HEAD_BYTES + MAX_TEXT + 8;

/// What an entry stands for.
pub mod kind {
    /// A domain, with its own hash.
    pub const DOMAIN: u8 = 1;
    /// A call site that begins a span.
    pub const MARKER: u8 = 2;
    /// A call site that adds an event.
    pub const EVENT: u8 = 3;
    /// A call site that sets a counter.
    pub const COUNTER: u8 = 4;
    /// A call site whose name or domain is known only at run time.
    pub const UNKNOWN: u8 = 5;
}

/// A domain or a call site.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry<'a> {
    /// One of [`kind`], unless a later release wrote it.
    pub kind: u8,
    /// The hash of its domain's name, since a constant cannot take its length from a `Domain`.
    pub domain: u64,
    /// Its name, cut as in a trace.
    pub name: &'a [u8],
}

impl<'a> Entry<'a> {
    /// The length of an entry with this name.
    pub const fn size(name: &str) -> usize {
        HEAD_BYTES + clip(name.as_bytes()).len() + 8
    }

    /// `SIZE` must be the [`size`](Self::size) for `name`.
    pub const fn write<const SIZE: usize>(kind: u8, domain: &str, name: &str) -> [u8; SIZE] {
        let (mut entry, name) = ([0; SIZE], clip(name.as_bytes()));
        let (body, check) = entry.split_at_mut(SIZE - 8);
        let rest = put(body, &MAGIC);
        let rest = put(rest, &[kind]);
        let rest = put(rest, &hash(domain.as_bytes()).to_le_bytes());
        let rest = put(rest, &(name.len() as u16).to_le_bytes());
        rest.copy_from_slice(name);
        check.copy_from_slice(&hash(body).to_le_bytes());
        entry
    }

    /// The entry that `bytes` begin with, if they do.
    pub fn read(bytes: &'a [u8]) -> Option<Self> {
        let (&kind, rest) = bytes.strip_prefix(&MAGIC)?.split_first()?;
        let (domain, rest) = rest.split_first_chunk()?;
        let (len, rest) = rest.split_first_chunk()?;
        let len = Some(u16::from_le_bytes(*len).into()).filter(|len| *len <= MAX_TEXT)?;
        let (name, rest) = rest.split_at_checked(len)?;
        let is_whole = u64::from_le_bytes(*rest.first_chunk()?) == hash(&bytes[..HEAD_BYTES + len]);
        is_whole.then_some(Self { kind, domain: u64::from_le_bytes(*domain), name })
    }
}

const fn put<'a>(room: &'a mut [u8], bytes: &[u8]) -> &'a mut [u8] {
    let (place, rest) = room.split_at_mut(bytes.len());
    place.copy_from_slice(bytes);
    rest
}

/// FNV-1a.
const fn hash(mut bytes: &[u8]) -> u64 {
    let mut hash = 0xcbf2_9ce4_8422_2325_u64;
    while let [byte, rest @ ..] = bytes {
        (hash, bytes) = ((hash ^ *byte as u64).wrapping_mul(0x100_0000_01b3), rest);
    }
    hash
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As release 0.1 writes it.
    const MATMUL: &[u8] = b"\xfekernspan\xfd\x02\xc3\x6e\x3c\xd0\x81\x37\xfe\x4e\x06\x00matmul\
        \x39\xbc\xc1\xf3\xe9\x10\xc9\xe7";

    #[test]
    fn the_layout_never_changes() {
        let written = Entry::write::<{ Entry::size("matmul") }>(kind::MARKER, "llm::op", "matmul");
        assert_eq!(written, MATMUL);
        let entry = Entry { kind: kind::MARKER, domain: hash(b"llm::op"), name: b"matmul" };
        assert_eq!(Entry::read(MATMUL), Some(entry));
    }

    #[test]
    fn an_entry_that_is_cut_or_changed_anywhere_is_none() {
        for at in 0..MATMUL.len() {
            let mut changed = MATMUL.to_vec();
            changed[at] ^= 1;
            assert_eq!([Entry::read(&changed), Entry::read(&MATMUL[..at])], [None, None]);
        }
    }
}
