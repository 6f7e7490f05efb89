//! Finds, inside a Python process, what the engine cannot find from outside.

use std::ffi::{CStr, c_char};

use kernspan_probe::dynamic::Library;
use kernspan_probe::os;

use super::layout::{Landmarks, Layout, THREAD_INTERPRETER};
use crate::memory::{self, Memory};

/// How far into a struct a field is searched for.
const SEARCH_WORDS: usize = 8192;
/// glibc's thread descriptor begins with counters that could equal a small thread id.
const TID_SEARCH_START: usize =
    if cfg!(all(target_env = "gnu", target_arch = "x86_64")) { 704 } else { 32 };

/// The address for [`Interpreter::attach`](super::Interpreter::attach), which stays valid in forked
/// children. `None` for an unknown version, a free-threaded build or a subinterpreter.
///
/// Call it with the GIL held and no exception set.
pub fn locate() -> Option<u64> {
    // SAFETY: each type is that of the function in CPython's stable interface.
    let (version, thread, interpreter, first_thread) = unsafe {
        let get = |name| Some(symbol::<extern "C" fn() -> usize>(name)?());
        (get(c"Py_IsInitialized")? as u32 != 0).then_some(())?;
        let interpreter = get(c"PyInterpreterState_Main")?;
        let head = symbol::<extern "C" fn(usize) -> usize>(c"PyInterpreterState_ThreadHead")?;
        let version = CStr::from_ptr(get(c"Py_GetVersion")? as *const c_char).to_str().ok()?;
        (version, get(c"PyThreadState_Get")? as u64, interpreter as u64, head(interpreter) as u64)
    };
    let minor_version = version.strip_prefix("3.")?.split('.').next()?.parse().ok()?;
    let layout = Layout::of(minor_version).filter(|_| !version.contains("free-threading"))?;
    // Through the kernel, so that a search may run off the end of a struct.
    let memory = Memory::open(std::process::id())?;
    // SAFETY: the call takes no arguments.
    let pthread = unsafe { libc::pthread_self() } as usize as u64;
    if memory.word(thread, THREAD_INTERPRETER)? != interpreter
        || memory.word(thread, layout.thread_pthread)? != pthread
    {
        return None;
    }
    // SAFETY: any symbol is an address.
    let address = |name| unsafe { symbol::<usize>(name) }.map(|address| address as u64);
    let search = |start: u64, is_match: &dyn Fn(&[u64]) -> bool| {
        Some(start + 8 * memory.words(start, SEARCH_WORDS).windows(3).position(is_match)? as u64)
    };
    // The GIL begins with its interval, its holder, and whether it is locked.
    let interval = switch_interval_us()?;
    let is_gil = |it: &[u64]| it[0].abs_diff(interval) <= 1 && it[1] == thread && it[2] as u32 == 1;
    let gil_owner = if minor_version < 12 { address(c"_PyRuntime")? } else { interpreter };
    let descriptor = memory.bytes(pthread, TID_SEARCH_START + 256);
    let is_tid = |at: &usize| memory::int(&descriptor, *at) == Some(os::thread_id() as i32);
    let landmarks = Landmarks {
        magic: Landmarks::MAGIC,
        minor_version,
        threads: search(interpreter, &|it| it[0] == first_thread)?,
        gil: search(gil_owner, &is_gil)?,
        tid_offset: (TID_SEARCH_START..descriptor.len()).step_by(4).find(is_tid)? as u64,
        code_type: address(c"PyCode_Type")?,
        string_type: address(c"PyUnicode_Type")?,
        bytes_type: address(c"PyBytes_Type")?,
    };
    Some(Box::into_raw(Box::new(landmarks)) as u64)
}

fn switch_interval_us() -> Option<u64> {
    // SAFETY: the types are those of the stable interface, and `locate`'s caller holds the GIL.
    unsafe {
        let get = symbol::<extern "C" fn(*const c_char) -> usize>(c"PySys_GetObject")?;
        let call = symbol::<extern "C" fn(usize) -> usize>(c"PyObject_CallNoArgs")?;
        let to_float = symbol::<extern "C" fn(usize) -> f64>(c"PyFloat_AsDouble")?;
        let release = symbol::<extern "C" fn(usize)>(c"Py_DecRef")?;
        let clear_error = symbol::<extern "C" fn()>(c"PyErr_Clear")?;
        let function = get(c"getswitchinterval".as_ptr());
        let result = if function == 0 { 0 } else { call(function) };
        let seconds = (result != 0).then(|| to_float(result));
        release(result);
        clear_error();
        Some((seconds? * 1e6) as u64)
    }
}

/// # Safety
///
/// `T` must be the symbol's type.
unsafe fn symbol<T: Copy>(name: &CStr) -> Option<T> {
    // SAFETY: the caller vouches for the type.
    unsafe { Library::GLOBAL.symbol(name) }.ok()
}
