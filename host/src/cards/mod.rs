//! Samples [cards](kernspan_model::card) on a thread of its own, through NVML or Level Zero's Sysman. It
//! only reads: no function that changes a card is even looked up.

mod card;
mod fork_guard;
mod nvml;
mod others;
mod sampling;
mod sysman;

use std::io;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use kernspan_probe::{contain_panic, os};
pub use others::Busy;
pub use sampling::{CardSample, CardsInUse};

/// The engine's end of the thread, which ends when this is dropped.
pub struct CardSampler {
    orders: Option<Sender<CardsInUse>>,
    samples: Receiver<CardSample>,
}

impl CardSampler {
    /// Starts its thread.
    pub fn start() -> io::Result<Self> {
        let ((orders, queue), (out, samples)) = (mpsc::channel(), mpsc::channel());
        let serve = move || sampling::serve(&queue, &out);
        os::spawn("kernspan-cards", move || contain_panic(serve))?;
        Ok(Self { orders: Some(orders), samples })
    }

    /// Replaces the cards that it samples.
    pub fn follow(&mut self, cards: CardsInUse) {
        self.orders.as_ref().map(|orders| orders.send(cards));
    }

    /// Those that have come since the last call.
    pub fn samples(&self) -> impl Iterator<Item = CardSample> {
        self.samples.try_iter()
    }
}

impl Drop for CardSampler {
    /// Waits a moment, so that a program does not exit while our thread is in a driver's library.
    fn drop(&mut self) {
        self.orders = None;
        while self.samples.recv_timeout(Duration::from_millis(200)).is_ok() {}
    }
}

/// The libraries that cards can be sampled with, or else what is missing.
pub fn check() -> Result<String, String> {
    let found = [nvml::check(), sysman::check()].into_iter().flatten();
    let found = Vec::from_iter(found.map(|path| path.display().to_string()));
    (!found.is_empty()).then(|| found.join(", ")).ok_or_else(|| {
        "no libnvidia-ml.so.1, and no libze_loader.so.1 with Sysman; in a container, add `utility` to \
         NVIDIA_DRIVER_CAPABILITIES"
            .to_owned()
    })
}
