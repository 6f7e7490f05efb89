//! Helpers for text, none of which depends on the state of the process.

use crate::MAX_TEXT;

/// Cuts `text` to [`MAX_TEXT`] bytes, not inside a UTF-8 character.
#[inline]
pub(crate) const fn clip(text: &[u8]) -> &[u8] {
    let mut end = MAX_TEXT;
    if text.len() <= end {
        return text;
    }
    while end > MAX_TEXT - 3 && text[end] & 0xc0 == 0x80 {
        end -= 1;
    }
    text.split_at(end).0
}

/// Makes control characters visible, so that a name cannot drive a terminal.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Lends `text` as a C string, cut at its first NUL and at [`MAX_TEXT`], with no allocation.
pub fn with_nul<R>(text: &[u8], borrow: impl FnOnce(&std::ffi::CStr) -> R) -> R {
    let (mut copy, text) = ([0; MAX_TEXT + 1], clip(text));
    copy[..text.len()].copy_from_slice(text);
    borrow(std::ffi::CStr::from_bytes_until_nul(&copy).unwrap_or_default())
}

pub(crate) fn hash(text: &[u8]) -> u64 {
    let mix =
        |hash: u64, word: u64| (hash.rotate_left(26) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let (words, tail) = text.as_chunks::<8>();
    let tail = tail.iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
    let body = words.iter().fold(0, |hash, word| mix(hash, u64::from_ne_bytes(*word)));
    mix(body, tail)
}
