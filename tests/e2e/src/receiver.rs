//! An OTLP/HTTP receiver on loopback.

use std::sync::{Arc, Mutex};
use std::thread;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use prost::Message;
use tiny_http::{Header, Response, Server};

use crate::Trace;

/// How the receiver treats a request.
#[derive(Clone, Debug)]
pub enum Answer {
    /// Keeps the spans, and answers 200 with this body.
    Accept(Vec<u8>),
    /// Answers with this status, and with `Retry-After: 0`.
    Refuse(u16),
    /// Never answers.
    Hang,
}

/// It listens until it is dropped.
pub struct Receiver {
    server: Arc<Server>,
    accepted: Arc<Mutex<Vec<ExportTraceServiceRequest>>>,
}

impl Receiver {
    /// Accepts every request.
    pub fn start() -> Self {
        Self::answering(|_| Answer::Accept(Vec::new()))
    }

    /// Asks `answer` about each request, by its number from 0.
    pub fn answering(answer: impl Fn(usize) -> Answer + Send + 'static) -> Self {
        let server = Arc::new(Server::http("127.0.0.1:0").unwrap());
        let receiver = Self { server: Arc::clone(&server), accepted: Arc::default() };
        let accepted = Arc::clone(&receiver.accepted);
        thread::spawn(move || {
            let mut hanging = Vec::new();
            for (number, mut request) in server.incoming_requests().enumerate() {
                let mut body = Vec::new();
                request.as_reader().read_to_end(&mut body).unwrap();
                let is_protobuf = |header: &Header| {
                    header.field.equiv("content-type") && header.value == "application/x-protobuf"
                };
                let is_otlp =
                    request.url() == "/v1/traces" && request.headers().iter().any(is_protobuf);
                let response = match if is_otlp { answer(number) } else { Answer::Refuse(404) } {
                    Answer::Accept(response) => {
                        accepted.lock().unwrap().push(Message::decode(&body[..]).unwrap());
                        Response::from_data(response)
                    }
                    Answer::Refuse(status) => Response::from_data([])
                        .with_status_code(status)
                        .with_header(Header::from_bytes("Retry-After", "0").unwrap()),
                    Answer::Hang => {
                        hanging.push(request);
                        continue;
                    }
                };
                let _ = request.respond(response);
            }
        });
        receiver
    }

    /// Its base URL.
    pub fn url(&self) -> String {
        format!("http://{}", self.server.server_addr())
    }

    /// The requests accepted so far.
    pub fn requests(&self) -> Vec<ExportTraceServiceRequest> {
        self.accepted.lock().unwrap().clone()
    }

    /// The spans accepted so far.
    pub fn trace(&self) -> Trace {
        Trace::from_requests(self.requests())
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.server.unblock();
    }
}
