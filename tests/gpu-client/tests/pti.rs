//! Real PTI on the software GPU: its records must agree with the driver's own log.

mod support;

use std::ffi::{CStr, c_void};
use std::sync::Mutex;
use std::{mem, ptr};

use kernspan_gpu_client::soft_gpu::{DEVICES_VARIABLE, LogEntry, OperationKind};
use kernspan_gpu_client::{Arg, Gpu};
use level_zero_sys::pti;
use support::{driver_log, on_soft_gpu};

const TRACING: (&str, &str) = ("ZE_ENABLE_TRACING_LAYER", "1");
const ONE_GROUP: [u32; 3] = [1, 1, 1];
/// Both sides report the same clock readings, so this bounds PTI's conversions and not how fast
/// anything ran.
const CONVERSION_ERROR_NS: u64 = 20_000;

type RecordBuffer = [u64; 512];

/// The address and used size of each buffer that PTI has handed back.
static COMPLETED: Mutex<Vec<(usize, usize)>> = Mutex::new(Vec::new());

/// Calls the PTI function that has this symbol and type. Needs an `unsafe` block.
macro_rules! call {
    ($symbol:literal as $type:ty $(, $argument:expr)*) => {
        mem::transmute::<*mut c_void, $type>(symbol($symbol))($($argument),*)
    };
}

fn symbol(name: &CStr) -> *mut c_void {
    // SAFETY: the name is a C string, and loading PTI does not start it.
    let library = unsafe { libc::dlopen(pti::LIBRARY_NAMES[0].as_ptr(), libc::RTLD_NOW) };
    assert!(!library.is_null(), "cannot load PTI: run scripts/components.py");
    // SAFETY: the library is open, and the name is a C string.
    let address = unsafe { libc::dlsym(library, name.as_ptr()) };
    assert!(!address.is_null(), "PTI has no {name:?}");
    address
}

unsafe extern "C" fn lend_buffer(buffer: *mut *mut u8, size: *mut usize) {
    // SAFETY: PTI passes two valid pointers.
    unsafe {
        *buffer = Box::into_raw(Box::<RecordBuffer>::new([0; 512])).cast();
        *size = size_of::<RecordBuffer>();
    }
}

extern "C" fn take_buffer(buffer: *mut u8, _size: usize, used: usize) {
    if let Ok(mut completed) = COMPLETED.lock() {
        completed.push((buffer as usize, used));
    }
}

extern "C" fn monotonic_raw_ns() -> u64 {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `now` is a valid timespec to write to.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC_RAW, &mut now) };
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// Call only once a device is open: PTI aborts if there is no driver.
fn start_pti() {
    let views = [
        pti::VIEW_DEVICE_GPU_KERNEL,
        pti::VIEW_DEVICE_GPU_MEM_COPY,
        pti::VIEW_DEVICE_GPU_MEM_COPY_P2P,
        pti::VIEW_DEVICE_GPU_MEM_FILL,
    ];
    // SAFETY: each symbol has the type named, and the callbacks live as long as the process.
    unsafe {
        let status =
            call!(c"ptiViewSetCallbacks" as pti::ViewSetCallbacks, lend_buffer, take_buffer);
        assert_eq!(status, pti::SUCCESS);
        let status = call!(
            c"ptiViewSetTimestampCallback" as pti::ViewSetTimestampCallback,
            monotonic_raw_ns
        );
        assert_eq!(status, pti::SUCCESS);
        for view in views {
            assert_eq!(call!(c"ptiViewEnable" as pti::ViewEnable, view), pti::SUCCESS);
        }
    }
}

fn memory_letter(memory_type: pti::MemoryType) -> char {
    ['M', 'H', 'D', 'S'][memory_type as usize]
}

/// Puts a record in the driver log's terms. The last byte of a device's UUID is its index.
///
/// # Safety
/// `record` came from `ptiViewGetNextRecord`.
unsafe fn decode(record: *const pti::RecordBase) -> LogEntry {
    macro_rules! entry {
        ($record:ident, $kind:ident, $name:expr, $bytes:expr, $uuid:ident) => {
            LogEntry {
                kind: OperationKind::$kind,
                name: $name,
                bytes: $bytes,
                device: $record.$uuid[15].into(),
                start_ns: $record.start_timestamp,
                end_ns: $record.end_timestamp,
            }
        };
    }
    let direction = |from, to| format!("{}2{}", memory_letter(from), memory_letter(to));
    // SAFETY: a record's kind gives its type, and PTI keeps a kernel's name alive.
    unsafe {
        match (*record).view_kind {
            pti::VIEW_DEVICE_GPU_KERNEL => {
                let kernel = &*record.cast::<pti::RecordKernel>();
                let name = CStr::from_ptr(kernel.name).to_string_lossy().into_owned();
                entry!(kernel, Kernel, name, 0, device_uuid)
            }
            pti::VIEW_DEVICE_GPU_MEM_COPY => {
                let copy = &*record.cast::<pti::RecordMemoryCopy>();
                entry!(copy, Copy, direction(copy.mem_src, copy.mem_dst), copy.bytes, device_uuid)
            }
            pti::VIEW_DEVICE_GPU_MEM_COPY_P2P => {
                let copy = &*record.cast::<pti::RecordMemoryCopyP2p>();
                entry!(copy, Copy, direction(copy.mem_src, copy.mem_dst), copy.bytes, src_uuid)
            }
            pti::VIEW_DEVICE_GPU_MEM_FILL => {
                let fill = &*record.cast::<pti::RecordMemoryFill>();
                entry!(fill, Fill, memory_letter(fill.mem_type).into(), fill.bytes, device_uuid)
            }
            other => panic!("a record of kind {other}, which was not enabled"),
        }
    }
}

/// Flushes PTI and takes its records, in the order that they started.
fn pti_records() -> Vec<LogEntry> {
    // SAFETY: the symbol has this type, and no other thread is using Level Zero.
    let status = unsafe { call!(c"ptiFlushAllViews" as pti::FlushAllViews) };
    assert_eq!(status, pti::SUCCESS);
    let mut records = Vec::new();
    for (address, used) in COMPLETED.lock().unwrap().drain(..) {
        let (buffer, mut record) = (address as *mut u8, ptr::null_mut());
        // SAFETY: the buffer came from `lend_buffer`, and PTI has finished with it.
        unsafe {
            while call!(
                c"ptiViewGetNextRecord" as pti::ViewGetNextRecord,
                buffer,
                used,
                &mut record
            ) == pti::SUCCESS
            {
                records.push(decode(record));
            }
            drop(Box::from_raw(buffer.cast::<RecordBuffer>()));
        }
    }
    records.sort_by_key(|record| record.start_ns);
    records
}

fn assert_agree(records: &[LogEntry], log: &[LogEntry]) {
    assert_eq!(records.len(), log.len(), "{records:#?}\n{log:#?}");
    for (record, truth) in records.iter().zip(log) {
        let LogEntry { start_ns, end_ns, .. } = *truth;
        let error = record.start_ns.abs_diff(start_ns).max(record.end_ns.abs_diff(end_ns));
        assert!(error <= CONVERSION_ERROR_NS, "{record:?}\n{truth:?}");
        assert_eq!(&LogEntry { start_ns, end_ns, ..record.clone() }, truth);
    }
}

#[test]
fn streams_on_two_devices_are_reported_as_they_ran() {
    on_soft_gpu(&[TRACING, (DEVICES_VARIABLE, "2")], || {
        let gpus = [0, 1].map(|index| Gpu::open(index).unwrap());
        start_pti();
        for (gpu, peer) in gpus.iter().zip(gpus.iter().rev()) {
            let mut stream = gpu.stream().unwrap();
            let x = gpu.buffer(16).unwrap();
            stream.fill(&x, 5_f32).unwrap();
            stream.upload(&x, &[-1_f32, 2.]).unwrap();
            stream.launch("relu", ONE_GROUP, &[Arg::Buffer(&x), Arg::U32(4)]).unwrap();
            stream.launch("spin", ONE_GROUP, &[Arg::U64(2_000_000)]).unwrap();
            stream.launch("request 7/decode", ONE_GROUP, &[]).unwrap();
            stream.copy(&peer.buffer(16).unwrap(), &x).unwrap();
            assert_eq!(stream.download::<f32>(&x).unwrap(), [0., 2., 5., 5.]);
        }
        let log = driver_log();
        assert_eq!(log.len(), 14);
        assert_agree(&pti_records(), &log);
    });
}

#[test]
fn each_replay_of_a_recording_is_reported() {
    on_soft_gpu(&[TRACING], || {
        let gpu = Gpu::open(0).unwrap();
        start_pti();
        let mut recorder = gpu.recorder().unwrap();
        recorder.fill(&gpu.buffer(4096).unwrap(), 1_u8).unwrap();
        recorder.launch("spin", ONE_GROUP, &[Arg::U64(200_000)]).unwrap();
        let recording = recorder.finish().unwrap();
        let mut queue = gpu.queue().unwrap();
        for _ in 0..3 {
            queue.execute(&recording).unwrap();
            queue.synchronize().unwrap();
        }
        let log = driver_log();
        assert_eq!(log.len(), 6);
        assert_agree(&pti_records(), &log);
    });
}

#[test]
fn a_late_start_reports_only_the_work_after_it() {
    on_soft_gpu(&[TRACING], || {
        let mut stream = Gpu::open(0).unwrap().stream().unwrap();
        let mut run = |name| {
            stream.launch(name, ONE_GROUP, &[]).unwrap();
            stream.synchronize().unwrap();
        };
        run("before");
        start_pti();
        run("after");
        let log = driver_log();
        assert_eq!(log.len(), 2);
        assert_agree(&pti_records(), &log[1..]);
    });
}

#[test]
fn the_driver_keeps_a_mangled_name_and_pti_demangles_it() {
    on_soft_gpu(&[TRACING], || {
        const MANGLED: &str = "_ZN3llm4gemmIfEEvPT_";
        let gpu = Gpu::open(0).unwrap();
        start_pti();
        gpu.stream().unwrap().launch(MANGLED, ONE_GROUP, &[]).unwrap();
        assert_eq!(driver_log()[0].name, MANGLED);
        assert_eq!(pti_records()[0].name, "void llm::gemm<float>(float*)");
    });
}
