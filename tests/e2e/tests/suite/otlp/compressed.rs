//! Trace files whose names end in `.gz` or `.zst`.

use std::process::Command;

use kernspan::task;
use kernspan_tests::{Program, Trace};

use crate::viewing::{json_report, kernspan, launch};
use crate::{OPS, PHASES};

fn requests() {
    for _ in 0..300 {
        let _request = task!(PHASES, "request");
        (0..99).for_each(|index| drop(task!(OPS, "op", index = index)));
    }
}

#[test]
fn each_format_can_be_compressed() {
    let program = Program::new(requests);
    let names = ["t.otlp", "t.otlp.gz", "t.otlp.zst", "t.jsonl.ZST", "t.pftrace.gz", "t.html.gz"];
    launch(&program, &names.map(|name| ["-o", name]).concat());
    let (folder, report) = (program.folder(), |name| json_report(program.folder(), &[name]));
    let size = |name| folder.join(name).metadata().unwrap().len();
    assert_eq!(report("t.otlp")["spans"], 30_000);
    for name in names[1..4].iter().copied() {
        assert!(report(name) == report("t.otlp") && size(name) < size("t.otlp") / 2, "{name}");
    }

    let gunzip =
        Command::new("gzip").args(["-df", "t.otlp.gz", "t.html.gz"]).current_dir(folder).status();
    assert!(gunzip.unwrap().success());
    assert_eq!(Trace::read(&folder.join("t.otlp")).spans.len(), 30_000);
    assert!(std::fs::read_to_string(folder.join("t.html")).unwrap().contains("30,000 spans"));
    kernspan(folder, &["convert", "t.otlp.zst", "copy.jsonl.gz"]).said_once("30000 spans written");
    assert_eq!(report("copy.jsonl.gz"), report("t.otlp"));
}

#[test]
fn a_compressed_file_is_rotated_and_kept_under_its_whole_extension() {
    let program = Program::new(|| (0..3).for_each(|_| requests())).env("KERNSPAN_OUTPUT_MIB", "1");
    launch(&program, &["-o", "t.otlp.zst"]);
    let has = |name| program.folder().join(name).exists();
    assert!(has("t.rotated.otlp.zst"));
    kernspan(program.folder(), &["report", "t.otlp.zst"])
        .said_once("reading t.rotated.otlp.zst first");

    // A run with no spans leaves nothing that is worth keeping.
    for _ in 0..3 {
        let run =
            ["run", "-o", "t.otlp.zst", "-o", "t.html.gz", "-o", "t.pftrace.zst", "--", "true"];
        kernspan(program.folder(), &run).succeeded();
    }
    assert!(has("t.previous-1.otlp.zst") && has("t.previous-1.rotated.otlp.zst"));
    assert!(
        !["t.previous-2.otlp.zst", "t.previous-1.html.gz", "t.previous-1.pftrace.zst"]
            .into_iter()
            .any(has)
    );
}
