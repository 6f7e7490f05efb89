//! An endpoint, as people type it. No error repeats it, since it may hold a password.

use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{AUTHORIZATION, InvalidHeaderValue};
use http::{HeaderMap, HeaderValue, Uri};
use kernspan_exporter::{Protocol, Signal};
use percent_encoding::percent_decode_str;

const GRPC_PORT: u16 = 4317;
const HTTP_PORT: u16 = 4318;

/// What the other settings say about an endpoint.
#[derive(Clone, Copy, Default)]
pub(super) struct Hints {
    pub protocol: Option<Protocol>,
    /// Counts only where the endpoint has no scheme.
    pub tls: Option<bool>,
    /// The signal whose path is to be added, if the endpoint is a base URL.
    pub add_path_of: Option<Signal>,
    /// In place of OTLP's, where the endpoint has neither a scheme nor a port.
    pub port: Option<u16>,
}

#[derive(Debug)]
pub(super) struct Address {
    /// With `http` or `https`, and with no user name.
    pub url: Uri,
    pub protocol: Protocol,
    /// `user:password`, decoded.
    pub credentials: Option<Vec<u8>>,
}

impl Address {
    /// Adds its user and password as basic authentication, unless `headers` have another.
    pub fn add_credentials(&self, headers: &mut HeaderMap) -> Result<(), InvalidHeaderValue> {
        if let Some(credentials) = &self.credentials {
            let mut basic =
                HeaderValue::try_from(format!("Basic {}", BASE64_STANDARD.encode(credentials)))?;
            basic.set_sensitive(true);
            headers.entry(AUTHORIZATION).or_insert(basic);
        }
        Ok(())
    }
}

pub(super) fn parse(text: &str, hints: Hints) -> Result<Address, String> {
    let text = text.trim();
    let is_scheme =
        |(scheme, _): &(&str, _)| scheme.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let (scheme, rest) = text.split_once("://").filter(is_scheme).unwrap_or(("", text));
    let scheme = scheme.to_ascii_lowercase();
    let (tls, rest) = match scheme.as_str() {
        "http" | "grpc" => (Some(false), rest),
        "https" | "grpcs" => (Some(true), rest),
        // gRPC's own spelling of a name to look up.
        "" | "dns" => (hints.tls, rest.trim_start_matches('/')),
        _ => return Err(format!("must start with http:// or https://, not {scheme}://")),
    };
    let rest = rest.split('#').next().unwrap_or_default();
    let (authority, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    let (path, query) = rest.split_at(rest.find('?').unwrap_or(rest.len()));
    let (credentials, place) =
        authority.rsplit_once('@').map_or((None, authority), |(user, place)| {
            let colon = if user.contains(':') { "" } else { ":" };
            (Some(percent_decode_str(user).chain(colon.bytes()).collect()), place)
        });
    let (host, port) = match place.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')) {
        Some((host, port)) => {
            let port = port.parse().ok().filter(|port: &u16| *port > 0);
            (host, Some(port.ok_or("has a port that is not a number from 1 to 65535")?))
        }
        None => (place, None),
    };
    if host.is_empty() {
        return Err("has no host name".to_owned());
    }

    let says_grpc = matches!(scheme.as_str(), "grpc" | "grpcs" | "dns") || port == Some(GRPC_PORT);
    let protocol =
        hints.protocol.unwrap_or(if says_grpc { Protocol::Grpc } else { Protocol::HttpProtobuf });
    let tls = tls.unwrap_or_else(|| port == Some(443) || !is_private(host));
    let otlp_port = if protocol == Protocol::Grpc { GRPC_PORT } else { HTTP_PORT };
    let port = port.or((!tls && scheme != "http").then_some(hints.port.unwrap_or(otlp_port)));
    let path = match hints.add_path_of {
        _ if protocol == Protocol::Grpc => String::new(),
        Some(signal) => {
            let base = path.trim_end_matches('/');
            let base = base.strip_suffix(Signal::Traces.http_path()).unwrap_or(base);
            format!("{base}{}{query}", signal.http_path())
        }
        None => format!("/{}{query}", path.strip_prefix('/').unwrap_or(path)),
    };
    let scheme = if tls { "https" } else { "http" };
    let port = port.map(|port| format!(":{port}")).unwrap_or_default();
    let url = format!("{scheme}://{}{port}{path}", host.to_ascii_lowercase()).parse();
    Ok(Address {
        url: url.map_err(|error| format!("is not a URL: {error}"))?,
        protocol,
        credentials,
    })
}

/// Whether traffic to this host stays on a machine or a private network. Headers are never sent in
/// the clear to another host unless the settings ask for that.
fn is_private(host: &str) -> bool {
    let host = host.trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase();
    match host.parse() {
        Ok(IpAddr::V4(ip)) => {
            ip.is_loopback() || ip.is_private() || ip.is_link_local() || ip.is_unspecified()
        }
        Ok(IpAddr::V6(ip)) => ip.is_loopback() || ip.is_unique_local() || ip.is_unspecified(),
        Err(_) => host
            .rsplit_once('.')
            .is_none_or(|(_, top)| ["internal", "local", "localhost", "svc"].contains(&top)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BASE: Hints =
        Hints { protocol: None, tls: None, add_path_of: Some(Signal::Traces), port: None };

    fn read(text: &str, hints: Hints) -> String {
        let Address { url, protocol, .. } = parse(text, hints).unwrap();
        format!("{protocol} {url}")
    }

    #[test]
    fn only_a_base_url_gets_the_signals_path() {
        let (whole, metrics) =
            (Hints::default(), Hints { add_path_of: Some(Signal::Metrics), ..BASE });
        for (text, hints, url) in [
            ("http://host:4318", BASE, "http://host:4318/v1/traces"),
            (" HTTP://Host:4318/otlp/ ", BASE, "http://host:4318/otlp/v1/traces"),
            ("http://[::1]:4318/v1/traces", BASE, "http://[::1]:4318/v1/traces"),
            ("http://[::1]/v1/traces/", metrics, "http://[::1]/v1/metrics"),
            ("https://host?key=1#top", BASE, "https://host/v1/traces?key=1"),
            ("http://host:4318/custom/", whole, "http://host:4318/custom/"),
            ("http://host:4318", whole, "http://host:4318/"),
        ] {
            assert_eq!(read(text, hints), format!("http/protobuf {url}"));
        }
    }

    #[test]
    fn the_protocol_and_tls_follow_from_what_is_given() {
        let json = Hints { protocol: Some(Protocol::HttpJson), ..BASE };
        for (text, hints, expected) in [
            ("host:4317", BASE, "grpc http://host:4317/"),
            ("https://host:4317/v1/traces", BASE, "grpc https://host:4317/"),
            ("host:4317", json, "http/json http://host:4317/v1/traces"),
            ("grpc://host", BASE, "grpc http://host:4317/"),
            ("dns:///a.svc:9", BASE, "grpc http://a.svc:9/"),
            ("10.0.0.1", BASE, "http/protobuf http://10.0.0.1:4318/v1/traces"),
            ("host:443", BASE, "http/protobuf https://host:443/v1/traces"),
            ("a.example:4317", BASE, "grpc https://a.example:4317/"),
            ("a.example:4317", Hints { tls: Some(false), ..BASE }, "grpc http://a.example:4317/"),
            ("host:4317", Hints { tls: Some(true), ..BASE }, "grpc https://host:4317/"),
            ("http://host:4317", Hints { tls: Some(true), ..BASE }, "grpc http://host:4317/"),
        ] {
            assert_eq!(read(text, hints), expected, "{text}");
        }
    }

    #[test]
    fn a_password_leaves_the_url_and_is_in_no_error() {
        let address = parse("http://me:p%40ss@host", BASE).unwrap();
        assert_eq!(address.url, "http://host/v1/traces");
        assert_eq!(address.credentials.unwrap(), b"me:p@ss");
        for (text, cause) in [
            ("ftp://me:secret@host", "not ftp://"),
            ("http://me:secret@ho st", "not a URL"),
            ("http://me:secret@host:99999", "port"),
            ("me:secret://host", "port"),
            ("http://:4318", "no host"),
        ] {
            let why = parse(text, BASE).unwrap_err();
            assert!(why.contains(cause) && !why.contains("secret"), "{text}: {why}");
        }
    }
}
