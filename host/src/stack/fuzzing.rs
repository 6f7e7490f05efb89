//! For fuzzing: the parsers of maps and of binaries.

use std::fs::File;
use std::rc::Rc;

use kernspan_probe::reader::Snapshot;

use super::binary::Binary;
use super::maps;
use super::unwind::{self, Code};
use crate::frame::Frame;

/// The path of each mapping that counts.
pub fn mappings(text: &str) -> Vec<String> {
    text.lines().filter_map(maps::parse).map(|mapping| mapping.path).collect()
}

/// The frames at each address of a stack, in a process that has all of `file` as code from address zero.
pub fn native_stack(file: File, snapshot: &Snapshot) -> Option<Vec<Vec<Frame>>> {
    let binary = Rc::new(Binary::load(file)?);
    let code_at = |offset| Some(Code::InFile(binary.clone(), binary.address_of(offset)?));
    let addresses = unwind::addresses(snapshot, code_at).into_iter();
    Some(
        addresses.filter_map(|it| Some(binary.frames(binary.address_of(it)?, "library"))).collect(),
    )
}
