//! Formatted metadata, whose functions are variadic.
//!
//! Stable Rust cannot define such a function, and not even C can pass its arguments on to the next
//! collector. So a few instructions save the registers as `va_start` does, and restore them for it.

use std::ffi::{c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicPtr, Ordering};

use kernspan_probe::writer::{self, Selector};
use kernspan_probe::{MAX_TEXT, contain_panic, process};

use super::chain::Function;
use super::handles::{Domain, StringHandle, counted_text};
use super::ids::Id;
use super::metadata::add_formatted;
use super::spans::{unless_ignored, unmatched};
use super::translate::Translate;

/// The registers that can hold arguments, as the System V ABI saves them.
#[repr(C)]
struct Registers<'a> {
    domain: Option<&'a Domain>,
    format: Option<&'a StringHandle>,
    first: *const c_char,
}

/// `va_list`
#[repr(C)]
struct Arguments {
    integer_offset: u32,
    float_offset: u32,
    stack: *const c_void,
    registers: *const c_void,
}

unsafe extern "C" {
    fn vsnprintf(
        text: *mut c_char,
        size: usize,
        format: *const c_char,
        list: *mut Arguments,
    ) -> c_int;
}

static NEXT: [AtomicPtr<c_void>; 2] = [const { AtomicPtr::new(std::ptr::null_mut()) }; 2];

pub(super) fn find(name: &[u8]) -> Option<Function> {
    fn function<const HAS_ID: bool>() -> Function {
        let (alone, chained) = (entry::<HAS_ID, false> as _, entry::<HAS_ID, true> as _);
        Function { alone, chained, next: &NEXT[usize::from(HAS_ID)] }
    }
    match name {
        b"formatted_metadata_add" => Some(function::<false>()),
        b"formatted_metadata_add_overlapped" => Some(function::<true>()),
        _ => None,
    }
}

// SAFETY: it keeps the ABI: the stack is aligned for the call, and it changes only registers that a
// callee may change. `take` does not unwind.
#[unsafe(naked)]
unsafe extern "C" fn entry<const HAS_ID: bool, const CHAINED: bool>() {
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

/// Records the call, and returns the function to pass it on to, or null. An id is too large for
/// registers, and comes first on the `stack`.
unsafe extern "C" fn take<const HAS_ID: bool, const CHAINED: bool>(
    registers: *const Registers<'_>,
    stack: *const Id,
) -> *mut c_void {
    contain_panic(|| {
        // SAFETY: `entry` has saved the arguments of an ITT function of this type.
        let (&Registers { mut domain, mut format, first }, id) =
            unsafe { (&*registers, if HAS_ID { *stack } else { Id::NULL }) };
        if CHAINED {
            (domain, format) = (domain.translate(), format.translate());
        }
        let Some(domain) = unless_ignored(domain).filter(|_| process::is_recording()) else {
            return;
        };
        let Some(format) = format else { return unmatched() };
        // oneDNN describes its task on each worker thread too, with a text that is not in the cache.
        if writer::is_skipped(Selector::Itt(id.key())) {
            return;
        }
        let mut buffer = [MaybeUninit::<c_char>::uninit(); MAX_TEXT + 2];
        // SAFETY: the program vouches that its arguments fit its format, and the list is as
        // `va_start` would make it. `vsnprintf` ends the text with a NUL unless it fails.
        let text = unsafe {
            if format.text() == b"%s" {
                counted_text(first, 0)
            } else {
                let (stack, registers) = (stack.add(HAS_ID.into()).cast(), registers.cast());
                let mut list = Arguments { integer_offset: 16, float_offset: 48, stack, registers };
                let (text, format) = (buffer.as_mut_ptr().cast(), format.c_text().as_ptr());
                let is_made = vsnprintf(text, buffer.len(), format, &mut list) >= 0;
                is_made.then(|| counted_text(text, 0)).flatten()
            }
        };
        text.map_or_else(unmatched, |text| add_formatted(domain, id, format, text));
    });
    if CHAINED { NEXT[usize::from(HAS_ID)].load(Ordering::Acquire) } else { std::ptr::null_mut() }
}
