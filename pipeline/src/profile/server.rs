//! The engine's end: a sink with a profiler for each client.

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use kernspan_analysis::{Profiler, Window};
use kernspan_model::{Cause, Counts, Resource, Role, Siblings, Sink, Span, Value, keys};
use kernspan_probe::os::Connection;

/// As many more wait for their turn.
const MAX_CLIENTS: usize = 64;
/// How long the records of launched work may trail the program's wait for it.
const LATE_WORK: Duration = Duration::from_secs(2);

struct Client {
    connection: Connection,
    /// When the profile began, in nanoseconds since the Unix epoch, and the counts then.
    since: u64,
    before: Counts,
    /// `None` once it has become the answer.
    profiler: Option<Profiler>,
    /// When the client asked for the report, and whether that is to show polls.
    asked: Option<(Instant, bool)>,
    /// What has not been written yet.
    answer: Vec<u8>,
}

impl Client {
    /// Called at the end of each pass of the engine. False once the whole answer has been written.
    fn step(&mut self, counts: &Counts) -> io::Result<bool> {
        let Some((asked_at, shows_polls)) = self.asked else {
            // The next pass reads all that was recorded before this byte.
            let mut shows_polls = [0];
            self.connection.stream.read_exact(&mut shows_polls)?;
            self.asked = Some((Instant::now(), shows_polls != [0]));
            return Ok(true);
        };
        let is_done = |it: &mut Profiler| it.missing_work() == 0 || asked_at.elapsed() > LATE_WORK;
        if let Some(mut profiler) = self.profiler.take_if(is_done) {
            let mut losses = counts.losses_since(&self.before);
            losses[Cause::Export] = 0;
            profiler.set_counts(&losses);
            self.answer = serde_json::to_vec(&profiler.report(shows_polls))?;
            self.answer.push(b'\n');
        }
        self.answer.drain(..self.connection.stream.write(&self.answer)?);
        Ok(self.profiler.is_some() || !self.answer.is_empty())
    }
}

pub(crate) struct ProfileSink {
    arrivals: Receiver<Connection>,
    clients: Vec<Client>,
}

impl ProfileSink {
    /// The control server sends it the connections that ask for a profile.
    pub fn new() -> (Self, SyncSender<Connection>) {
        let (sender, arrivals) = mpsc::sync_channel(MAX_CLIENTS);
        (Self { arrivals, clients: Vec::new() }, sender)
    }
}

impl Sink for ProfileSink {
    fn export(&mut self, resource: &Arc<Resource>, spans: &[Box<Span>]) {
        for Client { connection, since, profiler, .. } in &mut self.clients {
            let is_new = |span: &&Span| match Role::of(span) {
                Role::Work(work) => work.launch_time(span) >= *since,
                _ => span.start >= *since,
            };
            if let Some(profiler) = profiler
                && resource.attribute(keys::PROCESS_PID) == Some(&Value::Int(connection.pid.into()))
            {
                profiler.add(resource, spans.iter().map(|span| &**span).filter(is_new));
            }
        }
    }

    fn export_siblings(&mut self, resource: &Arc<Resource>, siblings: &mut Siblings) {
        if !self.clients.is_empty() {
            self.export(resource, siblings.spans());
        }
    }

    fn tick(&mut self, counts: &Counts, _: bool) {
        let goes_on = |error: io::Error| error.kind() == io::ErrorKind::WouldBlock;
        self.clients.retain_mut(|client| client.step(counts).unwrap_or_else(goes_on));
        // These asked before the pass that has just ended, so their earlier records have been read.
        for mut connection in self.arrivals.try_iter().take(MAX_CLIENTS - self.clients.len()) {
            let since = kernspan_probe::clock::wall_ns();
            let _ = connection.stream.write(b"\n");
            let (profiler, before, answer) =
                (Some(Profiler::new(Window::LIVE)), *counts, Vec::new());
            self.clients.push(Client { connection, since, before, profiler, asked: None, answer });
        }
    }

    /// A forked child may hold copies of the descriptors, so closing them would tell no client.
    fn shutdown(&mut self, _: &Counts, _: Instant) {
        let open = self.clients.drain(..).map(|client| client.connection);
        for connection in open.chain(self.arrivals.try_iter()) {
            let _ = connection.stream.shutdown(std::net::Shutdown::Both);
        }
    }
}
