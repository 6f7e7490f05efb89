//! All the sinks of an engine, and the account of what each should have got.
//!
//! The engine's thread shares them with whoever stops it, who closes them even if it is stuck.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Instant;

use kernspan_probe::warn;

use crate::destination::Destination;
use crate::shutdown::{GRACE, Job, Shutdown};
use crate::{Departures, Sink, Summary};
use kernspan_model::{Cause, Counts};

/// How many spans have passed each place.
#[derive(Clone, Copy, Default)]
pub(crate) struct Flow {
    /// Out of all processes.
    pub sampled: u64,
    pub unsampled: u64,
    /// Out of the retention.
    pub released: u64,
    pub departures: Departures,
    /// Whether the retention may still let go of what it holds.
    pub is_holding: bool,
}

impl Flow {
    /// The spans that a destination should have got by now.
    fn due(&self, to: &Destination) -> u64 {
        let Departures { folded, rescued } = self.departures;
        match to.is_retained {
            false => self.sampled,
            true if self.is_holding => self.released,
            true => self.released.max((self.sampled + rescued).saturating_sub(folded)),
        }
    }
}

pub(crate) struct Sinks {
    pub all: Vec<Arc<Destination>>,
    /// Set when the engine is told to stop.
    pub shutdown: OnceLock<Shutdown>,
    flow: Mutex<Flow>,
}

impl Sinks {
    pub fn new(sinks: Vec<Box<dyn Sink>>, has_retention: bool) -> Self {
        let all = sinks.into_iter().map(|sink| Arc::new(Destination::new(sink, has_retention)));
        let flow = Mutex::new(Flow { is_holding: true, ..Flow::default() });
        Self { all: all.collect(), shutdown: OnceLock::new(), flow }
    }

    pub fn flow(&self) -> MutexGuard<'_, Flow> {
        self.flow.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether a shutdown has reached this step.
    #[inline]
    pub fn is_past(&self, step: fn(&Shutdown) -> Instant) -> bool {
        self.shutdown.get().is_some_and(|shutdown| Instant::now() >= step(shutdown))
    }

    pub fn is_idle(&self) -> bool {
        !self.all.iter().any(|sink| sink.call(|sink| !sink.is_idle()))
    }

    /// `counts` has as exported all that left the processes. This takes out what did not come out
    /// of `sinks`: as much as the one lost that lost most, and the same for folding.
    fn settle_for(&self, sinks: &[Arc<Destination>], mut counts: Counts) -> Counts {
        let flow = *self.flow();
        if sinks.iter().any(|sink| sink.is_retained) {
            let Departures { folded, rescued } = flow.departures;
            let (folded, rescued) = (folded.min(counts.exported), rescued.min(counts.folded));
            counts.exported = counts.exported - folded + rescued;
            counts.folded = counts.folded - rescued + folded;
        }
        let each = sinks.iter().map(|sink| sink.lost_and_folded(flow.due(sink)));
        let [lost, folded] = each.fold([0; 2], |a, b| [a[0].max(b[0]), a[1].max(b[1])]);
        let lost = lost.min(counts.exported);
        let folded = folded.min(counts.exported - lost);
        counts[Cause::Export] = lost;
        counts.folded += folded;
        counts.exported -= lost + folded;
        counts
    }

    pub fn settle(&self, counts: Counts) -> Counts {
        self.settle_for(&self.all, counts)
    }

    /// `counts` is as [`settle`](Self::settle) takes it.
    pub fn summary(&self, counts: Counts) -> Summary {
        let named = self.all.iter().filter_map(|sink| {
            Some((sink.name.clone()?, self.settle_for(std::slice::from_ref(sink), counts)))
        });
        Summary { destinations: named.collect(), counts: self.settle(counts) }
    }

    /// What `sink` is to hear of counts that are settled. To one behind the retention, the spans
    /// that it is not shown are no loss.
    pub fn counts_for(&self, sink: &Destination, settled: &Counts) -> Counts {
        if !sink.is_retained {
            return *settled;
        }
        let mut counts = settled.losses_since(&Counts::default());
        counts.exported = self.flow().due(sink);
        counts[Cause::Export] = 0;
        counts
    }

    /// Closes the user's destinations side by side, so that none takes another's time, and then the
    /// other sinks, which so hear what those lost. `counts` is as [`settle`](Self::settle) takes it.
    pub fn close(&self, counts: Counts, deadline: Instant) {
        self.flow().is_holding = false;
        let mut limit = deadline.max(Instant::now()) + GRACE;
        for has_name in [true, false] {
            let settled = self.settle(counts);
            let start = |sink: &Arc<Destination>| {
                let (counts, its) = (self.counts_for(sink, &settled), Arc::clone(sink));
                let job = Job::start("kernspan-close", move || its.close(&counts, deadline));
                let job = job.inspect_err(|_| sink.close(&counts, deadline)).ok()?;
                Some((job, sink.name.clone()))
            };
            let sinks = self.all.iter().filter(|sink| sink.name.is_some() == has_name);
            for (job, name) in Vec::from_iter(sinks.filter_map(start)) {
                if !job.finish_by(limit) {
                    let name = name.as_deref().unwrap_or("a destination");
                    warn(format_args!("{name} is stuck, so all its spans count as lost"));
                }
            }
            limit = limit.max(Instant::now() + GRACE / 4);
        }
    }
}
