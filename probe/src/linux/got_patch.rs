//! Redirects calls of a function by patching global offset tables (GOTs).
//!
//! Each loaded object calls other objects' functions through slots that the loader fills. A patch
//! writes another address there, with one atomic store, so other threads may call meanwhile.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ops::Range;
use std::slice;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::dynamic::Library;

/// Redirects calls of one function to another.
#[derive(Clone, Copy)]
pub struct Patch {
    /// The function's symbol, which finds the slots that the loader has not filled yet. `None` if
    /// another library may define the same.
    pub name: Option<&'static CStr>,
    /// Its address.
    pub from: usize,
    /// The address of its replacement.
    pub to: usize,
}

const DT_PLTRELSZ: isize = 2;
const DT_STRTAB: isize = 5;
const DT_SYMTAB: isize = 6;
const DT_RELA: isize = 7;
const DT_RELASZ: isize = 8;
const DT_JMPREL: isize = 23;
const DT_RELACOUNT: isize = 0x6fff_fff9;
/// The section of a symbol that another object defines.
const SHN_UNDEF: u16 = 0;
/// For `dladdr1`: give the symbol's entry in its table.
const RTLD_DL_SYMENT: c_int = 1;

/// `Elf64_Rela`
#[repr(C)]
struct Relocation {
    offset: usize,
    info: usize,
    addend: isize,
}

struct Object {
    name: CString,
    base: usize,
    headers: Vec<libc::Elf64_Phdr>,
}

/// Patches the objects that are loaded now and whose path `is_chosen`; the executable's is empty.
/// A library's calls of its own functions stay, as does a slot that cannot be made writable.
///
/// # Safety
///
/// Each `to` must be a function that can be called as its `from` is, for good.
pub unsafe fn patch_callers(patches: &[Patch], is_chosen: impl Fn(&CStr) -> bool) {
    for object in loaded_objects().iter().filter(|object| is_chosen(&object.name)) {
        let foreign = patches.iter().copied().filter(|patch| !object.contains(patch.from));
        let foreign: Vec<_> = foreign.collect();
        Library::while_loaded(&object.name, |library| {
            // It may have been closed and opened again since it was listed.
            if library.base() == Some(object.base) {
                // SAFETY: it stays loaded meanwhile, and the caller vouches for the patches.
                unsafe { object.patch_slots(&foreign) };
            }
        });
    }
}

/// Patches the calls that a library makes of its own function through a slot, as the C library does
/// for functions that programs may replace. `inside` is any address in that library.
///
/// # Safety
///
/// As for [`patch_callers`], and the library must stay loaded.
pub(super) unsafe fn patch_library(inside: usize, patch: Patch) {
    for object in loaded_objects().iter().filter(|object| object.contains(inside)) {
        // SAFETY: the caller's promises are the same.
        unsafe { object.patch_slots(&[patch]) };
    }
}

/// Patches the symbol tables that define the functions. All later lookups, by the loader or by
/// `dlsym`, then give the replacements.
///
/// # Safety
///
/// As for [`patch_callers`], and the libraries of the functions must stay loaded.
pub unsafe fn patch_definitions(patches: &[Patch]) {
    let objects = loaded_objects();
    for patch in patches {
        let Some(object) = objects.iter().find(|it| it.contains(patch.from)) else { continue };
        // A function may have several names. Each lookup finds one that is not patched yet.
        let mut last = None;
        while let Some(value) = symbol_value(patch.from).filter(|it| last.replace(*it) != Some(*it))
        {
            // SAFETY: that word of a symbol table holds a function's offset in the object.
            unsafe { object.write(value, patch.to.wrapping_sub(object.base)) };
        }
    }
}

/// The paths of the loaded libraries.
pub fn loaded_names() -> impl Iterator<Item = CString> {
    loaded_objects().into_iter().map(|object| object.name).filter(|name| !name.is_empty())
}

fn loaded_objects() -> Vec<Object> {
    unsafe extern "C" fn add(
        info: *mut libc::dl_phdr_info,
        _: usize,
        objects: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid description, and `objects` is the vector below.
        unsafe {
            let headers =
                slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into()).to_vec();
            let (name, base) =
                (CStr::from_ptr((*info).dlpi_name).into(), (*info).dlpi_addr as usize);
            (*objects.cast::<Vec<Object>>()).push(Object { name, base, headers });
        }
        0
    }
    let mut objects = Vec::new();
    // SAFETY: `add` takes the pointer as the same type, and only during this call.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut objects).cast()) };
    objects
}

/// The address of the word in a symbol table that says where `function` is.
fn symbol_value(function: usize) -> Option<usize> {
    let mut entry: *mut c_void = std::ptr::null_mut();
    // SAFETY: the pointers are to live locals, and a zeroed `Dl_info` is valid.
    let is_found = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        libc::dladdr1(function as _, &mut info, &mut entry, RTLD_DL_SYMENT) != 0
            && info.dli_saddr as usize == function
    };
    (is_found && !entry.is_null())
        .then(|| entry as usize + std::mem::offset_of!(libc::Elf64_Sym, st_value))
}

impl Object {
    fn segments(&self, kind: u32) -> impl Iterator<Item = (Range<usize>, u32)> {
        self.headers.iter().filter(move |header| header.p_type == kind).map(|header| {
            let start = self.base.wrapping_add(header.p_vaddr as usize);
            (start..start + header.p_memsz as usize, header.p_flags)
        })
    }

    fn contains(&self, address: usize) -> bool {
        self.segments(libc::PT_LOAD).any(|(range, _)| range.contains(&address))
    }

    /// How `address` is mapped, if it lies in this object.
    fn protection(&self, address: usize) -> Option<c_int> {
        let (_, flags) =
            self.segments(libc::PT_LOAD).find(|(range, _)| range.contains(&address))?;
        // The loader takes the write access from the whole pages of this segment.
        let is_sealed = |(range, _): (Range<usize>, _)| {
            (page_of(range.start)..page_of(range.end)).contains(&address)
        };
        let flags =
            if self.segments(libc::PT_GNU_RELRO).any(is_sealed) { libc::PF_R } else { flags };
        let rights = [
            (libc::PF_R, libc::PROT_READ),
            (libc::PF_W, libc::PROT_WRITE),
            (libc::PF_X, libc::PROT_EXEC),
        ];
        Some(rights.into_iter().filter(|(flag, _)| flags & flag != 0).map(|(_, right)| right).sum())
    }

    /// The value of an entry in the dynamic segment.
    ///
    /// # Safety
    ///
    /// The object must be loaded.
    unsafe fn dynamic(&self, tag: isize) -> Option<usize> {
        let (range, _) = self.segments(libc::PT_DYNAMIC).next()?;
        // SAFETY: the dynamic segment is a mapped list of tags and values.
        let all: &[[isize; 2]] =
            unsafe { slice::from_raw_parts(range.start as _, range.len() / 16) };
        let entry = all.iter().take_while(|entry| entry[0] != 0).find(|entry| entry[0] == tag)?;
        Some(entry[1] as usize)
    }

    /// # Safety
    ///
    /// As for [`patch_callers`], and the object must stay loaded.
    unsafe fn patch_slots(&self, patches: &[Patch]) {
        // SAFETY: the object is loaded.
        let value = |tag| unsafe { self.dynamic(tag) };
        // Some loaders add the base to these entries, and some do not.
        let address = |tag| {
            let given = value(tag)?;
            [given, given.wrapping_add(self.base)].into_iter().find(|it| self.contains(*it))
        };
        let table = |start, size| {
            let (start, len) = (address(start)?, value(size)? / size_of::<Relocation>());
            // SAFETY: the dynamic segment says where the table is, and how long.
            Some(unsafe { slice::from_raw_parts(start as *const Relocation, len) })
        };
        let (Some(symbols), Some(strings)) = (address(DT_SYMTAB), address(DT_STRTAB)) else {
            return;
        };
        let is_own = patches.iter().any(|patch| self.contains(patch.from));
        let data =
            table(DT_RELA, DT_RELASZ).and_then(|all| all.get(value(DT_RELACOUNT).unwrap_or(0)..));
        let data = data.into_iter().flatten().map(|entry| (entry, false));
        let calls = table(DT_JMPREL, DT_PLTRELSZ).into_iter().flatten().map(|entry| (entry, true));
        for (entry, is_call) in data.chain(calls) {
            let (slot, symbol) = (self.base.wrapping_add(entry.offset), entry.info >> 32);
            if symbol == 0 || !slot.is_multiple_of(8) {
                continue;
            }
            // SAFETY: a relocation names a word of the object, and an entry of its symbol table,
            // whose name is in its string table.
            unsafe {
                let bound_to = (slot as *const usize).read_volatile();
                // Until its first call, a lazily bound slot points back into the object.
                let unbound = (is_call && self.contains(bound_to))
                    .then(|| &*(symbols as *const libc::Elf64_Sym).add(symbol))
                    .filter(|symbol| symbol.st_shndx == SHN_UNDEF || is_own);
                let name = unbound.map(|symbol| {
                    CStr::from_ptr((strings + symbol.st_name as usize) as *const c_char)
                });
                let is_for_it =
                    |patch: &&Patch| patch.from == bound_to || name.is_some() && name == patch.name;
                if let Some(patch) = patches.iter().find(is_for_it) {
                    self.write(slot, patch.to);
                }
            }
        }
    }

    /// # Safety
    ///
    /// `address` must be an aligned word that may hold `value`.
    unsafe fn write(&self, address: usize, value: usize) {
        let Some(protection) = self.protection(address) else { return };
        // SAFETY: the word is aligned, and is written only while its page allows that.
        let store =
            || unsafe { AtomicUsize::from_ptr(address as _).store(value, Ordering::Release) };
        if protection & libc::PROT_WRITE != 0 {
            return store();
        }
        let page = page_of(address) as *mut c_void;
        // SAFETY: the page only gains a right, and gets back what it had.
        with_loader_lock(&mut || unsafe {
            if libc::mprotect(page, 1, protection | libc::PROT_WRITE) == 0 {
                store();
                libc::mprotect(page, 1, protection);
            }
        });
    }
}

/// Another thread must not seal a page while we write to it. A process may hold several copies of
/// this crate, so the lock has to be one that they share: that of the loader's list.
fn with_loader_lock(mut work: &mut dyn FnMut()) {
    unsafe extern "C" fn first(_: *mut libc::dl_phdr_info, _: usize, work: *mut c_void) -> c_int {
        // SAFETY: it is the reference below.
        unsafe { (*work.cast::<&mut dyn FnMut()>())() };
        1
    }
    // SAFETY: `first` takes the pointer as the same type, and only during this call.
    unsafe { libc::dl_iterate_phdr(Some(first), (&raw mut work).cast()) };
}

fn page_of(address: usize) -> usize {
    address & !(crate::sys::page_bytes() - 1)
}
