//! A backend's HTTP API, and what to tell the user when it answers with something else than traces.

use std::fmt;

use kernspan_pipeline::{QueryClient, Reply};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::trace::Trace;

pub const JSON: &str = "application/json";
const CREDENTIALS: &str = "--header or KERNSPAN_QUERY_HEADERS carries credentials and the tenant";

/// What messages say of a kind of backend.
pub struct Kind {
    pub name: &'static str,
    pub flag: &'static str,
    /// The usual port of its query API.
    pub port: u16,
    pub tenant_header: &'static str,
}

pub struct Api {
    pub kind: &'static Kind,
    client: QueryClient,
}

impl fmt::Display for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.kind.name, self.client.url())
    }
}

impl Api {
    pub fn new(kind: &'static Kind, client: QueryClient) -> Self {
        Self { kind, client }
    }

    /// An answer of any status.
    pub fn get(
        &self,
        path: &str,
        parameters: &[(&str, String)],
        accept: &'static str,
    ) -> Result<Reply, String> {
        let pair = |(key, value): &(&str, String)| {
            format!("{key}={}", utf8_percent_encode(value, NON_ALPHANUMERIC))
        };
        self.client.get(path, &Vec::from_iter(parameters.iter().map(pair)).join("&"), accept)
    }

    /// The body of a success.
    pub fn body<'a>(&self, reply: &'a Reply) -> Result<&'a [u8], String> {
        let Kind { name, port, tenant_header, .. } = self.kind;
        let place =
            format!("the URL must be the base of {name}'s query API, usually on port {port}");
        let cure = match reply.status.as_u16() {
            200..=299 if reply.is_page => {
                return Err(format!(
                    "it answered with a web page; {place}; if that is a login page, {CREDENTIALS}"
                ));
            }
            200..=299 => return Ok(&reply.body),
            300..=399 => {
                let target = self.client.quote(reply.location.as_deref().unwrap_or_default());
                return Err(format!(
                    "it answered {}{target}; redirects are not followed, so name the final URL; if that is a login page, {CREDENTIALS}",
                    reply.status
                ));
            }
            401 | 403 => format!("; {CREDENTIALS}, as in Authorization and {tenant_header}"),
            404 | 405 | 415 => format!("; {place}"),
            _ => String::new(),
        };
        Err(format!("it answered {}{}{cure}", reply.status, self.client.quote_error(reply)))
    }

    /// The traces in a success.
    pub fn traces(&self, reply: &Reply) -> Result<Vec<Trace>, String> {
        let (mut traces, cut) =
            Trace::read_all(self.body(reply)?).map_err(|it| self.unread(&it))?;
        if let Some(why) = cut {
            let why = self.client.quote(&why);
            let last = traces.last_mut().ok_or_else(|| format!("its answer is cut short{why}"))?;
            last.cut = Some(why);
        }
        Ok(traces)
    }

    /// The error for a success that cannot be read.
    pub fn unread(&self, why: &dyn fmt::Display) -> String {
        format!("its answer is not {}'s{}", self.kind.name, self.client.quote(&why.to_string()))
    }
}
