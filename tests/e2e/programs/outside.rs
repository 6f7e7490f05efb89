//! A user's program, whose only dependency is the `kernspan` crate.

use std::ffi::{CStr, c_char, c_int, c_void};

kernspan::domain!(PHASES = "outside::phases");

unsafe extern "C" {
    fn dlopen(name: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> Option<extern "C" fn() -> c_int>;
}

fn round_trip(library: &CStr) {
    const RTLD_NOW: c_int = 2;
    // SAFETY: the names are C strings, and each library has such a function.
    let function = unsafe { dlsym(dlopen(library.as_ptr(), RTLD_NOW), c"round_trip".as_ptr()) };
    assert_eq!(function.unwrap()(), 0);
}

fn main() -> Result<(), kernspan::Error> {
    let _session = kernspan::init()?;
    for (name, library) in
        [("ITT", c"./itt.so"), ("Level Zero", c"./level_zero.so"), ("OpenCL", c"./client.so")]
    {
        let _phase = kernspan::task!(PHASES, name);
        round_trip(library);
    }
    Ok(())
}
