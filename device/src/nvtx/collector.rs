//! NVTX in: ranges become spans, and marks events.

use std::ffi::{c_char, c_int, c_void};
use std::ptr;

use kernspan_cuda_sys::nvtx::{self, EventAttributes, ExportTableCallbacks, GetExportTable};
use kernspan_probe::writer::{self, Kind, Marker, OpenSpan, Pick};
use kernspan_probe::{Loss, NameSite, contain_panic, control, process};

use super::message::{Handle, Message, narrow, wide};

type Domain = Option<&'static Handle>;

/// `InitializeInjectionNvtx2`, which each library that has NVTX in it calls once.
///
/// # Safety
///
/// `get_table` must be that library's.
pub unsafe extern "C" fn initialize_injection(get_table: Option<GetExportTable>) -> c_int {
    let core: [(usize, *const c_void); 11] = [
        (nvtx::CBID_CORE_MARK_EX, with_attributes::<Mark> as _),
        (nvtx::CBID_CORE_MARK_A, with_narrow::<Mark> as _),
        (nvtx::CBID_CORE_MARK_W, with_wide::<Mark> as _),
        (nvtx::CBID_CORE_RANGE_START_EX, with_attributes::<Start> as _),
        (nvtx::CBID_CORE_RANGE_START_A, with_narrow::<Start> as _),
        (nvtx::CBID_CORE_RANGE_START_W, with_wide::<Start> as _),
        (nvtx::CBID_CORE_RANGE_END, end as _),
        (nvtx::CBID_CORE_RANGE_PUSH_EX, with_attributes::<Push> as _),
        (nvtx::CBID_CORE_RANGE_PUSH_A, with_narrow::<Push> as _),
        (nvtx::CBID_CORE_RANGE_PUSH_W, with_wide::<Push> as _),
        (nvtx::CBID_CORE_RANGE_POP, pop as _),
    ];
    let with_domains: [(usize, *const c_void); 9] = [
        (nvtx::CBID_CORE2_DOMAIN_MARK_EX, in_domain::<Mark> as _),
        (nvtx::CBID_CORE2_DOMAIN_RANGE_START_EX, in_domain::<Start> as _),
        (nvtx::CBID_CORE2_DOMAIN_RANGE_END, end_in_domain as _),
        (nvtx::CBID_CORE2_DOMAIN_RANGE_PUSH_EX, in_domain::<Push> as _),
        (nvtx::CBID_CORE2_DOMAIN_RANGE_POP, pop_in_domain as _),
        (nvtx::CBID_CORE2_DOMAIN_REGISTER_STRING_A, register_narrow as _),
        (nvtx::CBID_CORE2_DOMAIN_REGISTER_STRING_W, register_wide as _),
        (nvtx::CBID_CORE2_DOMAIN_CREATE_A, create_narrow as _),
        (nvtx::CBID_CORE2_DOMAIN_CREATE_W, create_wide as _),
    ];
    // SAFETY: the tables are as NVTX defines them, and each function has the type of its slot.
    unsafe {
        let callbacks = get_table
            .and_then(|get| get(nvtx::ETID_CALLBACKS).cast::<ExportTableCallbacks>().as_ref());
        let Some(get_module) = callbacks.and_then(|callbacks| callbacks.get_module_function_table)
        else {
            return 0;
        };
        for (module, functions) in
            [(nvtx::CB_MODULE_CORE, &core[..]), (nvtx::CB_MODULE_CORE2, &with_domains)]
        {
            let (mut table, mut last) = (ptr::null(), 0);
            if get_module(module, &mut table, &mut last) == 0 || table.is_null() {
                continue;
            }
            for (id, function) in functions.iter().filter(|(id, _)| *id <= last as usize) {
                if let Some(slot) = (*table.add(*id)).as_mut() {
                    *slot = *function;
                }
            }
        }
    }
    1
}

/// A call that NVTX has in a form for each way of passing its text.
trait Call {
    type Output: Copy;
    /// What it gives with no tool, and so also when nothing is recorded.
    const UNRECORDED: Self::Output;

    fn record(marker: &Marker<'_>, domain_key: u64) -> Self::Output;

    fn skip(_domain_key: u64) {}
}

struct Push;
struct Start;
struct Mark;

impl Call for Push {
    type Output = c_int;
    const UNRECORDED: c_int = nvtx::NO_PUSH_POP_TRACKING;

    fn record(marker: &Marker<'_>, domain_key: u64) -> c_int {
        writer::begin(marker, Kind::NvtxRange, domain_key);
        Self::UNRECORDED
    }

    fn skip(domain_key: u64) {
        writer::skip(0, Kind::NvtxRange, domain_key);
    }
}

impl Call for Start {
    type Output = u64;
    const UNRECORDED: u64 = 0;

    fn record(marker: &Marker<'_>, _: u64) -> u64 {
        writer::open(marker, None).map_or(Self::UNRECORDED, OpenSpan::into_id)
    }
}

impl Call for Mark {
    type Output = ();
    const UNRECORDED: () = ();

    fn record(marker: &Marker<'_>, _: u64) {
        writer::instant(marker);
    }
}

/// Each domain has its own order of pushes and pops.
fn key(domain: Domain) -> u64 {
    domain.map_or(0, |handle| ptr::from_ref(handle).addr() as u64)
}

fn call<'a, C: Call>(domain: Domain, message: impl FnOnce() -> Message<'a>) -> C::Output {
    static DEFAULT_DOMAIN: NameSite = NameSite::new();
    let record = || {
        let scope = domain.map_or_else(|| DEFAULT_DOMAIN.fixed("nvtx"), Handle::name);
        if !(process::is_recording() && control::is_on(scope.text)) {
            C::skip(key(domain));
            return None;
        }
        let ambient = process::ambient();
        let ambient = ambient.as_ref();
        Some(message().with_parts(|name, fields| {
            C::record(&Marker { fields, ambient, ..Marker::new(scope, name) }, key(domain))
        }))
    };
    contain_panic(record).unwrap_or(C::UNRECORDED)
}

unsafe extern "C" fn with_narrow<C: Call>(text: *const c_char) -> C::Output {
    // SAFETY: NVTX takes a C string.
    call::<C>(None, || Message::plain(unsafe { narrow(text) }))
}

unsafe extern "C" fn with_wide<C: Call>(text: *const u32) -> C::Output {
    // SAFETY: NVTX takes a wide string.
    call::<C>(None, || Message::plain(unsafe { wide(text) }))
}

unsafe extern "C" fn with_attributes<C: Call>(attributes: *const EventAttributes) -> C::Output {
    // SAFETY: the caller's promise is the same.
    unsafe { in_domain::<C>(None, attributes) }
}

unsafe extern "C" fn in_domain<C: Call>(
    domain: Domain,
    attributes: *const EventAttributes,
) -> C::Output {
    // SAFETY: NVTX takes such attributes, and handles come from this tool.
    call::<C>(domain, || unsafe { Message::from_attributes(attributes) })
}

extern "C" fn pop() -> c_int {
    pop_in_domain(None)
}

extern "C" fn pop_in_domain(domain: Domain) -> c_int {
    contain_panic(|| {
        // Also between sessions: a range that outlasts one must still leave the stack.
        if !writer::end(Pick::Keyed(Kind::NvtxRange, key(domain))) {
            writer::count_loss(Loss::Unmatched, 1);
        }
    });
    nvtx::NO_PUSH_POP_TRACKING
}

extern "C" fn end(range: u64) {
    contain_panic(|| writer::close(range));
}

extern "C" fn end_in_domain(_: Domain, range: u64) {
    end(range);
}

unsafe extern "C" fn create_narrow(text: *const c_char) -> Domain {
    // SAFETY: NVTX takes a C string.
    contain_panic(|| Handle::of(&unsafe { narrow(text) }))
}

unsafe extern "C" fn create_wide(text: *const u32) -> Domain {
    // SAFETY: NVTX takes a wide string.
    contain_panic(|| Handle::of(&unsafe { wide(text) }))
}

unsafe extern "C" fn register_narrow(_: Domain, text: *const c_char) -> Option<&'static Handle> {
    // SAFETY: the caller's promise is the same.
    unsafe { create_narrow(text) }
}

unsafe extern "C" fn register_wide(_: Domain, text: *const u32) -> Option<&'static Handle> {
    // SAFETY: the caller's promise is the same.
    unsafe { create_wide(text) }
}
