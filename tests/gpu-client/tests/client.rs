//! The client and the software GPU, under the real loader.

#![forbid(unsafe_code)]

mod support;

use std::thread;

use kernspan_gpu_client::Arg::{self, U32, U64};
use kernspan_gpu_client::soft_gpu::{DEVICES_VARIABLE, OperationKind};
use kernspan_gpu_client::{Buffer, Error, Gpu, Stream};
use level_zero_sys::ze;
use support::{driver_log, on_soft_gpu};

const ONE_GROUP: [u32; 3] = [1, 1, 1];

fn uploaded(gpu: &Gpu, stream: &mut Stream, values: &[f32]) -> Buffer {
    let buffer = gpu.buffer(size_of_val(values)).unwrap();
    stream.upload(&buffer, values).unwrap();
    buffer
}

#[test]
fn a_dense_layer_computes_the_right_values() {
    on_soft_gpu(&[], || {
        let gpu = Gpu::open(0).unwrap();
        let mut stream = gpu.stream().unwrap();
        let x = uploaded(&gpu, &mut stream, &[1., 2., 3., 4., 5., 6.]);
        let weights = uploaded(&gpu, &mut stream, &[7., 8., 9., 10., 11., 12.]);
        let bias = uploaded(&gpu, &mut stream, &[-139., -63.]);
        let y = gpu.buffer(16).unwrap();
        let [x, weights, bias, out] = [&x, &weights, &bias, &y].map(Arg::Buffer);
        let mut run = |name, args: &[Arg]| {
            stream.launch(name, ONE_GROUP, args).unwrap();
            stream.download::<f32>(&y).unwrap()
        };

        assert_eq!(
            run("matmul", &[x, weights, out, U32(2), U32(3), U32(2)]),
            [58., 64., 139., 154.]
        );
        assert_eq!(run("add_bias", &[out, bias, U32(2), U32(2)]), [-81., 1., 0., 91.]);
        assert_eq!(run("relu", &[out, U32(4)]), [0., 1., 0., 91.]);
        assert_eq!(run("vector_add", &[out, x, out, U32(4)]), [1., 3., 3., 95.]);
        // exp(95) overflows an f32.
        let probabilities = run("softmax", &[out, U32(2), U32(2)]);
        for (actual, expected) in probabilities.iter().zip([0.119_203, 0.880_797, 0., 1.]) {
            assert!((actual - expected).abs() < 1e-5, "{probabilities:?}");
        }
    });
}

#[test]
fn fills_and_copies_move_bytes_between_devices() {
    on_soft_gpu(&[(DEVICES_VARIABLE, "2")], || {
        assert_eq!(Gpu::count(), Ok(2));
        let [first, second] = [0, 1].map(|index| Gpu::open(index).unwrap());
        let [near, far] = [&first, &second].map(|gpu| gpu.buffer(10_000).unwrap());
        let mut stream = first.stream().unwrap();
        stream.fill(&near, 0x0102_0304_u32).unwrap();
        stream.copy(&far, &near).unwrap();
        drop(near);
        stream.synchronize().unwrap();

        let values = second.stream().unwrap().download::<u32>(&far).unwrap();
        assert_eq!(values, [0x0102_0304; 2500]);
        let log = driver_log();
        let ran: Vec<_> = log.iter().map(|e| (e.kind, &*e.name, e.bytes, e.device)).collect();
        assert_eq!(
            ran,
            [
                (OperationKind::Fill, "D", 10_000, 0),
                (OperationKind::Copy, "D2D", 10_000, 0),
                (OperationKind::Copy, "D2H", 10_000, 1),
            ]
        );
    });
}

#[test]
fn a_recording_runs_once_for_each_replay() {
    on_soft_gpu(&[], || {
        let gpu = Gpu::open(0).unwrap();
        let mut stream = gpu.stream().unwrap();
        let total = uploaded(&gpu, &mut stream, &[0., 100.]);
        stream.synchronize().unwrap();
        let step = gpu.buffer(8).unwrap();
        let mut recorder = gpu.recorder().unwrap();
        recorder.upload(&step, &[1_f32, 2.]).unwrap();
        let [sum, addend] = [&total, &step].map(Arg::Buffer);
        recorder.launch("vector_add", ONE_GROUP, &[sum, addend, sum, U32(2)]).unwrap();
        let recording = recorder.finish().unwrap();
        assert_eq!(stream.download::<f32>(&total).unwrap(), [0., 100.]);

        let mut queue = gpu.queue().unwrap();
        for _ in 0..3 {
            queue.execute(&recording).unwrap();
        }
        drop((recording, step));
        queue.synchronize().unwrap();
        assert_eq!(stream.download::<f32>(&total).unwrap(), [3., 106.]);
    });
}

#[test]
fn streams_keep_their_order_on_other_threads_and_finish_when_dropped() {
    on_soft_gpu(&[], || {
        let gpu = Gpu::open(0).unwrap();
        let names = |prefix: &'static str| (0..50).map(move |index| format!("{prefix}{index}"));
        let workers = ["a", "b"].map(|prefix| {
            let mut stream = gpu.stream().unwrap();
            thread::spawn(move || {
                stream.launch("spin", ONE_GROUP, &[U64(1_000_000)]).unwrap();
                names(prefix).for_each(|name| stream.launch(&name, ONE_GROUP, &[]).unwrap());
            })
        });
        workers.into_iter().for_each(|worker| worker.join().unwrap());

        for prefix in ["a", "b"] {
            let ran = driver_log().into_iter().map(|entry| entry.name);
            let ran: Vec<_> = ran.filter(|name| name.starts_with(prefix)).collect();
            assert_eq!(ran, names(prefix).collect::<Vec<_>>());
        }
    });
}

#[test]
fn bad_requests_are_refused_and_run_nothing() {
    on_soft_gpu(&[], || {
        let gpu = Gpu::open(0).unwrap();
        let mut stream = gpu.stream().unwrap();
        let small = gpu.buffer(12).unwrap();
        let x = Arg::Buffer(&small);
        let refused =
            |status| Err(Error::Call { function: "zeCommandListAppendLaunchKernel", status });
        let invalid = |reason: &str| Some(Error::Invalid(reason.into()));

        assert_eq!(stream.launch("relu", ONE_GROUP, &[x, U32(4)]), refused(ze::ERROR_INVALID_SIZE));
        for args in [&[x][..], &[x, U64(1)], &[U64(64), U32(1)]] {
            assert_eq!(stream.launch("relu", ONE_GROUP, args), refused(ze::ERROR_INVALID_ARGUMENT));
        }
        assert_eq!(
            stream.upload(&small, &[0_u32; 4]).err(),
            invalid("cannot copy 16 bytes into 12")
        );
        assert_eq!(stream.fill(&small, 0_u64).err(), invalid("cannot fill 12 bytes in steps of 8"));
        assert_eq!(Gpu::open(1).err(), invalid("no device 1: found 1"));
        assert_eq!(
            gpu.buffer(0).err().unwrap().to_string(),
            "zeMemAllocDevice failed with 0x78000009 (bad size)"
        );
        stream.synchronize().unwrap();
        assert_eq!(driver_log(), []);
    });
}

#[test]
fn a_bad_device_count_fails_initialisation() {
    on_soft_gpu(&[(DEVICES_VARIABLE, "many")], || {
        let status = ze::ERROR_UNINITIALIZED;
        assert_eq!(Gpu::count(), Err(Error::Call { function: "zeInit", status }));
    });
}
