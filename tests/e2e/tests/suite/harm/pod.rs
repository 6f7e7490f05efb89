//! The resource of a program whose mounts are those that a kubelet makes.

use kernspan::task;
use serde_json::json;

use super::{in_namespaces, launch};
use crate::{OPS, in_session};

#[test]
fn the_pod_is_detected_and_the_users_attributes_win() {
    let program = in_session(|| drop(task!(OPS, "op")));
    let uid = "1b2c3d4e-0000-4000-8000-123456789abc";
    let prepare = format!(
        "mkdir -p pods/{uid}; echo '# Kubernetes-managed hosts file.' >pods/{uid}/etc-hosts
         mount --bind pods/{uid}/etc-hosts /etc/hosts; hostname llm-7d4b9c8f6-x2k9p
         mount -t tmpfs none /var/run; account=/var/run/secrets/kubernetes.io/serviceaccount
         mkdir -p $account; printf models >$account/namespace"
    );
    let Some(pod) = in_namespaces(&["--uts", "--cgroup"], &prepare) else { return };
    let words = Vec::from_iter(pod.iter().map(AsRef::as_ref));
    let alone = program.finish(program.command(&words).env("KERNSPAN_OUTPUT", "a.otlp"), "a.otlp");
    let program = program.env("OTEL_RESOURCE_ATTRIBUTES", "k8s.pod.name=mine");
    for (outcome, name) in [(alone, "llm-7d4b9c8f6-x2k9p"), (launch(&program, &pod), "mine")] {
        let trace = outcome.trace();
        let keys = ["k8s.pod.uid", "k8s.pod.name", "k8s.namespace.name"];
        let found = keys.map(|key| &trace.one("op").resource[key]);
        assert_eq!(json!(found), json!([uid, name, "models"]));
    }
}
