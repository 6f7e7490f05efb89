//! One transformer block over bytes, with a marker on each operator.

use kernspan::task;

kernspan::domain!(OPS = "tiny::op::cpu");

const VOCABULARY: usize = 256;
const WIDTH: usize = 128;

/// Rows of equal length.
type Matrix = Vec<Vec<f32>>;

/// Each weight matrix has one row for each output.
pub struct Model {
    embedding: Matrix,
    query_key_value: Matrix,
    up: Matrix,
    down: Matrix,
}

/// The keys and values of the tokens so far.
pub struct Cache {
    keys: Matrix,
    values: Matrix,
}

impl Model {
    pub fn random() -> Self {
        let mut state = 1u32;
        let mut weight = || {
            state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            (state as f32 / u32::MAX as f32 - 0.5) / 2.0
        };
        let mut matrix =
            |rows, columns| (0..rows).map(|_| (0..columns).map(|_| weight()).collect()).collect();
        Self {
            embedding: matrix(VOCABULARY, WIDTH),
            query_key_value: matrix(3 * WIDTH, WIDTH),
            up: matrix(4 * WIDTH, WIDTH),
            down: matrix(WIDTH, 4 * WIDTH),
        }
    }

    pub fn empty_cache(&self) -> Cache {
        Cache { keys: Vec::new(), values: Vec::new() }
    }

    /// Runs `tokens` after those in the cache, and gives the likeliest next one.
    pub fn next_token(&self, tokens: &[u8], cache: &mut Cache) -> u8 {
        let embedded: Matrix =
            tokens.iter().map(|token| self.embedding[usize::from(*token)].clone()).collect();
        let hidden = self.feed_forward(&self.attention(&embedded, cache));
        let logits = matmul(&hidden[hidden.len() - 1..], &self.embedding).remove(0);
        (0..=u8::MAX).zip(logits).max_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(token, _)| token)
    }

    #[kernspan::instrument(OPS)]
    fn attention(&self, input: &[Vec<f32>], cache: &mut Cache) -> Matrix {
        let projected = matmul(input, &self.query_key_value);
        let _op = task!(OPS, "weighted sum", context = cache.keys.len() + input.len());
        let attend = |row: &Vec<f32>| {
            cache.keys.push(row[WIDTH..2 * WIDTH].to_vec());
            cache.values.push(row[2 * WIDTH..].to_vec());
            let score = |key: &Vec<f32>| (dot(&row[..WIDTH], key) / (WIDTH as f32).sqrt()).exp();
            let weights: Vec<f32> = cache.keys.iter().map(score).collect();
            let total: f32 = weights.iter().sum();
            let mix = |column: usize| {
                weights.iter().zip(&cache.values).map(|(w, value)| w * value[column]).sum::<f32>()
            };
            (0..WIDTH).map(|column| mix(column) / total).collect()
        };
        projected.iter().map(attend).collect()
    }

    #[kernspan::instrument(OPS, name = "feed forward")]
    fn feed_forward(&self, input: &[Vec<f32>]) -> Matrix {
        let mut wide = matmul(input, &self.up);
        wide.iter_mut().flatten().for_each(|value| *value = value.max(0.0));
        matmul(&wide, &self.down)
    }
}

fn matmul(input: &[Vec<f32>], weights: &[Vec<f32>]) -> Matrix {
    let _op = task!(OPS, "matmul", m = input.len(), k = weights[0].len(), n = weights.len());
    input.iter().map(|row| weights.iter().map(|column| dot(row, column)).collect()).collect()
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
