//! For fuzzing: decoding apart from the registry, which keeps each schema for good.

use kernspan_cuda_sys::nvtx_payload::{self as ext, Data, SchemaEntry};
use kernspan_probe::{Field, MAX_TEXT};

use super::element::{Class, Element, Variant};
use super::layout::{Layout, Storage};
use super::{Decoder, Payloads};

/// A schema's stated size, its packing, and each entry's flags, type, detail and offset.
pub type Schema = (Option<usize>, usize, Vec<[u64; 4]>);

/// Lends the fields of `payload` by the last schema. Static ids count from an enumeration, through the
/// schemas. A schema that has a string read at any address gives none.
pub fn decode_payload(schemas: &[Schema], payload: &[u8], take: impl FnOnce(&[Field<'_>])) {
    static FLAGS: std::sync::LazyLock<[Variant; 2]> = std::sync::LazyLock::new(|| {
        [1, 2].map(|value| Variant { name: (*b"flag").into(), value, is_flag: true })
    });
    let mut layouts = vec![Layout::of_element(Element { class: Class::Enum(&*FLAGS), size: 4 })];
    for (size, pack, entries) in schemas {
        let entries = Vec::from_iter(entries.iter().map(|numbers| {
            // SAFETY: it has only numbers and raw pointers.
            let mut it: SchemaEntry = unsafe { std::mem::zeroed() };
            [it.flags, it.entry_type, it.array_or_union_detail, it.offset] = *numbers;
            it
        }));
        let find = |id: u64| layouts.get(id.checked_sub(ext::SCHEMA_ID_STATIC_START)? as usize);
        // SAFETY: each name is null.
        layouts.push(unsafe { Layout::of_struct(&entries, *size, *pack, find) });
    }
    let layout = &layouts[schemas.len()];
    let data = [Data { schema_id: 0, size: payload.len(), payload: payload.as_ptr() }];
    let mut room = [0; MAX_TEXT];
    let mut decoder = Decoder::new(Payloads(&data), &mut room, true);
    if layout.entries.iter().all(|entry| entry.storage != Storage::StringPointer) {
        decoder.decode_struct(layout, payload);
    }
    take(&decoder.fields[..decoder.count]);
}
