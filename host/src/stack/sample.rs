//! One sample of a running thread, through perf.

use std::os::fd::AsRawFd;

use kernspan_probe::reader::Snapshot;

use super::cpu;
use crate::perf::{Attributes, CPU_CLOCK, Ring, SAMPLE_TIME};

const SAMPLE_REGISTERS_AND_STACK: u64 = 1 << 12 | 1 << 13;
const DISABLED: u64 = 1;
/// Enables an event for so many samples.
const REFRESH: libc::Ioctl = 0x2402;
const SAMPLE: u32 = 9;
const ABI_64: u64 = 2;
const PERIOD_NS: u64 = 50_000;
const PATIENCE_MS: libc::c_int = 10;

pub(super) struct Refused;

/// `None` if the thread did not run in user mode soon enough.
pub(super) fn take(tid: u32) -> Result<Option<Snapshot>, Refused> {
    let attributes = Attributes {
        config: CPU_CLOCK,
        sample_period: PERIOD_NS,
        sample_type: SAMPLE_TIME | SAMPLE_REGISTERS_AND_STACK,
        flags: DISABLED,
        wakeup_events: 1,
        user_registers: cpu::PERF_REGISTERS,
        user_stack_bytes: 63 << 10,
        ..Attributes::default()
    };
    let (mut ring, file) = Ring::open(attributes, tid, 64 << 10).ok_or(Refused)?;
    let mut ready = libc::pollfd { fd: file.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: the descriptor is ours, and the pointer is to one live `pollfd`.
    unsafe {
        libc::ioctl(ready.fd, REFRESH, 1);
        libc::poll(&mut ready, 1, PATIENCE_MS);
    }
    let mut snapshot = None;
    ring.drain(|kind, _, body| {
        let count = cpu::PERF_REGISTERS.count_ones() as usize;
        if let (SAMPLE, &[ns, ABI_64, ref rest @ ..]) = (kind, body)
            && let Some((&[bp, ref lr @ .., sp, pc], &[_, ref stack @ .., filled])) =
                rest.split_at_checked(count)
        {
            let stack = stack[..stack.len().min(filled as usize / 8)].to_vec();
            snapshot = Some(Snapshot { ns, pc, sp, bp: Some(bp), lr: lr.first().copied(), stack });
        }
    });
    Ok(snapshot)
}
