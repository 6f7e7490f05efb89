//! A made-up model on the software GPU, whose kernels only take time. A token is a byte.

use kernspan::task;
use kernspan_gpu_client::{Arg, Buffer, Gpu, Result, Stream};

kernspan::domain!(OPS = "generator::op::gpu");

pub const MAX_BATCH: usize = 8;
const LAYERS: usize = 2;

pub struct Model {
    stream: Stream,
    tokens: Buffer,
}

impl Model {
    pub fn load() -> Result<Self> {
        let gpu = Gpu::open(0)?;
        Ok(Self { stream: gpu.stream()?, tokens: gpu.buffer(MAX_BATCH * size_of::<u32>())? })
    }

    /// Gives the token after each of `last`, in a time that grows with the tokens to process.
    pub fn forward(&mut self, last: &[u8], tokens: usize) -> Result<Vec<char>> {
        self.stream
            .upload(&self.tokens, &last.iter().map(|it| u32::from(*it)).collect::<Vec<_>>())?;
        for layer in 0..LAYERS {
            for (name, ns_per_token) in [("attention", 2_000), ("mlp", 1_000)] {
                let _op = task!(OPS, name, layer = layer);
                let ns = 200_000 + ns_per_token * tokens as u64;
                self.stream.launch("spin", [1; 3], &[Arg::U64(ns)])?;
            }
        }
        let _op = task!(OPS, "sample");
        let tokens = self.stream.download::<u32>(&self.tokens)?;
        Ok(tokens.iter().map(|token| char::from(b'a' + (token % 26) as u8)).collect())
    }
}
