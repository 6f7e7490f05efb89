//! Chooses when processes that only time their steps open [windows](kernspan_probe::window), and says what
//! each window found.
//!
//! A process gets one window while its steps are ordinary, as a baseline, and one when they become slow. The
//! kernel that differs between the two is to blame.

mod kernels;
mod news;
mod pace;
mod watch;

use std::time::Duration;

use kernspan_model::intervals::Interval;
use kernspan_model::window::{OVERHEAD, Reason, Window};
use kernspan_model::{BoundedMap, TraceId};
use kernspan_probe::window::{Offer, WindowSwitch, Wish};
pub(crate) use news::{Kernel, News, SizeClass, Timing};
pub(crate) use watch::Watch;

/// What attaching and detaching are taken to cost before the first window.
const FIRST_STALL_NS: u64 = 100_000_000;
/// The budget is saved up for at most so many windows.
const MAX_SAVED: f64 = 3.0;
/// After a refusal, no window is asked for in so long.
const REST_NS: u64 = 5_000_000_000;
/// The size of a generation of batch steps.
const SIZES: usize = 7_000;

/// The budget that all processes share, since one's window may hold the others up.
pub(crate) struct Windows {
    /// The share of the time in steps that windows may cost.
    budget: f64,
    /// How much of that has not been spent.
    credit_ns: f64,
    busy_ns: u64,
    busy_until_ns: u64,
    /// What the last window's attaching and detaching cost.
    stall_ns: u64,
    /// How many in a row have been in vain, of those for a clear need and of those for a doubtful one. Each
    /// doubles the wait for the next of its sort.
    in_vain: [i32; 2],
    rests_until_ns: u64,
    sizes: BoundedMap<TraceId, SizeClass>,
    count: u64,
    /// Of those that the engine chose.
    cost_ns: f64,
}

impl Windows {
    pub fn new(budget: f64) -> Self {
        Self {
            budget,
            credit_ns: 0.0,
            busy_ns: 0,
            busy_until_ns: 0,
            stall_ns: FIRST_STALL_NS,
            in_vain: [0; 2],
            rests_until_ns: 0,
            sizes: BoundedMap::new(SIZES),
            count: 0,
            cost_ns: 0.0,
        }
    }

    /// Takes what is new of a process. Gives a window of its that is over.
    pub fn follow(
        &mut self,
        now_ns: u64,
        switch: &WindowSwitch,
        watch: &mut Watch,
        news: &mut News,
    ) -> Option<Window> {
        news.sizes.drain(..).for_each(|(trace, size)| _ = self.sizes.insert(trace, size));
        watch.take(news);
        let Self { busy_ns, busy_until_ns, credit_ns, budget, .. } = self;
        watch.advance(now_ns, switch, &self.sizes, |(start, end): Interval| {
            let new_ns = end.saturating_sub(start.max(*busy_until_ns));
            (*busy_until_ns, *busy_ns) = (end.max(*busy_until_ns), *busy_ns + new_ns);
            *credit_ns += *budget * new_ns as f64;
            new_ns
        });
        // A capture takes over the window that is open.
        watch.asked.take_if(|_| switch.wish().1 == Wish::Capture);
        let is_called_off = !matches!(switch.wish().1, Wish::Automatic(_))
            || matches!(switch.answer(), Some(Err(_)));
        if is_called_off && !watch.has_window(switch) && watch.asked.take().is_some() {
            self.rests_until_ns = now_ns.saturating_add(REST_NS);
        }

        let outcome = watch.outcome(now_ns, switch)?;
        let (time, stall_ns) =
            ((outcome.closed.start_ns, outcome.closed.end_ns), outcome.closed.stall_ns);
        self.count += 1;
        if let Some(need) = outcome.need {
            // A window that waits for an idle thread stays open, and costs nothing meanwhile.
            let open = Duration::from_nanos(time.1.saturating_sub(time.0));
            let cost_ns = cost_ns(stall_ns, need.length.min(open));
            (self.credit_ns, self.cost_ns) = (self.credit_ns - cost_ns, self.cost_ns + cost_ns);
            if outcome.was_in_vain {
                let in_vain = &mut self.in_vain[usize::from(need.is_doubtful)];
                *in_vain = (*in_vain + 1).min(6);
            } else {
                self.in_vain = [0; 2];
            }
            self.stall_ns = stall_ns;
        }
        let reason = outcome.need.map_or(Reason::Capture, |it| it.reason);
        Some(Window { time, reason, stall_ns, slow_kernel: outcome.slow_kernel })
    }

    /// Asks one of the processes for a window, if it needs one and the budget allows.
    pub fn choose<'a>(
        &mut self,
        now_ns: u64,
        all: impl Iterator<Item = (&'a WindowSwitch, &'a mut Watch)>,
    ) {
        let all = Vec::from_iter(all.filter(|(switch, _)| switch.offer() == Offer::Automatic));
        let is_taken = |(switch, watch): &(&WindowSwitch, &mut Watch)| {
            watch.asked.is_some() || watch.has_window(switch) || switch.wish().1 == Wish::Capture
        };
        if now_ns < self.rests_until_ns || all.iter().any(is_taken) {
            return;
        }
        let needs =
            all.into_iter().filter_map(|(switch, watch)| Some((watch.need()?, switch, watch)));
        let need = needs.max_by_key(|(it, ..)| (!it.is_doubtful, it.reason == Reason::Slow));
        let length = need.as_ref().map_or(Duration::from_millis(200), |(it, ..)| it.length);
        let is_paid =
            self.pay(cost_ns(self.stall_ns, length), need.as_ref().map(|it| it.0.is_doubtful));
        if let Some((need, switch, watch)) = need.filter(|_| is_paid) {
            watch.asked = Some(need);
            switch.ask(Wish::Automatic(length));
        }
    }

    /// Whether the credit allows a window, if one is needed. Its own cost is taken once it is over.
    fn pay(&mut self, cost_ns: f64, is_doubtful: Option<bool>) -> bool {
        let prices_ns = self.in_vain.map(|it| cost_ns * 2f64.powi(it));
        self.credit_ns = self.credit_ns.min(MAX_SAVED * prices_ns[0].max(prices_ns[1]));
        let Some(is_doubtful) = is_doubtful else { return false };
        // A host that is often slow must leave enough for a kernel that turns slow.
        let reserve_ns = if is_doubtful { prices_ns[0] } else { 0.0 };
        let price_ns = prices_ns[usize::from(is_doubtful)];
        if self.credit_ns < price_ns + reserve_ns {
            return false;
        }
        // Waiting longer is the price of windows in vain, so what was saved for that is not spent later.
        self.credit_ns -= price_ns - cost_ns;
        true
    }

    /// A line for `kernspan ctl`.
    pub fn status(&self) -> String {
        let (spent, budget) =
            (100.0 * self.cost_ns / self.busy_ns.max(1) as f64, 100.0 * self.budget);
        format!(
            "windows: {}; the automatic ones cost {spent:.2}% of the time in steps, of {budget}% at most",
            self.count
        )
    }
}

fn cost_ns(stall_ns: u64, length: Duration) -> f64 {
    stall_ns as f64 + OVERHEAD * length.as_nanos() as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_in_vain_for_a_slow_host_do_not_delay_one_for_a_slow_device() {
        let mut windows = Windows { in_vain: [0, 4], credit_ns: 16.5, ..Windows::new(0.005) };
        assert!(!windows.pay(1.0, Some(true)));
        windows.credit_ns = 17.0;
        assert!(windows.pay(1.0, Some(true)));
        windows.credit_ns -= 1.0;
        assert!(!windows.pay(1.0, Some(true)) && windows.pay(1.0, Some(false)));
    }
}
