//! The URL of a backend, and what Tempo or Jaeger answers.

mod fetch;

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use fetch::api::Api;
use fetch::backend::{Backend, Page, Search};
use fetch::store::Store;
use fetch::trace::Trace;
use fetch::{jaeger, plan, tempo};
use kernspan_model::TraceId;
use kernspan_model::intervals::Interval;
use kernspan_pipeline::query_client;

use crate::consumers::{file_of, path_of, read};

/// Between the parts of the input.
const SEPARATOR: &[u8] = b"\n--\n";
/// None that the client would wait after, and try again.
const STATUSES: [u16; 6] = [200, 400, 404, 500, 302, 401];

/// The answers to a query for a trace and to a search. The first byte of each picks its status.
static ANSWERS: Mutex<[Vec<u8>; 2]> = Mutex::new([Vec::new(), Vec::new()]);

/// The input is a URL, which is only parsed, and two answers, which a server on loopback gives. Each gives
/// traces that can be read, or a short message. Gives how many spans came from each client.
pub fn backend(input: &[u8]) -> [u64; 2] {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    static ADDRESS: LazyLock<String> = LazyLock::new(start_server);
    let _turn = ONE_AT_A_TIME.lock();
    let (url, answers) = split(input);
    let shown = query_client("--tempo", &String::from_utf8_lossy(url), 3200, &[]);
    let shown = shown.map_or_else(|error| error.to_string(), |client| client.url());
    assert!(!shown.contains(char::is_control), "{shown:?}");

    *ANSWERS.lock().unwrap() = <[_; 2]>::from(split(answers)).map(Vec::from);
    let api = |kind| Api::new(kind, query_client("", &ADDRESS, 0, &[]).unwrap());
    [gather(tempo::Tempo::new(api(&tempo::KIND))), gather(jaeger::Jaeger::new(api(&jaeger::KIND)))]
}

fn split(bytes: &[u8]) -> (&[u8], &[u8]) {
    let at = bytes.windows(SEPARATOR.len()).position(|it| it == SEPARATOR);
    at.map_or((bytes, &[]), |at| (&bytes[..at], &bytes[at + SEPARATOR.len()..]))
}

fn gather(backend: impl Backend) -> u64 {
    let backend = Undelayed(backend);
    let mut store = Store::new(&backend, Box::new(drop));
    let outcome = plan::gather(&mut store, kernspan_model::from_hex("a1").unwrap(), None);
    let ((_, spans), file) = (store.size(), file_of(b""));
    if outcome == Ok(true) {
        store.write(&file).unwrap();
        let (batches, _) = read(&path_of(&file)).unwrap();
        assert!(batches.iter().map(|(_, spans)| spans.len() as u64).sum::<u64>() <= spans);
    }
    for message in outcome.err().into_iter().chain(store.finish().0) {
        assert!(message.chars().count() < 1_000, "{message}");
    }
    spans
}

/// It is not waited for, however new a trace is.
struct Undelayed<B>(B);

impl<B: Backend> Backend for Undelayed<B> {
    fn api(&self) -> &Api {
        self.0.api()
    }

    fn trace(&self, id: TraceId, likely: Option<Interval>) -> Result<Option<Trace>, String> {
        self.0.trace(id, likely)
    }

    fn page(&self, search: &Search, time: Interval, count: usize) -> Result<Page, String> {
        self.0.page(search, time, count)
    }

    fn search_delay(&self) -> Duration {
        Duration::ZERO
    }

    fn blind_spot(&self) -> &'static str {
        self.0.blind_spot()
    }
}

fn start_server() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        listener.incoming().flatten().for_each(|it| drop(std::thread::spawn(move || serve(&it))));
    });
    address
}

fn serve(mut stream: &TcpStream) -> io::Result<()> {
    let mut is_search = false;
    for line in BufReader::new(stream).lines() {
        let line = line?;
        if line.starts_with("GET ") {
            is_search = !line.contains("/traces/");
        } else if line.is_empty() {
            let answer = ANSWERS.lock().unwrap()[usize::from(is_search)].clone();
            let (choice, body) = answer.split_first().unwrap_or((&0, &[]));
            let status = STATUSES[usize::from(*choice) % STATUSES.len()];
            let head = format!("HTTP/1.1 {status} \r\ncontent-length: {}\r\n\r\n", body.len());
            stream.write_all(&[head.as_bytes(), body].concat())?;
        }
    }
    Ok(())
}
