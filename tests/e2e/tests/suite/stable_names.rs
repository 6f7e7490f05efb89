//! `kernspan markers`, and the locks of our own names.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use kernspan::{event, task};
use kernspan_tests::{Outcome, Program, built, in_repository};
use serde_json::json;

use crate::c_programs::program;
use crate::{OPS, PHASES};

fn list(file: &Path) -> Outcome {
    Program::external([&*built("kernspan"), "markers".as_ref(), file]).run()
}

pub fn markers(files: &[&Path], option: &str, lock: &Path) -> Outcome {
    let command = built("kernspan");
    Program::external([&[&*command, "markers".as_ref(), option.as_ref(), lock], files].concat())
        .run()
}

/// Each profile's binary of `named.rs`.
fn build_named(folder: &Path) -> [PathBuf; 2] {
    let manifest = format!(
        "[package]\nname = 'named'\nedition = '2021'\n[[bin]]\nname = 'named'\npath = {:?}\n\
         [dependencies]\nkernspan = {{ path = {:?}, default-features = false, features = ['macros'] }}\n\
         [profile.dev]\ndebug = 'line-tables-only'\n\
         [profile.release]\nlto = true\nstrip = true\npanic = 'abort'\ncodegen-units = 1\n",
        program("named.rs"),
        in_repository("sdk").canonicalize().unwrap()
    );
    fs::write(folder.join("Cargo.toml"), manifest).unwrap();
    fs::copy(in_repository("Cargo.lock"), folder.join("Cargo.lock")).unwrap();
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
    [("dev", "debug/named"), ("release", "release/named")].map(|(profile, binary)| {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["build", "--offline", "--profile", profile, "--target-dir"]).arg(target);
        let built = cargo.current_dir(folder).output().unwrap();
        assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
        target.join(binary)
    })
}

#[test]
fn a_binary_lists_its_constant_names_however_it_was_built_and_a_trace_has_the_rest() {
    let folder = tempfile::tempdir().unwrap();
    let binaries = build_named(folder.path());
    let expected = [
        "marker\tapp::local\tlocal constant",
        "marker\tapp::op\tattention",
        "marker\tapp::op\tin a generic",
        "marker\tapp::phases\ta1",
        "marker\tapp::phases\tdecode",
        "marker\tapp::phases\tnever reached",
        "marker\tapp::phases\town constant",
        "marker\tapp::phases\town static",
        "marker\tapp::phases\trequest \\u{1b}\\t",
        "counter\tapp::phases\tdepth",
        "event\t\tfirst token",
    ];
    for binary in &binaries {
        let listed = list(binary);
        listed.succeeded().said_once("makes some names at run time");
        assert_eq!(Vec::from_iter(listed.stdout.lines()), expected);
    }

    let (traced, lock) = (Program::external([&binaries[1]]), folder.path().join("markers.lock"));
    traced.run_launched().succeeded();
    markers(&[&binaries[1]], "--write", &lock).succeeded();
    let checked = markers(&[&traced.folder().join("launched.jsonl")], "--check", &lock);
    let differences = [
        "removed: marker \"never reached\" of app::phases",
        "new: marker \"made at run time\" of app::local",
        "new: marker \"of a type\" of app::op",
        "new: marker \"of a variable domain\" of app::phases",
        "new: marker \"queue\" of app::phases",
    ];
    assert_eq!(Vec::from_iter(checked.stdout.lines()), differences);
}

/// A trace with a span for each pair of a scope and a name.
fn trace_of<'a>(path: PathBuf, names: impl IntoIterator<Item = (&'a str, &'a str)>) -> PathBuf {
    let scopes = names.into_iter().zip(1..).map(|((scope, name), id)| {
        let span = json!({"name": name, "traceId": "1".repeat(32), "spanId": format!("{id:016x}")});
        json!({"scope": {"name": scope}, "spans": [span]})
    });
    fs::write(
        &path,
        json!({"resourceSpans": [{"scopeSpans": Vec::from_iter(scopes)}]}).to_string(),
    )
    .unwrap();
    path
}

#[test]
fn a_check_fails_on_a_name_that_is_removed_renamed_or_moved_and_passes_a_new_one() {
    let folder = tempfile::tempdir().unwrap();
    let lock = folder.path().join("markers.lock");
    let run = |option, names: &[_]| {
        markers(&[&trace_of(folder.path().join("trace.json"), names.to_vec())], option, &lock)
    };
    run("--write", &[("d", "a"), ("d", "b"), ("kernspan.gpu", "gemm")])
        .said_once("2 names written");
    let removed = "removed: marker \"b\" of d\n";
    for (names, status, stdout) in [
        (&[("d", "b"), ("d", "a")][..], 0, String::new()),
        (&[("d", "a"), ("d", "b"), ("d", "c")], 0, "new: marker \"c\" of d\n".into()),
        (&[("d", "a")], 1, removed.into()),
        (&[("d", "a"), ("d", "B")], 1, format!("{removed}new: marker \"B\" of d\n")),
        (&[("d", "a"), ("e", "b")], 1, format!("{removed}new: marker \"b\" of e\n")),
    ] {
        let checked = run("--check", names);
        assert_eq!((checked.status.code(), &checked.stdout), (Some(status), &stdout));
        assert_eq!(checked.stderr.contains("--write"), status == 1);
    }
    assert_eq!(run("--write", &[("d", "a")]).succeeded().stdout, removed);
    run("--check", &[("d", "a")]).succeeded();
}

#[test]
fn an_event_with_no_marker_around_it_still_counts() {
    let traced = Program::new(|| {
        event!(PHASES, "started");
        let _op = task!(OPS, "op");
        kernspan::keep();
    });
    traced.run_launched().succeeded();
    let lock = traced.folder().join("markers.lock");
    fs::write(&lock, r#"{"version": 1, "markers": {"test::op": ["op"]}, "events": ["started"]}"#)
        .unwrap();
    let checked = markers(&[&traced.folder().join("launched.jsonl")], "--check", &lock);
    assert_eq!(checked.succeeded().stdout, "new: marker \"started\" of test::phases\n");
}

#[test]
fn a_wrong_file_is_named_and_none_is_overwritten() {
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str| folder.path().join(name);
    let (trace, empty) =
        (trace_of(file("trace.json"), [("d", "a")]), trace_of(file("empty.json"), []));
    let before = fs::read(&trace).unwrap();
    fs::write(file("script"), "#!/bin/sh\n").unwrap();
    for (outcome, cause) in [
        (list(&file("script")), "it is a script"),
        (list(&file("missing")), "No such file"),
        (list("/bin/sh".as_ref()), "has no list of markers"),
        (list(&built("kernspan")), "has no list of markers"),
        (markers(&[&trace], "--check", &file("missing")), "--write makes one"),
        (markers(&[&trace], "--check", &trace), "not a lock"),
        (markers(&[&trace], "--write", &trace), "to replace it, delete it"),
        (markers(&[&trace], "--write", folder.path()), "not a regular file"),
        (markers(&[&empty], "--write", &file("new.lock")), "no names were found"),
    ] {
        assert_eq!(outcome.said_once(cause).status.code(), Some(125));
    }
    assert_eq!(fs::read(&trace).unwrap(), before);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 3);
}

#[test]
fn the_examples_keep_their_names() {
    for (folder, binary) in
        [("batching", "batching"), ("cuda", "cuda-launches"), ("inference", "inference")]
    {
        let lock = in_repository(&format!("examples/{folder}/markers.lock"));
        markers(&[&built(binary)], "--check", &lock).succeeded();
    }
}

/// The text in quotes, outside tests, that begins as one of our attributes, scopes or metrics does.
fn add_own_names(path: &Path, names: &mut BTreeSet<String>) {
    const STARTS: [&str; 13] = [
        "kernspan.",
        "container.",
        "k8s.",
        "gen_ai.",
        "gpu.",
        "nvtx.",
        "itt.",
        "thread.",
        "process.",
        "host.",
        "service.",
        "otel.",
        "telemetry.",
    ];
    if path.is_dir() {
        fs::read_dir(path).unwrap().for_each(|entry| add_own_names(&entry.unwrap().path(), names));
    } else if path.extension().is_some_and(|it| it == "rs") && !path.ends_with("tests.rs") {
        let source = fs::read_to_string(path).unwrap();
        let texts = source.split("#[cfg(test)]\nmod tests {").next().unwrap().split('"');
        let is_name = |text: &&str| {
            STARTS.iter().any(|start| text.starts_with(start))
                && !text.ends_with('.')
                && text.chars().all(|it| it.is_ascii_alphanumeric() || "._".contains(it))
        };
        names.extend(texts.filter(is_name).map(str::to_owned));
    }
}

/// No one run has every attribute, so they are taken from the sources.
#[test]
fn our_attributes_scopes_and_metrics_keep_their_names() {
    let mut names = BTreeSet::new();
    for folder in [
        "analysis",
        "device",
        "engine",
        "exporter",
        "formats",
        "itt-bridge",
        "model",
        "pipeline",
        "processors",
        "sdk",
    ] {
        add_own_names(&in_repository(folder).join("src"), &mut names);
    }
    let losses = kernspan_model::Cause::ALL.map(|cause| cause.key());
    names.extend(losses.map(|key| format!("{}{key}", kernspan_model::keys::DROPPED_PREFIX)));
    let found = Path::new(env!("CARGO_TARGET_TMPDIR")).join("attributes.json");
    let found = trace_of(found, names.iter().map(|name| ("names", name.as_str())));
    let lock = in_repository("tests/e2e/attributes.lock").canonicalize().unwrap();
    let checked = markers(&[&found], "--check", &lock);
    assert!(
        checked.status.success(),
        "{}Users' dashboards depend on these names, so bring them back. If they were never \
         released, run:\n  {} markers {} --write {}",
        checked.stdout,
        built("kernspan").display(),
        found.display(),
        lock.display()
    );
}
