//! Points the callers of a library's functions at others.
//!
//! Two things are changed: the slots in which the loader has already put an address, and the
//! library's symbol table, from which all later lookups come, by the loader or by `dlsym`.

use std::ffi::{CStr, CString, c_int, c_void};
use std::ops::Range;
use std::slice;
use std::sync::atomic::{AtomicUsize, Ordering};

use kernspan_probe::dynamic::Library;

pub(crate) struct Change {
    pub from: usize,
    pub to: usize,
}

const DT_PLTRELSZ: isize = 2;
const DT_RELA: isize = 7;
const DT_RELASZ: isize = 8;
const DT_JMPREL: isize = 23;
const DT_RELACOUNT: isize = 0x6fff_fff9;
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

/// A word that cannot be made writable is left as it is.
///
/// # Safety
///
/// Each `to` must be a function that can be called as its `from` is, for good.
pub(crate) unsafe fn apply(changes: &[Change]) {
    for object in loaded_objects() {
        // This waits for an object that is still being loaded, and keeps it from being unloaded.
        if Library::if_loaded(&object.name).is_none() {
            continue;
        }
        let own: Vec<&Change> =
            changes.iter().filter(|change| object.protection(change.from).is_some()).collect();
        // SAFETY: the object is loaded, so its tables are mapped and name slots inside it.
        unsafe {
            for change in &own {
                if let Some(value) = symbol_value(change.from) {
                    object.write(value, change.to.wrapping_sub(object.base));
                }
            }
            // The library's calls to itself are not another client's.
            if own.is_empty() {
                object.rebind_slots(changes);
            }
        }
    }
}

/// Changes only the calls that the loaded library at `path` makes, and has bound already.
///
/// # Safety
///
/// As for [`apply`].
pub(crate) unsafe fn apply_to_caller(path: &CStr, change: &Change) {
    let is_pinned = Library::if_loaded(path).is_some();
    for object in loaded_objects().iter().filter(|object| is_pinned && *object.name == *path) {
        // SAFETY: the object stays loaded, so its tables are mapped and name slots inside it.
        unsafe { object.rebind_slots(slice::from_ref(change)) };
    }
}

/// The paths of the loaded libraries.
pub(crate) fn loaded_names() -> impl Iterator<Item = CString> {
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
    let found = unsafe {
        libc::dladdr1(function as _, &mut std::mem::zeroed(), &mut entry, RTLD_DL_SYMENT)
    };
    (found != 0 && !entry.is_null())
        .then(|| entry as usize + std::mem::offset_of!(libc::Elf64_Sym, st_value))
}

impl Object {
    fn segments(&self, kind: u32) -> impl Iterator<Item = (Range<usize>, u32)> {
        self.headers.iter().filter(move |header| header.p_type == kind).map(|header| {
            let start = self.base.wrapping_add(header.p_vaddr as usize);
            (start..start + header.p_memsz as usize, header.p_flags)
        })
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

    /// # Safety
    ///
    /// As for [`apply`], and the object must stay loaded.
    unsafe fn rebind_slots(&self, changes: &[Change]) {
        // SAFETY: a slot is an aligned word of the object, which holds a function's address.
        unsafe {
            for slot in self.slots() {
                let bound_to = (slot as *const usize).read_volatile();
                if let Some(change) = changes.iter().find(|change| change.from == bound_to) {
                    self.write(slot, change.to);
                }
            }
        }
    }

    /// The aligned words that the loader fills by symbol.
    ///
    /// # Safety
    ///
    /// The object must stay loaded.
    unsafe fn slots(&self) -> impl Iterator<Item = usize> {
        let entries: &[[isize; 2]] =
            self.segments(libc::PT_DYNAMIC).next().map_or(&[], |(range, _)| {
                // SAFETY: the dynamic segment is a mapped list of tags and values.
                unsafe { slice::from_raw_parts(range.start as _, range.len() / 16) }
            });
        let value = move |tag| {
            entries
                .iter()
                .take_while(|entry| entry[0] != 0)
                .find(|entry| entry[0] == tag)
                .map(|entry| entry[1] as usize)
        };
        let table = move |start, size| {
            // Some loaders add the base to these entries, and some do not.
            let start = [value(start)?, value(start)?.wrapping_add(self.base)]
                .into_iter()
                .find(|start| self.protection(*start).is_some())?;
            // SAFETY: the dynamic segment says where the table is, and how long.
            Some(unsafe {
                slice::from_raw_parts(
                    start as *const Relocation,
                    value(size)? / size_of::<Relocation>(),
                )
            })
        };
        let data =
            table(DT_RELA, DT_RELASZ).and_then(|all| all.get(value(DT_RELACOUNT).unwrap_or(0)..));
        let by_symbol = data
            .into_iter()
            .chain(table(DT_JMPREL, DT_PLTRELSZ))
            .flatten()
            .filter(|entry| entry.info >> 32 != 0);
        by_symbol
            .map(|entry| self.base.wrapping_add(entry.offset))
            .filter(|slot| slot.is_multiple_of(8))
    }

    /// # Safety
    ///
    /// `address` must be an aligned word that may hold `value`.
    unsafe fn write(&self, address: usize, value: usize) {
        let Some(protection) = self.protection(address) else { return };
        let page = page_of(address) as *mut c_void;
        // SAFETY: the page only gains a right, and gets back what it had. One atomic store changes
        // the word, so a thread that reads it meanwhile gets the old function or the new.
        unsafe {
            if libc::mprotect(page, 1, protection | libc::PROT_WRITE) == 0 {
                AtomicUsize::from_ptr(address as *mut usize).store(value, Ordering::Release);
                libc::mprotect(page, 1, protection);
            }
        }
    }
}

fn page_of(address: usize) -> usize {
    // SAFETY: the call takes no pointers.
    address & !(unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize - 1)
}
