//! Proxies. The receiver's name is one that cannot be looked up, so only the proxy can reach it.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc;

use kernspan_tests::{Certificates, Receiver};

use super::*;

/// A CONNECT and SOCKS5 proxy that leads to `to` whatever it is asked. It tells what it was asked.
fn tunnel(to: SocketAddr) -> (SocketAddr, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, (tell, asked)) = (listener.local_addr().unwrap(), mpsc::channel());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let mut request = [0; 1024];
            let mut len = client.read(&mut request).unwrap();
            let answer: &[u8] = if request[0] == 5 {
                client.write_all(&[5, 0]).unwrap();
                len = client.read(&mut request).unwrap();
                &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]
            } else {
                b"HTTP/1.1 200 OK\r\n\r\n"
            };
            let _ = tell.send(String::from_utf8_lossy(&request[..len]).into_owned());
            client.write_all(answer).unwrap();
            let server = TcpStream::connect(to).unwrap();
            for (mut from, mut to) in
                [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)]
            {
                std::thread::spawn(move || std::io::copy(&mut from, &mut to));
            }
        }
    });
    (address, asked)
}

#[test]
fn plain_http_goes_to_its_proxy_with_the_whole_url() {
    let program = ten_spans(PATIENT).env(ENDPOINT, "http://collector.invalid:4318");
    let (proxy, other) = (Receiver::start(), Receiver::start());
    let program = program.env("http_proxy", format!("me:secret@{}", proxy.address()));
    assert_eq!(program.env("HTTPS_PROXY", other.url()).run().printed("totals"), ALL_SENT);
    let heard = &proxy.heard()[0];
    assert_eq!(heard.target, "http://collector.invalid:4318/v1/traces");
    assert_eq!(heard.headers["proxy-authorization"], "Basic bWU6c2VjcmV0");
}

#[test]
fn tls_and_grpc_go_through_a_tunnel() {
    let program = ten_spans(PATIENT);
    let certificates = Certificates::make();
    for (url, variable, proxy_scheme, request) in [
        ("https://collector.invalid", "HTTPS_PROXY", "http", "CONNECT collector.invalid:443 "),
        (
            "https://collector.invalid:4317",
            "https_proxy",
            "http",
            "CONNECT collector.invalid:4317 ",
        ),
        ("http://collector.invalid:4317", "HTTP_PROXY", "http", "CONNECT collector.invalid:4317 "),
        ("https://collector.invalid", "ALL_PROXY", "socks5h", "collector.invalid"),
    ] {
        let tls = url.starts_with("https").then(|| certificates.acceptor("server", false));
        let receiver = tls.map_or_else(Receiver::start, Receiver::with_tls);
        let (proxy, asked) = tunnel(receiver.address());
        let program =
            program.clone().env(ENDPOINT, url).env(variable, format!("{proxy_scheme}://{proxy}"));
        let outcome =
            program.env("OTEL_EXPORTER_OTLP_CERTIFICATE", certificates.path("ca.pem")).run();
        assert_eq!(outcome.printed("totals"), ALL_SENT, "{url}: {}", outcome.stderr);
        assert!(asked.recv().unwrap().contains(request));
        assert_eq!(
            receiver.heard()[0].headers["content-type"] == "application/grpc",
            url.ends_with("4317")
        );
    }
}

#[test]
fn loopback_and_no_proxy_go_direct_and_a_bad_proxy_is_named() {
    let program = ten_spans(PATIENT);
    let receiver = Receiver::start();
    let program =
        program.env(ENDPOINT, receiver.url()).env("HTTP_PROXY", "ftp://me:secret@127.0.0.1:1");
    assert_eq!(program.run().printed("totals"), ALL_SENT);

    // A program with no spans makes no request.
    let launcher = command(&["run", "--endpoint", "http://collector.invalid", "true"]);
    let launcher = launcher.env("HTTP_PROXY", "ftp://me:secret@127.0.0.1:1");
    assert!(
        !launcher
            .run()
            .said_once("HTTP_PROXY must be a URL that starts with")
            .stderr
            .contains("secret")
    );
    for exempt in ["other, .invalid", "*"] {
        launcher.clone().env("no_proxy", exempt).run().succeeded();
    }
    let by_address = command(&["run", "--endpoint", "http://0.0.0.0", "true"]);
    by_address.env("HTTP_PROXY", "ftp://127.0.0.1:1").env("no_proxy", "*").run().succeeded();
}
