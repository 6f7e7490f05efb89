//! Protobuf's fields, borrowed from the buffer. Generated structs would allocate for each name, id
//! and key, which takes several times as long as all the rest of a report.

/// What is wrong, and the address of the byte where it is.
pub(super) struct Fault {
    pub address: usize,
    pub cause: &'static str,
}

pub(super) const CUT: &str = "a field runs past the end of its message";

pub(super) fn fault(at: &[u8], cause: &'static str) -> Fault {
    Fault { address: at.as_ptr().addr(), cause }
}

#[derive(Clone, Copy)]
pub(super) enum Field<'a> {
    Varint(u64),
    Fixed64(u64),
    Bytes(&'a [u8]),
    Fixed32(u32),
}

#[inline(always)]
pub(super) fn varint(data: &mut &[u8]) -> Result<u64, Fault> {
    if let [byte @ 0..0x80, rest @ ..] = *data {
        *data = rest;
        return Ok((*byte).into());
    }
    let mut value = 0;
    for (index, byte) in data.iter().enumerate().take(10) {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if *byte < 0x80 {
            *data = &data[index + 1..];
            return Ok(value);
        }
    }
    Err(fault(data, if data.len() < 10 { CUT } else { "a number is longer than 64 bits" }))
}

#[inline(always)]
fn fixed<const N: usize>(data: &mut &[u8]) -> Result<[u8; N], Fault> {
    let (bytes, rest) = data.split_first_chunk().ok_or_else(|| fault(data, CUT))?;
    *data = rest;
    Ok(*bytes)
}

/// Takes the next field and its number off `data`.
#[inline(always)]
pub(super) fn next<'a>(data: &mut &'a [u8]) -> Result<(u64, Field<'a>), Fault> {
    let start = *data;
    let tag = varint(data)?;
    let field = match tag & 7 {
        _ if tag < 8 => return Err(fault(start, "a field has the number zero")),
        0 => Field::Varint(varint(data)?),
        1 => Field::Fixed64(u64::from_le_bytes(fixed(data)?)),
        2 => {
            let len = usize::try_from(varint(data)?).unwrap_or(usize::MAX);
            let (bytes, rest) = data.split_at_checked(len).ok_or_else(|| fault(start, CUT))?;
            *data = rest;
            Field::Bytes(bytes)
        }
        5 => Field::Fixed32(u32::from_le_bytes(fixed(data)?)),
        _ => return Err(fault(start, "a field has a type that OTLP does not use")),
    };
    Ok((tag >> 3, field))
}

/// Calls `visit` with each message that is field `number` of `data`, and whether that is cut short.
/// If `data` is, so may its last field be.
pub(super) fn each_message<'a>(
    mut data: &'a [u8],
    is_cut: bool,
    number: u64,
    mut visit: impl FnMut(&'a [u8], bool) -> Result<(), Fault>,
) -> Result<(), Fault> {
    while !data.is_empty() {
        let mut start = data;
        match next(&mut data) {
            Ok((found, Field::Bytes(message))) if found == number => visit(message, false)?,
            Ok((found, _)) if found == number => return Err(fault(start, "a message is expected")),
            Ok(_) => {}
            Err(Fault { cause: CUT, .. }) if is_cut => {
                let is_it = varint(&mut start).is_ok_and(|tag| tag == number << 3 | 2);
                let has_begun = is_it && varint(&mut start).is_ok();
                return if has_begun { visit(start, true) } else { Ok(()) };
            }
            Err(fault) => return Err(fault),
        }
    }
    Ok(())
}
