//! Collects the program's NVTX calls: ranges become spans, and marks become events.

use std::ffi::{c_char, c_int, c_void};
use std::ptr;

use kernspan_cuda_sys::nvtx::{self, EventAttributes, ExportTableCallbacks, GetExportTable};
use kernspan_cuda_sys::nvtx_payload::{self as ext, Data, EnumAttr, ModuleInfo, SchemaAttr};
use kernspan_probe::writer::{self, Annotation, Kind, Marker, OpenSpan, Selector};
use kernspan_probe::{
    Loss, Name, NameSite, TextMap, contain_panic, dynamic, number_key, process, switch,
};

use super::message::Message;
use super::nccl;
use super::payload::{Payloads, registry};
use super::strings::{Handle, narrow, wide};

type Domain = Option<&'static Handle>;

/// The base addresses of the libraries whose NVTX calls us.
static CLIENTS: TextMap<()> = TextMap::new();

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
        (nvtx::CBID_CORE2_DOMAIN_REGISTER_STRING_A, register::<false> as _),
        (nvtx::CBID_CORE2_DOMAIN_REGISTER_STRING_W, register::<true> as _),
        (nvtx::CBID_CORE2_DOMAIN_CREATE_A, create::<false> as _),
        (nvtx::CBID_CORE2_DOMAIN_CREATE_W, create::<true> as _),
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
    let library = get_table.map(|function| library_key(function as _));
    contain_panic(|| CLIENTS.get_or_insert(&library?, |_| ()));
    1
}

/// `InitializeInjectionNvtxExtension`, which each library calls once for each extension that it uses.
///
/// # Safety
///
/// `module` must be null or as NVTX defines it.
pub unsafe extern "C" fn initialize_extension(module: *const ModuleInfo) -> c_int {
    let functions: [(usize, *const c_void); 8] = [
        (ext::CBID_PAYLOAD_SCHEMA_REGISTER, register_schema as _),
        (ext::CBID_PAYLOAD_ENUM_REGISTER, register_enum as _),
        (ext::CBID_MARK_PAYLOAD, with_payloads::<Mark> as _),
        (ext::CBID_RANGE_PUSH_PAYLOAD, with_payloads::<Push> as _),
        (ext::CBID_RANGE_POP_PAYLOAD, pop_with_payloads as _),
        (ext::CBID_RANGE_START_PAYLOAD, with_payloads::<Start> as _),
        (ext::CBID_RANGE_END_PAYLOAD, end_with_payloads as _),
        (ext::CBID_DOMAIN_IS_ENABLED, is_enabled as _),
    ];
    let is_known = |module: &&ModuleInfo| {
        (module.module_id, module.compat_id >> 8) == (ext::MODULE_ID, ext::COMPAT_MAJOR)
            && module.segments_count > 0
    };
    // SAFETY: the caller vouches for the module, and each function has the type of its slot.
    unsafe {
        let segment = module.as_ref().filter(is_known).and_then(|module| module.segments.as_ref());
        let Some(segment) = segment else { return 0 };
        // A library whose core started before `init()` pops nothing plainly, so a range that it pushed
        // here would stay open for ever.
        if CLIENTS.get(&library_key(segment.function_slots.cast())).is_none() {
            return 0;
        }
        for (id, function) in functions.into_iter().filter(|(id, _)| *id < segment.slot_count) {
            *segment.function_slots.add(id) = function;
        }
    }
    1
}

/// The same for all addresses in one library.
fn library_key(address: *const c_void) -> [u8; 30] {
    number_key([dynamic::describe_address(address).dli_fbase.addr() as u64, 0, 0])
}

/// A call that NVTX has in a form for each way of passing its text.
trait Call {
    type Output: Copy;
    /// What it gives with no tool, and so also when nothing is recorded.
    const UNRECORDED: Self::Output;
    const IS_PUSH: bool = false;

    fn record(marker: &Marker<'_>, domain_key: u64) -> Self::Output;

    fn skip(_domain_key: u64) {}
}

struct Push;
struct Start;
struct Mark;

impl Call for Push {
    type Output = c_int;
    const UNRECORDED: c_int = nvtx::NO_PUSH_POP_TRACKING;
    const IS_PUSH: bool = true;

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

fn is_nccl(domain: Domain) -> bool {
    domain.is_some_and(|handle| handle.name().text == nccl::DOMAIN)
}

fn call<'a, C: Call>(domain: Domain, message: impl FnOnce() -> Message<'a>) -> C::Output {
    static DEFAULT_DOMAIN: NameSite = NameSite::new();
    let record = || {
        let scope = domain.map_or_else(|| DEFAULT_DOMAIN.fixed("nvtx"), Handle::name);
        let is_on = process::is_recording() && switch::is_on(scope.text);
        let is_nccl = C::IS_PUSH && is_nccl(domain);
        if !is_on {
            C::skip(key(domain));
            if is_nccl {
                message().with_parts(key(domain), |name, it| nccl::range_begins(name.text, it));
            }
            return None;
        }
        let ambient = process::ambient();
        let ambient = ambient.as_ref();
        Some(message().with_parts(key(domain), |name, fields| {
            let marker = Marker { fields, ambient, ..Marker::new(scope, name) };
            let output = C::record(&marker, key(domain));
            if is_nccl && let Some(operation) = nccl::range_begins(name.text, fields) {
                operation.record(Selector::Keyed(Kind::NvtxRange, key(domain)));
            }
            output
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

unsafe extern "C" fn with_payloads<C: Call>(
    domain: Domain,
    data: *const Data,
    count: usize,
) -> C::Output {
    // SAFETY: NVTX takes such a list.
    call::<C>(domain, || Message::from_payloads(unsafe { Payloads::new(data, count) }))
}

unsafe extern "C" fn pop_with_payloads(domain: Domain, data: *const Data, count: usize) -> c_int {
    let range = Selector::Keyed(Kind::NvtxRange, key(domain));
    contain_panic(|| {
        // SAFETY: NVTX takes such a list.
        let payloads = unsafe { Payloads::new(data, count) };
        if is_nccl(domain) && !payloads.is_empty() {
            payloads.with_fields(key(domain), &[], false, |_, fields| nccl::range_ends(fields));
        }
        if payloads.is_empty() || !process::is_recording() || writer::is_skipped(range) {
            return;
        }
        // Only the innermost span can get another name.
        let renames = writer::context_of(range).is_some_and(|it| Some(it) == writer::current(None));
        payloads.with_fields(key(domain), &[], renames, |message, fields| {
            message.into_iter().for_each(|text| writer::rename(Name::inline(text)));
            writer::annotate(range, Annotation::Fields(fields));
        });
    });
    pop_in_domain(domain)
}

unsafe extern "C" fn end_with_payloads(
    domain: Domain,
    range: u64,
    data: *const Data,
    count: usize,
) {
    contain_panic(|| {
        // SAFETY: NVTX takes such a list.
        let payloads = unsafe { Payloads::new(data, count) };
        if range != 0 && !payloads.is_empty() {
            payloads.with_fields(key(domain), &[], false, |_, fields| {
                writer::annotate_opened(range, Annotation::Fields(fields));
            });
        }
    });
    end(range);
}

/// Always, since callers remember the answer, and recording may be switched on later.
extern "C" fn is_enabled(_: Domain) -> u8 {
    1
}

unsafe extern "C" fn register_schema(domain: Domain, attributes: *const SchemaAttr) -> u64 {
    // SAFETY: NVTX takes such attributes.
    contain_panic(|| unsafe { registry::add_schema(key(domain), attributes) }).unwrap_or(0)
}

unsafe extern "C" fn register_enum(domain: Domain, attributes: *const EnumAttr) -> u64 {
    // SAFETY: NVTX takes such attributes.
    contain_panic(|| unsafe { registry::add_enum(key(domain), attributes) }).unwrap_or(0)
}

extern "C" fn pop() -> c_int {
    pop_in_domain(None)
}

extern "C" fn pop_in_domain(domain: Domain) -> c_int {
    contain_panic(|| {
        // Also between sessions: a range that outlasts one must still leave the stack.
        if !writer::end(Selector::Keyed(Kind::NvtxRange, key(domain))) {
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

unsafe extern "C" fn create<const IS_WIDE: bool>(text: *const c_char) -> Domain {
    // SAFETY: NVTX takes a string of this width.
    contain_panic(|| Handle::of(&unsafe { if IS_WIDE { wide(text.cast()) } else { narrow(text) } }))
}

unsafe extern "C" fn register<const IS_WIDE: bool>(_: Domain, text: *const c_char) -> Domain {
    // SAFETY: the caller's promise is the same.
    unsafe { create::<IS_WIDE>(text) }
}
