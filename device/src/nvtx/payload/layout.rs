//! A schema, flattened into a list of numbers, strings and arrays of them.

use std::ffi::CStr;

use kernspan_cuda_sys::nvtx_payload::{self as ext, SchemaEntry};
use kernspan_probe::Name;

use super::KEY;
use super::element::{Class, Element};

pub(super) const MAX_ENTRIES: usize = 64;

/// How many elements an entry has.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Count {
    One,
    Fixed(usize),
    UpToZero,
    /// As many as the entry at this index says.
    InEntry(usize),
}

/// Where an entry's elements are.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Storage {
    Inline,
    /// At an address, which is followed only into a payload of the same call.
    Pointer,
    /// At any address: the schema asks that this string be read.
    StringPointer,
    /// Behind a pointer that we cannot follow.
    Unreachable,
}

#[derive(Clone, PartialEq)]
pub(super) struct Entry {
    key: Box<[u8]>,
    key_id: u32,
    pub element: Element,
    pub count: Count,
    pub storage: Storage,
    /// `None` if it follows an entry whose size varies.
    pub offset: Option<usize>,
    pub align: usize,
    pub is_hidden: bool,
    pub is_message: bool,
}

impl Entry {
    pub fn key(&self) -> Name<'_> {
        Name { id: self.key_id, text: &self.key }
    }

    fn named(self, key: Vec<u8>) -> Self {
        Self { key_id: Name::shared(&key).id, key: key.into(), ..self }
    }

    fn plain(element: Element, align: usize) -> Self {
        let (count, storage) = (Count::One, Storage::Inline);
        let (key, key_id, offset, is_hidden, is_message) = Default::default();
        Self { key, key_id, element, count, storage, offset, align, is_hidden, is_message }
    }

    /// `None` if it varies.
    fn size(&self) -> Option<usize> {
        match (self.storage, self.count) {
            (Storage::Inline, Count::One) => Some(self.element.size),
            (Storage::Inline, Count::Fixed(count)) => count.checked_mul(self.element.size),
            (Storage::Inline, _) => None,
            _ => Some(size_of::<usize>()),
        }
    }
}

#[derive(PartialEq)]
pub(super) struct Layout {
    pub entries: Vec<Entry>,
    /// `None` if it varies or is unknown.
    pub size: Option<usize>,
    align: usize,
    /// Whether every entry that the schema wants shown can be.
    pub is_understood: bool,
}

impl Layout {
    /// That of a union, or of any other schema whose entries we cannot read.
    pub fn opaque(size: Option<usize>) -> Self {
        Self { entries: Vec::new(), size, align: 0, is_understood: false }
    }

    /// That of an enumeration.
    pub fn of_element(element: Element) -> Self {
        let entry = Entry { offset: Some(0), ..Entry::plain(element, element.size) };
        let entries = vec![entry.named(KEY.into())];
        Self { entries, size: Some(element.size), align: element.size, is_understood: true }
    }

    /// `pack` caps the alignment of entries, and `find` gives the layouts that they may name.
    ///
    /// # Safety
    ///
    /// Each entry's name must be null or a C string.
    pub unsafe fn of_struct<'a>(
        schema: &[SchemaEntry],
        stated_size: Option<usize>,
        pack: usize,
        find: impl Fn(u64) -> Option<&'a Self>,
    ) -> Self {
        let mut layout = Self { entries: Vec::new(), size: None, align: 1, is_understood: true };
        // Where each entry of the schema begins in the flat list.
        let mut places = Vec::new();
        // The end of the last entry, if that is constant; and whether decoding can find it.
        let (mut end, mut is_end_known) = (Some(0usize), true);
        for (index, source) in schema.iter().enumerate() {
            places.push(layout.entries.len());
            // SAFETY: the caller vouches for it.
            let key =
                key(unsafe { source.name.as_ref().map(|it| CStr::from_ptr(it)) }, index, schema);
            let nested = find(source.entry_type);
            let stated = usize::try_from(source.offset).ok().filter(|offset| *offset > 0);
            let entry = describe(source, nested, &places).filter(|entry| {
                // An alignment of zero is unknown.
                stated.is_some() || is_end_known && (entry.align > 0 || end == Some(0))
            });
            let Some(mut entry) = entry else {
                (end, is_end_known, layout.is_understood) = (None, false, false);
                // It keeps the place, and is no array's length.
                let nothing = Entry::plain(Element { class: Class::Opaque, size: 1 }, 1);
                layout.entries.push(Entry { count: Count::Fixed(0), offset: Some(0), ..nothing });
                continue;
            };
            entry.align = entry.align.clamp(1, pack);
            entry.offset = stated.or_else(|| end?.checked_next_multiple_of(entry.align));
            layout.align = layout.align.max(entry.align);
            end = entry.offset.zip(entry.size()).and_then(|(start, size)| start.checked_add(size));
            is_end_known = true;
            layout.add(entry, key, nested);
            if layout.entries.len() > MAX_ENTRIES {
                break;
            }
        }
        if layout.entries.len() > MAX_ENTRIES {
            layout.entries.truncate(MAX_ENTRIES);
            (end, layout.is_understood) = (None, false);
        }
        layout.size = stated_size.or_else(|| end?.checked_next_multiple_of(layout.align));
        layout
    }

    /// Adds an entry, after the entries of the struct that it stands for, if any.
    fn add(&mut self, entry: Entry, key: Vec<u8>, nested: Option<&Self>) {
        let is_readable =
            entry.element.class != Class::Opaque && entry.storage != Storage::Unreachable;
        let is_one_struct = (entry.count, entry.storage) == (Count::One, Storage::Inline);
        match (nested.filter(|_| !is_readable && is_one_struct), entry.offset) {
            _ if entry.is_hidden => {}
            (Some(nested), Some(start)) => {
                self.is_understood &= nested.is_understood;
                let first = self.entries.len();
                self.entries.extend(nested.entries.iter().map(|inner| {
                    let key = [&key, inner.key.get(KEY.len()..).unwrap_or_default()].concat();
                    let offset = inner.offset.map(|offset| offset.saturating_add(start));
                    let count = match inner.count {
                        Count::InEntry(index) => Count::InEntry(first + index),
                        count => count,
                    };
                    Entry { offset, count, ..inner.clone() }.named(key)
                }));
            }
            _ => self.is_understood &= is_readable,
        }
        self.entries.push(entry.named(key));
    }

    /// Its only entry, if that fills it. Python wraps each number and string in such a schema.
    fn only_entry(&self) -> Option<&Entry> {
        let fills =
            |it: &&Entry| it.offset == Some(0) && it.size().is_some_and(|it| Some(it) == self.size);
        self.entries.first().filter(|_| self.entries.len() == 1).filter(fills)
    }
}

fn key(name: Option<&CStr>, index: usize, schema: &[SchemaEntry]) -> Vec<u8> {
    match name.filter(|name| !name.is_empty()) {
        Some(name) => [KEY.as_bytes(), b".", name.to_bytes()].concat(),
        None if schema.len() == 1 => KEY.into(),
        None => format!("{KEY}.{index}").into(),
    }
}

/// All of an entry but its name and its offset. `None` if even its size is unknown.
fn describe(source: &SchemaEntry, nested: Option<&Layout>, places: &[usize]) -> Option<Entry> {
    let detail = usize::try_from(source.array_or_union_detail).ok()?;
    let count = match source.flags & ext::ARRAY_BITS {
        0 => Some(Count::One),
        ext::ENTRY_FLAG_ARRAY_FIXED_SIZE => Some(Count::Fixed(detail)),
        // With a detail, the elements are strings of that size.
        ext::ENTRY_FLAG_ARRAY_ZERO_TERMINATED if detail == 0 => Some(Count::UpToZero),
        ext::ENTRY_FLAG_ARRAY_LENGTH_INDEX => places.get(detail).copied().map(Count::InEntry),
        _ => None,
    };
    let inline = count.and_then(|count| {
        let Some(nested) = nested else {
            let element = Element::predefined(source.entry_type)?;
            return Some(Entry { count, ..Entry::plain(element, element.size) });
        };
        match nested.only_entry() {
            Some(only) if count == Count::One => Some(only.clone()),
            Some(only) if (only.count, only.storage) == (Count::One, Storage::Inline) => {
                Some(Entry { count, ..only.clone() })
            }
            _ => {
                let element =
                    Element { class: Class::Opaque, size: nested.size.filter(|it| *it > 0)? };
                Some(Entry { count, ..Entry::plain(element, nested.align) })
            }
        }
    });
    let pointer = |storage, target: Option<Entry>| {
        let unknown = || Entry::plain(Element { class: Class::Opaque, size: 1 }, 1);
        Entry { storage, align: align_of::<usize>(), ..target.unwrap_or_else(unknown) }
    };
    let is_bare_string = |it: &Entry| (it.element.class, it.count) == (Class::Text, Count::One);
    let mut entry = match inline {
        // A string with no length and no flag is a `char *`.
        Some(text) if is_bare_string(&text) && detail == 0 => {
            pointer(Storage::Pointer, Some(Entry { count: Count::UpToZero, ..text }))
        }
        Some(text) if is_bare_string(&text) => Entry { count: Count::Fixed(detail), ..text },
        Some(entry) => entry,
        None if source.flags & ext::ENTRY_FLAG_POINTER != 0 => pointer(Storage::Unreachable, None),
        None => return None,
    };
    // The header does not say how wide an offset is.
    if source.flags & (ext::ENTRY_FLAG_OFFSET_FROM_BASE | ext::ENTRY_FLAG_OFFSET_FROM_HERE) != 0 {
        return None;
    }
    if source.flags & ext::ENTRY_FLAG_POINTER != 0 && entry.storage == Storage::Inline {
        entry = pointer(Storage::Pointer, Some(entry));
    }
    let is_string = (entry.element.class, entry.count) == (Class::Text, Count::UpToZero);
    let asks_to_read =
        source.flags & (ext::ENTRY_FLAG_DEEP_COPY | ext::ENTRY_FLAG_EVENT_MESSAGE) != 0;
    if entry.storage == Storage::Pointer && is_string && asks_to_read {
        entry.storage = Storage::StringPointer;
    }
    entry.is_hidden |= source.flags & ext::ENTRY_FLAG_HIDE != 0;
    entry.is_message |= source.flags & ext::ENTRY_FLAG_EVENT_MESSAGE != 0;
    Some(entry)
}
