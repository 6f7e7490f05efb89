//! The instruction before a return address.

pub(super) enum Call {
    /// With its target, as the file has it.
    Direct(u64),
    Indirect,
}
