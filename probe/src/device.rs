//! The record of one operation on a device, the same for every vendor.

use crate::record::Words;

/// The interface that launched the work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DeviceApi {
    /// Intel's Level Zero.
    #[default]
    LevelZero,
}

/// The kind of work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DeviceOp {
    /// A kernel, whose name is its symbol.
    #[default]
    Kernel,
    /// A copy between memories.
    Copy,
    /// A fill with a pattern.
    Fill,
}

/// One finished operation. Times are `CLOCK_MONOTONIC_RAW` nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DeviceWork {
    /// The interface that launched it.
    pub api: DeviceApi,
    /// Its kind.
    pub op: DeviceOp,
    /// The device's number in this process.
    pub device: u32,
    /// The context's number in this process.
    pub context: u32,
    /// The stream's or queue's number in this process.
    pub stream: u32,
    /// The vendor's id of the launch.
    pub correlation: u32,
    /// The OS thread that launched it.
    pub launch_thread: u32,
    /// A time inside the launching call.
    pub launch_ns: u64,
    /// When the device began.
    pub start_ns: u64,
    /// When the device finished.
    pub end_ns: u64,
    /// The size of a copy or fill.
    pub bytes: u64,
}

impl DeviceWork {
    /// The `launch_thread` of work whose launch was not seen.
    pub const UNKNOWN_THREAD: u32 = 0;

    pub(crate) const RECORDS: usize = 4;

    pub(crate) fn pack(&self) -> [Words; Self::RECORDS] {
        let pair = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
        [
            [pair(self.api as u32, self.op as u32), pair(self.device, self.context)],
            [pair(self.stream, self.correlation), pair(self.launch_thread, 0)],
            [self.launch_ns, self.bytes],
            [self.start_ns, self.end_ns],
        ]
    }

    pub(crate) fn unpack(words: &[Words; Self::RECORDS]) -> Option<Self> {
        let [[kind, place], [queue, thread], [launch_ns, bytes], [start_ns, end_ns]] = *words;
        let high = |word: u64| (word >> 32) as u32;
        Some(Self {
            api: *[DeviceApi::LevelZero].get(kind as u32 as usize)?,
            op: *[DeviceOp::Kernel, DeviceOp::Copy, DeviceOp::Fill].get(high(kind) as usize)?,
            device: place as u32,
            context: high(place),
            stream: queue as u32,
            correlation: high(queue),
            launch_thread: thread as u32,
            launch_ns,
            start_ns,
            end_ns,
            bytes,
        })
    }
}
