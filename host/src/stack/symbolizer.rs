//! Turns a capture into frames.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;
use std::time::SystemTime;

use super::binary::Binary;
use super::capture::Capture;
use super::maps::Mapping;
use super::unwind::{self, Code};
use crate::frame::{Frame, MAX_FRAMES};

const MAX_BINARIES: usize = 32;
const MAX_NATIVE_IN_PYTHON: usize = 8;
/// The names of the interpreter's loop, in either of its forms.
const EVALUATORS: [&str; 2] = ["_PyEval_EvalFrame", "_TAIL_CALL_"];
/// Parts of the names, in lower case, of the interpreter's functions that only pass a call on.
const PLUMBING: [&str; 6] = ["call", "0x", "_pyeval_vector", "slot_", "wrap_", "cfunction_"];

/// Unwinds and names stacks, of any process. It keeps the latest binaries open and indexed.
#[derive(Default)]
pub struct Symbolizer {
    /// By inode and path.
    binaries: HashMap<(u64, String), Cached>,
    captures: u64,
}

struct Cached {
    binary: Option<Rc<Binary>>,
    /// When its file had last been written, as it was loaded.
    written: Option<SystemTime>,
    /// The number of the capture that last needed it.
    used: u64,
}

impl Symbolizer {
    /// At most 48 frames, innermost first. For a Python thread they are the native frames inside its
    /// innermost Python frame, and then the Python frames.
    pub fn frames(&mut self, capture: Capture) -> Vec<Frame> {
        self.captures += 1;
        // A parser's panic on a corrupt file costs only the native frames.
        let mut frames = kernspan_probe::contain_panic(|| self.native(&capture));
        frames.extend(capture.python);
        frames.truncate(MAX_FRAMES);
        frames
    }

    fn native(&mut self, capture: &Capture) -> Vec<Frame> {
        let Some(snapshot) = &capture.native else { return Vec::new() };
        let is_python = !capture.python.is_empty();
        let interpreter = capture.maps.at(capture.interpreter).map(|mapping| &mapping.path);
        let mut frames = Vec::new();
        for address in unwind::addresses(snapshot, |address| self.code_at(capture, address)) {
            let Some(mapping) = capture.maps.code_at(address) else { continue };
            let library = mapping.path.rsplit('/').next().unwrap_or_default();
            let mut calls = match self.code_at(capture, address) {
                Some(Code::InFile(binary, address)) => binary.frames(address, library),
                _ => vec![Frame { function: "?".to_owned(), file: library.to_owned(), line: 0 }],
            };
            if is_python && Some(&mapping.path) == interpreter {
                if calls
                    .iter()
                    .any(|it| EVALUATORS.iter().any(|name| it.function.starts_with(name)))
                {
                    break;
                }
                calls.retain(|call| {
                    let name = call.function.to_ascii_lowercase();
                    !PLUMBING.iter().any(|part| name.contains(part))
                });
            }
            frames.extend(calls);
        }
        frames.truncate(if is_python { MAX_NATIVE_IN_PYTHON } else { MAX_FRAMES });
        frames
    }

    fn code_at(&mut self, capture: &Capture, address: u64) -> Option<Code> {
        let mapping = capture.maps.code_at(address)?;
        let offset = mapping.offset.wrapping_add(address - mapping.addresses.start);
        let in_file = self.binary(capture.pid, mapping).and_then(|binary| {
            binary.address_of(offset).map(|address| Code::InFile(binary, address))
        });
        Some(in_file.unwrap_or(Code::Unreadable))
    }

    fn binary(&mut self, pid: u32, mapping: &Mapping) -> Option<Rc<Binary>> {
        let key = (mapping.inode != 0).then(|| (mapping.inode, mapping.path.clone()))?;
        if self.binaries.len() >= MAX_BINARIES && !self.binaries.contains_key(&key) {
            let oldest = self.binaries.iter().min_by_key(|(_, it)| it.used)?.0.clone();
            self.binaries.remove(&oldest);
        }
        let load = || {
            let file = open(pid, mapping);
            let written = file.as_ref().and_then(written);
            Cached {
                binary: file.and_then(Binary::load).map(Rc::new),
                written,
                used: self.captures,
            }
        };
        let cached = self.binaries.entry(key).or_insert_with(load);
        // A library that was unloaded, overwritten and loaded again has the same inode.
        let is_stale = |binary: &Rc<Binary>| written(binary.file()) != cached.written;
        if cached.used != self.captures && cached.binary.as_ref().is_some_and(is_stale) {
            *cached = load();
        }
        cached.used = self.captures;
        cached.binary.clone()
    }
}

fn written(file: &File) -> Option<SystemTime> {
    file.metadata().ok()?.modified().ok()
}

/// The process may have ended, have another root, or run an executable that has been replaced.
fn open(pid: u32, mapping: &Mapping) -> Option<File> {
    let path = &mapping.path;
    let paths = [path.clone(), format!("/proc/{pid}/root{path}"), format!("/proc/{pid}/exe")];
    // overlayfs may put a layer's number in the high bits of an inode.
    let is_it = |it: fs::Metadata| it.is_file() && it.ino() as u32 == mapping.inode as u32;
    File::open(paths.iter().find(|path| fs::metadata(path).is_ok_and(is_it))?).ok()
}
