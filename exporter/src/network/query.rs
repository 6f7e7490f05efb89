//! GET requests to a backend's query API, from any number of threads.

use std::io::{self, Read};
use std::sync::Mutex;
use std::time::Duration;

use bytes::Bytes;
use flate2::read::MultiGzDecoder;
use http::header::{self, HeaderValue};
use http::{Method, Request, StatusCode, response};
use http_body_util::{Full, LengthLimitError};
use tokio::runtime::{Builder, Runtime};

use super::answer::complaint;
use super::dial::Error;
use super::http::{Connection, is_page, request, retry_after};
use super::server::{Server, is_protocol_error};

/// Both before and after decompression.
const MAX_ANSWER_BYTES: usize = 256 << 20;
/// The pauses before the second attempt, and the third.
const BACKOFF: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(1)];
/// A person is waiting, so a longer `Retry-After` ends the attempts.
const MAX_PAUSE: Duration = Duration::from_secs(10);

/// It keeps its connections open between requests.
pub struct QueryClient {
    server: Server,
    /// `None` only while it is dropped.
    runtime: Option<Runtime>,
    idle: Mutex<Vec<Connection>>,
}

/// An answer, of any status.
pub struct Reply {
    /// Its status.
    pub status: StatusCode,
    /// Without its compression.
    pub body: Bytes,
    /// Whether it is HTML.
    pub is_page: bool,
    /// Where it redirects to, without the query.
    pub location: Option<String>,
}

impl QueryClient {
    /// It connects on first use.
    pub fn new(server: Server) -> io::Result<Self> {
        let runtime = Some(Builder::new_current_thread().enable_all().build()?);
        Ok(Self { server, runtime, idle: Mutex::default() })
    }

    /// The base URL, with no secrets.
    pub fn url(&self) -> String {
        self.server.origin() + self.server.url.path().trim_end_matches('/')
    }

    /// The server's words after a colon, kept short and without the secrets that they may echo.
    pub fn quote(&self, words: &str) -> String {
        self.server.quote(words)
    }

    /// The same, for the message in an error answer.
    pub fn quote_error(&self, reply: &Reply) -> String {
        self.quote(&complaint(&reply.body))
    }

    /// Gets `path`, beneath the base URL. `query` is already encoded. It tries again if the server
    /// is busy or breaks off, but not if it cannot be reached or stays silent.
    pub fn get(&self, path: &str, query: &str, accept: &'static str) -> Result<Reply, String> {
        let url = &self.server.url;
        let mut query = Vec::from_iter(url.query().into_iter().chain([query]));
        query.retain(|part| !part.is_empty());
        let mark = if query.is_empty() { "" } else { "?" };
        let target = format!("{}{path}{mark}{}", url.path().trim_end_matches('/'), query.join("&"));
        let request = self.request(&target, accept).map_err(|error| error.to_string())?;
        let mut backoff = BACKOFF.into_iter();
        loop {
            let outcome = self.exchange(&request);
            let least_pause = match &outcome {
                Ok((head, _)) => retry_after(head),
                Err(error) => is_protocol_error(&**error).then_some(Duration::ZERO),
            };
            match least_pause.filter(|it| *it <= MAX_PAUSE).zip(backoff.next()) {
                Some((least, pause)) => std::thread::sleep(pause.max(least)),
                None => return outcome.and_then(reply).map_err(|error| self.describe(&error)),
            }
        }
    }

    fn request(&self, target: &str, accept: &'static str) -> Result<Request<Full<Bytes>>, Error> {
        let own = [(header::ACCEPT, accept), (header::ACCEPT_ENCODING, "gzip")];
        let own = own.map(|(name, value)| (name, HeaderValue::from_static(value)));
        request(&self.server, Method::GET, target, own, Bytes::new())
    }

    fn exchange(&self, request: &Request<Full<Bytes>>) -> Result<(response::Parts, Bytes), Error> {
        let idle = || self.idle.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let ask = async |mut connection: Connection| {
            let (head, body) = connection.exchange(request.clone(), MAX_ANSWER_BYTES).await?;
            Ok::<_, Error>((head, body, connection))
        };
        let kept = idle().pop();
        let attempt = async {
            // The server may have closed a connection while it was idle, which is no failure.
            if let Some(connection) = kept
                && let Ok(answer) = ask(connection).await
            {
                return Ok(answer);
            }
            ask(Connection::open(self.server.dialer.dial().await?).await?).await
        };
        let runtime = self.runtime.as_ref().ok_or("the client is closed")?;
        let timed =
            runtime.block_on(async { tokio::time::timeout(self.server.timeout, attempt).await });
        let cure = "KERNSPAN_QUERY_TIMEOUT allows more";
        let (head, body, connection) =
            timed.map_err(|_| format!("{}; {cure}", self.server.silence()))??;
        let body = body.map_err(|it| if it.is::<LengthLimitError>() { too_large() } else { it })?;
        idle().push(connection);
        Ok((head, body))
    }

    fn describe(&self, error: &Error) -> String {
        let text = self.server.describe(&**error);
        match is_protocol_error(&**error) {
            true => text + "; if this lasts, the port may be one for gRPC, or may want https://",
            false => text,
        }
    }
}

impl Drop for QueryClient {
    fn drop(&mut self) {
        // That does not wait for a name lookup that hangs.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

fn reply((head, mut body): (response::Parts, Bytes)) -> Result<Reply, Error> {
    if head.headers.get(header::CONTENT_ENCODING).is_some_and(|it| it == "gzip") && !body.is_empty()
    {
        let mut plain = Vec::new();
        let mut decoder = MultiGzDecoder::new(&body[..]).take(MAX_ANSWER_BYTES as u64 + 1);
        decoder.read_to_end(&mut plain).map_err(|it| format!("its answer is bad gzip: {it}"))?;
        if plain.len() > MAX_ANSWER_BYTES {
            return Err(too_large());
        }
        body = plain.into();
    }
    let location = head.headers.get(header::LOCATION).and_then(|it| it.to_str().ok());
    let location = location.and_then(|it| it.split(['?', '#']).next()).map(str::to_owned);
    Ok(Reply { status: head.status, is_page: is_page(&head, &body), body, location })
}

fn too_large() -> Error {
    format!("its answer is over the limit of {} MiB", MAX_ANSWER_BYTES >> 20).into()
}
