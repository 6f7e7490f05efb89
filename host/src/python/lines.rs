//! The line of an instruction, from a code object's `co_linetable`.

/// For 3.10: pairs of a length in bytes and a change of line.
pub(super) fn in_pairs(table: &[u8], mut line: i64, mut offset: i64) -> Option<i64> {
    for &[length, change] in table.as_chunks().0 {
        // This change marks instructions without a line, which get that of the ones before.
        if change as i8 != i8::MIN {
            line += i64::from(change as i8);
        }
        offset -= i64::from(length);
        if offset < 0 {
            return Some(line);
        }
    }
    None
}

/// Since 3.11: entries whose first byte alone has the top bit, with a kind and a length.
pub(super) fn in_locations(table: &[u8], mut line: i64, mut index: i64) -> Option<i64> {
    for entry in table.chunk_by(|_, next| next & 128 == 0) {
        let (first, rest) = entry.split_first()?;
        line += match first >> 3 & 15 {
            kind @ 10..=12 => i64::from(kind - 10),
            13 | 14 => signed_varint(rest)?,
            _ => 0,
        };
        index -= i64::from(first & 7) + 1;
        if index < 0 {
            return Some(line);
        }
    }
    None
}

/// Six bits a byte, the lowest first. The number's own lowest bit is its sign.
fn signed_varint(bytes: &[u8]) -> Option<i64> {
    let last = bytes.iter().take(6).position(|byte| byte & 64 == 0)?;
    let value = bytes[..=last].iter().rev().fold(0, |high, byte| high << 6 | i64::from(byte & 63));
    Some(if value & 1 == 0 { value >> 1 } else { -(value >> 1) })
}
