//! The schemas and enumerations that libraries have registered, by domain and id.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use kernspan_cuda_sys::nvtx_payload::{self as ext, EnumAttr, SchemaAttr};
use kernspan_probe::{Loss, TextMap, number_key, warn, writer};

use super::element::{Class, Element, Variant};
use super::layout::Layout;
use crate::common::list;
use crate::nvtx::strings::narrow;

struct Registered {
    layout: Layout,
    /// Two copies of a library share a domain. If they differ on an id, nothing tells whose a payload is.
    has_conflict: AtomicBool,
}

static SCHEMAS: TextMap<Registered> = TextMap::new();

pub(super) fn find(domain_key: u64, id: u64) -> Option<&'static Layout> {
    let found = SCHEMAS.get(&number_key([domain_key, id, 0]))?;
    (!found.has_conflict.load(Ordering::Relaxed)).then_some(&found.layout)
}

/// Schemas are kept for good, and a program may register one for each event.
fn has_room() -> bool {
    const MAX_REGISTRATIONS: u64 = 10_000;
    static COUNT: AtomicU64 = AtomicU64::new(0);
    let has_room = COUNT.fetch_add(1, Ordering::Relaxed) < MAX_REGISTRATIONS;
    if !has_room {
        writer::count_loss(Loss::Unnamed, 1);
    }
    has_room
}

/// A field of the attributes, if their mask says that it is set.
macro_rules! field {
    ($attributes:ident . $field:ident if $bit:ident) => {
        ((*$attributes).field_mask & ext::$bit != 0).then(|| (*$attributes).$field)
    };
}

/// Returns the schema's id.
///
/// # Safety
///
/// `attributes` must be null or as NVTX defines them.
pub unsafe fn add_schema(domain_key: u64, attributes: *const SchemaAttr) -> Option<u64> {
    if attributes.is_null() || !has_room() {
        return None;
    }
    // SAFETY: the caller vouches for the fields that the mask names.
    unsafe {
        let entries = list(
            field!(attributes.entries if SCHEMA_ATTR_FIELD_ENTRIES)?,
            field!(attributes.num_entries if SCHEMA_ATTR_FIELD_NUM_ENTRIES)?,
        );
        let size = field!(attributes.payload_static_size if SCHEMA_ATTR_FIELD_STATIC_SIZE);
        let size = size.filter(|size| *size > 0);
        let pack = field!(attributes.pack_align if SCHEMA_ATTR_FIELD_ALIGNMENT);
        let pack = pack.filter(|pack| *pack > 0).unwrap_or(usize::MAX);
        let of_struct = |size| Layout::of_struct(entries, size, pack, |id| find(domain_key, id));
        let layout = match field!(attributes.schema_type if SCHEMA_ATTR_FIELD_TYPE) {
            Some(ext::SCHEMA_TYPE_STATIC) => of_struct(size),
            Some(ext::SCHEMA_TYPE_DYNAMIC) => of_struct(None),
            _ => Layout::opaque(size),
        };
        add(domain_key, field!(attributes.schema_id if SCHEMA_ATTR_FIELD_SCHEMA_ID), layout)
    }
}

/// Returns the enumeration's id.
///
/// # Safety
///
/// `attributes` must be null or as NVTX defines them.
pub unsafe fn add_enum(domain_key: u64, attributes: *const EnumAttr) -> Option<u64> {
    if attributes.is_null() || !has_room() {
        return None;
    }
    // SAFETY: the caller vouches for the fields that the mask names, and for the entries' names.
    unsafe {
        let entries = list(
            field!(attributes.entries if ENUM_ATTR_FIELD_ENTRIES)?,
            field!(attributes.num_entries if ENUM_ATTR_FIELD_NUM_ENTRIES)?,
        );
        let layout = match field!(attributes.size_of_enum if ENUM_ATTR_FIELD_SIZE) {
            Some(size @ (1 | 2 | 4 | 8)) => {
                let variants = entries.iter().map(|entry| Variant {
                    name: narrow(entry.name).into(),
                    // A negative value has been widened with its sign.
                    value: entry.value & u64::MAX >> (64 - 8 * size),
                    is_flag: entry.is_flag != 0,
                });
                Layout::of_element(Element {
                    class: Class::Enum(Vec::from_iter(variants).leak()),
                    size,
                })
            }
            size => Layout::opaque(size),
        };
        add(domain_key, field!(attributes.schema_id if ENUM_ATTR_FIELD_SCHEMA_ID), layout)
    }
}

fn add(domain_key: u64, chosen_id: Option<u64>, layout: Layout) -> Option<u64> {
    static NEXT_ID: AtomicU64 = AtomicU64::new(ext::SCHEMA_ID_DYNAMIC_START);
    let id = match chosen_id {
        None | Some(0) => NEXT_ID.fetch_add(1, Ordering::Relaxed),
        Some(id @ ext::SCHEMA_ID_STATIC_START..ext::SCHEMA_ID_DYNAMIC_START) => id,
        Some(_) => return None,
    };
    let mut is_understood = layout.is_understood;
    let mut unused = Some(layout);
    let registered = SCHEMAS.get_or_insert(&number_key([domain_key, id, 0]), |_| Registered {
        layout: unused.take().unwrap_or(Layout::opaque(None)),
        has_conflict: AtomicBool::new(false),
    })?;
    if unused.is_some_and(|layout| layout != registered.layout) {
        registered.has_conflict.store(true, Ordering::Relaxed);
        is_understood = false;
    }
    static WARNED: AtomicBool = AtomicBool::new(false);
    if !is_understood && !WARNED.swap(true, Ordering::Relaxed) {
        warn(
            "some NVTX payloads have entries that cannot be read, such as unions or arrays of structs; \
             their ranges are recorded without those",
        );
    }
    Some(id)
}
