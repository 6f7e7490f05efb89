//! The container and the Kubernetes pod that this process runs in, as far as its own files tell.
//!
//! The containers of a pod share some mounts with the pod's *sandbox*, a container that only holds
//! their namespaces. The paths of those mounts have the sandbox's id, so only known ones are trusted.

use kernspan_model::keys;
use kernspan_probe::os;

/// What the attributes are made from. A file that cannot be read is empty.
#[derive(Default)]
struct Evidence<'a> {
    cgroups: &'a str,
    mounts: &'a str,
    hosts: &'a str,
    host_name: &'a str,
    namespace: &'a str,
    has_kubernetes_variable: bool,
}

/// The resource attributes that are known. It reads the environment.
pub(crate) fn detect(host_name: &str) -> Vec<(String, String)> {
    let read =
        |path| String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned();
    let evidence = Evidence {
        cgroups: &read("/proc/self/cgroup"),
        mounts: &read("/proc/self/mountinfo"),
        hosts: &read("/etc/hosts"),
        host_name,
        namespace: &read("/var/run/secrets/kubernetes.io/serviceaccount/namespace"),
        has_kubernetes_variable: os::variable("KUBERNETES_SERVICE_HOST").is_some(),
    };
    evidence.attributes().map(|(key, value)| (key.to_owned(), value)).collect()
}

/// For fuzzing: the attributes of a process for which each file, and the host's name, is `text`.
#[cfg(feature = "fuzzing")]
pub fn container_attributes(text: &str) -> Vec<(&'static str, String)> {
    let [cgroups, mounts, hosts, host_name, namespace] = [text; 5];
    let has_kubernetes_variable = false;
    let evidence =
        Evidence { cgroups, mounts, hosts, host_name, namespace, has_kubernetes_variable };
    evidence.attributes().collect()
}

impl<'a> Evidence<'a> {
    fn attributes(&self) -> impl Iterator<Item = (&'static str, String)> + use<> {
        let (mounted_pod, container_name) = self.kubelet_folder().unzip();
        let pod_uid = self.pod_in_cgroups().or_else(|| mounted_pod.map(str::to_owned));
        let is_in_pod = pod_uid.is_some() || self.has_kubernetes_variable;
        let id = self.container_in_cgroups().or_else(|| self.container_in_mounts(is_in_pod));
        let namespace = Some(self.namespace.trim()).filter(|name| !name.is_empty());
        let all = [
            (keys::CONTAINER_ID, id.map(str::to_owned)),
            (keys::K8S_CONTAINER_NAME, container_name.flatten().map(str::to_owned)),
            (keys::K8S_NAMESPACE_NAME, namespace.map(str::to_owned)),
            (keys::K8S_POD_NAME, self.pod_name().map(str::to_owned)),
            (keys::K8S_POD_UID, pod_uid.filter(|uid| is_uuid(uid))),
        ];
        all.into_iter().filter_map(|(key, value)| Some((key, value?)))
    }

    /// The parts of the cgroups' paths, each from its end: containers can nest, as under kind.
    /// In a cgroup namespace, which is the default with cgroup v2, the paths tell nothing.
    fn cgroup_parts(&self) -> impl Iterator<Item = &'a str> {
        let paths = self.cgroups.lines().filter_map(|line| line.splitn(3, ':').nth(2));
        let parts = paths.flat_map(|path| path.rsplit(['/', ':']));
        parts.map(|part| part.trim_end_matches(".scope").trim_end_matches(".slice"))
    }

    fn container_in_cgroups(&self) -> Option<&'a str> {
        const RUNTIMES: [&str; 6] = ["", "docker", "cri-containerd", "nerdctl", "crio", "libpod"];
        // A container that is found only outside the pod is the pod's node.
        let mut parts = self.cgroup_parts().take_while(|part| pod_in(part).is_none());
        parts.find_map(|part| {
            let (runtime, id) = part.rsplit_once('-').unwrap_or(("", part));
            (RUNTIMES.contains(&runtime) && is_container_id(id)).then_some(id)
        })
    }

    fn pod_in_cgroups(&self) -> Option<String> {
        self.cgroup_parts().find_map(pod_in)
    }

    /// The parts of the path of what is mounted at `point`.
    fn mounted_at(&self, point: &str) -> Vec<&'a str> {
        let source = self.mounts.lines().rev().find_map(|line| {
            let mut fields = line.split(' ').skip(3);
            fields.next().filter(|_| fields.next() == Some(point))
        });
        source.unwrap_or_default().split('/').collect()
    }

    /// The pod's folder on the node, and the container's in it.
    fn kubelet_folder(&self) -> Option<(&'a str, Option<&'a str>)> {
        let [log, hosts] = ["/dev/termination-log", "/etc/hosts"].map(|it| self.mounted_at(it));
        match (&log[..], &hosts[..]) {
            ([.., "pods", uid, "containers", name, _], _) => Some((uid, Some(name))),
            (_, [.., "pods", uid, "etc-hosts"]) => Some((uid, None)),
            _ => None,
        }
    }

    /// containerd mounts nothing that has the container's own id.
    fn container_in_mounts(&self, is_in_pod: bool) -> Option<&'a str> {
        let [secrets, environment, name] =
            ["/run/secrets", "/run/.containerenv", "/etc/hostname"].map(|it| self.mounted_at(it));
        let id = match (&secrets[..], &environment[..], &name[..]) {
            // CRI-O or Podman.
            ([.., id, "userdata", "run", "secrets"], ..) => id,
            _ if is_in_pod => return None,
            // Podman.
            (_, [.., id, "userdata", ".containerenv"], _) => id,
            // Docker.
            (.., [.., "containers", id, "hostname"]) => id,
            _ => return None,
        };
        is_container_id(id).then_some(id)
    }

    /// The host's name is the pod's, unless the pod has a `hostname` or is on the node's network.
    /// A name that a Deployment made up is no `hostname`, and the kubelet tells of the network.
    fn pod_name(&self) -> Option<&'a str> {
        let is_random =
            |part: &str| part.chars().all(|it| "bcdfghjklmnpqrstvwxz2456789".contains(it));
        let mut parts = self.host_name.rsplitn(3, '-');
        let (suffix, hash, _deployment) = (parts.next()?, parts.next()?, parts.next()?);
        let is_made_up =
            suffix.len() == 5 && hash.len() >= 6 && is_random(suffix) && is_random(hash);
        let has_own_network = self.hosts.starts_with("# Kubernetes-managed hosts file.\n");
        (is_made_up && has_own_network).then_some(self.host_name)
    }
}

/// The id in `podID`, or in systemd's `kubepods-burstable-podID`, which has `_` for `-`.
fn pod_in(part: &str) -> Option<String> {
    let id = part.rsplit_once("pod")?.1.replace('_', "-");
    // That of a static pod is a hash, and not the uid that the cluster shows.
    (is_uuid(&id) || is_hex(&id, 32)).then_some(id)
}

fn is_container_id(text: &str) -> bool {
    is_hex(text, 64)
}

fn is_uuid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12]) && is_hex(&text.replace('-', ""), 32)
}

fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|it| it.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The attributes on one line. In the files and in that line, a word in capitals stands for an id.
    fn found(evidence: Evidence<'_>) -> String {
        let uid = "1b2c3d4e-0000-4000-8000-123456789abc";
        let ids = [
            ("OWN", "a".repeat(64)),
            ("OTHER", "b".repeat(64)),
            ("HASH", "c".repeat(32)),
            ("U_I_D", uid.replace('-', "_")),
            ("UID", uid.to_owned()),
        ];
        let fill =
            |text: &str| ids.iter().fold(text.to_owned(), |it, (word, id)| it.replace(word, id));
        let mount = |line| format!("7 6 8:1 {} rw,relatime - ext4 /dev/sda1 rw\n", fill(line));
        let mounts = String::from_iter(evidence.mounts.split(", ").map(mount));
        let cgroups = fill(evidence.cgroups);
        let pairs = Evidence { cgroups: &cgroups, mounts: &mounts, ..evidence }.attributes();
        let line = Vec::from_iter(pairs.map(|(key, value)| format!("{key}={value}"))).join(" ");
        ids.iter().fold(line, |line, (word, id)| line.replace(id, word))
    }

    #[test]
    fn cgroups_name_the_innermost_container_and_its_pod() {
        let (container, both) = ("container.id=OWN", "container.id=OWN k8s.pod.uid=UID");
        for (cgroups, expected) in [
            ("9:rdma:/\n4:cpu,cpuacct:/docker/OWN\n0::/system.slice/containerd.service", container),
            ("0::/system.slice/docker-OWN.scope", container),
            ("0::/system.slice/docker-OWN.scope/system.slice/model.service", container),
            ("0::/machine.slice/libpod-OWN.scope/container", container),
            ("3:pids:/kubepods/burstable/podUID/OWN", both),
            ("3:pids:/kubepods/podUID/crio-OWN", both),
            ("0::/kubepods.slice/kubepods-podU_I_D.slice/cri-containerd-OWN.scope", both),
            ("0::/kubepods.slice/kubepods-podU_I_D.slice/crio-OWN.scope/container", both),
            ("3:pids:/system.slice/kubepods-burstable-podU_I_D.slice:cri-containerd:OWN", both),
            ("3:pids:/docker/OTHER/kubelet/kubepods/besteffort/podUID/OWN", both),
            ("3:pids:/docker/OTHER/kubepods/podUID/kata_OTHER", "k8s.pod.uid=UID"),
            ("3:pids:/kubepods/podHASH/OWN", container),
            ("0::/machine.slice/libpod-conmon-OTHER.scope", ""),
            ("0::/user.slice/user-1000.slice/app-tripod.scope", ""),
            ("0::/", ""),
            ("", ""),
        ] {
            assert_eq!(found(Evidence { cgroups, ..Evidence::default() }), expected, "{cgroups}");
        }
    }

    #[test]
    fn in_a_cgroup_namespace_mounts_name_the_container_and_never_the_sandbox() {
        let pod = "/var/lib/kubelet/pods/UID/etc-hosts /etc/hosts, \
                   /pods/UID/containers/server/5f1e0a2b /dev/termination-log";
        let docker = "/var/lib/docker/containers/OWN/hostname /etc/hostname";
        let sandbox = "/overlay-containers/OTHER/userdata/.containerenv /run/.containerenv";
        let secrets = "/overlay-containers/OWN/userdata/run/secrets /run/secrets";
        let only_pod = "k8s.container.name=server k8s.pod.uid=UID";
        for (mounts, expected) in [
            (docker.to_owned(), "container.id=OWN"),
            (sandbox.replace("OTHER", "OWN"), "container.id=OWN"),
            (
                format!("{pod}, /io.containerd.grpc.v1.cri/sandboxes/OTHER/hostname /etc/hostname"),
                only_pod,
            ),
            (format!("{pod}, {}", docker.replace("OWN", "OTHER")), only_pod),
            (format!("{pod}, {sandbox}"), only_pod),
            (format!("{pod}, {sandbox}, {secrets}"), &format!("container.id=OWN {only_pod}")),
            (format!("/pods/UID/etc-hosts /etc/hosts, {sandbox}"), "k8s.pod.uid=UID"),
            (format!("/pods/HASH/etc-hosts /etc/hosts, {sandbox}"), ""),
            // A node sees the mounts of its containers.
            ("/containers/OTHER/hostname /mnt/a, /pods/UID/etc-hosts /mnt/b".to_owned(), ""),
        ] {
            let evidence = Evidence { cgroups: "0::/", mounts: &mounts, ..Evidence::default() };
            assert_eq!(found(evidence), expected, "{mounts}");
        }
        let evidence = Evidence { has_kubernetes_variable: true, ..Evidence::default() };
        assert_eq!(found(Evidence { mounts: docker, ..evidence }), "");
    }

    #[test]
    fn the_hosts_name_is_the_pods_only_where_it_cannot_be_another() {
        let (own, nodes) = (".\n", " (host network).\n");
        for (host_name, network, is_pods) in [
            ("my-llm-7d4b9c8f6-x2k9p", own, true),
            ("workers-7d4b9c8f6-x2k9p", nodes, false),
            // An indexed Job's pods have longer names than their hosts.
            ("train-0", own, false),
            ("my-model-https", own, false),
        ] {
            let hosts = &format!("# Kubernetes-managed hosts file{network}127.0.0.1 localhost\n");
            let name = if is_pods { format!(" k8s.pod.name={host_name}") } else { String::new() };
            let evidence = Evidence { host_name, hosts, namespace: "ml\n", ..Evidence::default() };
            assert_eq!(found(evidence), format!("k8s.namespace.name=ml{name}"));
        }
    }
}
