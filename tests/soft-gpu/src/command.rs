//! What a command list holds, and how one command runs.

use std::sync::Arc;

use crate::api::event::Event;
use crate::builtins::Launch;
use crate::clock;
use crate::log::{self, LogEntry, OperationKind};
use crate::memory::Region;
use crate::signal::{FOREVER, Interval, Signal};

pub enum Operation {
    Barrier,
    Kernel { name: Arc<str>, launch: Launch },
    Copy { destination: Region, source: Region },
    Fill { destination: Region, pattern: Vec<u8> },
    ResetEvent(Arc<Event>),
    WriteTimestamp(Region),
    QueryTimestamps(Vec<(Arc<Event>, Region)>),
}

impl Operation {
    fn execute(&self) {
        match self {
            Self::Barrier => {}
            Self::Kernel { launch, .. } => launch(),
            Self::Copy { destination, source } => destination.copy_from(source),
            Self::Fill { destination, pattern } => destination.fill(pattern),
            Self::ResetEvent(event) => event.signal().reset(),
            Self::WriteTimestamp(target) => target.write(&[clock::ticks_at(clock::host_ns())]),
            Self::QueryTimestamps(queries) => {
                for (event, target) in queries {
                    let interval = event.signal().poll().unwrap_or_default();
                    target.write(&[interval.to_kernel_timestamps()]);
                }
            }
        }
    }

    fn log(&self, device: u32, Interval { start_ns, end_ns }: Interval) {
        let entry = |kind, name, bytes: usize| LogEntry {
            kind,
            name,
            bytes: bytes as u64,
            device,
            start_ns,
            end_ns,
        };
        match self {
            Self::Kernel { name, .. } => {
                log::record(|| entry(OperationKind::Kernel, name.to_string(), 0));
            }
            Self::Copy { destination, source } => log::record(|| {
                let direction = format!("{}2{}", source.letter(), destination.letter());
                entry(OperationKind::Copy, direction, destination.len())
            }),
            Self::Fill { destination, .. } => log::record(|| {
                entry(OperationKind::Fill, destination.letter().into(), destination.len())
            }),
            _ => {}
        }
    }
}

/// An appended command. A regular list submits it anew on each replay.
pub struct Command {
    pub operation: Arc<Operation>,
    pub waits: Vec<Arc<Event>>,
    pub signal: Option<Arc<Event>>,
}

impl Command {
    pub fn to_job(&self) -> Job {
        Job {
            operation: Arc::clone(&self.operation),
            waits: self.waits.iter().map(|event| event.signal()).collect(),
            done: self.signal.as_ref().map(|event| event.arm()),
        }
    }
}

/// One submission of a command.
pub struct Job {
    operation: Arc<Operation>,
    waits: Vec<Arc<Signal>>,
    done: Option<Arc<Signal>>,
}

impl Job {
    /// A job that only raises `done`.
    pub fn marker(done: Arc<Signal>) -> Self {
        Self { operation: Arc::new(Operation::Barrier), waits: Vec::new(), done: Some(done) }
    }

    pub fn run(self, device: u32) {
        for signal in &self.waits {
            while signal.wait(FOREVER).is_err() {}
        }
        let start_ns = clock::host_ns();
        self.operation.execute();
        let interval = Interval { start_ns, end_ns: clock::host_ns() };
        self.operation.log(device, interval);
        if let Some(done) = self.done {
            done.raise(interval);
        }
    }
}
