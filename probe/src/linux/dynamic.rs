//! Libraries opened at run time. They are never closed: vendors call back from threads of their
//! own, also after `main` has returned.

use std::ffi::{CStr, CString, OsStr, c_int, c_void};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::sys;

/// An open library.
#[derive(Clone, Copy, Debug)]
pub struct Library(*mut c_void);

// SAFETY: a handle may be used from any thread, and is never closed.
unsafe impl Send for Library {}
// SAFETY: as above.
unsafe impl Sync for Library {}

/// The start of the loader's `link_map`.
#[repr(C)]
struct LinkMap {
    address: usize,
    name: *const std::ffi::c_char,
}

impl Library {
    /// The executable, and all that is linked to it or was made global.
    pub const GLOBAL: Self = Self(libc::RTLD_DEFAULT);

    /// Loads a library, or returns the loader's reason.
    pub fn open(name: &CStr) -> Result<Self, String> {
        Self::with_flags(name, libc::RTLD_LOCAL)
    }

    /// Loads a library that has no file.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, String> {
        static LOADED: AtomicUsize = AtomicUsize::new(0);
        let mut file = sys::memory_file(c"kernspan-library", bytes.len() as u64)
            .map_err(|error| error.to_string())?;
        file.write_all(bytes).map_err(|error| error.to_string())?;
        // The loader knows a library by its path, and the descriptor will be reused. So each gets a
        // spelling that nobody has used.
        let detour = "../fd/".repeat(1 + LOADED.fetch_add(1, Ordering::Relaxed));
        let path = format!("/proc/self/fd/{detour}{}", file.as_raw_fd());
        Self::open(&CString::new(path).map_err(|error| error.to_string())?)
    }

    /// The library of this name, if the program has loaded it. It then stays loaded for good.
    pub fn if_loaded(name: &CStr) -> Option<Self> {
        Self::with_flags(name, libc::RTLD_NOLOAD).ok()
    }

    /// Lends the library of this name, if the program has loaded it, and leaves the program free to
    /// unload it afterwards. It waits for one that another thread is still loading.
    pub fn while_loaded<R>(name: &CStr, borrow: impl FnOnce(&Self) -> R) -> Option<R> {
        let library = Self::if_loaded(name)?;
        let result = borrow(&library);
        // SAFETY: it gives back the reference that was taken above.
        unsafe { libc::dlclose(library.0) };
        Some(result)
    }

    /// Adds the library to [`GLOBAL`](Self::GLOBAL).
    pub fn make_global(self) -> Result<(), String> {
        let name = self.name().ok_or("the library has no name")?;
        Self::with_flags(name, libc::RTLD_NOLOAD | libc::RTLD_GLOBAL).map(drop)
    }

    fn with_flags(name: &CStr, flags: c_int) -> Result<Self, String> {
        // SAFETY: the name is a C string. Callers open only libraries that are made to be loaded
        // into a running program.
        let handle = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | flags) };
        if handle.is_null() { Err(last_error()) } else { Ok(Self(handle)) }
    }

    fn link_map(self) -> Option<&'static LinkMap> {
        let mut map: *const LinkMap = ptr::null();
        // SAFETY: the handle is open, and this request stores one pointer, to a map that lives as
        // long as the library.
        unsafe {
            let found = !self.0.is_null()
                && libc::dlinfo(self.0, libc::RTLD_DI_LINKMAP, (&raw mut map).cast()) == 0;
            found.then(|| &*map)
        }
    }

    fn name(self) -> Option<&'static CStr> {
        // SAFETY: the map's name is a C string that lives as long as the map.
        Some(unsafe { CStr::from_ptr(self.link_map()?.name) })
    }

    /// What the loader has added to the addresses in its file.
    pub(super) fn base(self) -> Option<usize> {
        Some(self.link_map()?.address)
    }

    /// Its handle, as `dlopen` gave it.
    pub fn as_ptr(self) -> *mut c_void {
        self.0
    }

    /// The file that it was loaded from.
    pub fn path(self) -> Option<PathBuf> {
        Some(OsStr::from_bytes(self.name()?.to_bytes()).into())
    }

    /// Looks up a symbol, or returns the loader's reason.
    ///
    /// # Safety
    ///
    /// `T` must be the pointer or function-pointer type of the symbol.
    pub unsafe fn symbol<T: Copy>(self, name: &CStr) -> Result<T, String> {
        const { assert!(size_of::<T>() == size_of::<*mut c_void>()) };
        // SAFETY: the handle is open, and the name is a C string.
        let address = unsafe { libc::dlsym(self.0, name.as_ptr()) };
        if address.is_null() {
            return Err(last_error());
        }
        // SAFETY: the sizes are equal, and the caller vouches for the type.
        Ok(unsafe { std::mem::transmute_copy(&address) })
    }
}

/// What `dladdr` knows of an address. Its pointers are null where it knows nothing.
#[expect(clippy::not_unsafe_ptr_arg_deref, reason = "`dladdr` does not read the address")]
pub fn describe_address(address: *const c_void) -> libc::Dl_info {
    // SAFETY: zeros are valid for the local, and the address is not read.
    unsafe {
        let mut info = std::mem::zeroed();
        libc::dladdr(address, &mut info);
        info
    }
}

/// Whether the value of a tool's variable was set by kernspan, of any version. It goes by the
/// name, because another tool's library may start work as it is loaded.
pub fn is_our_collector(path: &OsStr) -> bool {
    let file = std::fs::read_link(path).unwrap_or_else(|_| path.into());
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    name.trim_start_matches("memfd:").starts_with("libkernspan")
}

/// Taking the error also keeps it from the program's next `dlerror`.
fn last_error() -> String {
    // SAFETY: `dlerror` returns null, or a C string that lasts until this thread's next call.
    unsafe {
        libc::dlerror().as_ref().map(|text| CStr::from_ptr(text).to_string_lossy().into_owned())
    }
    .unwrap_or_else(|| "the symbol is null".to_owned())
}
