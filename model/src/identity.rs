//! Which resources are one process, and which numbers in two processes are one device.

use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;

use crate::{BoundedMap, DeviceWork, Resource, Value, keys};

/// A process that is silent while this many others are seen may be evicted, and gets a new number.
const MAX_PROCESSES: usize = 28_000;

/// A process, as far as its resource tells.
#[derive(Clone, Debug, Default)]
pub struct ProcessKey {
    /// Counts from zero in the order in which processes are first seen.
    pub number: u32,
    /// `process.pid`.
    pub pid: Option<u32>,
    /// `host.name`.
    pub host: String,
    /// `service.name`.
    pub service: String,
}

impl ProcessKey {
    /// Its name and process id, for people.
    pub fn title(&self) -> String {
        let service = if self.service.is_empty() { "process" } else { &self.service };
        self.pid.map_or_else(|| service.to_owned(), |pid| format!("{service} {pid}"))
    }

    /// A hash that stands for the physical device that did `work` for this process. Processes share
    /// it if the device has a UUID, which some drivers leave zero.
    pub fn device(&self, work: &DeviceWork<'_>) -> u64 {
        match work.device_uuid.trim_start_matches(['0', '-']) {
            "" => FxBuildHasher.hash_one((self.number, work.api, work.device_index)),
            _ => self.card(work.device_uuid),
        }
    }

    /// The same, for the device of its host that has this UUID.
    pub fn card(&self, uuid: &str) -> u64 {
        FxBuildHasher.hash_one((&self.host, uuid))
    }
}

/// Numbers the processes. One has several resources if it sets its attributes after its first span.
#[derive(Clone)]
pub struct Processes {
    numbers: BoundedMap<String, u32>,
    count: u32,
    last: Option<(Arc<Resource>, Arc<ProcessKey>)>,
}

impl Default for Processes {
    fn default() -> Self {
        Self { numbers: BoundedMap::new(MAX_PROCESSES), count: 0, last: None }
    }
}

impl Processes {
    /// The process of `resource`.
    pub fn of(&mut self, resource: &Arc<Resource>) -> Arc<ProcessKey> {
        if let Some((_, key)) = self.last.as_ref().filter(|(last, _)| Arc::ptr_eq(last, resource)) {
            return Arc::clone(key);
        }
        let value = |key| resource.attribute(key);
        let text = |key| value(key).and_then(Value::as_text).map_or("", |text| text).to_owned();
        let pid =
            value(keys::PROCESS_PID).and_then(Value::as_int).and_then(|pid| pid.try_into().ok());
        let (host, service) = (text(keys::HOST_NAME), text(keys::SERVICE_NAME));
        // Containers often run as process 1, so with no host name, a process id says little.
        let identity = match pid {
            Some(pid) if !host.is_empty() => format!("{pid} {host}"),
            _ => format!("{:?}", resource.attributes),
        };
        let number = *self.numbers.touch(identity, || {
            self.count = self.count.wrapping_add(1);
            self.count.wrapping_sub(1)
        });
        let key = Arc::new(ProcessKey { number, pid, host, service });
        Arc::clone(&self.last.insert((Arc::clone(resource), key)).1)
    }
}
