//! Variadic calls in the AAPCS64.

use std::ffi::c_void;

use super::{Call, Id, take};

const INTEGER_BYTES: i32 = 8 * 8;
const VECTOR_BYTES: i32 = 8 * 16;

/// `va_list`. The offsets count back from the ends of the saved registers.
#[repr(C)]
pub(super) struct List {
    stack: *const c_void,
    integers_end: *const c_void,
    vectors_end: *const c_void,
    integer_offset: i32,
    vector_offset: i32,
}

// SAFETY: it keeps the ABI: the stack is aligned for the call, and it changes only registers that a
// callee may change. `take` does not unwind.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn entry<const HAS_ID: bool, const CHAINED: bool>() {
    std::arch::naked_asm!(
        ".cfi_startproc",
        // Where branch targets are checked, a call must land on this, and a jump go through x16.
        "bti c",
        "stp x29, x30, [sp, #-208]!",
        ".cfi_def_cfa_offset 208",
        ".cfi_offset x29, -208",
        ".cfi_offset x30, -200",
        "mov x29, sp",
        "stp x0, x1, [sp, #16]",
        "stp x2, x3, [sp, #32]",
        "stp x4, x5, [sp, #48]",
        "stp x6, x7, [sp, #64]",
        "stp q0, q1, [sp, #80]",
        "stp q2, q3, [sp, #112]",
        "stp q4, q5, [sp, #144]",
        "stp q6, q7, [sp, #176]",
        "add x0, sp, #16",
        "add x1, sp, #208",
        "bl {take}",
        "mov x16, x0",
        "ldp x0, x1, [sp, #16]",
        "ldp x2, x3, [sp, #32]",
        "ldp x4, x5, [sp, #48]",
        "ldp x6, x7, [sp, #64]",
        "ldp q0, q1, [sp, #80]",
        "ldp q2, q3, [sp, #112]",
        "ldp q4, q5, [sp, #144]",
        "ldp q6, q7, [sp, #176]",
        "ldp x29, x30, [sp], #208",
        ".cfi_def_cfa_offset 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "cbz x16, 2f",
        "br x16",
        "2: ret",
        ".cfi_endproc",
        take = sym take::<HAS_ID, CHAINED>,
    )
}

/// # Safety
///
/// The pointers must be those that [`entry`] passes on.
pub(super) unsafe fn call<'a, const HAS_ID: bool>(
    registers: *const c_void,
    stack: *const c_void,
) -> Call<'a> {
    // SAFETY: the registers hold the arguments. An id is too large for one, so that has its address.
    unsafe {
        let integers = &*registers.cast::<[*const c_void; 8]>();
        let id = if HAS_ID { *integers[1].cast() } else { Id::NULL };
        let named = 2 + usize::from(HAS_ID);
        let integers_end = registers.byte_add(INTEGER_BYTES as usize);
        let variadic = List {
            stack,
            integers_end,
            vectors_end: integers_end.byte_add(VECTOR_BYTES as usize),
            integer_offset: 8 * named as i32 - INTEGER_BYTES,
            vector_offset: -VECTOR_BYTES,
        };
        Call::new(integers[0], id, integers[named - 1], integers[named], variadic)
    }
}
