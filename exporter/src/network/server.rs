//! A server and the way to it, whether spans are sent to it or fetched from it.

use std::error::Error;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, Uri};

use super::dial::Dialer;

const MAX_QUOTED_CHARACTERS: usize = 300;
/// Hiding a shorter value, such as a tenant's number, would only garble the message.
const SHORTEST_SECRET: usize = 3;

/// Where requests go, and what goes with each.
pub struct Server {
    /// With no user name. Its query may hold a key.
    pub url: Uri,
    /// The user's, which may be secret.
    pub headers: HeaderMap,
    /// For one attempt, from the name lookup to the end of the answer.
    pub timeout: Duration,
    /// Opens connections to it.
    pub dialer: Dialer,
}

impl Server {
    pub(super) fn authority(&self) -> &str {
        self.url.authority().map_or("", |authority| authority.as_str())
    }

    /// Its URL without the path and the query.
    pub(super) fn origin(&self) -> String {
        format!("{}://{}", self.url.scheme_str().unwrap_or_default(), self.authority())
    }

    /// Its words after a colon, kept short and without the secrets that they may echo.
    pub(super) fn quote(&self, words: &str) -> String {
        let values = self.headers.values().chain(self.dialer.forwarding().flatten());
        let mut secrets: Vec<String> = Vec::new();
        for value in values.map(|value| String::from_utf8_lossy(value.as_bytes())) {
            let basic =
                value.strip_prefix("Basic ").and_then(|text| BASE64_STANDARD.decode(text).ok());
            let basic = basic.unwrap_or_default();
            secrets.extend(
                String::from_utf8_lossy(&basic)
                    .split_once(':')
                    .map(|(_, password)| password.into()),
            );
            secrets.extend(value.split_once(' ').map(|(_, token)| token.into()));
            secrets.push(value.into());
        }
        let query = self.url.query().unwrap_or_default().split('&');
        secrets
            .extend(query.map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value).into()));
        secrets.retain(|secret| secret.len() >= SHORTEST_SECRET);
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        let words = secrets
            .iter()
            .fold(words.trim().to_owned(), |words, secret| words.replace(secret, "***"));
        if words.is_empty() { words } else { format!(": {words:.MAX_QUOTED_CHARACTERS$}") }
    }

    /// Says why a connection to it failed.
    pub(super) fn describe(&self, error: &(dyn Error + 'static)) -> String {
        let mut text = String::new();
        for cause in causes(error).map(ToString::to_string) {
            if !text.contains(&cause) {
                text.extend([if text.is_empty() { "" } else { ": " }, &cause]);
            }
        }
        if let Some(proxy) = self.dialer.proxy() {
            text += &format!("; through the proxy {proxy}, which NO_PROXY can turn off");
        }
        text
    }

    pub(super) fn silence(&self) -> String {
        format!("it did not answer within {:?}", self.timeout)
    }
}

/// Whether the connection was made, but did not carry HTTP.
pub(super) fn is_protocol_error(error: &(dyn Error + 'static)) -> bool {
    causes(error).any(|error| error.is::<hyper::Error>())
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}
