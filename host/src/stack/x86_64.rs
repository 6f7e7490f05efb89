//! What unwinding needs to know of x86-64.

use gimli::{Register, X86_64};

use super::binary::Binary;
use super::call::Call;

pub(super) const SP: Register = X86_64::RSP;
pub(super) const BP: Register = X86_64::RBP;
pub(super) const RETURN_ADDRESS: Register = X86_64::RA;
pub(super) const HAS_LINK_REGISTER: bool = false;
/// The bits of a saved return address that are the address.
pub(super) const ADDRESS_BITS: u64 = u64::MAX;
/// The frame pointer, the stack pointer and the instruction pointer, in perf's numbers.
pub(super) const PERF_REGISTERS: u64 = 1 << 6 | 1 << 7 | 1 << 8;

/// The size of a function's frame after its prologue, which has `saved` so many registers.
pub(super) fn frame_bytes(binary: &Binary, function: u64, saved: usize) -> u64 {
    8 * saved as u64 + locals(binary, function)
}

pub(super) fn call_before(binary: &Binary, address: u64) -> Option<Call> {
    let before = binary.code::<7>(address.wrapping_sub(7))?;
    if let [_, _, 0xe8, a, b, c, d] = before {
        return Some(Call::Direct(
            address.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into()),
        ));
    }
    let is_indirect =
        |length: usize| before[7 - length] == 0xff && before[8 - length] >> 3 & 7 == 2;
    [2, 3, 4, 6, 7].into_iter().any(is_indirect).then_some(Call::Indirect)
}

/// The operand of the prologue's `sub rsp`.
fn locals(binary: &Binary, function: u64) -> u64 {
    let prologue = binary.code::<48>(function).unwrap_or([0; _]);
    let operand = prologue.windows(7).find_map(|bytes| match *bytes {
        [0x48, 0x83, 0xec, small @ ..0x80, ..] => Some(small.into()),
        [0x48, 0x81, 0xec, a, b, c, d] => Some(u32::from_le_bytes([a, b, c, d])),
        _ => None,
    });
    operand.unwrap_or(0).into()
}

/// Whether the code is a jump through the table of imports, with or without `endbr64` before it.
pub(super) fn is_stub(binary: &Binary, address: u64) -> bool {
    matches!(
        binary.code::<6>(address),
        Some(
            [0xff, 0x25, ..]
                | [0xf3, 0x0f, 0x1e, 0xfa, 0xf2, 0xff]
                | [0xf3, 0x0f, 0x1e, 0xfa, 0xff, 0x25]
        )
    )
}
