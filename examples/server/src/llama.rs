//! A decoder of Llama's architecture, with a marker for each operator.

use candle_core::{D, DType, Device, Module, Result, Tensor};
use candle_nn::kv_cache::ConcatKvCache;
use candle_nn::rotary_emb::rope;
use candle_nn::{Embedding, Linear, RmsNorm, VarBuilder, linear_no_bias, ops, rms_norm};
use kernspan::task;

kernspan::domain!(OPS = "llm::op::cpu");

/// What is needed of `config.json`.
#[derive(serde::Deserialize)]
pub struct Config {
    pub eos_token_id: u32,
    pub max_position_embeddings: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_attention_heads: usize,
    num_hidden_layers: usize,
    num_key_value_heads: usize,
    rms_norm_eps: f64,
    rope_theta: f32,
    tie_word_embeddings: bool,
    vocab_size: usize,
}

impl Config {
    fn head_size(&self) -> usize {
        self.hidden_size / self.num_attention_heads
    }
}

pub struct Llama {
    pub config: Config,
    embedding: Embedding,
    layers: Vec<Layer>,
    norm: RmsNorm,
    head: Linear,
}

/// The keys and values of a request's tokens so far, for each layer.
pub struct Cache {
    layers: Vec<ConcatKvCache>,
    length: usize,
}

/// What all layers need to know of where the new tokens stand.
struct Positions {
    cos: Tensor,
    sin: Tensor,
    /// Minus infinity where a token would attend to a later one.
    mask: Tensor,
}

impl Llama {
    pub fn load(config: Config, safetensors: Vec<u8>) -> Result<Self> {
        let weights = VarBuilder::from_buffered_safetensors(safetensors, DType::F32, &Device::Cpu)?;
        let (words, width, body) = (config.vocab_size, config.hidden_size, weights.pp("model"));
        let embedding = candle_nn::embedding(words, width, body.pp("embed_tokens"))?;
        let layer = |index| Layer::load(&config, &body.pp("layers").pp(index));
        Ok(Self {
            head: match config.tie_word_embeddings {
                true => Linear::new(embedding.embeddings().clone(), None),
                false => linear_no_bias(width, words, weights.pp("lm_head"))?,
            },
            layers: (0..config.num_hidden_layers).map(layer).collect::<Result<_>>()?,
            norm: rms_norm(width, config.rms_norm_eps, body.pp("norm"))?,
            embedding,
            config,
        })
    }

    pub fn new_cache(&self) -> Cache {
        Cache { layers: self.layers.iter().map(|_| ConcatKvCache::new(2)).collect(), length: 0 }
    }

    /// The likeliest token after those in the cache and these.
    pub fn next_token(&self, tokens: &[u32], cache: &mut Cache) -> Result<u32> {
        let positions = self.positions(cache.length, tokens.len())?;
        cache.length += tokens.len();
        let mut x = self.embedding.forward(&Tensor::new(tokens, &Device::Cpu)?.unsqueeze(0)?)?;
        for (layer, (weights, cache)) in self.layers.iter().zip(&mut cache.layers).enumerate() {
            x = {
                let _op = task!(OPS, "attention", layer, shape = x.dims());
                (weights.attend(&self.config, &x, &positions, cache)? + &x)?
            };
            let _op = task!(OPS, "mlp", layer, shape = x.dims());
            x = (weights.feed_forward(&x)? + &x)?;
        }
        let _op = task!(OPS, "lm_head", dtype = ?x.dtype());
        let last = self.norm.forward(&x.narrow(1, tokens.len() - 1, 1)?.contiguous()?)?;
        self.head.forward(&last)?.flatten_all()?.argmax(D::Minus1)?.to_scalar()
    }

    fn positions(&self, first: usize, count: usize) -> Result<Positions> {
        let (pairs, end) = (self.config.head_size() / 2, first + count);
        let table = |columns: usize, cell: &dyn Fn(usize, usize) -> f32| {
            let cells = (first..end).flat_map(|row| (0..columns).map(move |it| cell(row, it)));
            Tensor::from_vec(cells.collect(), (count, columns), &Device::Cpu)
        };
        let period = |pair| self.config.rope_theta.powf(pair as f32 / pairs as f32);
        let angles = table(pairs, &|position, pair| position as f32 / period(pair))?;
        let mask = table(end, &|query, key| if key > query { f32::NEG_INFINITY } else { 0.0 })?;
        Ok(Positions { cos: angles.cos()?, sin: angles.sin()?, mask })
    }
}

struct Layer {
    attention_norm: RmsNorm,
    query: Linear,
    key: Linear,
    value: Linear,
    output: Linear,
    mlp_norm: RmsNorm,
    gate: Linear,
    up: Linear,
    down: Linear,
}

impl Layer {
    fn load(config: &Config, weights: &VarBuilder<'_>) -> Result<Self> {
        let (width, wide) = (config.hidden_size, config.intermediate_size);
        let narrow = config.num_key_value_heads * config.head_size();
        let linear = |from, to, name| linear_no_bias(from, to, weights.pp(name));
        let norm = |name| rms_norm(width, config.rms_norm_eps, weights.pp(name));
        Ok(Self {
            attention_norm: norm("input_layernorm")?,
            query: linear(width, width, "self_attn.q_proj")?,
            key: linear(width, narrow, "self_attn.k_proj")?,
            value: linear(width, narrow, "self_attn.v_proj")?,
            output: linear(width, width, "self_attn.o_proj")?,
            mlp_norm: norm("post_attention_layernorm")?,
            gate: linear(width, wide, "mlp.gate_proj")?,
            up: linear(width, wide, "mlp.up_proj")?,
            down: linear(wide, width, "mlp.down_proj")?,
        })
    }

    fn attend(
        &self,
        config: &Config,
        x: &Tensor,
        positions: &Positions,
        cache: &mut ConcatKvCache,
    ) -> Result<Tensor> {
        let (x, tokens, size) = (self.attention_norm.forward(x)?, x.dim(1)?, config.head_size());
        let heads = |of: &Linear| {
            of.forward(&x)?.reshape((1, tokens, (), size))?.transpose(1, 2)?.contiguous()
        };
        let rotated = |of| rope(&heads(of)?, &positions.cos, &positions.sin);
        let (keys, values) = cache.append(&rotated(&self.key)?, &heads(&self.value)?)?;

        // The query heads that share a key head become more rows of one matrix.
        let (groups, length) = (config.num_key_value_heads, keys.dim(2)?);
        let queries = rotated(&self.query)?.reshape((1, groups, (), size))?;
        let scores = (queries.matmul(&keys.t()?)? / (size as f64).sqrt())?;
        let scores = scores.reshape(((), tokens, length))?.broadcast_add(&positions.mask)?;
        let shares = ops::softmax_last_dim(&scores)?.reshape((1, groups, (), length))?;
        let mixed = shares.matmul(&values)?.reshape((1, (), tokens, size))?;
        self.output.forward(&mixed.transpose(1, 2)?.reshape(x.shape())?)
    }

    fn feed_forward(&self, x: &Tensor) -> Result<Tensor> {
        let x = self.mlp_norm.forward(x)?;
        self.down.forward(&(self.gate.forward(&x)?.silu()? * self.up.forward(&x)?)?)
    }
}
