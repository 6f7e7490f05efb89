//! Turns the structs of NVTX's payload extension into fields.
//!
//! A schema may be wrong, or of a kind that we do not know. So nothing is read but the bytes of the
//! call's own payloads, and strings that the schema tells a tool to read.

mod element;
#[cfg(feature = "fuzzing")]
pub(super) mod fuzzing;
mod layout;
pub(super) mod registry;
mod scratch;

use element::{Class, Element};
use kernspan_cuda_sys::nvtx_payload::Data;
use kernspan_probe::{Field, Loss, MAX_TEXT, Name, NameSite, Value, writer};
use layout::{Count, Entry, Layout, MAX_ENTRIES, Storage};
use scratch::Scratch;

use crate::common::list;

const KEY: &str = "nvtx.payload";
/// For one call. They lie on its stack.
const MAX_FIELDS: usize = 64;

/// The payloads of one call.
#[derive(Clone, Copy)]
pub(super) struct Payloads<'a>(&'a [Data]);

impl<'a> Payloads<'a> {
    pub const NONE: Self = Self(&[]);

    /// # Safety
    ///
    /// `data` must be null, or point at `count` payloads. Each must have the size that it states, or
    /// else that of its type.
    pub unsafe fn new(data: *const Data, count: usize) -> Self {
        // SAFETY: the caller vouches for it.
        Self(unsafe { list(data, count) })
    }

    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    /// Lends `first` and the payloads' fields. If `takes_message`, an entry that is the event's
    /// message is lent apart from them.
    #[inline(never)]
    pub fn with_fields<R>(
        self,
        domain_key: u64,
        first: &[Field<'_>],
        takes_message: bool,
        take: impl FnOnce(Option<&[u8]>, &[Field<'_>]) -> R,
    ) -> R {
        let mut room = [0; MAX_TEXT];
        let mut decoder = Decoder::new(self, &mut room, takes_message);
        first.iter().for_each(|field| decoder.add(*field));
        self.0.iter().for_each(|data| decoder.decode(domain_key, data));
        take(decoder.message, &decoder.fields[..decoder.count])
    }

    /// The bytes from `address` to the end of the payload that it lies in.
    fn from(self, address: usize) -> Option<&'a [u8]> {
        self.0.iter().find_map(|data| {
            let rest = bytes(data, None)?.get(address.checked_sub(data.payload.addr())?..)?;
            (!rest.is_empty()).then_some(rest)
        })
    }
}

/// `type_size` counts if the payload states no size.
fn bytes(data: &Data, type_size: Option<usize>) -> Option<&[u8]> {
    let size = if data.size == usize::MAX { type_size? } else { data.size };
    // SAFETY: `Payloads::new` was promised as much.
    Some(unsafe { list(data.payload, size) })
}

/// # Safety
///
/// `text` must be null, or a string of units of this size that ends at a zero.
unsafe fn string<'a>(text: *const u8, unit: usize) -> Option<&'a [u8]> {
    // SAFETY: it is read up to its zero and no further.
    (!text.is_null()).then(|| unsafe {
        let goes_on = |at: &usize| !element::is_zero(list(text.add(at * unit), unit));
        list(text, (0..=MAX_TEXT).take_while(goes_on).count() * unit)
    })
}

struct Decoder<'a> {
    payloads: Payloads<'a>,
    scratch: Scratch<'a>,
    fields: [Field<'a>; MAX_FIELDS],
    count: usize,
    takes_message: bool,
    message: Option<&'a [u8]>,
}

impl<'a> Decoder<'a> {
    fn new(payloads: Payloads<'a>, room: &'a mut [u8], takes_message: bool) -> Self {
        let fields = [(Name::inline(b""), Value::Bool(false)); MAX_FIELDS];
        Self { payloads, scratch: Scratch(room), fields, count: 0, takes_message, message: None }
    }

    /// A key that comes again replaces its value.
    fn add(&mut self, field: Field<'a>) {
        let same = self.fields[..self.count].iter().position(|(key, _)| *key == field.0);
        match self.fields.get_mut(same.unwrap_or(self.count)) {
            Some(slot) => *slot = field,
            None => return writer::count_loss(Loss::Detail, 1),
        }
        self.count += usize::from(same.is_none());
    }

    fn decode(&mut self, domain_key: u64, data: &'a Data) {
        if let Some(layout) = registry::find(domain_key, data.schema_id) {
            bytes(data, layout.size).and_then(|bytes| self.decode_struct(layout, bytes));
        } else if let Some(element) = Element::predefined(data.schema_id) {
            self.decode_plain(element, data);
        }
    }

    /// A payload of a predefined type: a value, a list of them, or a string.
    fn decode_plain(&mut self, element: Element, data: &'a Data) -> Option<()> {
        static PLAIN_KEY: NameSite = NameSite::new();
        let bytes = if element.class == Class::Text && data.size == usize::MAX {
            // SAFETY: a string with no size ends at its zero.
            unsafe { string(data.payload, element.size)? }
        } else {
            bytes(data, Some(element.size))?
        };
        let value = element.value(bytes, bytes.len() > element.size, &mut self.scratch)?;
        self.add((PLAIN_KEY.fixed(KEY), value));
        Some(())
    }

    /// Stops at the first entry that does not fit.
    fn decode_struct(&mut self, layout: &'a Layout, bytes: &'a [u8]) -> Option<()> {
        // The value of each whole number, which a later array may name as its length.
        let mut numbers = [None; MAX_ENTRIES];
        let mut end = 0usize;
        for (index, entry) in layout.entries.iter().enumerate() {
            let start = entry.offset.or_else(|| end.checked_next_multiple_of(entry.align))?;
            let rest = bytes.get(start..)?;
            let own = if entry.storage == Storage::Inline {
                let (own, taken) = extent(entry, rest, &numbers)?;
                end = start + taken;
                Some(own)
            } else {
                let pointer = usize::from_ne_bytes(*rest.first_chunk()?);
                end = start + size_of::<usize>();
                match entry.storage {
                    Storage::Pointer => self
                        .payloads
                        .from(pointer)
                        .and_then(|it| Some(extent(entry, it, &numbers)?.0)),
                    // SAFETY: the program vouches for it, as it does for a range's message.
                    Storage::StringPointer => unsafe {
                        string(std::ptr::with_exposed_provenance(pointer), entry.element.size)
                    },
                    _ => None,
                }
            };
            let Some(own) = own else { continue };
            let is_list = entry.count != Count::One;
            numbers[index] = entry.element.length(own).filter(|_| !is_list);
            if entry.is_hidden {
                continue;
            }
            match entry.element.value(own, is_list, &mut self.scratch) {
                Some(Value::Text(text)) if entry.is_message && self.takes_message => {
                    self.message = Some(text);
                }
                Some(value) => self.add((entry.key(), value)),
                None => {}
            }
        }
        Some(())
    }
}

/// The elements of an entry at the start of `rest`, and how many bytes it takes.
fn extent<'a>(
    entry: &Entry,
    rest: &'a [u8],
    numbers: &[Option<usize>],
) -> Option<(&'a [u8], usize)> {
    let size = entry.element.size;
    let (count, terminator) = match entry.count {
        Count::One => (1, 0),
        Count::Fixed(count) => (count, 0),
        Count::InEntry(index) => ((*numbers.get(index)?)?, 0),
        Count::UpToZero => (rest.chunks_exact(size).position(element::is_zero)?, size),
    };
    let own = rest.get(..count.checked_mul(size)?)?;
    Some((own, own.len() + terminator))
}
