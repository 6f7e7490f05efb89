//! A real OpenTelemetry Collector: the program that `OTELCOL` names.

use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use crate::in_repository;
use crate::server::{Server, free_ports, named_by};

/// It runs until it is dropped.
pub struct Collector {
    _server: Server,
    http_port: u16,
}

impl Collector {
    /// Starts one that `configure` tells to take gRPC and HTTP on these ports of loopback.
    pub fn start(ports: [u16; 2], configure: impl FnOnce(&mut Command)) -> Self {
        let server = Server::start(|_| {
            let mut command = named_by("OTELCOL");
            configure(&mut command);
            command.arg("--config=yaml:service: {telemetry: {metrics: {level: none}}}");
            command
        });
        let connect = |port| TcpStream::connect(("127.0.0.1", port)).map(drop);
        let listens = || ports.into_iter().try_for_each(connect).map_err(|error| error.to_string());
        Self { _server: server.when_ready(listens), http_port: ports[1] }
    }

    /// Starts one with our `collector.yaml`, in front of these backends.
    pub fn ours(jaeger: SocketAddr, tempo: SocketAddr, prometheus: SocketAddr) -> Self {
        let [grpc, http] = free_ports();
        Self::start([grpc, http], |command| {
            command.arg("--config").arg(in_repository("otel-collector/collector.yaml"));
            command.env("LISTEN", "127.0.0.1");
            command.envs([("GRPC_PORT", grpc.to_string()), ("HTTP_PORT", http.to_string())]);
            let backends = [("JAEGER", jaeger), ("TEMPO", tempo), ("PROMETHEUS", prometheus)];
            command.envs(backends.map(|(name, address)| (name, address.to_string())));
        })
    }

    /// Where it takes OTLP over HTTP.
    pub fn endpoint(&self) -> String {
        format!("http://127.0.0.1:{}", self.http_port)
    }
}
