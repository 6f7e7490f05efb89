//! Where spans go and what they are called, from code or flags first and the environment second.

use std::fmt;
use std::path::PathBuf;

use kernspan_engine::Sink;
use kernspan_probe::os::variable;
use percent_encoding::percent_decode_str;
use ureq::http::Uri;

use crate::file::{self, FileFormat};
use crate::http;

/// A setting that cannot work. The message names it and says why.
#[derive(Debug)]
pub struct SettingsError(String);

impl fmt::Display for SettingsError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&kernspan_probe::printable(&self.0))
    }
}

impl std::error::Error for SettingsError {}

/// What the caller has chosen. What it leaves empty comes from the environment.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// Trace files.
    pub outputs: Vec<PathBuf>,
    /// The base URL of an OTLP/HTTP receiver.
    pub endpoint: Option<String>,
    /// Resource attributes. Later ones win.
    pub resource: Vec<(String, String)>,
}

impl Settings {
    /// The resource attributes, in rising order of precedence.
    pub fn resource(&self) -> Result<Vec<(String, String)>, SettingsError> {
        let mut resource =
            parse_resource(&variable("OTEL_RESOURCE_ATTRIBUTES").unwrap_or_default())?;
        resource
            .extend(variable("OTEL_SERVICE_NAME").map(|name| ("service.name".to_owned(), name)));
        resource.extend(self.resource.iter().cloned());
        Ok(resource)
    }

    fn files(&self) -> Vec<PathBuf> {
        if !self.outputs.is_empty() {
            return self.outputs.clone();
        }
        let paths = std::env::var_os("KERNSPAN_OUTPUT").unwrap_or_default();
        std::env::split_paths(&paths).filter(|path| !path.as_os_str().is_empty()).collect()
    }

    fn traces_url(&self) -> Result<Option<Uri>, SettingsError> {
        const TRACES: &str = "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT";
        const BASE: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
        let chosen = (self.endpoint.clone().map(|url| ("the endpoint", url)))
            .or_else(|| Some((TRACES, variable(TRACES)?)))
            .or_else(|| Some((BASE, variable(BASE)?)));
        let parse = |(source, url): (&str, String)| {
            parse_url(&url, source != TRACES)
                .map_err(|why| SettingsError(format!("{source} {why}")))
        };
        chosen.map(parse).transpose()
    }

    /// The names of the destinations, for messages. Nothing is opened.
    pub fn destinations(&self) -> Result<Vec<String>, SettingsError> {
        let files = self.files().into_iter().map(|path| path.display().to_string());
        Ok(files.chain(self.traces_url()?.as_ref().map(http::public_name)).collect())
    }

    /// Opens the destinations. No file is emptied unless all of them can be used.
    pub fn open(&self) -> Result<Vec<Box<dyn Sink>>, SettingsError> {
        let url = self.traces_url()?;
        let mut files = Vec::new();
        let mut seen = Vec::new();
        for path in self.files() {
            let fail = |why: &dyn fmt::Display| {
                SettingsError(format!("cannot write {}: {why}", path.display()))
            };
            let format = FileFormat::of(&path)
                .ok_or_else(|| fail(&"a trace file's name must end in .otlp or .jsonl"))?;
            // Two writers would overwrite each other's messages.
            if !seen.contains(&file::identity(&path)) {
                files.push(file::Opened::new(&path, format).map_err(|error| fail(&error))?);
                seen.push(file::identity(&path));
            }
        }
        let files = files.into_iter().map(file::Opened::into_sink);
        let sinks: Result<_, _> = files.chain(url.map(http::sink)).collect();
        sinks.map_err(|error| SettingsError(format!("cannot start exporting: {error}")))
    }
}

/// The error never repeats the URL, which may hold a password.
fn parse_url(text: &str, is_base: bool) -> Result<Uri, String> {
    let (scheme, rest) = text.trim().split_once("://").unwrap_or(("http", text.trim()));
    if !scheme.eq_ignore_ascii_case("http") {
        return Err(format!("must start with http://; {scheme}:// is not supported"));
    }
    let (place, query) = rest.split_at(rest.find('?').unwrap_or(rest.len()));
    let url = match place.trim_end_matches('/') {
        base if is_base && base.ends_with("/v1/traces") => format!("http://{base}{query}"),
        base if is_base => format!("http://{base}/v1/traces{query}"),
        _ => format!("http://{rest}"),
    };
    let url: Uri = url.parse().map_err(|error| format!("is not a URL: {error}"))?;
    let host = url.host().filter(|host| !host.is_empty()).ok_or("has no host name")?;
    if url.port().is_none() && url.authority().is_some_and(|all| !all.as_str().ends_with(host)) {
        return Err("has a port that is not a number up to 65535".to_owned());
    }
    Ok(url)
}

fn parse_resource(text: &str) -> Result<Vec<(String, String)>, SettingsError> {
    let decode = |text: &str| percent_decode_str(text.trim()).decode_utf8_lossy().into_owned();
    let pairs = text.split(',').filter(|pair| !pair.trim().is_empty());
    pairs
        .map(|pair| match pair.split_once('=') {
            Some((key, value)) if !key.trim().is_empty() => Ok((decode(key), decode(value))),
            _ => Err(SettingsError(format!(
                "OTEL_RESOURCE_ATTRIBUTES needs key=value, not \"{pair}\""
            ))),
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_base_url_gets_the_traces_path() {
        for (text, is_base, url) in [
            ("http://host:4318", true, "http://host:4318/v1/traces"),
            (" HTTP://host:4318/otlp/ ", true, "http://host:4318/otlp/v1/traces"),
            ("host:4318", true, "http://host:4318/v1/traces"),
            ("http://[::1]:4318/v1/traces", true, "http://[::1]:4318/v1/traces"),
            ("http://host?key=1", true, "http://host/v1/traces?key=1"),
            ("http://host:4318/custom/", false, "http://host:4318/custom/"),
        ] {
            assert_eq!(parse_url(text, is_base).unwrap().to_string(), url);
        }
    }

    #[test]
    fn a_bad_url_is_explained_without_its_password() {
        for (text, cause) in [
            ("ftp://me:secret@host", "ftp:// is not supported"),
            ("http://me:secret@ho st", "not a URL"),
            ("http://me:secret@host:99999", "port"),
            ("http://:4318", "no host"),
        ] {
            let why = parse_url(text, true).unwrap_err();
            assert!(why.contains(cause) && !why.contains("secret"), "{text}: {why}");
        }
        let url = parse_url("http://me:secret@host:1?key=secret", true).unwrap();
        assert_eq!(http::public_name(&url), "http://host:1/v1/traces");
    }

    #[test]
    fn resource_attributes_are_trimmed_and_decoded() {
        let pair = |key: &str, value: &str| (key.to_owned(), value.to_owned());
        assert_eq!(
            parse_resource(" a = b%20c ,k=x==,").unwrap(),
            [pair("a", "b c"), pair("k", "x==")]
        );
        assert!(parse_resource("a=b,oops").unwrap_err().to_string().contains("\"oops\""));
    }
}
