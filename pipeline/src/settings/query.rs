//! The settings of a backend that traces are fetched from.
//!
//! `OTEL_EXPORTER_OTLP_*` do not apply: their credentials are for writing, and for another host.

use std::time::Duration;

use kernspan_exporter::{Dialer, Protocol, QueryClient, Server, Setting, SettingsError, TlsFiles};
use kernspan_probe::setting;

use super::address::{self, Hints};
use super::pairs;
use super::variables::Variables;

/// Tempo gives a search up after 30 s, and its own message says more than ours.
const TIMEOUT: Duration = Duration::from_secs(60);
const ROOTS: &str = "SSL_CERT_FILE";

/// The client of the query API at `url`, which `flag` named. A URL with neither a scheme nor a port
/// gets `port`. Each of `headers` is `Name: value`.
pub fn query_client(
    flag: &str,
    url: &str,
    port: u16,
    headers: &[String],
) -> Result<QueryClient, SettingsError> {
    let variables = Variables::new(&[])?;
    let url = Setting { name: flag.to_owned(), value: url.to_owned(), is_lenient: false };
    let protocol = Protocol::HttpProtobuf;
    let hints = Hints { protocol: Some(protocol), port: Some(port), ..Hints::default() };
    let address = address::parse(&url.value, hints).map_err(|why| url.error(why))?;

    let listed = variables.get("KERNSPAN_QUERY_HEADERS").map(|text| pairs::headers(&text));
    let mut all = listed.transpose()?.unwrap_or_default();
    for (index, line) in headers.iter().enumerate() {
        pairs::add_header_line(&mut all, line).map_err(|why| {
            SettingsError::new(format!("--header number {} is wrong: {why}", index + 1))
        })?;
    }
    address.add_credentials(&mut all).map_err(|why| url.error(why))?;

    let roots = variables.get(ROOTS);
    let files = TlsFiles { roots, roots_variable: ROOTS, certificate: None, key: None };
    let server = Server {
        dialer: Dialer::new(&address.url, protocol, &url, &files)?,
        url: address.url,
        headers: all,
        timeout: variables.tuning("KERNSPAN_QUERY_TIMEOUT", setting::timeout).unwrap_or(TIMEOUT),
    };
    QueryClient::new(server).map_err(|error| url.error(format_args!("cannot be used: {error}")))
}
