//! Reads code objects, and the strings that they refer to.

use super::layout::{BYTES_DATA, Landmarks, Layout, OBJECT_LENGTH, OBJECT_TYPE, STRING_STATE};
use super::lines;
use crate::frame::Frame;
use crate::memory::{Memory, int, word};

/// Enough for the head of any object, and for the whole of most.
const FIRST_READ: usize = 256;
const MAX_CHARACTERS: u64 = 512;
const MAX_LINE_TABLE: u64 = 64 << 10;
const COMPACT: u8 = 1 << 5;
const ASCII: u8 = 1 << 6;

pub(super) struct Objects<'a> {
    pub memory: &'a Memory,
    pub layout: &'a Layout,
    pub landmarks: &'a Landmarks,
}

impl Objects<'_> {
    pub fn frame(&self, address: u64, instruction: u64) -> Option<Frame> {
        let layout = self.layout;
        let code = self.head(address, self.landmarks.code_type)?;
        let table = self.line_table(word(&code, layout.code_lines)?)?;
        let first = int(&code, layout.code_first_line)?.into();
        // A frame that has not begun points before its first instruction.
        let line = match layout.code_instructions {
            Some(start) => {
                let offset = instruction.wrapping_sub(address).wrapping_sub(start as u64) as i64;
                lines::in_locations(&table, first, offset.max(0) / 2)
            }
            None => lines::in_pairs(&table, first, i64::from(instruction as i32).max(0) * 2),
        };
        Some(Frame {
            function: self.string(word(&code, layout.code_name)?)?,
            file: self.string(word(&code, layout.code_file)?).unwrap_or_default(),
            line: line.and_then(|line| line.try_into().ok()).unwrap_or(0),
        })
    }

    fn head(&self, address: u64, of_type: u64) -> Option<Vec<u8>> {
        let head = self.memory.bytes(address, FIRST_READ);
        (word(&head, OBJECT_TYPE)? == of_type).then_some(head)
    }

    fn data(&self, address: u64, head: &[u8], start: usize, bytes: usize) -> Vec<u8> {
        let read = || self.memory.bytes(address.wrapping_add(start as u64), bytes);
        head.get(start..start + bytes).map_or_else(read, <[u8]>::to_vec)
    }

    fn line_table(&self, address: u64) -> Option<Vec<u8>> {
        let head = self.head(address, self.landmarks.bytes_type)?;
        let bytes = word(&head, OBJECT_LENGTH)?.min(MAX_LINE_TABLE) as usize;
        Some(self.data(address, &head, BYTES_DATA, bytes))
    }

    fn string(&self, address: u64) -> Option<String> {
        let head = self.head(address, self.landmarks.string_type)?;
        let state = *head.get(STRING_STATE)?;
        let width = usize::from(state >> 2 & 7);
        if state & COMPACT == 0 || !matches!(width, 1 | 2 | 4) {
            return None;
        }
        let start =
            if state & ASCII != 0 { self.layout.ascii_data } else { self.layout.unicode_data };
        let length = word(&head, OBJECT_LENGTH)?.min(MAX_CHARACTERS) as usize;
        let character = |bytes: &[u8]| {
            let point = bytes.iter().rev().fold(0, |high, byte| high << 8 | u32::from(*byte));
            char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER)
        };
        Some(
            self.data(address, &head, start, length * width).chunks(width).map(character).collect(),
        )
    }
}
