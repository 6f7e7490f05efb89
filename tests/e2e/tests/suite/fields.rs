//! The types that a Rust marker's fields take.

use std::fmt;
use std::fs;
use std::process::Command;
use std::time::Duration;

use kernspan::{FieldValue, FutureExt, event, span, task};
use kernspan_tests::{Program, in_repository};
use serde_json::json;

use crate::{OPS, in_session};

#[derive(Debug)]
struct Shape {
    dimensions: Vec<usize>,
}

#[test]
fn every_type_arrives_as_its_attribute() {
    let program = in_session(|| {
        let (address, shape) = (std::net::Ipv4Addr::LOCALHOST, Shape { dimensions: vec![1, 16] });
        let marker = task!(
            OPS,
            "op",
            first = 1,
            %address,
            ?shape.dimensions,
            gen_ai.request.model = %'m',
            "with space" = ?shape,
            some = Some("a"),
            none = None::<u8>,
            array = [1usize, 16, 384],
            slice = &shape.dimensions[..1],
            empty = Vec::<f32>::new(),
            names = vec![Some("q".to_owned()), None],
            flags = [true],
            wait = Duration::from_millis(1500),
            text = format_args!("{}x{:>3}", 2, address.octets()[3]),
            erased = &7u8 as &dyn FieldValue,
            last = 2.5,
        );
        marker.record("first", None::<u8>);
        marker.record("late", Some([0.5, 1.0]));
        event!(OPS, "event", ?address, none = None::<&str>);
        // What formats a field is gone before the `await`.
        let sendable: Box<dyn Future<Output = ()> + Send> =
            Box::new(async move { async {}.in_span(span!(OPS, "async", %address)).await });
        futures_executor::block_on(Box::into_pin(sendable));
    });
    for outcome in program.run_both() {
        let trace = outcome.trace();
        let mut attributes = trace.one("op").attributes.clone();
        attributes.as_object_mut().unwrap().remove("thread.id");
        let expected = json!({
            "first": 1, "address": "127.0.0.1", "shape.dimensions": "[1, 16]", "gen_ai.request.model": "m",
            "with space": "Shape { dimensions: [1, 16] }", "some": "a", "array": [1, 16, 384], "slice": [1],
            "empty": [], "names": ["q", null], "flags": [true], "wait": 1.5, "text": "2x  1", "erased": 7,
            "last": 2.5, "late": [0.5, 1.0],
        });
        assert_eq!(attributes, expected);
        assert_eq!(trace.one("op").events, [("event".into(), json!({"address": "127.0.0.1"}))]);
        assert_eq!(trace.one("async").attributes["address"], "127.0.0.1");
    }
}

struct Writing<F>(F);

impl<F: Fn(&mut fmt::Formatter<'_>) -> fmt::Result> fmt::Display for Writing<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0(f)
    }
}

#[test]
fn formatting_is_skipped_while_off_and_survives_any_display() {
    let program = Program::new(|| {
        let never = Writing(|_: &mut fmt::Formatter<'_>| panic!("it was formatted"));
        task!(OPS, "off", %never).record("late", format_args!("{never}"));

        let session = kernspan::init().unwrap();
        let failing =
            Writing(|f: &mut fmt::Formatter<'_>| f.write_str("half").and(Err(fmt::Error)));
        let marking = Writing(|f: &mut fmt::Formatter<'_>| {
            let _inside = task!(OPS, "inside");
            (0..9000).for_each(|_| f.write_str("€").unwrap());
            Ok(())
        });
        drop(task!(OPS, "op", %failing, %marking, ids = Vec::from_iter(0..1_000_000)));
        session.shutdown();
    });
    let outcome = program.run_alone();
    let trace = outcome.trace();
    assert_eq!(trace.shape(), "inside, op");
    let attributes = &trace.one("op").attributes;
    assert_eq!(
        (&attributes["failing"], &attributes["marking"]),
        (&json!("half"), &json!("€".repeat(1365)))
    );
    assert_eq!(attributes["ids"], json!(Vec::from_iter(0..455)));
    outcome.said_once("names or values cut to their limit: 2");
}

#[test]
fn a_wrong_type_is_a_readable_compile_error() {
    let folder = tempfile::tempdir().unwrap();
    let sdk = in_repository("sdk").canonicalize().unwrap();
    let manifest = format!(
        "[package]\nname = 'wrong'\nedition = '2021'\nversion = '0.0.0'\n[lib]\npath = 'lib.rs'\n\
         [dependencies]\nkernspan = {{ path = {sdk:?}, default-features = false }}\n"
    );
    let source = r#"
        kernspan::domain!(OPS = "wrong::op");
        pub fn run(path: &std::path::Path) {
            let _a = kernspan::task!(OPS, "a", path);
            let _b = kernspan::task!(parent: "header", OPS, "b", fine = ?path);
            let _c = kernspan::task!(OPS, "c", nested = [[1u8]]);
        }"#;
    fs::write(folder.path().join("Cargo.toml"), manifest).unwrap();
    fs::write(folder.path().join("lib.rs"), source).unwrap();
    fs::copy(in_repository("Cargo.lock"), folder.path().join("Cargo.lock")).unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args([
        "check",
        "--offline",
        "--color=never",
        "--target-dir",
        env!("CARGO_TARGET_TMPDIR"),
    ]);
    let errors = String::from_utf8(cargo.current_dir(&folder).output().unwrap().stderr).unwrap();
    for text in [
        "`&Path` cannot be the value of a field",
        "write `%` before it to record its `Display`, or `?` for its `Debug`",
        "`&str` cannot be the parent of a marker",
        "`[[u8; 1]; 1]` cannot be the value of a field",
        "due to 3 previous errors",
    ] {
        assert!(errors.contains(text), "{text}: {errors}");
    }
    assert!(!errors.contains("Sealed"), "{errors}");
}
