//! Gives device work its communicator, rank and sequence number, from the calls of NCCL before it.

use std::collections::VecDeque;

use kernspan_model::{Attribute, BoundedMap, Span, Text, Value, intern, keys};
use kernspan_probe::{DeviceOp, DeviceWork};

use super::launches::Origin;

/// For each thread. That is several seconds of a large model's.
const MAX_CALLS: usize = 1 << 15;
const MAX_THREADS: usize = 56;

struct Call {
    ns: u64,
    span: u64,
    operation: Text,
    communicator: Text,
    /// The rank, the size and the sequence number.
    numbers: [u64; 3],
}

impl Call {
    fn of(span: &Span, ns: u64) -> Option<Self> {
        let text = |key| Some(intern(span.attribute(key)?.as_text()?));
        let numbers =
            [keys::RANK, keys::COMMUNICATOR_SIZE, keys::SEQUENCE].map(|it| span.count(it));
        Some(Self {
            ns,
            span: span.context.span,
            operation: text(keys::COLLECTIVE_OPERATION)?,
            communicator: text(keys::COMMUNICATOR)?,
            numbers: [numbers[0]?, numbers[1].filter(|size| *size > 1)?, numbers[2]?],
        })
    }

    /// The first three say who takes part, and the rest in which call.
    fn attributes(&self) -> [Attribute; 5] {
        let [rank, size, sequence] = self.numbers.map(Value::from);
        [
            (keys::COMMUNICATOR, Value::Text(self.communicator.clone())),
            (keys::RANK, rank),
            (keys::COMMUNICATOR_SIZE, size),
            (keys::SEQUENCE, sequence),
            (keys::COLLECTIVE_OPERATION, Value::Text(self.operation.clone())),
        ]
        .map(|(key, value)| (key.into(), value))
    }
}

/// Each thread's calls, oldest first. `None` until the process has made one.
#[derive(Default)]
pub(super) struct Collectives(Option<BoundedMap<u32, VecDeque<Call>>>);

impl Collectives {
    pub fn learn(&mut self, span: &Span, ns: u64) {
        let Some(call) = Call::of(span, ns) else { return };
        let threads = self.0.get_or_insert_with(|| BoundedMap::new(MAX_THREADS));
        let calls = threads.touch(span.thread, VecDeque::new);
        calls.drain(..calls.len().saturating_sub(MAX_CALLS));
        calls.push_back(call);
    }

    /// `None` unless `work` may hold a collective. Which one, only a call that launched it can tell. A graph, or
    /// a server's own kernel, is taken to be in the communicator that its thread used last.
    #[inline]
    pub fn describe(
        &self,
        span: &mut Span,
        work: &DeviceWork,
        is_collective_kernel: bool,
        origin: Origin,
    ) -> Option<()> {
        let threads = self.0.as_ref()?;
        (is_collective_kernel || matches!(work.op, DeviceOp::Graph | DeviceOp::Step))
            .then_some(())?;
        let (calls, launched_ns) =
            (threads.get(&origin.thread)?, origin.ns + work.launch_duration_ns);
        let call = &calls[calls.partition_point(|it| it.ns <= launched_ns).checked_sub(1)?];
        let is_in_call = match work.op {
            DeviceOp::Step => call.ns >= origin.ns,
            _ => origin.owner.span().is_some_and(|it| it.span == call.span),
        };
        let count = match is_in_call {
            true => 5,
            // A send, a receive, or a group with calls of several communicators.
            false if work.graph == 0 && span.name.starts_with("nccl") => return None,
            false => 3,
        };
        span.attributes.extend(call.attributes().into_iter().take(count));
        Some(())
    }
}
