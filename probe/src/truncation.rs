//! Truncates a name or a value to its limit, and counts that as a loss.

use crate::text::clip;
use crate::{Loss, MAX_TEXT, table};

/// [`clip`], which counts each cut.
#[inline(always)]
pub(crate) fn clip_and_count(text: &[u8]) -> &[u8] {
    #[cold]
    fn cut(text: &[u8]) -> &[u8] {
        table::count_loss(Loss::Cut, 1);
        clip(text)
    }
    if text.len() <= MAX_TEXT { text } else { cut(text) }
}

/// Cuts the bytes of a list to [`MAX_TEXT`], and counts the cut.
#[inline(always)]
pub(crate) fn clip_list_and_count(bytes: &[u8]) -> &[u8] {
    if bytes.len() > MAX_TEXT {
        table::count_loss(Loss::Cut, 1);
    }
    &bytes[..bytes.len().min(MAX_TEXT)]
}
