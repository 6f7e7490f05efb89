//! The files that a process has mapped.

use std::fs;
use std::ops::Range;

pub(super) struct Mapping {
    pub addresses: Range<u64>,
    pub offset: u64,
    pub is_code: bool,
    /// Zero if there is no file.
    pub inode: u64,
    pub path: String,
}

#[derive(Default)]
pub(super) struct Maps {
    /// Only code and private mappings of files, in order.
    mappings: Vec<Mapping>,
    /// Whether it uses io_uring or KVM, whose system calls a CPU timer can interrupt.
    pub notices_timers: bool,
}

impl Maps {
    pub fn read(pid: u32) -> Option<Self> {
        let text = fs::read(format!("/proc/{pid}/maps")).ok()?;
        let text = String::from_utf8_lossy(&text);
        let notices_timers = text.contains("[io_uring]") || text.contains("anon_inode:kvm");
        Some(Self { mappings: text.lines().filter_map(parse).collect(), notices_timers })
    }

    pub fn at(&self, address: u64) -> Option<&Mapping> {
        let index = self.mappings.partition_point(|it| it.addresses.end <= address);
        self.mappings.get(index).filter(|it| it.addresses.contains(&address))
    }

    pub fn code_at(&self, address: u64) -> Option<&Mapping> {
        self.at(address).filter(|mapping| mapping.is_code)
    }
}

pub(super) fn parse(line: &str) -> Option<Mapping> {
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let mut fields = line.splitn(6, ' ');
    let ((start, end), access) = (fields.next()?.split_once('-')?, fields.next()?);
    let (offset, inode) = (hex(fields.next()?)?, fields.nth(1)?.parse().ok()?);
    let (addresses, is_code) = (hex(start)?..hex(end)?, access.contains('x'));
    let path = fields.next().unwrap_or_default().trim_start().trim_end_matches(" (deleted)");
    (is_code || inode != 0 && access.ends_with('p')).then(|| Mapping {
        addresses,
        offset,
        is_code,
        inode,
        path: path.to_owned(),
    })
}
