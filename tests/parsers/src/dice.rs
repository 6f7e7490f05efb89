//! Turns bytes into choices, so that a short input reaches the values that matter. A change here
//! changes what the cases in `tests/fuzz/cases` mean.

pub struct Dice<'a>(pub &'a [u8]);

impl<'a> Dice<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Zero once the input has run out.
    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    pub fn below(&mut self, limit: usize) -> usize {
        usize::from(self.byte()) % limit
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub fn text(&mut self) -> &'a [u8] {
        let len = usize::from(self.byte()).min(self.0.len());
        self.0.split_off(..len).unwrap_or_default()
    }

    /// Mostly small, and else a little past `base`, at a limit, two small halves, or anything.
    pub fn number(&mut self, base: u64) -> u64 {
        const LIMITS: [u64; 4] = [0, 1 << 32, 1 << 63, 1 << 53];
        match self.byte() {
            small @ 0..0x80 => (small % 8).into(),
            scale @ 0x80..0xc0 => base + (u64::from(self.byte()) << (scale % 32)),
            near @ 0xc0..0xd0 => LIMITS[usize::from(near % 4)].wrapping_sub((near / 4 % 4).into()),
            halves @ 0xd0..0xf0 => u64::from(halves % 4) << 32 | u64::from(halves / 4 % 8),
            _ => u64::from_le_bytes(std::array::from_fn(|_| self.byte())),
        }
    }

    /// A name that means something to kernspan, or any text.
    pub fn name(&mut self) -> &'a [u8] {
        const KNOWN: &str = "a::phases a::op request queue member step kernel copy fill graph launch \
            wait poll cuda level_zero folded sample value slow kernspan kernspan.gpu kernspan.api \
            kernspan.batch kernspan.counters kernspan.async kernspan.batch.steps kernspan.domain \
            kernspan.dropped.export kernspan.folded.spans kernspan.folded.kernels \
            kernspan.folded.bytes kernspan.folded.gpu_time_ns kernspan.incomplete kernspan.keep \
            kernspan.kept kernspan.link kernspan.size kernspan.unfinished kernspan.trace.part \
            kernspan.trace.origin gpu.op gpu.api gpu.bytes gpu.call gpu.call.count gpu.context.id \
            gpu.correlation_id gpu.device.index gpu.device.name gpu.device.uuid gpu.graph.id gpu.grid \
            gpu.block gpu.kernel.registers gpu.kernel.symbol gpu.queue.id gpu.queue_delay_ns \
            gpu.stream.id thread.id thread.name process.pid host.name service.name";
        KNOWN.split(' ').nth(self.below(72)).map_or_else(|| self.text(), str::as_bytes)
    }
}
