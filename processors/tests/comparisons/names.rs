//! Kernels of one name are told apart by their operations, and hashed names are grouped.

use kernspan_analysis::{Diff, Profiler, Run, Verdict, Window};

use crate::explain::summary;
use crate::simulator::{Simulator, text};

const SHARED: &str = "at::native::vectorized_elementwise_kernel";

fn request(it: &mut Simulator, silu_us: u64, hash: u64) -> String {
    it.root("request", |it| {
        let hashed = format!("convolution_gpu_ref_{hash}_0_0");
        for (name, operation, us) in [
            (SHARED, "add", 400),
            (SHARED, "silu", silu_us),
            (SHARED, "copy", 200),
            (&hashed, "convolution_gpu_ref", 100),
        ] {
            it.kernel(name, us);
            it.set("gpu.kernel.operation", text(operation));
        }
        it.synchronize();
    })
}

fn program(silu_us: u64) -> Simulator {
    let mut it = Simulator::default();
    (0..40).for_each(|number| _ = request(&mut it, silu_us, 1000 * silu_us + number));
    it
}

#[test]
fn the_report_has_a_row_for_each_operation_and_sums_them_by_class() {
    let mut profiler = Profiler::new(Window::FILE);
    profiler.add(&Default::default(), &program(300).spans);
    let report = profiler.report(false);
    let rows = report.operations.iter().map(|it| (&*it.name, &*it.operation, it.times.calls));
    let expected =
        [(SHARED, "add"), (SHARED, "silu"), (SHARED, "copy"), ("convolution_gpu_ref", "")];
    assert_eq!(Vec::from_iter(rows), expected.map(|(name, operation)| (name, operation, 40)));
    let classes = report.kernel_classes.iter().map(|it| (&*it.class, it.total_ns / 40_000));
    assert_eq!(Vec::from_iter(classes), [("elementwise", 700), ("copy", 200), ("matrix", 100)]);
}

#[test]
fn explain_names_the_operation_that_was_slow() {
    let mut it = program(300);
    let slow = request(&mut it, 5300, 7);
    assert_eq!(summary(&it.explain(&slow)), format!("kernel silu ({SHARED}) 5.0"));
}

#[test]
fn diff_finds_one_operation_slower_and_no_hashed_name_added() {
    let [a, b] = [300, 900].map(|us| Run::read(&mut |visit| program(us).read(visit)).unwrap());
    let rows = Diff::new(&a, &b).rows;
    let changed = rows.iter().filter(|it| it.verdict != Verdict::Same);
    assert_eq!(
        Vec::from_iter(changed.map(|it| (&*it.name, &*it.operation, it.verdict))),
        [(SHARED, "silu", Verdict::Slower), ("request", "", Verdict::Slower)]
    );
}
