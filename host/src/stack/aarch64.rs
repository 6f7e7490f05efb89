//! What unwinding needs to know of 64-bit Arm.

use gimli::{AArch64, Register};

use super::binary::Binary;
use super::call::Call;

pub(super) const SP: Register = AArch64::SP;
pub(super) const BP: Register = AArch64::X29;
pub(super) const RETURN_ADDRESS: Register = AArch64::X30;
pub(super) const HAS_LINK_REGISTER: bool = true;
/// The bits of a saved return address that are the address. Pointer authentication signs the others.
pub(super) const ADDRESS_BITS: u64 = (1 << 48) - 1;
/// The frame pointer, the link register, the stack pointer and the program counter, in perf's numbers.
pub(super) const PERF_REGISTERS: u64 = 0b1111 << 29;

const PROLOGUE_INSTRUCTIONS: u64 = 48;
const BTI_C: u32 = 0xd503_245f;

fn instruction(binary: &Binary, address: u64) -> Option<u32> {
    binary.code(address).map(u32::from_le_bytes)
}

/// The size of a function's frame after its prologue: all that it takes off `sp` before its first call.
pub(super) fn frame_bytes(binary: &Binary, function: u64, _saved: usize) -> u64 {
    let addresses = (0..PROLOGUE_INSTRUCTIONS).map(|index| function.wrapping_add(4 * index));
    let mut bytes = 0;
    for word in addresses.map_while(|address| instruction(binary, address)) {
        // A return may come before the prologue, for a case that needs no frame.
        let is_return = word & 0xffff_f000 == 0xd65f_0000;
        if call(word, 0).is_some() || is_return && bytes != 0 {
            break;
        }
        bytes += pushed_bytes(word);
    }
    bytes
}

fn pushed_bytes(word: u32) -> u64 {
    let offset = match word {
        // sub sp, sp, #n, perhaps with lsl #12
        _ if word & 0xff80_03ff == 0xd100_03ff => {
            -i64::from((word >> 10 & 0xfff) << (12 * (word >> 22 & 1)))
        }
        // stp x, x, [sp, #n]! and stp d, d, [sp, #n]!
        _ if [0xa980_03e0, 0x6d80_03e0].contains(&(word & 0xffc0_03e0)) => 8 * signed(word, 15, 7),
        // str x, [sp, #n]! and str d, [sp, #n]!
        _ if word & 0xfbe0_0fe0 == 0xf800_0fe0 => signed(word, 12, 9),
        _ => 0,
    };
    offset.min(0).unsigned_abs()
}

pub(super) fn call_before(binary: &Binary, address: u64) -> Option<Call> {
    let at = address.wrapping_sub(4);
    call(instruction(binary, at)?, at)
}

fn call(word: u32, at: u64) -> Option<Call> {
    match word {
        // bl
        _ if word >> 26 == 0b10_0101 => {
            Some(Call::Direct(at.wrapping_add_signed(4 * signed(word, 0, 26))))
        }
        // blr, with or without authentication
        _ if word & 0xfeff_f000 == 0xd63f_0000 => Some(Call::Indirect),
        _ => None,
    }
}

/// Whether the code is a linker's jump to another function, which begins with `adrp x16`.
pub(super) fn is_stub(binary: &Binary, address: u64) -> bool {
    let words =
        [0, 4].into_iter().map_while(|offset| instruction(binary, address.wrapping_add(offset)));
    words.filter(|word| *word != BTI_C).take(1).any(|word| word & 0x9f00_001f == 0x9000_0010)
}

fn signed(word: u32, lowest_bit: u32, bits: u32) -> i64 {
    ((word << (32 - lowest_bit - bits)) as i32 >> (32 - bits)).into()
}
