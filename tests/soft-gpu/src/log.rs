//! The driver's own record of what it ran, against which tests check a tracer.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::str::FromStr;
use std::sync::OnceLock;
use std::{env, fmt};

static FILE: OnceLock<File> = OnceLock::new();

/// What an operation did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OperationKind {
    /// Ran a kernel.
    Kernel,
    /// Copied memory.
    Copy,
    /// Filled memory with a pattern.
    Fill,
}

impl OperationKind {
    fn word(self) -> &'static str {
        match self {
            Self::Kernel => "kernel",
            Self::Copy => "copy",
            Self::Fill => "fill",
        }
    }
}

/// One line of the log: these fields in order, separated by tabs.
///
/// The line is written before anything that waits for the operation wakes up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogEntry {
    /// What ran.
    pub kind: OperationKind,
    /// A kernel's name as given, a copy's direction (`H2D`), or a fill's target (`D`). The letters
    /// are H, D and S for host, device and shared allocations, and M for other memory.
    pub name: String,
    /// The bytes copied or filled; zero for a kernel.
    pub bytes: u64,
    /// The index of the device that ran it.
    pub device: u32,
    /// When it began, in nanoseconds of `CLOCK_MONOTONIC_RAW`.
    pub start_ns: u64,
    /// When it ended, on the same clock.
    pub end_ns: u64,
}

impl fmt::Display for LogEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, name, bytes, device, start_ns, end_ns } = self;
        let kind = kind.word();
        let name = name.replace(['\t', '\n'], " ");
        write!(f, "{kind}\t{name}\t{bytes}\t{device}\t{start_ns}\t{end_ns}")
    }
}

impl FromStr for LogEntry {
    type Err = io::Error;

    fn from_str(line: &str) -> io::Result<Self> {
        let parse = || {
            let fields: Vec<&str> = line.split('\t').collect();
            let [kind, name, bytes, device, start_ns, end_ns] = fields[..] else {
                return None;
            };
            let kinds = [OperationKind::Kernel, OperationKind::Copy, OperationKind::Fill];
            Some(Self {
                kind: kinds.into_iter().find(|known| known.word() == kind)?,
                name: name.to_owned(),
                bytes: bytes.parse().ok()?,
                device: device.parse().ok()?,
                start_ns: start_ns.parse().ok()?,
                end_ns: end_ns.parse().ok()?,
            })
        };
        parse().ok_or_else(|| {
            io::Error::new(io::ErrorKind::InvalidData, format!("bad log line {line:?}"))
        })
    }
}

/// Opens the log, if one is asked for.
pub(crate) fn open() -> io::Result<()> {
    if let Some(path) = env::var_os(crate::LOG_VARIABLE) {
        let file = OpenOptions::new().create(true).append(true).open(path)?;
        FILE.get_or_init(|| file);
    }
    Ok(())
}

pub(crate) fn record(entry: impl FnOnce() -> LogEntry) {
    let Some(mut file) = FILE.get() else { return };
    // One write a line keeps the lines of several threads and processes whole.
    if let Err(error) = file.write_all(format!("{}\n", entry()).as_bytes()) {
        eprintln!("soft-gpu: cannot write the log: {error}");
    }
}
