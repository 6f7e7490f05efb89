//! Elects the owner: the copy of the probe that holds the state of the process.
//!
//! Executables export no symbols, so each copy leaves an ELF note that points at its table. The
//! owner is the first loaded object with a note of our wire version. Objects are listed in load
//! order, so all copies agree without talking to each other.

use std::ffi::{CStr, c_int, c_void};

use super::owner::TABLE;
use crate::WIRE_VERSION;
use crate::table::Table;

const NOTE_NAME: &[u8] = b"kernspan\0";

#[inline(never)]
pub(crate) fn elect() -> &'static Table {
    // The note sits in this function so that the linker takes it whenever it takes the probe.
    // SAFETY: this emits data into other sections, and no instruction.
    unsafe {
        std::arch::asm!(
            ".pushsection .data.rel.ro.kernspan, \"aw\"",
            ".balign 8",
            "2: .dc.a {table}",
            ".popsection",
            ".pushsection .note.kernspan, \"a\", %note",
            ".balign 4",
            ".long 9, 4, {version}",
            ".asciz \"kernspan\"",
            ".balign 4",
            ".long 2b - .",
            ".popsection",
            table = sym TABLE,
            version = const WIRE_VERSION,
            options(nomem, nostack, preserves_flags),
        );
    }
    let mut found: Option<Found> = None;
    // SAFETY: `visit` takes the pointer as the same type, and only during this call.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut found).cast()) };
    let Some(Found { table, object }) = found else { return &TABLE };
    // Other copies, the fork handlers, thread destructors and vendor libraries keep pointers into
    // the owner and into this copy.
    // SAFETY: the names are C strings, and `RTLD_NOLOAD` runs no code.
    unsafe {
        let this = super::dynamic::describe_address((&raw const TABLE).cast());
        for name in [object.as_ptr(), this.dli_fname].into_iter().filter(|name| !name.is_null()) {
            if libc::dlopen(name, libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE)
                .is_null()
            {
                // An executable needs no pin. This clears the error.
                libc::dlerror();
            }
        }
    }
    table
}

struct Found {
    table: &'static Table,
    /// The object's path, which is empty for the executable.
    object: &'static CStr,
}

unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, found: *mut c_void) -> c_int {
    // SAFETY: the loader passes a valid description of a loaded object.
    let (info, headers) = unsafe {
        (&*info, std::slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into()))
    };
    for header in headers.iter().filter(|h| h.p_type == libc::PT_NOTE && h.p_align <= 4) {
        let start = (info.dlpi_addr as usize).wrapping_add(header.p_vaddr as usize);
        // SAFETY: note segments of a loaded object are mapped and read-only.
        let notes = unsafe { std::slice::from_raw_parts(start as _, header.p_memsz as usize) };
        let Some(offset) = our_note(notes) else { continue };
        // SAFETY: a note of our name and version holds the distance to a pointer to a `Table`, as
        // `elect` emits it. `found` is the variable of `elect`, and the name a C string.
        unsafe {
            let pointer = offset.as_ptr().wrapping_offset(i32::from_ne_bytes(*offset) as isize);
            let table = *pointer.cast::<&'static Table>();
            let object = CStr::from_ptr(info.dlpi_name);
            *found.cast::<Option<Found>>() = Some(Found { table, object });
        }
        return 1;
    }
    0
}

fn our_note(mut notes: &[u8]) -> Option<&[u8; 4]> {
    loop {
        let word = |index: usize| Some(u32::from_ne_bytes(*notes.get(4 * index..)?.first_chunk()?));
        let (name_len, body_len, kind) = (word(0)? as usize, word(1)? as usize, word(2)?);
        let body = 12 + name_len.next_multiple_of(4);
        if kind == WIRE_VERSION && notes.get(12..12 + name_len)? == NOTE_NAME {
            return notes.get(body..)?.first_chunk();
        }
        notes = notes.get(body + body_len.next_multiple_of(4)..)?;
    }
}
