//! Variadic calls in the System V ABI of x86-64.

use std::ffi::c_void;

use super::{Call, Id, take};

/// `va_list`
#[repr(C)]
pub(super) struct List {
    integer_offset: u32,
    float_offset: u32,
    stack: *const c_void,
    registers: *const c_void,
}

// SAFETY: it keeps the ABI: the stack is aligned for the call, and it changes only registers that a
// callee may change. `take` does not unwind.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn entry<const HAS_ID: bool, const CHAINED: bool>() {
    std::arch::naked_asm!(
        ".cfi_startproc",
        "sub rsp, 184",
        ".cfi_adjust_cfa_offset 184",
        "mov [rsp], rdi",
        "mov [rsp + 8], rsi",
        "mov [rsp + 16], rdx",
        "mov [rsp + 24], rcx",
        "mov [rsp + 32], r8",
        "mov [rsp + 40], r9",
        "mov [rsp + 176], rax",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
        "movups [rsp + 48 + 16 * \\n], xmm\\n",
        ".endr",
        "mov rdi, rsp",
        "lea rsi, [rsp + 192]",
        "call {take}",
        "mov r11, rax",
        "mov rdi, [rsp]",
        "mov rsi, [rsp + 8]",
        "mov rdx, [rsp + 16]",
        "mov rcx, [rsp + 24]",
        "mov r8, [rsp + 32]",
        "mov r9, [rsp + 40]",
        "mov rax, [rsp + 176]",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
        "movups xmm\\n, [rsp + 48 + 16 * \\n]",
        ".endr",
        "add rsp, 184",
        ".cfi_adjust_cfa_offset -184",
        "test r11, r11",
        "jz 2f",
        "jmp r11",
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
    // SAFETY: the registers hold the pointers. An id is too large for them, and comes first on the stack.
    unsafe {
        let [domain, format, first] = *registers.cast::<[*const c_void; 3]>();
        let id = if HAS_ID { *stack.cast() } else { Id::NULL };
        let stack = stack.cast::<Id>().add(HAS_ID.into()).cast();
        let variadic = List { integer_offset: 16, float_offset: 48, stack, registers };
        Call::new(domain, id, format, first, variadic)
    }
}
