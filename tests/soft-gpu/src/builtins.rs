//! The kernels. The crate's documentation lists their arguments.

use std::time::Duration;

use level_zero_sys::ze;

use crate::clock;
use crate::ffi::Result;
use crate::memory::Region;

/// A kernel with its arguments checked and bound.
pub type Launch = Box<dyn Fn() + Send + Sync>;

/// The bytes of each argument, by index.
struct Arguments<'a>(&'a [Vec<u8>]);

impl Arguments<'_> {
    fn bytes<const N: usize>(&self, index: usize) -> Result<[u8; N]> {
        let bytes = self.0.get(index).ok_or(ze::ERROR_INVALID_ARGUMENT)?;
        bytes[..].try_into().map_err(|_| ze::ERROR_INVALID_ARGUMENT)
    }

    fn size(&self, index: usize) -> Result<usize> {
        match u32::from_ne_bytes(self.bytes(index)?) {
            0 => Err(ze::ERROR_INVALID_SIZE),
            size => Ok(size as usize),
        }
    }

    fn matrix(&self, index: usize, rows: usize, columns: usize) -> Result<Region> {
        let bytes = rows.saturating_mul(columns).saturating_mul(size_of::<f32>());
        Region::allocated(usize::from_ne_bytes(self.bytes(index)?), bytes)
    }
}

pub fn bind(name: &str, arguments: &[Vec<u8>]) -> Result<Launch> {
    let args = Arguments(arguments);
    Ok(match name {
        "matmul" => {
            let (m, k, n) = (args.size(3)?, args.size(4)?, args.size(5)?);
            let (a, b, out) = (args.matrix(0, m, k)?, args.matrix(1, k, n)?, args.matrix(2, m, n)?);
            Box::new(move || out.write(&matmul(&a.read_floats(), &b.read_floats(), k, n)))
        }
        "vector_add" => {
            let len = args.size(3)?;
            let vector = |index| args.matrix(index, 1, len);
            let (a, b, out) = (vector(0)?, vector(1)?, vector(2)?);
            Box::new(move || out.write(&add_to_rows(a.read_floats(), &b.read_floats())))
        }
        "add_bias" => {
            let (rows, columns) = (args.size(2)?, args.size(3)?);
            let (x, bias) = (args.matrix(0, rows, columns)?, args.matrix(1, 1, columns)?);
            Box::new(move || x.write(&add_to_rows(x.read_floats(), &bias.read_floats())))
        }
        "relu" => {
            let x = args.matrix(0, 1, args.size(1)?)?;
            Box::new(move || x.write(&relu(x.read_floats())))
        }
        "softmax" => {
            let (rows, columns) = (args.size(1)?, args.size(2)?);
            let x = args.matrix(0, rows, columns)?;
            Box::new(move || x.write(&softmax(x.read_floats(), columns)))
        }
        _ if name == "spin" || name.starts_with("spin_") => {
            let duration_ns = u64::from_ne_bytes(args.bytes(0)?);
            Box::new(move || spin(duration_ns))
        }
        _ => Box::new(|| ()),
    })
}

fn matmul(a: &[f32], b: &[f32], k: usize, n: usize) -> Vec<f32> {
    let mut out = vec![0.0; a.len() / k * n];
    for (a_row, out_row) in a.chunks(k).zip(out.chunks_mut(n)) {
        for (factor, b_row) in a_row.iter().zip(b.chunks(n)) {
            for (sum, value) in out_row.iter_mut().zip(b_row) {
                *sum += factor * value;
            }
        }
    }
    out
}

fn add_to_rows(mut x: Vec<f32>, row: &[f32]) -> Vec<f32> {
    for (value, addend) in x.iter_mut().zip(row.iter().cycle()) {
        *value += addend;
    }
    x
}

fn relu(x: Vec<f32>) -> Vec<f32> {
    x.into_iter().map(|value| value.max(0.0)).collect()
}

fn softmax(mut x: Vec<f32>, columns: usize) -> Vec<f32> {
    for row in x.chunks_mut(columns) {
        // Shifting by the maximum keeps `exp` from overflowing.
        let max = row.iter().copied().fold(f32::NEG_INFINITY, f32::max);
        row.iter_mut().for_each(|value| *value = (*value - max).exp());
        let sum: f32 = row.iter().sum();
        row.iter_mut().for_each(|value| *value /= sum);
    }
    x
}

/// Sleeps for most of the time, since a real GPU's work takes no core from the host.
fn spin(duration_ns: u64) {
    const SLEEP_OVERSHOOT_NS: u64 = 100_000;
    let deadline = clock::host_ns().saturating_add(duration_ns);
    std::thread::sleep(Duration::from_nanos(duration_ns.saturating_sub(SLEEP_OVERSHOOT_NS)));
    while clock::host_ns() < deadline {
        std::hint::spin_loop();
    }
}
