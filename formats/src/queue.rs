//! What a format needs from the exporter.

use std::time::Instant;

use kernspan_model::SinkStatus;

/// An encoded batch of spans, which is delivered whole or not at all.
#[derive(Default)]
pub struct Message {
    /// Its encoding.
    pub bytes: Vec<u8>,
    /// How many recorded spans it holds.
    pub spans: u64,
}

/// The queue of one destination. Other threads deliver its messages.
pub trait MessageQueue: Send + Sync {
    /// The destination's name in warnings.
    fn name(&self) -> &str;

    /// The memory of a delivered message, for the next one.
    fn spare_buffer(&self) -> Vec<u8>;

    /// Never blocks. If there is no room, the message's spans count as lost.
    fn push(&self, message: Message);

    /// Its backlog and its losses.
    fn status(&self) -> SinkStatus;

    /// Of the lost spans, those that never arrived. The others were removed by another program.
    fn undelivered(&self) -> u64;

    /// Delivers what it can by `deadline`, and warns of what was lost.
    fn close(&self, deadline: Instant);
}
