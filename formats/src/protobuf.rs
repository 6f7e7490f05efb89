//! Protobuf's wire format, written straight into a buffer. OTLP and Perfetto both use it.

pub(crate) const VARINT: u32 = 0;
pub(crate) const FIXED64: u32 = 1;
pub(crate) const BYTES: u32 = 2;
pub(crate) const FIXED32: u32 = 5;

/// Appends fields. All is inlined, so that a constant field number becomes a constant tag.
pub(crate) trait Fields: AsMut<Vec<u8>> {
    #[inline(always)]
    fn varint(&mut self, mut value: u64) -> &mut Vec<u8> {
        let out = self.as_mut();
        while value >= 0x80 {
            out.push(value as u8 | 0x80);
            value >>= 7;
        }
        out.push(value as u8);
        out
    }

    #[inline(always)]
    fn raw(&mut self, bytes: &[u8]) -> &mut Vec<u8> {
        self.as_mut().extend_from_slice(bytes);
        self.as_mut()
    }

    #[inline(always)]
    fn tag(&mut self, field: u32, wire_type: u32) -> &mut Vec<u8> {
        self.varint((field << 3 | wire_type).into())
    }

    #[inline(always)]
    fn number(&mut self, field: u32, value: u64) -> &mut Vec<u8> {
        self.tag(field, VARINT).varint(value)
    }

    #[inline(always)]
    fn fixed(&mut self, field: u32, value: u64) -> &mut Vec<u8> {
        self.tag(field, FIXED64).raw(&value.to_le_bytes())
    }

    /// What comes before a field of `len` bytes.
    #[inline(always)]
    fn length(&mut self, field: u32, len: usize) -> &mut Vec<u8> {
        if field < 16 && len < 0x80 {
            return self.raw(&[(field << 3 | BYTES) as u8, len as u8]);
        }
        self.tag(field, BYTES).varint(len as u64)
    }

    #[inline(always)]
    fn text(&mut self, field: u32, text: &str) -> &mut Vec<u8> {
        self.length(field, text.len()).raw(text.as_bytes())
    }

    /// Leaves one byte for the length, and moves the body in the rarer case that it needs more.
    #[inline(always)]
    fn nested<R>(&mut self, field: u32, body: impl FnOnce(&mut Vec<u8>) -> R) -> &mut Vec<u8> {
        let out = self.length(field, 0);
        let start = out.len();
        body(out);
        let len = out.len() - start;
        out[start - 1] = len as u8;
        if len >= 0x80 {
            widen_length(out, start, len);
        }
        out
    }
}

impl Fields for Vec<u8> {}

/// Makes room for a length of several bytes, where one was reserved before `start`.
pub(crate) fn widen_length(out: &mut Vec<u8>, start: usize, len: usize) {
    let width = varint_len(len as u64);
    out.resize(out.len() + width - 1, 0);
    out.copy_within(start..start + len, start + width - 1);
    for (index, byte) in out[start - 1..][..width].iter_mut().enumerate() {
        *byte = (len >> (7 * index)) as u8 & 0x7f | if index + 1 < width { 0x80 } else { 0 };
    }
}

#[inline(always)]
pub(crate) fn varint_len(value: u64) -> usize {
    (value | 1).ilog2() as usize / 7 + 1
}
