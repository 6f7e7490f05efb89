//! A model on the software GPU, in which one request has a fault.

use std::hint::spin_loop;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use kernspan::task;
use kernspan_gpu_client::{Arg, Buffer, Gpu, Stream};

use crate::{OPS, PHASES};

/// A case's seed, and optionally how many microseconds its fault adds.
pub const CASE: &str = "PLANTED_CASE";
/// How many ordinary requests come before the thirty that have the faulty one among them.
pub const WARM_UP: &str = "PLANTED_WARM_UP";
/// Makes it another run of the same model, whose kernel `spin_attention` is so many percent slower.
pub const SLOWER: &str = "PLANTED_SLOWER";
pub const KINDS: [&str; 7] =
    ["host", "queue", "kernel", "more_kernels", "copy", "sync", "unaccounted"];
const OPERATORS: [&str; 3] = ["attention", "mlp", "norm"];
const COPY_BYTES: usize = 4 << 20;

struct Random(u64);

impl Random {
    /// SplitMix64.
    fn within(&mut self, range: std::ops::Range<u64>) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        range.start + (mixed ^ mixed >> 31) % (range.end - range.start)
    }
}

/// Times are in microseconds.
struct Model {
    random: Random,
    stream: Stream,
    buffers: [Buffer; 2],
    layers: u64,
    host: [u64; 3],
    kernels: [u64; 3],
    /// The operator and the layer that a fault is in.
    place: (usize, u64),
    extra: u64,
    copy: u64,
}

fn work_for(us: u64) {
    let end = Instant::now() + Duration::from_micros(us);
    while Instant::now() < end {
        spin_loop();
    }
}

fn launch(stream: &mut Stream, name: &str, us: u64) {
    stream.launch(&format!("spin_{name}"), [1, 1, 1], &[Arg::U64(1000 * us)]).unwrap();
}

impl Model {
    fn jitter(&mut self, us: u64) -> u64 {
        us * self.random.within(85..116) / 100
    }

    fn copy(&mut self) {
        self.stream.copy(&self.buffers[0], &self.buffers[1]).unwrap();
    }

    /// Gives its trace id.
    fn serve(&mut self, fault: &str) -> u128 {
        let request = task!(PHASES, "request");
        {
            let _phase = task!(PHASES, "preprocess");
            let _op = task!(OPS, "tokenize");
            work_for(self.jitter(300));
        }
        if fault == "unaccounted" {
            std::thread::sleep(Duration::from_micros(self.extra));
        }
        let _phase = task!(PHASES, "forward");
        self.copy();
        for layer in 0..self.layers {
            (0..OPERATORS.len()).for_each(|index| self.operate(index, layer, fault));
        }
        let _op = task!(OPS, "collect");
        self.stream.synchronize().unwrap();
        request.context().unwrap().trace_id()
    }

    fn operate(&mut self, index: usize, layer: u64, fault: &str) {
        let here = if self.place == (index, layer) { fault } else { "" };
        if here == "queue" {
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    let _other = task!(PHASES, "indexing");
                    launch(&mut self.stream, "embed", self.extra);
                });
            });
        }
        let (name, length) = (OPERATORS[index], self.jitter(self.kernels[index]));
        let _op = task!(OPS, name);
        work_for(self.jitter(self.host[index]) + if here == "host" { self.extra } else { 0 });
        let is_longer = fault == "kernel" && self.place.0 == index;
        launch(
            &mut self.stream,
            name,
            length + if is_longer { self.extra / self.layers } else { 0 },
        );
        match here {
            "more_kernels" => {
                (0..self.extra / length).for_each(|_| launch(&mut self.stream, name, length))
            }
            "copy" => (0..self.extra / self.copy).for_each(|_| self.copy()),
            _ if fault == "sync" => self.stream.synchronize().unwrap(),
            _ => {}
        }
    }
}

/// Prints the faulty request's trace, the name of its cause, and another trace that it picks blindly.
pub fn run() {
    let case = std::env::var(CASE).unwrap();
    let mut numbers = case.split(' ').map(|number| number.parse::<u64>().unwrap());
    let seed = numbers.next().unwrap();
    let (kind, mut random) = (KINDS[seed as usize % KINDS.len()], Random(seed));
    let gpu = Gpu::open(0).unwrap();
    let (layers, kernels) = (random.within(3..7), [(); 3].map(|()| random.within(300..700)));
    // Waits cost only what host and device would have overlapped, so there the two are alike.
    let host_share = if kind == "sync" { 80..120 } else { 20..120 };
    let mut model = Model {
        stream: gpu.stream().unwrap(),
        buffers: [(); 2].map(|()| gpu.buffer(COPY_BYTES).unwrap()),
        host: kernels.map(|us| us * random.within(host_share.clone()) / 100),
        place: (random.within(0..3) as usize, random.within(0..layers)),
        extra: numbers
            .next()
            .unwrap_or(layers * kernels.iter().sum::<u64>() * random.within(100..400) / 100),
        copy: 0,
        layers,
        kernels,
        random,
    };
    let copies = (0..5).map(|_| {
        let start = Instant::now();
        model.copy();
        model.stream.synchronize().unwrap();
        start.elapsed().as_micros() as u64
    });
    model.copy = copies.min().unwrap().max(1);

    let (faulty, has_bystander) = (model.random.within(10..20), model.random.within(0..2) == 0);
    let ordinary = model.random.within(20..30);
    if let Ok(percent) = std::env::var(SLOWER) {
        model.kernels[0] += model.kernels[0] * percent.parse::<u64>().unwrap() / 100;
        model.random = Random(!seed);
    }
    let (is_over, mut other_stream) = (AtomicBool::new(false), gpu.stream().unwrap());
    let traces: Vec<_> = std::thread::scope(|scope| {
        // Its work overlaps every request, and delays none.
        scope.spawn(|| {
            while has_bystander && !is_over.load(Ordering::Relaxed) {
                let _other = task!(PHASES, "bystander");
                launch(&mut other_stream, "audit", 2000);
                other_stream.synchronize().unwrap();
            }
        });
        let warm_up = std::env::var(WARM_UP).map_or(0, |number| number.parse().unwrap());
        (0..warm_up).for_each(|_| _ = model.serve(""));
        let traces =
            (0..30).map(|number| model.serve(if number == faulty { kind } else { "" })).collect();
        is_over.store(true, Ordering::Relaxed);
        traces
    });
    let operator = OPERATORS[model.place.0];
    let name = match kind {
        "host" => operator.to_owned(),
        "queue" => "spin_embed of indexing".to_owned(),
        "kernel" | "more_kernels" => format!("spin_{operator}"),
        "copy" => "copy D2D".to_owned(),
        // It has a wait in each operator.
        "sync" => "zeCommandListHostSynchronize in ".to_owned(),
        _ => "request".to_owned(),
    };
    let [faulty, ordinary] = [faulty, ordinary].map(|number| traces[number as usize]);
    println!("\ncause={kind}: {name}\nfaulty={faulty:032x}\nordinary={ordinary:032x}");
}
