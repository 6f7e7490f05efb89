//! The command and the variables of the Kubernetes example, around another program than vLLM.

use kernspan_tests::{Receiver, configuration};

use super::*;

#[test]
fn the_examples_container_exports_spans_and_metrics_with_its_pod() {
    let mut program = Program::new(|| drop(task!(PHASES, "request")));
    let deployment = configuration("examples/kubernetes/server.yaml");
    let container = &deployment["spec"]["template"]["spec"]["containers"][0];
    // The kubelet expands only variables that came earlier. A field's path stands for its value.
    let mut earlier: Vec<(&str, String)> = Vec::new();
    for variable in container["env"].as_array().unwrap() {
        let field = &variable["valueFrom"]["fieldRef"]["fieldPath"];
        let mut value = variable["value"].as_str().or(field.as_str()).unwrap().to_owned();
        for (name, known) in &earlier {
            value = value.replace(&format!("$({name})"), known);
        }
        let name = variable["name"].as_str().unwrap();
        program = program.env(name, &value);
        earlier.push((name, value));
    }
    let words = container["command"].as_array().unwrap().iter().map(|it| it.as_str().unwrap());
    let ["kernspan", "run", ref options @ .., "--"] = Vec::from_iter(words)[..] else { panic!() };

    let receiver = Receiver::start();
    let program = program.env(ENDPOINT, receiver.url());
    program.finish(&mut program.launcher(&[], options), "none").succeeded();
    let trace = receiver.trace();
    let keys = ["service.name", "k8s.pod.name", "k8s.namespace.name", "k8s.node.name"];
    assert_eq!(
        keys.map(|key| trace.one("request").resource[key].as_str().unwrap()),
        ["model", "metadata.name", "metadata.namespace", "spec.nodeName"]
    );
    assert_eq!(metrics::durations(&receiver.metrics()[0], "request").count(), 1);
}
