//! A network of two layers on a Level Zero device. Its weights are made up.

use kernspan::{names, task};
use kernspan_gpu_client::{Arg, Buffer, Gpu, Result, Stream};

kernspan::domain!(OPS = "classifier::op::gpu");

/// The widths of the input, the hidden layer and the output.
const WIDTHS: [u32; 3] = [256, 512, 8];
const ONE_GROUP: [u32; 3] = [1, 1, 1];

/// How often each byte occurs.
pub fn features(text: &str) -> Vec<f32> {
    let mut counts = vec![0.0; WIDTHS[0] as usize];
    text.bytes().for_each(|byte| counts[usize::from(byte)] += 1.0);
    counts
}

pub struct Classifier {
    gpu: Gpu,
    stream: Stream,
    weights: Vec<Buffer>,
}

impl Classifier {
    pub fn load() -> Result<Self> {
        let gpu = Gpu::open(0)?;
        let mut stream = gpu.stream()?;
        let mut weights = Vec::new();
        for layer in WIDTHS.windows(2) {
            let values: Vec<f32> =
                (0..layer[0] * layer[1]).map(|index| (index as f32).sin() / 16.0).collect();
            let buffer = gpu.buffer(size_of_val(&values[..]))?;
            stream.upload(&buffer, &values)?;
            weights.push(buffer);
        }
        stream.synchronize()?;
        Ok(Self { gpu, stream, weights })
    }

    /// Gives the probability of each class.
    pub fn run(&mut self, features: &[f32]) -> Result<Vec<f32>> {
        let input = self.gpu.buffer(size_of_val(features))?;
        self.stream.upload(&input, features)?;
        let hidden = self.dense(0, &input, "relu", &[Arg::U32(WIDTHS[1])])?;
        let output = self.dense(1, &hidden, "softmax", &[Arg::U32(1), Arg::U32(WIDTHS[2])])?;
        self.stream.download(&output)
    }

    fn dense(
        &mut self,
        layer: usize,
        input: &Buffer,
        activation: &str,
        shape: &[Arg<'_>],
    ) -> Result<Buffer> {
        let (inputs, outputs) = (WIDTHS[layer], WIDTHS[layer + 1]);
        let _op = task!(OPS, format!("dense {layer}"), inputs = inputs, outputs = outputs);
        let output = {
            let _step = task!(OPS, names::OPERATOR_PREPARATION);
            let output = self.gpu.buffer(outputs as usize * size_of::<f32>())?;
            self.stream.fill(&output, 0.0f32)?;
            output
        };
        let _step = task!(OPS, names::OPERATOR_SUBMISSION);
        let buffers = [input, &self.weights[layer], &output].map(Arg::Buffer);
        self.stream.launch(
            "matmul",
            ONE_GROUP,
            &[buffers, [1, inputs, outputs].map(Arg::U32)].concat(),
        )?;
        self.stream.launch(activation, ONE_GROUP, &[&[Arg::Buffer(&output)], shape].concat())?;
        Ok(output)
    }
}
