//! Room on the caller's stack for values that must be converted, since a marker may not allocate.

use kernspan_probe::{Loss, writer};

pub(super) struct Scratch<'a>(pub &'a mut [u8]);

impl<'a> Scratch<'a> {
    /// Joins as many of the pieces as fit. Each comes with its length.
    pub fn join<const N: usize>(
        &mut self,
        pieces: impl IntoIterator<Item = ([u8; N], usize)>,
    ) -> &'a [u8] {
        let mut used = 0;
        for (piece, length) in pieces {
            let Some(room) = self.0.get_mut(used..used + length) else {
                writer::count_loss(Loss::Cut, 1);
                break;
            };
            room.copy_from_slice(&piece[..length]);
            used += length;
        }
        self.0.split_off_mut(..used).unwrap_or_default()
    }

    pub fn words(&mut self, words: impl Iterator<Item = u64>) -> &'a [u8] {
        self.join(words.map(|word| (word.to_ne_bytes(), 8)))
    }

    pub fn text(&mut self, characters: impl Iterator<Item = Option<char>>) -> &'a [u8] {
        self.join(characters.map(|character| {
            let mut bytes = [0; 4];
            let character = character.unwrap_or(char::REPLACEMENT_CHARACTER);
            let length = character.encode_utf8(&mut bytes).len();
            (bytes, length)
        }))
    }
}
