//! The table of vendors' collectors, and the operations that go to all of them.

use std::time::{Duration, Instant};

use kernspan_probe::{DeviceApi, contain_panic, process};

use crate::tool_variable::ToolVariable;
use crate::vendor::{Check, Vendor};

/// An iterator over one item of [`Vendor`], for each vendor in turn.
macro_rules! each_vendor {
    ($($item:tt)*) => {
        DeviceApi::ALL.iter().map(|api| match api {
            DeviceApi::LevelZero => crate::level_zero::LevelZero::$($item)*,
            DeviceApi::Cuda => crate::cuda::Cuda::$($item)*,
            DeviceApi::OpenCl => crate::opencl::OpenCl::$($item)*,
        })
    };
}

/// The variables through which runtimes load a tool.
pub fn tool_variables() -> impl Iterator<Item = ToolVariable> {
    each_vendor!(TOOL_VARIABLES).flatten().copied()
}

/// What `kernspan doctor` checks.
pub fn checks() -> impl Iterator<Item = Check> {
    each_vendor!(CHECKS).flatten().copied()
}

pub(crate) fn start() {
    each_vendor!(start()).for_each(drop);
}

/// Waits until the records that vendor libraries have finished are in the pool, or `deadline`.
pub fn drain(deadline: Instant) {
    each_vendor!(drain(deadline)).for_each(drop);
    process::drain(deadline.saturating_duration_since(Instant::now()));
}

/// Waits until the devices have done the work that the program has given them.
pub fn synchronize() {
    contain_panic(|| each_vendor!(synchronize(false)).for_each(drop));
    process::synchronize();
}

/// Has [`drain`] and [`synchronize`] in the process's other copies of this crate reach this copy too.
pub fn share_drain() {
    extern "C" fn drain_within(nanoseconds: u64) {
        let deadline = Instant::now() + Duration::from_nanos(nanoseconds);
        contain_panic(|| each_vendor!(drain(deadline)).for_each(drop));
    }
    extern "C" fn synchronize_forwarded() {
        contain_panic(|| each_vendor!(synchronize(true)).for_each(drop));
    }
    process::on_drain(drain_within);
    process::on_synchronize(synchronize_forwarded);
}
