//! A tokio server that calls real OpenVINO. Each client has a model of its own, whose operator's
//! name tells whose an inference really was.

use std::ffi::{CStr, CString, c_char, c_int};
use std::io::{Read, Write};
use std::sync::Arc;

use kernspan::{FutureExt, SpanContext, handoff, span};
use kernspan_tests::{Program, Span, Trace, component};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Barrier;

use crate::{PHASES, c_programs, in_session};

const CLIENTS: u8 = 4;
const ROUNDS: u8 = 25;

/// An `ov_infer_request_t`, which any one thread may use.
#[derive(Clone, Copy)]
struct Request(usize);

/// # Safety
///
/// `F` must be the function's type.
unsafe fn openvino<F: Copy>(name: &CStr) -> F {
    let packages = std::fs::read_dir(component("venv").join("lib")).unwrap().next().unwrap();
    let library =
        packages.unwrap().path().join("site-packages/openvino/libs/libopenvino_c.so.2651");
    // SAFETY: the caller's promise is the same.
    unsafe { c_programs::function(&CString::new(library.to_str().unwrap()).unwrap(), name) }
}

impl Request {
    fn new(client: u8, streams: &CStr) -> Self {
        let port =
            |id| format!(r#"<port id="{id}" precision="FP32"><dim>64</dim><dim>4096</dim></port>"#);
        let (input, output) = (port(0), port(1));
        let model = format!(
            r#"<net name="model" version="11"><layers>
            <layer id="0" name="in" type="Parameter" version="opset1">
              <data shape="64,4096" element_type="f32"/><output>{output}</output></layer>
            <layer id="1" name="client {client}" type="SoftMax" version="opset1">
              <data axis="1"/><input>{input}</input><output>{output}</output></layer>
            <layer id="2" name="out" type="Result" version="opset1"><input>{input}</input></layer>
            </layers><edges><edge from-layer="0" from-port="1" to-layer="1" to-port="0"/>
            <edge from-layer="1" from-port="1" to-layer="2" to-port="0"/></edges></net>"#
        );
        std::fs::write("model.xml", model).unwrap();
        type Text = *const c_char;
        type Compile = unsafe extern "C" fn(usize, Text, Text, usize, &mut usize, ...) -> c_int;
        let (mut core, mut compiled, mut request) = (0, 0, 0);
        // SAFETY: the types are those of OpenVINO's C headers.
        let statuses = unsafe {
            let [path, device, key] = [c"model.xml", c"CPU", c"NUM_STREAMS"].map(CStr::as_ptr);
            let compile = openvino::<Compile>(c"ov_core_compile_model_from_file");
            let create = c"ov_compiled_model_create_infer_request";
            [
                openvino::<extern "C" fn(&mut usize) -> c_int>(c"ov_core_create")(&mut core),
                compile(core, path, device, 2, &mut compiled, key, streams.as_ptr()),
                openvino::<extern "C" fn(usize, &mut usize) -> c_int>(create)(
                    compiled,
                    &mut request,
                ),
            ]
        };
        assert_eq!(statuses, [0; 3]);
        Self(request)
    }

    fn call(self, function: &CStr) {
        // SAFETY: the functions that this is used for take only the request.
        assert_eq!(unsafe { openvino::<extern "C" fn(usize) -> c_int>(function) }(self.0), 0);
    }

    async fn call_blocking(self, function: &'static CStr) {
        tokio::task::spawn_blocking(move || self.call(function)).await.unwrap();
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Style {
    /// Around `infer`.
    Blocking,
    /// From `start_async` to the result.
    UntilDone,
    /// Around `start_async` alone.
    SubmissionOnly,
    /// Until done, but none is submitted before all have begun.
    InLockstep,
}

async fn infer(request: Request, style: Style, all: &Barrier) {
    if style == Style::Blocking {
        let caller = SpanContext::current().unwrap();
        let infer = move || {
            let (_entered, _handoff) = (caller.enter(), handoff!(PHASES, "handoff"));
            request.call(c"ov_infer_request_infer");
        };
        return tokio::task::spawn_blocking(infer).await.unwrap();
    }
    let handoff = handoff!(PHASES, "handoff");
    if style == Style::InLockstep {
        all.wait().await;
    }
    request.call(c"ov_infer_request_start_async");
    let _handoff = Some(handoff).filter(|_| style != Style::SubmissionOnly);
    request.call_blocking(c"ov_infer_request_wait").await;
    if style == Style::InLockstep {
        all.wait().await;
    }
}

/// A request is one byte, the client's number.
fn server(style: Style, streams: &CStr, clients: u8) -> Program {
    in_session(|| {
        let requests: Arc<[_]> = (0..clients).map(|client| Request::new(client, streams)).collect();
        let all = Arc::new(Barrier::new(clients.into()));
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        runtime.spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                let (requests, all) = (Arc::clone(&requests), Arc::clone(&all));
                tokio::spawn(async move {
                    while let Ok(client) = stream.read_u8().await {
                        let request = span!(PHASES, format!("request of client {client}"));
                        infer(requests[usize::from(client)], style, &all).in_span(request).await;
                        stream.write_u8(0).await.unwrap();
                    }
                });
            }
        });
        std::thread::scope(|scope| {
            for client in 0..clients {
                let mut stream = std::net::TcpStream::connect(address).unwrap();
                scope.spawn(move || {
                    for _ in 0..ROUNDS {
                        stream.write_all(&[client]).unwrap();
                        stream.read_exact(&mut [0]).unwrap();
                    }
                });
            }
        });
    })
}

/// How many inferences were adopted, adopted as inferred, and linked. Asserts that none is wrong.
fn fates(trace: &Trace, clients: u8) -> [usize; 3] {
    let mut fates = [0; 3];
    for client in 0..clients {
        let request_name = format!("request of client {client}");
        let handoffs = trace.named("handoff");
        let handoffs =
            handoffs.filter(|handoff| trace.parent(handoff).unwrap().name == request_name);
        let operator_name = format!("client {client}");
        let operators: Vec<&Span> = trace.named(&operator_name).collect();
        assert_eq!(operators.len(), usize::from(ROUNDS));
        for (operator, handoff) in operators.into_iter().zip(handoffs) {
            let ancestors = std::iter::successors(Some(operator), |span| trace.parent(span));
            let inference: &Span =
                ancestors.take_while(|span| span.scope.starts_with("ov::")).last().unwrap();
            if inference.parent == 0 {
                assert!(inference.links.iter().any(|link| link.1 == handoff.id), "{inference:?}");
                assert!(
                    inference
                        .links
                        .iter()
                        .all(|link| link.2["kernspan.link"] == "handoff candidate")
                );
                fates[2] += 1;
            } else {
                assert_eq!((inference.parent, inference.trace_id), (handoff.id, handoff.trace_id));
                fates[usize::from(inference.attributes["kernspan.inferred"] == true)] += 1;
            }
        }
    }
    fates
}

fn check(style: Style, streams: &CStr, clients: u8, expect: impl Fn([usize; 3]) -> bool) {
    for outcome in server(style, streams, clients).run_both() {
        let fates = fates(&outcome.trace(), clients);
        println!("{fates:?}");
        assert!(expect(fates), "{fates:?}");
    }
}

#[test]
fn an_inference_with_one_handoff_waiting_joins_its_request() {
    check(Style::UntilDone, c"2", 1, |fates| fates == [0, usize::from(ROUNDS), 0]);
}

#[test]
fn a_handoff_around_the_submission_alone_waits_for_its_inference() {
    check(Style::SubmissionOnly, c"2", 1, |fates| fates == [0, usize::from(ROUNDS), 0]);
}

#[test]
fn inferences_that_cannot_be_told_apart_link_their_candidates() {
    check(Style::InLockstep, c"2", CLIENTS, |fates| fates == [0, 0, usize::from(CLIENTS * ROUNDS)]);
}

#[test]
fn concurrent_requests_never_get_anothers_inference() {
    check(Style::UntilDone, c"2", CLIENTS, |fates| fates[0] == 0);
}

#[test]
fn concurrent_blocking_requests_on_several_streams_never_get_anothers_inference() {
    check(Style::Blocking, c"2", CLIENTS, |_| true);
}

#[test]
fn an_inference_on_the_callers_thread_is_its_handoffs_child() {
    check(Style::Blocking, c"1", 1, |fates| fates[2] == 0);
}
