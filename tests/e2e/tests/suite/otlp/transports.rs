//! Each protocol, with gzip, TLS and client certificates.

use kernspan_tests::{Certificates, Program, Receiver};

use super::*;

const CERTIFICATE: &str = "OTEL_EXPORTER_OTLP_CERTIFICATE";
const CLIENT_CERTIFICATE: &str = "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE";
const CLIENT_KEY: &str = "OTEL_EXPORTER_OTLP_CLIENT_KEY";

#[test]
fn each_protocol_delivers_what_the_file_gets() {
    let program = varied_program(300);
    for protocol in PROTOCOLS {
        for (compression, run) in
            [("none", Program::run_alone as fn(&_) -> _), ("gzip", Program::run_launched)]
        {
            let receiver = Receiver::start();
            let program = program.clone().env(ENDPOINT, receiver.url()).env(PROTOCOL, protocol);
            let outcome = run(&program.env("OTEL_EXPORTER_OTLP_COMPRESSION", compression));
            assert_eq!(outcome.trace().spans.len(), 302);
            assert!(
                receiver.trace().spans == outcome.trace().spans,
                "{protocol}: {}",
                outcome.stderr
            );
            let heard = &receiver.heard()[0];
            assert_eq!(heard.was_gzipped, compression == "gzip");
            assert!(
                heard.headers["content-type"]
                    .to_str()
                    .unwrap()
                    .ends_with(protocol.trim_start_matches("http/"))
            );
            assert!(heard.headers["user-agent"].to_str().unwrap().starts_with("kernspan/"));
        }
    }
}

#[test]
fn each_protocol_works_with_tls_and_a_client_certificate() {
    let program = ten_spans(PATIENT);
    let certificates = Certificates::make();
    let program = (program.env(CERTIFICATE, certificates.path("ca.pem")))
        .env(CLIENT_CERTIFICATE, certificates.path("client.pem"))
        .env(CLIENT_KEY, certificates.path("client.key"));
    for protocol in PROTOCOLS {
        let receiver = Receiver::with_tls(certificates.acceptor("server", true));
        // With no scheme, a certificate means TLS.
        let program = program.clone().env(ENDPOINT, receiver.address().to_string());
        assert_eq!(program.env(PROTOCOL, protocol).run().printed("totals"), ALL_SENT);
        assert_eq!(receiver.trace().spans.len(), 10);
    }
}

#[test]
fn the_systems_roots_and_a_named_self_signed_certificate_are_trusted() {
    let program = ten_spans(PATIENT);
    let certificates = Certificates::make();
    for (server, variable) in [("server", "SSL_CERT_FILE"), ("ca", CERTIFICATE)] {
        let receiver = Receiver::with_tls(certificates.acceptor(server, false));
        let program = program.clone().env(variable, certificates.path("ca.pem"));
        assert_eq!(program.env(ENDPOINT, receiver.url()).run().printed("totals"), ALL_SENT);
    }
}

#[test]
fn a_failed_handshake_names_its_cure_and_sends_nothing() {
    let program = ten_spans(Duration::from_secs(3));
    let (ours, others) = (Certificates::make(), Certificates::make());
    let tls = |name, is_mutual| Receiver::with_tls(ours.acceptor(name, is_mutual));
    let cases = [
        (
            tls("server", false),
            "https://127.0.0.1",
            &others,
            "CERTIFICATE names the certificates to trust",
        ),
        (
            tls("ca", false),
            "https://127.0.0.1",
            &others,
            "CERTIFICATE names the certificates to trust",
        ),
        (tls("server", false), "https://localhost", &ours, "not valid for name"),
        (tls("ca", false), "https://localhost", &ours, "not valid for name"),
        (tls("server", true), "https://127.0.0.1", &ours, "CERTIFICATE"),
        (tls("server", false), "http://127.0.0.1", &ours, "or TLS"),
        (Receiver::start(), "https://127.0.0.1", &ours, "start its URL with http://"),
    ];
    std::thread::scope(|scope| {
        for (receiver, base, trusted, cure) in &cases {
            let program = program.clone().env(CERTIFICATE, trusted.path("ca.pem"));
            let program = program.env(ENDPOINT, format!("{base}:{}", receiver.address().port()));
            scope.spawn(move || {
                let outcome = program.run();
                assert_eq!(outcome.printed("totals"), ALL_LOST);
                let says_it = outcome.stderr.to_lowercase().contains(&cure.to_lowercase());
                assert!(says_it && receiver.heard().is_empty(), "{cure}: {}", outcome.stderr);
            });
        }
    });
}

#[test]
fn a_bad_certificate_file_is_named() {
    let certificates = Certificates::make();
    let path = |file| certificates.path(file).display().to_string();
    let key_itself = std::fs::read_to_string(path("client.key")).unwrap();
    for (variables, message) in [
        (
            vec![(CERTIFICATE, "missing.pem".into())],
            "_CERTIFICATE names missing.pem, which cannot be read",
        ),
        (vec![(CERTIFICATE, path("ca.key"))], "has no certificate in PEM form"),
        (
            vec![(CLIENT_KEY, path("client.key"))],
            "_CLIENT_KEY needs OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE",
        ),
        (vec![(CLIENT_CERTIFICATE, path("client.pem"))], "has no unencrypted private key"),
        (
            vec![(CLIENT_CERTIFICATE, path("client.pem")), (CLIENT_KEY, path("ca.key"))],
            "does not go with",
        ),
        (
            vec![(CLIENT_CERTIFICATE, path("client.pem")), (CLIENT_KEY, key_itself)],
            "must be the path of a PEM file",
        ),
    ] {
        let program = command(&["run", "--endpoint", "https://127.0.0.1:1", "true"])
            .env(CERTIFICATE, path("ca.pem"));
        let outcome = variables
            .into_iter()
            .fold(program, |program, (name, value)| program.env(name, value))
            .run();
        assert_eq!(outcome.said_once(message).status.code(), Some(0));
        assert!(!outcome.stderr.contains("PRIVATE"));
    }
}
