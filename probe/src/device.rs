//! The records of device work and of the calls behind it, the same for every vendor.

use crate::device_api::DeviceApi;
use crate::record::Words;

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
    /// A whole replay of a graph.
    Graph,
    /// All that a marker gave one stream, from an event before it to an event after it.
    Step,
}

impl DeviceOp {
    const ALL: [Self; 5] = [Self::Kernel, Self::Copy, Self::Fill, Self::Graph, Self::Step];
}

/// Where and when work was launched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Launch {
    /// The OS thread.
    pub thread: u32,
    /// A time inside the launching call.
    pub ns: u64,
}

/// How a kernel was run. All zeros if the vendor does not say.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KernelShape {
    /// Blocks in each dimension.
    pub grid: [u32; 3],
    /// Threads of a block in each dimension.
    pub block: [u32; 3],
    /// Registers for each thread.
    pub registers: u32,
    /// Bytes of shared memory for each block.
    pub shared_memory: u32,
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
    /// The ids of the device's name and UUID in the name table, or zeros.
    pub device_names: [u32; 2],
    /// The context's number in this process.
    pub context: u32,
    /// The stream's or queue's number in this process.
    pub stream: u32,
    /// The hardware queue that ran it, if the vendor says.
    pub queue: Option<u32>,
    /// The id of the call that launched it.
    pub correlation: u32,
    /// The graph that it is part of, or zero.
    pub graph: u32,
    /// `None` if only a [`DeviceCall`] of the same correlation id can tell.
    pub launch: Option<Launch>,
    /// When the device began.
    pub start_ns: u64,
    /// When the device finished.
    pub end_ns: u64,
    /// The size of a copy or fill, or zero if it is not known.
    pub bytes: u64,
    /// The shape of a kernel.
    pub shape: KernelShape,
    /// For a step: how long the host took to launch it.
    pub launch_duration_ns: u64,
    /// Whether it was launched in a [window](crate::window). A step's kernels then have records too.
    pub is_in_window: bool,
}

fn pair([low, high]: [u32; 2]) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

fn halves(word: u64) -> [u32; 2] {
    [word as u32, (word >> 32) as u32]
}

impl DeviceWork {
    pub(crate) const RECORDS: usize = 7;

    pub(crate) fn pack(&self) -> [Words; Self::RECORDS] {
        let Launch { thread, ns } = self.launch.unwrap_or(Launch { thread: 0, ns: 0 });
        let KernelShape { grid, block, registers, shared_memory } = self.shape;
        let flags = u32::from(self.queue.is_some()) | u32::from(self.is_in_window) << 1;
        [
            [[self.api as u32, self.op as u32], [self.device, self.context]].map(pair),
            [[self.stream, self.correlation], [thread, self.graph]].map(pair),
            [ns, if self.op == DeviceOp::Step { self.launch_duration_ns } else { self.bytes }],
            [self.start_ns, self.end_ns],
            [[grid[0], block[0]], [grid[1], block[1]]].map(pair),
            [[grid[2], block[2]], [registers, shared_memory]].map(pair),
            [pair(self.device_names), pair([self.queue.unwrap_or(0), flags])],
        ]
    }

    pub(crate) fn unpack(words: &[Words; Self::RECORDS]) -> Option<Self> {
        let [[api, op], [device, context]] = words[0].map(halves);
        let [[stream, correlation], [thread, graph]] = words[1].map(halves);
        let ([ns, amount], [start_ns, end_ns]) = (words[2], words[3]);
        let ([x, y], [z, [registers, shared_memory]]) =
            (words[4].map(halves), words[5].map(halves));
        let [grid, block] = [0, 1].map(|side| [x[side], y[side], z[side]]);
        let [queue, flags] = halves(words[6][1]);
        let op = *DeviceOp::ALL.get(op as usize)?;
        let (bytes, launch_duration_ns) =
            if op == DeviceOp::Step { (0, amount) } else { (amount, 0) };
        Some(Self {
            api: *DeviceApi::ALL.get(api as usize)?,
            op,
            device,
            device_names: halves(words[6][0]),
            context,
            stream,
            queue: (flags & 1 != 0).then_some(queue),
            correlation,
            graph,
            launch: (thread != 0).then_some(Launch { thread, ns }),
            start_ns,
            end_ns,
            bytes,
            shape: KernelShape { grid, block, registers, shared_memory },
            launch_duration_ns,
            is_in_window: flags & 2 != 0,
        })
    }
}

/// Why a call is traced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CallRole {
    /// It launches the work that has its correlation id, and returns.
    #[default]
    Launch,
    /// It waits for the device. A blocking copy also launches the work that has its id.
    Wait,
    /// It asks whether the device has finished.
    Poll,
    /// It gives the device no work, but may take long, as allocating and compiling do.
    Other,
    /// No call, but time in one that went to loading or compiling code. It becomes a stall.
    Load,
    /// No call, but time in which a window's opening or closing held the thread up. It becomes a stall.
    Profiler,
}

impl CallRole {
    /// Every role, indexed by its number in a record.
    pub const ALL: [Self; 6] =
        [Self::Launch, Self::Wait, Self::Poll, Self::Other, Self::Load, Self::Profiler];

    /// The value of the `gpu.call` attribute.
    #[inline]
    pub fn name(self) -> &'static str {
        match self {
            Self::Launch => "launch",
            Self::Wait => "wait",
            Self::Poll => "poll",
            Self::Other | Self::Load | Self::Profiler => "other",
        }
    }
}

/// What a call records an event in, or waits for. A call that waits for a whole context has only that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SyncObjects {
    /// The context, or zero if the vendor does not say what the call is about.
    pub context: u32,
    /// The stream, numbered as for work.
    pub stream: Option<u32>,
    /// The event's number in this process.
    pub event: Option<u32>,
}

/// A call of the vendor's API, or several consecutive polls. Times are as in [`DeviceWork`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DeviceCall {
    /// The interface that it is part of.
    pub api: DeviceApi,
    /// Why it is traced.
    pub role: CallRole,
    /// The number of polls that it stands for, minus one.
    pub repeats: u32,
    /// The OS thread that made it.
    pub thread: u32,
    /// Its id among the calls of its interface.
    pub correlation: u32,
    /// When it began.
    pub start_ns: u64,
    /// When it returned.
    pub end_ns: u64,
    /// Whether it was made in a [window](crate::window).
    pub is_in_window: bool,
    /// Its stream and its event.
    pub objects: SyncObjects,
}

impl DeviceCall {
    /// Polls that are further apart than this do not belong to one spin-wait.
    pub const MAX_POLL_GAP_NS: u64 = 100_000;

    pub(crate) const RECORDS: usize = 3;

    pub(crate) fn pack(&self) -> [Words; Self::RECORDS] {
        let kind = self.role as u32 | u32::from(self.is_in_window) << 8 | (self.api as u32) << 16;
        let SyncObjects { context, stream, event } = self.objects;
        [
            [[kind, self.repeats], [self.thread, self.correlation]].map(pair),
            [self.start_ns, self.end_ns],
            [context.into(), pair([stream, event].map(|id| id.unwrap_or(u32::MAX)))],
        ]
    }

    pub(crate) fn unpack(
        &[ids, [start_ns, end_ns], objects]: &[Words; Self::RECORDS],
    ) -> Option<Self> {
        let [[kind, repeats], [thread, correlation]] = ids.map(halves);
        let api = *DeviceApi::ALL.get(kind as usize >> 16)?;
        let role = *CallRole::ALL.get(kind as u8 as usize)?;
        let is_in_window = kind >> 8 & 1 != 0;
        let [stream, event] = halves(objects[1]).map(|id| (id != u32::MAX).then_some(id));
        let objects = SyncObjects { context: objects[0] as u32, stream, event };
        Some(Self {
            api,
            role,
            repeats,
            thread,
            correlation,
            start_ns,
            end_ns,
            is_in_window,
            objects,
        })
    }
}
