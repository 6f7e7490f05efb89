//! The rate limit that all budgets use.

/// A token bucket. It starts full, earns `rate` tokens a second up to its capacity, and may go into
/// debt, so that nothing is too large ever to be paid for. The caller supplies the clock.
#[derive(Clone, Debug)]
pub struct TokenBucket {
    rate: f64,
    capacity: f64,
    /// What it holds now. Spend by subtracting.
    pub tokens: f64,
}

impl TokenBucket {
    /// One that holds `burst_seconds` of its rate.
    pub fn new(rate: f64, burst_seconds: f64) -> Self {
        Self { rate, capacity: rate * burst_seconds, tokens: rate * burst_seconds }
    }

    /// Adds what it has earned in `elapsed`.
    #[inline]
    pub fn refill(&mut self, elapsed: std::time::Duration) {
        self.tokens = (self.tokens + self.rate * elapsed.as_secs_f64()).min(self.capacity);
    }

    /// Whether it holds at least half of its capacity.
    #[inline]
    pub fn is_half_full(&self) -> bool {
        self.tokens >= self.capacity / 2.0
    }
}
