//! A real Tempo: the program that `TEMPO` names, with our `tempo.yaml`.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use prost::Message;
use serde_json::{Value, json};

use crate::Trace;
use crate::server::{Server, configuration, free_ports, http_get, named_by};

/// It runs until it and all its clones are dropped.
#[derive(Clone)]
pub struct Tempo {
    _server: Arc<Server>,
    ports: Ports,
    tenant: Option<String>,
}

#[derive(Clone, Copy)]
struct Ports {
    http: u16,
    otlp_grpc: u16,
    otlp_http: u16,
}

impl Tempo {
    /// Starts one, and waits until it is ready.
    pub fn start() -> Self {
        Self::start_with(json!({}))
    }

    /// The same for one that wants a tenant in `X-Scope-OrgID`.
    pub fn multi_tenant() -> Self {
        Self::start_with(json!({"multitenancy_enabled": true}))
    }

    /// The same with these settings laid over ours.
    pub fn start_with(settings: Value) -> Self {
        let [http, otlp_grpc, otlp_http, grpc, gossip] = free_ports();
        let ports = Ports { http, otlp_grpc, otlp_http };
        let server = Server::start(|folder| {
            let mut ours = configuration("otel-collector/tempo.yaml");
            merge(&mut ours, confined(folder, ports, [grpc, gossip]));
            merge(&mut ours, settings);
            std::fs::write(folder.join("tempo.yaml"), ours.to_string()).unwrap();
            let mut command = named_by("TEMPO");
            command.arg("-config.file=tempo.yaml");
            command
        });
        let ready = format!("http://127.0.0.1:{http}/ready");
        let server = server.when_ready(|| http_get(&ready, &[], &[]));
        Self { _server: Arc::new(server), ports, tenant: None }
    }

    /// The same Tempo, asked as this tenant.
    pub fn as_tenant(&self, tenant: &str) -> Self {
        Self { tenant: Some(tenant.to_owned()), ..self.clone() }
    }

    /// Where it answers queries.
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.ports.http)
    }

    /// Where it takes OTLP over HTTP.
    pub fn endpoint(&self) -> String {
        format!("http://127.0.0.1:{}", self.ports.otlp_http)
    }

    /// Where it takes OTLP over gRPC.
    pub fn grpc_endpoint(&self) -> String {
        format!("grpc://{}", self.grpc_address())
    }

    /// The same as an address.
    pub fn grpc_address(&self) -> SocketAddr {
        ([127, 0, 0, 1], self.ports.otlp_grpc).into()
    }

    /// Its answer for a path, in the media type `accept`.
    pub fn get(&self, path: &str, query: &[(&str, &str)], accept: &str) -> Result<Vec<u8>, String> {
        let tenant = self.tenant.as_deref().map(|tenant| ("X-Scope-OrgID", tenant));
        let headers = Vec::from_iter(tenant.into_iter().chain([("Accept", accept)]));
        http_get(&(self.url() + path), query, &headers)
    }

    /// What it has of a trace, which may be nothing.
    pub fn trace(&self, id: u128) -> Trace {
        /// Tempo's `Trace` has the same fields as OTLP's request.
        #[derive(Message)]
        struct Answer {
            #[prost(message, tag = 1)]
            trace: Option<ExportTraceServiceRequest>,
        }
        let answer = self.get(&format!("/api/v2/traces/{id:032x}"), &[], "application/protobuf");
        Trace::from_requests(Answer::decode(&answer.unwrap()[..]).unwrap().trace)
    }

    /// The `traces` that a TraceQL search finds in these seconds of the Unix epoch.
    /// It leaves out the last 30 s, and refuses a range of which that leaves nothing.
    pub fn search(&self, query: &str, seconds: Range<u64>) -> Vec<Value> {
        self.query("/api/search", query, seconds, ("limit", "200000"), "traces")
    }

    /// The same, as the id of each trace and how many of its spans match.
    pub fn matches(&self, query: &str, seconds: Range<u64>) -> BTreeMap<u128, u64> {
        let entry = |found: Value| {
            let id = u128::from_str_radix(found["traceID"].as_str().unwrap(), 16).unwrap();
            let sets = found["spanSets"].as_array().unwrap().iter();
            (id, sets.map(|set| set["matched"].as_u64().unwrap()).sum())
        };
        self.search(query, seconds).into_iter().map(entry).collect()
    }

    /// The `series` of a TraceQL metrics query.
    pub fn series(&self, query: &str, seconds: Range<u64>) -> Vec<Value> {
        self.query("/api/metrics/query_range", query, seconds, ("step", "10s"), "series")
    }

    fn query(
        &self,
        path: &str,
        query: &str,
        seconds: Range<u64>,
        option: (&str, &str),
        list: &str,
    ) -> Vec<Value> {
        let [start, end] = [seconds.start, seconds.end].map(|it| it.to_string());
        let query = [("q", query), ("start", &start), ("end", &end), option];
        let answer = self.get(path, &query, "application/json").unwrap();
        let mut answer: Value = serde_json::from_slice(&answer).unwrap();
        answer[list].as_array_mut().map(std::mem::take).unwrap_or_default()
    }
}

/// The settings that keep Tempo on loopback and in its folder, and stop it from reporting its use.
fn confined(folder: &Path, ports: Ports, [grpc, gossip]: [u16; 2]) -> Value {
    const HOST: &str = "127.0.0.1";
    let endpoint = |port| json!({"endpoint": format!("{HOST}:{port}")});
    let path = |name| json!({"path": folder.join(name)});
    let ring = json!({"instance_addr": HOST});
    json!({
        "server": {
            "http_listen_address": HOST, "http_listen_port": ports.http,
            "grpc_listen_address": HOST, "grpc_listen_port": grpc,
        },
        "memberlist": {"bind_addr": [HOST], "bind_port": gossip},
        "distributor": {
            "ring": ring,
            "receivers": {"otlp": {"protocols": {
                "grpc": endpoint(ports.otlp_grpc), "http": endpoint(ports.otlp_http),
            }}},
        },
        "live_store": {"wal": path("live"), "shutdown_marker_dir": folder.join("marker")},
        "backend_scheduler": {"local_work_path": folder.join("scheduler")},
        "backend_worker": {"ring": ring},
        "storage": {"trace": {"local": path("blocks"), "wal": path("wal")}},
        "usage_report": {"reporting_enabled": false},
    })
}

fn merge(base: &mut Value, changes: Value) {
    match changes {
        Value::Object(fields) => fields.into_iter().for_each(|(key, it)| merge(&mut base[key], it)),
        value => *base = value,
    }
}
