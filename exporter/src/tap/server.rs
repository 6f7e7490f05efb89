//! The engine's end. While nobody asks, it costs one look at its socket for each pass.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use kernspan_analysis::{Profiler, Window};
use kernspan_engine::Sink;
use kernspan_model::{Cause, Counts, Resource, Span, Value};
use kernspan_model::{Role, keys};
use kernspan_probe::os::{Admission, Door};

/// Later ones wait for their turn.
const MAX_TAPS: usize = 64;
/// How long the records of launched work may trail the program's wait for it.
const LATE_WORK: Duration = Duration::from_secs(2);

/// Each step is taken at the end of a pass of the engine.
enum Stage {
    /// The next pass drains what came before.
    Accepted,
    Recording {
        profiler: Box<Profiler>,
        before: Counts,
        asked: Option<(Instant, bool)>,
    },
    /// What is left of the answer.
    Answering(Vec<u8>),
}

struct Client {
    stream: UnixStream,
    pid: u32,
    /// Nanoseconds since the Unix epoch.
    since: u64,
    stage: Stage,
}

impl Client {
    /// False when it is done with.
    fn step(&mut self, counts: &Counts) -> io::Result<bool> {
        match std::mem::replace(&mut self.stage, Stage::Accepted) {
            Stage::Accepted => {
                let profiler = Box::new(Profiler::new(Window::LIVE));
                self.stage = Stage::Recording { profiler, before: *counts, asked: None };
                self.stream.write_all(b"\n")?;
            }
            Stage::Recording { profiler, before, asked: None } => {
                let mut shows_polls = [0];
                let read = self.stream.read_exact(&mut shows_polls);
                let asked = read.is_ok().then(|| (Instant::now(), shows_polls != [0]));
                self.stage = Stage::Recording { profiler, before, asked };
                read?;
            }
            Stage::Recording { mut profiler, before, asked: Some((at, shows_polls)) }
                if profiler.missing_work() == 0 || at.elapsed() > LATE_WORK =>
            {
                let mut losses = counts.losses_since(&before);
                losses[Cause::Export] = 0;
                profiler.set_counts(&losses);
                let mut answer = serde_json::to_vec(&profiler.finish(shows_polls))?;
                answer.push(b'\n');
                self.stage = Stage::Answering(answer);
                return self.step(counts);
            }
            Stage::Answering(mut answer) => {
                let written = self.stream.write(&answer);
                answer.drain(..*written.as_ref().unwrap_or(&0));
                let has_more = !answer.is_empty();
                self.stage = Stage::Answering(answer);
                return written.map(|_| has_more);
            }
            waiting => self.stage = waiting,
        }
        Ok(true)
    }
}

/// The sink that serves [`Tap`](super::Tap)s.
#[derive(Default)]
pub struct Taps {
    door: Option<Door>,
    clients: Vec<Client>,
}

impl Taps {
    fn accept(&mut self) {
        let arrivals = std::iter::from_fn(|| self.door.as_mut()?.accept());
        for (stream, pid) in arrivals.take(MAX_TAPS - self.clients.len()).flatten() {
            let since = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
            self.clients.push(Client { stream, pid, since, stage: Stage::Accepted });
        }
    }
}

impl Sink for Taps {
    /// If it cannot listen, those who ask are told so by their `connect`.
    fn listen_beside(&mut self, engine: &str) {
        self.door = Door::open(&super::socket_name(engine), Admission::Descendants).ok();
    }

    fn export(&mut self, resource: &Arc<Resource>, spans: &[Box<Span>]) {
        for Client { pid, since, stage, .. } in &mut self.clients {
            let is_its = |(key, value): &(_, _)| {
                key == keys::PROCESS_PID && *value == Value::Int((*pid).into())
            };
            let is_new = |span: &&Span| match Role::of(span) {
                Role::Work(work) => work.launch_time(span) >= *since,
                _ => span.start >= *since,
            };
            if let Stage::Recording { profiler, .. } = stage
                && resource.attributes.iter().any(is_its)
            {
                profiler.add(resource, spans.iter().map(|span| &**span).filter(is_new));
            }
        }
    }

    fn observe_unsampled(&mut self, resource: &Arc<Resource>, spans: &[Box<Span>]) {
        self.export(resource, spans);
    }

    fn observe_counts(&mut self, counts: &Counts) {
        let goes_on = |error: io::Error| error.kind() == io::ErrorKind::WouldBlock;
        self.clients.retain_mut(|client| client.step(counts).unwrap_or_else(goes_on));
        self.accept();
    }

    /// A forked child may hold copies of the descriptors, so closing them would tell nobody.
    fn close(&mut self, _: Instant) {
        self.accept();
        for client in self.clients.drain(..) {
            let _ = client.stream.shutdown(std::net::Shutdown::Both);
        }
    }
}
