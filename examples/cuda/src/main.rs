//! Four threads launch kernels through `cudarc`, each under a marker of its own.
//!
//! `KERNSPAN_OUTPUT=t.jsonl cargo run --release --bin cuda-launches -- [LAUNCHES PER THREAD]`

use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaFunction, DriverError, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;
use kernspan::{names, task};

kernspan::domain!(PHASES = "example::phases::gpu::inference");
kernspan::domain!(OPS = "example::op::gpu");

const THREADS: u32 = 4;
const LAUNCHES_PER_STEP: u32 = 1_000;

/// Each GPU thread stores a 1. The driver compiles it, so no toolkit is needed.
const KERNEL: &str = "
.version 7.0
.target sm_52
.address_size 64
.visible .entry set_flag(.param .u64 flag) {
    .reg .u64 address;
    ld.param.u64 address, [flag];
    st.u32 [address], 1;
    ret;
}";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let session = kernspan::init()?;
    let launches = std::env::args().nth(1).map_or(Ok(50_000), |count| count.parse())?;

    let context = {
        let _phase = task!(PHASES, names::LOAD);
        CudaContext::new(0)?
    };
    let kernel = {
        let _phase = task!(PHASES, names::COMPILE);
        context.load_module(Ptx::from_src(KERNEL))?.load_function("set_flag")?
    };
    std::thread::scope(|scope| {
        let (context, kernel) = (&context, &kernel);
        let spawn = |thread| scope.spawn(move || work(context, kernel, thread, launches));
        let threads: Vec<_> = (0..THREADS).map(spawn).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a thread panicked"))
    })?;

    println!("{}", session.shutdown());
    Ok(())
}

fn work(
    context: &Arc<CudaContext>,
    kernel: &CudaFunction,
    thread: u32,
    launches: u32,
) -> Result<(), DriverError> {
    let _request = task!(PHASES, names::INFERENCE, thread = thread);
    let stream = context.new_stream()?;
    let mut flag = stream.alloc_zeros::<u32>(1)?;
    for first in (0..launches).step_by(LAUNCHES_PER_STEP as usize) {
        let _step = task!(PHASES, names::DECODE);
        for index in first..launches.min(first + LAUNCHES_PER_STEP) {
            let _op = task!(OPS, names::OPERATOR_SUBMISSION, thread = thread, index = index);
            // The shape spells out the thread and the index, so a trace shows if the parent is right.
            let grid_dim = (1 + index % 32, 1 + index / 32 % 8, 1 + thread);
            let shape = LaunchConfig {
                grid_dim,
                block_dim: (1 + index / 256 % 1024, 1, 1),
                shared_mem_bytes: 0,
            };
            // SAFETY: the kernel takes one pointer, and writes one `u32` there.
            unsafe { stream.launch_builder(kernel).arg(&mut flag).launch(shape) }?;
        }
        stream.synchronize()?;
    }
    assert_eq!(stream.clone_dtoh(&flag)?, [u32::from(launches > 0)]);
    Ok(())
}
