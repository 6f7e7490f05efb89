//! A real Prometheus: the program that `PROMETHEUS` names, set up as `compose.yaml` does it.

use std::net::SocketAddr;

use serde_json::{Value, json};

use crate::Tempo;
use crate::server::{Server, configuration, free_ports, http_get, named_by};

/// It runs until it is dropped.
pub struct Prometheus {
    _server: Server,
    /// Where it answers, and takes OTLP.
    pub address: SocketAddr,
}

impl Prometheus {
    /// Starts one that scrapes this Tempo, and waits until it is ready.
    pub fn start(tempo: &Tempo) -> Self {
        let address = SocketAddr::from(([127, 0, 0, 1], free_ports::<1>()[0]));
        let server = Server::start(|folder| {
            let mut ours = configuration("otel-collector/prometheus.yaml");
            let target = tempo.url().replace("http://", "");
            ours["scrape_configs"][0]["static_configs"] = json!([{"targets": [target]}]);
            std::fs::write(folder.join("prometheus.yaml"), ours.to_string()).unwrap();
            let compose = configuration("otel-collector/compose.yaml");
            let flags = compose["services"]["prometheus"]["command"].as_array().unwrap();
            let mut command = named_by("PROMETHEUS");
            command.args(flags.iter().map(|flag| flag.as_str().unwrap().replace("/etc/", "")));
            command.arg("--storage.tsdb.path=data").arg(format!("--web.listen-address={address}"));
            command
        });
        let ready = format!("http://{address}/-/ready");
        Self { _server: server.when_ready(|| http_get(&ready, &[], &[])), address }
    }

    /// The `data` that it answers for a path under `/api/v1/`.
    pub fn get(&self, path: &str, query: &[(&str, &str)]) -> Value {
        let answer = http_get(&format!("http://{}/api/v1/{path}", self.address), query, &[]);
        serde_json::from_slice::<Value>(&answer.unwrap()).unwrap()["data"].take()
    }
}
