//! Makes a library known to the dynamic loader by a name that is not its soname.
//!
//! PTI needs `libxptifw.so`, whose soname is another. So opening that file by its path is not enough.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use kernspan_probe::dynamic::Library;
use kernspan_probe::os;

const HEADER_BYTES: u64 = 64;
const SEGMENT_BYTES: u64 = 56;
const SYMBOL_BYTES: u64 = 24;
const DT_NEEDED: u64 = 1;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_STRSZ: u64 = 10;
const DT_SONAME: u64 = 14;
const MACHINE: u16 = if cfg!(target_arch = "aarch64") { libc::EM_AARCH64 } else { libc::EM_X86_64 };

/// Loads an empty library whose soname is the file's name, and which needs that file.
pub(super) fn load(path: &Path) -> Result<Library, String> {
    let name = path.file_name().unwrap_or_default().as_bytes();
    let strings = [b"", name, path.as_os_str().as_bytes(), b""].join(&0);
    let (dynamic_at, dynamic_bytes) = (HEADER_BYTES + 3 * SEGMENT_BYTES, 6 * 16);
    let symbols_at = dynamic_at + dynamic_bytes;
    let strings_at = symbols_at + SYMBOL_BYTES;

    let halves =
        |halves: [u16; 4]| halves.iter().rfold(0, |word, half| word << 16 | u64::from(*half));
    let segment = |kind: u32, at: u64, bytes: u64, alignment: u64| {
        [
            u64::from(kind) | u64::from(libc::PF_R | libc::PF_W) << 32,
            at,
            at,
            at,
            bytes,
            bytes,
            alignment,
        ]
    };
    let words = [
        // 64 bits, little-endian, version 1; no entry point and no sections.
        &[u64::from_le_bytes(*b"\x7fELF\x02\x01\x01\0"), 0, halves([libc::ET_DYN, MACHINE, 1, 0])]
            [..],
        &[0, HEADER_BYTES, 0, halves([0, 0, HEADER_BYTES as u16, SEGMENT_BYTES as u16]), 3],
        &segment(libc::PT_LOAD, 0, strings_at + strings.len() as u64, os::page_bytes() as u64),
        &segment(libc::PT_DYNAMIC, dynamic_at, dynamic_bytes, 8),
        // Without it the loader would make the program's stacks executable.
        &segment(libc::PT_GNU_STACK, 0, 0, 16),
        &[DT_SONAME, 1, DT_NEEDED, 2 + name.len() as u64, DT_SYMTAB, symbols_at],
        &[DT_STRTAB, strings_at, DT_STRSZ, strings.len() as u64, 0, 0],
        &[0; SYMBOL_BYTES as usize / 8],
    ];
    let bytes = words.concat().into_iter().flat_map(u64::to_le_bytes).chain(strings);
    Library::from_bytes(&bytes.collect::<Vec<_>>())
}
