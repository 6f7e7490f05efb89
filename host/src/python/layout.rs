//! Where each version of CPython has the fields that we read, on 64-bit systems.
//!
//! These stay put within a minor version. Those that do not are searched for, in `locate`.

pub(super) const OBJECT_TYPE: usize = 8;
pub(super) const OBJECT_LENGTH: usize = 16;
pub(super) const BYTES_DATA: usize = 32;
pub(super) const STRING_STATE: usize = 32;
pub(super) const THREAD_NEXT: usize = 8;
pub(super) const THREAD_INTERPRETER: usize = 16;

/// The offsets of fields, in bytes.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub thread_pthread: usize,
    pub thread_frame: usize,
    /// Where the frame is in the `_PyCFrame`, if `thread_frame` leads to one.
    pub cframe_frame: Option<usize>,
    pub frame_previous: usize,
    pub frame_code: usize,
    pub frame_instruction: usize,
    pub frame_owner: Option<usize>,
    pub code_name: usize,
    pub code_file: usize,
    pub code_first_line: usize,
    pub code_lines: usize,
    /// `None` in 3.10, whose frames have an index, and whose line table has another format.
    pub code_instructions: Option<usize>,
    pub ascii_data: usize,
    pub unicode_data: usize,
}

const V10: Layout = Layout {
    thread_pthread: 176,
    thread_frame: 24,
    cframe_frame: None,
    frame_previous: 24,
    frame_code: 32,
    frame_instruction: 96,
    frame_owner: None,
    code_name: 112,
    code_file: 104,
    code_first_line: 40,
    code_lines: 120,
    code_instructions: None,
    ascii_data: 48,
    unicode_data: 72,
};
const V11: Layout = Layout {
    thread_pthread: 152,
    thread_frame: 56,
    cframe_frame: Some(8),
    frame_previous: 48,
    frame_instruction: 56,
    code_name: 128,
    code_file: 112,
    code_first_line: 72,
    code_lines: 136,
    code_instructions: Some(184),
    ..V10
};
const V12: Layout = Layout {
    thread_pthread: 136,
    cframe_frame: Some(0),
    frame_previous: 8,
    frame_code: 0,
    frame_owner: Some(70),
    code_first_line: 68,
    code_instructions: Some(192),
    ascii_data: 40,
    unicode_data: 56,
    ..V11
};
const V13: Layout = Layout {
    thread_pthread: 152,
    thread_frame: 72,
    cframe_frame: None,
    code_instructions: Some(200),
    ..V12
};
const V14: Layout = Layout { frame_owner: Some(74), code_instructions: Some(208), ..V13 };
const V15: Layout = Layout { thread_pthread: 176, ..V14 };

impl Layout {
    pub fn of(minor_version: u64) -> Option<Self> {
        let index = usize::try_from(minor_version.checked_sub(10)?).ok()?;
        [V10, V11, V12, V13, V14, V15].get(index).copied().filter(|_| size_of::<usize>() == 8)
    }
}

/// What `locate` leaves in the process for the engine. Addresses, unless named otherwise.
#[repr(C)]
pub(super) struct Landmarks {
    pub magic: u64,
    pub minor_version: u64,
    /// Of the pointer to the main interpreter's first thread state.
    pub threads: u64,
    pub gil: u64,
    /// Where a `pthread_t` has the kernel's id of the thread.
    pub tid_offset: u64,
    pub code_type: u64,
    pub string_type: u64,
    pub bytes_type: u64,
}

impl Landmarks {
    /// Change it with the struct.
    pub const MAGIC: u64 = u64::from_le_bytes(*b"kspanpy1");

    pub fn parse(words: [u64; 8]) -> Option<Self> {
        let [magic, minor_version, threads, gil, tid_offset, code_type, string_type, bytes_type] =
            words;
        let all = Self {
            magic,
            minor_version,
            threads,
            gil,
            tid_offset,
            code_type,
            string_type,
            bytes_type,
        };
        (magic == Self::MAGIC).then_some(all)
    }
}
