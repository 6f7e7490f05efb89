//! `kernel`, for a step that was only timed: the device went on for longer after its launch had ended.

use super::kernel::{KERNEL, LONGER};
use crate::explain::activity::{Activity, Difference, Finding, Kind};

pub(in crate::explain) const LONGER_STEP: Kind = Kind {
    title: "Device work ran longer",
    hint: "To see its kernels, use --gpu auto, or `kernspan ctl PID capture SECONDS` while it is slow.",
    ..LONGER
};

pub(in crate::explain) static TIMED_STEP: Activity = Activity {
    recognise: |it| it.node.work().filter(|work| work.is_step).map(|_| it.node.name.clone()),
    family: |_| None,
    finding: |key, extra, detail| key.finding(LONGER_STEP, extra, detail),
    explain: |all| {
        let detail = |it: &Difference<'_>| format!("after its launch it ran for {}", it.evidence());
        Vec::<Finding>::from_iter(all.iter().map(|it| it.finding(it.extra, detail(it))))
    },
    ..KERNEL
};
