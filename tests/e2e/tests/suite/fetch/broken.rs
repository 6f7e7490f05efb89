//! Backends that break off, never end, or are of a version that we do not know.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use kernspan_tests::Answer;
use serde_json::{Value, json};

use super::faults::{assert_fails, explain_mate};
use super::recording::{Recording, UNKNOWN};
use super::{explain, verdict};
use crate::harm::scaled;

type Behaviour = fn(&TcpStream) -> io::Result<()>;

/// The URL of a server that answers each request with the status 200, and then so.
fn serve(behaviour: Behaviour) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            let _ = stream.write_all(b"HTTP/1.1 200 OK\r\n").and_then(|()| behaviour(&stream));
        }
    });
    url
}

#[test]
fn an_answer_that_breaks_off_trickles_or_never_ends_is_an_error_with_its_cause() {
    let breaks_off: Behaviour = |mut it| it.write_all(b"content-length: 99\r\n\r\n{\"data\":[");
    let trickles: Behaviour = |mut it| loop {
        it.write_all(b"\r\n")?;
        std::thread::sleep(Duration::from_millis(20));
    };
    let floods: Behaviour = |mut it| loop {
        it.write_all(&b"\r\n".repeat(1 << 18))?;
    };
    let cases = [
        (breaks_off, "60s", "if this lasts"),
        (trickles, "300ms", "it did not answer within 300ms"),
        (floods, "60s", "its answer is over the limit of 256 MiB"),
    ];
    let flags = ["--tempo", "--jaeger"].into_iter().cycle();
    for ((behaviour, timeout, words), flag) in
        cases.iter().cycle().zip(flags).take(scaled(3, 6) as usize)
    {
        let program = explain(&[flag, &serve(*behaviour)], UNKNOWN);
        assert_fails(&program.env("KERNSPAN_QUERY_TIMEOUT", timeout).run(), 125, words);
    }
}

#[test]
fn a_trace_that_a_gateway_cuts_anywhere_never_passes_for_a_whole_one() {
    for (name, flag) in [("tempo-slow", "--tempo"), ("jaeger-slow", "--jaeger")] {
        let (recording, cuts) = (Recording::read(name), scaled(2, 40) as usize);
        for cut in 1..=cuts {
            let backend = recording.replay_with(move |recording, heard| {
                heard.target.contains(recording.run.trace("mate")).then_some(())?;
                let body = &recording.answers.get(&heard.target)?.body;
                Some(Answer::Reply(200, Vec::new(), body[..body.len() * cut / (cuts + 1)].into()))
            });
            let outcome = explain_mate(&recording, flag, &backend);
            let (status, said) = (outcome.status.code(), &outcome.stderr);
            let is_told = status == Some(125) || status == Some(0) && said.contains("Incomplete: ");
            assert!(is_told, "{flag}, cut {cut}: {status:?}\n{said}");
        }
    }
}

fn add_unknown_fields(json: &mut Value) {
    match json {
        Value::Array(items) => items.iter_mut().for_each(add_unknown_fields),
        Value::Object(fields) => {
            // The keys of `processes` are ids, and not fields.
            let known = fields.iter_mut().filter(|(key, _)| *key != "processes");
            known.for_each(|(_, value)| add_unknown_fields(value));
            fields.insert("ofALaterVersion".into(), json!([{"spans": null}]));
        }
        _ => {}
    }
}

#[test]
fn the_new_fields_of_a_later_version_change_no_answer() {
    for (name, flag) in [("tempo-slow", "--tempo"), ("jaeger-slow", "--jaeger")] {
        let recording = Recording::read(name);
        let later = recording.replay_with(|recording, heard| {
            let answer = recording.answers.get(&heard.target).filter(|it| it.status == 200)?;
            let body = match serde_json::from_slice(&answer.body) {
                Ok(mut json) => (add_unknown_fields(&mut json), json.to_string().into()).1,
                // Protobuf's field 15.
                Err(_) => [&answer.body[..], b"\x7a\x03new"].concat(),
            };
            Some(Answer::Reply(200, Vec::new(), body))
        });
        let outcome = explain_mate(&recording, flag, &later);
        assert_eq!(verdict(&outcome).1, "batch_mate: 900-token prefill");
        assert!(!outcome.stderr.contains("Incomplete"), "{}", outcome.stderr);
    }
}
