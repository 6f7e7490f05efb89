//! The layout of records.
//!
//! A record is two words: a head, and a payload that is mostly a time. The head holds a tag (8
//! bits), flags (8 bits) and two numbers, `a` and `b` (24 bits each). What does not fit follows in
//! raw records. A group of records is committed as one and never crosses a chunk.
//!
//! | Tag | `a` | `b` | Followed by |
//! |---|---|---|---|
//! | `BEGIN`, `OPEN` | domain | name | parent if flagged, names, key and time if flagged, fields |
//! | `ENTER` | | | context |
//! | `END` | frames above it | | |
//! | `CLOSE` | | | span id, or key and time if flagged |
//! | `ANNOTATE`, `EVENT`, `FAIL` | frames above it | name or message | span id or key if flagged, name, fields |
//! | `LINK` | frames above it | reason | the same, with a context before the fields |
//! | `AMEND` | | name | span id, name, what is amended, a context and two times |
//! | `RENAME` | key for the former name | name | name |
//! | `SAMPLE` | domain | counter | names, the value as a field |
//! | `THREAD` | | the thread's name | name |
//! | `RUNTIME` | detail | reason | its topic and number, names |
//! | `FIELD` | | key | key, then the bytes of the value if the payload is their length |
//! | `GAP`, `RESUME` | | | |
//! | `STATE` | | | the `tracestate` whose id is the payload, as a name |
//! | `WORK`, `CALL` | | name | the work or the call, name |
//!
//! A name follows as text only if its id is zero.

/// One record.
pub(crate) type Words = [u64; 2];

pub(crate) const RECORD_BYTES: usize = size_of::<Words>();

pub(crate) mod tag {
    /// Begins a span and makes it current on this thread.
    pub const BEGIN: u8 = 1;
    /// Takes a frame off this thread's stack, and ends its span if `BEGIN` put it there.
    pub const END: u8 = 2;
    /// Begins a span that is tied to no thread.
    pub const OPEN: u8 = 3;
    pub const CLOSE: u8 = 4;
    /// Makes a span that was begun elsewhere current on this thread.
    pub const ENTER: u8 = 5;
    pub const ANNOTATE: u8 = 6;
    pub const EVENT: u8 = 7;
    pub const FAIL: u8 = 8;
    pub const FIELD: u8 = 9;
    /// From here to `RESUME`, markers of this thread are missing.
    pub const GAP: u8 = 10;
    pub const RESUME: u8 = 11;
    pub const WORK: u8 = 12;
    pub const CALL: u8 = 13;
    pub const LINK: u8 = 14;
    /// Gives the innermost frame's span another name. It has no time.
    pub const RENAME: u8 = 15;
    pub const SAMPLE: u8 = 16;
    pub const THREAD: u8 = 17;
    pub const STATE: u8 = 18;
    pub const AMEND: u8 = 19;
    pub const RUNTIME: u8 = 20;
}

/// The flag that says that a parent or a span id follows.
pub(crate) const EXPLICIT: u8 = 1;

/// The flag of an `END` that the writer added, for a task that the program left open.
pub(crate) const CUT: u8 = 1;

/// The flag of an `END` that only pops the frame. The span stays open, tied to no thread.
pub(crate) const UNTIED: u8 = 2;

/// Which span is meant, and when.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Keyed {
    /// The caller's key.
    pub key: u64,
    /// The monotonic time that the caller gave, or zero for now.
    pub at_ns: u64,
    /// Whether it may never be ended, and is then an instant.
    pub end_is_optional: bool,
}

/// The flags of records for a span that is known by its caller's key.
pub(crate) struct KeyedFlags;

impl KeyedFlags {
    pub const KEYED: u8 = 2;
    pub const END_IS_OPTIONAL: u8 = 4;
    /// The span may have begun during a pause, and so be unknown to the engine.
    pub const MAY_BE_UNKNOWN: u8 = 8;
}

/// The flags of a `FIELD`.
pub(crate) mod value_type {
    pub const BOOL: u8 = 0;
    pub const INT: u8 = 1;
    pub const UINT: u8 = 2;
    pub const FLOAT: u8 = 3;
    pub const TEXT: u8 = 4;
    pub const INTS: u8 = 5;
    pub const UINTS: u8 = 6;
    pub const FLOATS: u8 = 7;
    pub const ITEMS: u8 = 8;
    pub const NONE: u8 = 9;
}

#[derive(Clone, Copy)]
pub(crate) struct Head {
    pub tag: u8,
    pub flags: u8,
    pub a: u32,
    pub b: u32,
}

impl Head {
    /// `a` and `b` must fit 24 bits.
    #[inline(always)]
    pub fn pack(tag: u8, flags: u8, a: u32, b: u32) -> u64 {
        u64::from(tag) | u64::from(flags) << 8 | u64::from(a) << 16 | u64::from(b) << 40
    }

    #[inline(always)]
    pub fn unpack(word: u64) -> Self {
        Self {
            tag: word as u8,
            flags: (word >> 8) as u8,
            a: (word >> 16) as u32 & 0xff_ffff,
            b: (word >> 40) as u32,
        }
    }
}
