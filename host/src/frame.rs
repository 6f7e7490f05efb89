//! What stacks are made of.

/// Calls further out are left off.
pub(crate) const MAX_FRAMES: usize = 48;

/// One call in a stack.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    /// The function's qualified name, or its offset in its library if that has no symbol for it.
    pub function: String,
    /// Its source file, else its library's file name. May be empty.
    pub file: String,
    /// Zero if unknown.
    pub line: u32,
}
