//! The `OTEL_EXPORTER_OTLP_*` variables of one signal.

use std::time::Duration;

use kernspan_exporter::{
    Dialer, Endpoint, Protocol, Server, Setting, SettingsError, Signal, TlsFiles,
};
use kernspan_probe::setting;

use super::address::{self, Hints};
use super::pairs;
use super::variables::{Variables, one_of};

const TIMEOUT: Duration = Duration::from_secs(10);

/// `chosen` is a base URL from a flag or from code. `None` if no endpoint is set.
pub(super) fn read(
    variables: Variables<'_>,
    signal: Signal,
    chosen: Option<&str>,
) -> Result<Option<Endpoint>, SettingsError> {
    let own = format!("OTEL_EXPORTER_OTLP_{}_", signal.variable_part());
    let option = |name: &str| {
        variables.first(&[&format!("{own}{name}"), &format!("OTEL_EXPORTER_OTLP_{name}")])
    };
    let chosen = chosen.map(|url| Setting {
        name: "the endpoint".to_owned(),
        value: url.to_owned(),
        is_lenient: false,
    });
    let Some(url) = chosen.or_else(|| option("ENDPOINT")) else { return Ok(None) };

    let files = TlsFiles {
        roots: option("CERTIFICATE"),
        roots_variable: "OTEL_EXPORTER_OTLP_CERTIFICATE",
        certificate: option("CLIENT_CERTIFICATE"),
        key: option("CLIENT_KEY"),
    };
    let insecure = option("INSECURE").map(|flag| {
        flag.parse(setting::flag).or_else(|error| error.go_on("using false").map(|()| false))
    });
    let insecure = insecure.transpose()?;
    let has_files = files.roots.is_some() || files.certificate.is_some();
    let hints = Hints {
        protocol: option("PROTOCOL").map(|name| name.choice(protocol)).transpose()?.flatten(),
        tls: insecure.map(|insecure| !insecure).or(has_files.then_some(true)),
        add_path_of: (!url.name.starts_with(&own)).then_some(signal),
        port: None,
    };
    let address = address::parse(url.text()?, hints).map_err(|why| url.error(why))?;
    if address.protocol == Protocol::Grpc && !cfg!(feature = "grpc") {
        return Err(url.error("needs gRPC, but kernspan was built without its `grpc` feature"));
    }

    let headers = option("HEADERS").map(|text| pairs::headers(&text));
    let mut headers = headers.transpose()?.unwrap_or_default();
    address.add_credentials(&mut headers).map_err(|why| url.error(why))?;
    let is_gzip = one_of(&[("gzip", true), ("none", false)]);
    let server = Server {
        dialer: Dialer::new(&address.url, address.protocol, &url, &files)?,
        url: address.url,
        headers,
        timeout: option("TIMEOUT")
            .and_then(|time| time.tuning(setting::timeout))
            .unwrap_or(TIMEOUT),
    };
    let gzip = option("COMPRESSION").and_then(|name| name.tuning(is_gzip)).unwrap_or(false);
    Ok(Some(Endpoint { server, signal, protocol: address.protocol, gzip }))
}

fn protocol(text: &str) -> Result<Protocol, String> {
    match text.to_ascii_lowercase().replace(['/', '_', '-', ' '], "").as_str() {
        "grpc" => Ok(Protocol::Grpc),
        "http" | "httpproto" | "httpprotobuf" => Ok(Protocol::HttpProtobuf),
        "httpjson" => Ok(Protocol::HttpJson),
        _ => Err("grpc, http/protobuf or http/json".to_owned()),
    }
}
