//! A real kube-apiserver on loopback, with no kubelet and no controllers: the test plays those.

use super::etcd::Etcd;
use super::process::{Background, free_port, succeed};
use super::{eventually, http};
use serde_json::{Value, json};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

pub struct Kubernetes {
    url: String,
    server: Option<Background>,
    _etcd: Etcd,
}

impl Kubernetes {
    /// Writes `kubeconfig` in the folder, for a user with only the rights in `docs/upgrade-a-cluster.md`.
    pub fn start(folder: &Path) -> Self {
        let etcd = Etcd::start();
        succeed(Command::new("openssl").current_dir(folder).args(["genrsa", "-out", "sa.key", "2048"]));
        std::fs::write(folder.join("tokens.csv"), "admin,admin,1,system:masters\nrollout,trueup,2\n").unwrap();
        let program = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("kubernetes/bin/kube-apiserver");
        let (url, server) = eventually("kube-apiserver to get a port", || {
            let port = free_port();
            let mut command = Command::new(&program);
            command
                .current_dir(folder)
                .arg(format!("--etcd-servers={}", etcd.urls[0]))
                .arg(format!("--secure-port={port}"));
            command.args(["--cert-dir=certs", "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"]);
            command.args([
                "--endpoint-reconciler-type=none",
                "--token-auth-file=tokens.csv",
                "--authorization-mode=RBAC",
            ]);
            command.args(["--service-account-key-file=sa.key", "--service-account-signing-key-file=sa.key"]);
            command.args(["--service-account-issuer=https://lab.test", "--service-cluster-ip-range=203.0.113.0/24"]);
            command.arg("--disable-admission-plugins=ServiceAccount");
            let mut server = Background::start(&mut command, &folder.join("kube-apiserver.log"));
            super::until("kube-apiserver", || server.has_ended() || TcpStream::connect(("127.0.0.1", port)).is_ok());
            (!server.has_ended()).then(|| (format!("https://127.0.0.1:{port}"), server))
        });
        let cluster = Self { url, server: Some(server), _etcd: etcd };
        super::until("the API to be ready", || cluster.send("GET", "/readyz", Value::Null).0 == 200);
        super::until("its first namespace", || cluster.send("GET", "/api/v1/namespaces/default", Value::Null).0 == 200);
        cluster.grant_documented_rights();
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": {"server": cluster.url, "certificate-authority": "certs/apiserver.crt"}}],
            "users": [{"name": "trueup", "user": {"token": "rollout"}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "trueup"}}],
        });
        std::fs::write(folder.join("kubeconfig"), config.to_string()).unwrap();
        cluster
    }

    fn grant_documented_rights(&self) {
        let page =
            std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/upgrade-a-cluster.md")).unwrap();
        let role = page
            .split("```yaml")
            .filter_map(|rest| rest.split("```").next())
            .find(|block| block.contains("ClusterRole"));
        let rbac = "/apis/rbac.authorization.k8s.io/v1";
        self.call("POST", &format!("{rbac}/clusterroles"), serde_yaml::from_str(role.unwrap()).unwrap());
        let binding = json!({
            "metadata": {"name": "trueup"},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "trueup"},
            "subjects": [{"kind": "User", "name": "trueup"}],
        });
        self.call("POST", &format!("{rbac}/clusterrolebindings"), binding);
    }

    pub fn stop(&mut self) {
        self.server = None;
    }

    pub fn send(&self, method: &str, path: &str, body: Value) -> (u16, Value) {
        let content = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let request = hyper::Request::builder().method(method).uri(format!("{}{path}", self.url));
        let request = request.header("Authorization", "Bearer admin").header("Content-Type", content);
        let reply =
            http::send(request.body(if body.is_null() { Vec::new() } else { body.to_string().into() }).unwrap());
        (reply.status().as_u16(), serde_json::from_slice(reply.body()).unwrap_or_default())
    }

    #[track_caller]
    pub fn call(&self, method: &str, path: &str, body: Value) -> Value {
        let (status, reply) = self.send(method, path, body);
        assert!(status < 300, "{method} {path}: {reply}");
        reply
    }

    pub fn add_node(&self, name: &str) {
        self.call("POST", "/api/v1/nodes", json!({"metadata": {"name": name}}));
        self.report(name, true, chrono::Utc::now() - chrono::TimeDelta::minutes(1));
    }

    /// As its kubelet would.
    pub fn report(&self, name: &str, is_ready: bool, at: chrono::DateTime<chrono::Utc>) {
        let (status, at) = (if is_ready { "True" } else { "False" }, at.format("%FT%TZ").to_string());
        let conditions = json!([{"type": "Ready", "status": status, "lastHeartbeatTime": at}]);
        self.call("PATCH", &format!("/api/v1/nodes/{name}/status"), json!({"status": {"conditions": conditions}}));
    }

    /// `None` if there is no such Node.
    pub fn is_cordoned(&self, name: &str) -> Option<bool> {
        let (status, node) = self.send("GET", &format!("/api/v1/nodes/{name}"), Value::Null);
        (status == 200).then(|| node["spec"]["unschedulable"] == true)
    }

    pub fn annotations(&self, name: &str) -> Value {
        self.send("GET", &format!("/api/v1/nodes/{name}"), Value::Null).1["metadata"]["annotations"].take()
    }

    /// A running pod.
    pub fn add_pod(&self, node: &str, metadata: Value) {
        self.add_pod_with_volumes(node, metadata, json!([]));
    }

    pub fn add_pod_with_volumes(&self, node: &str, metadata: Value, volumes: Value) {
        let containers = json!([{"name": "c", "image": "c"}]);
        let spec =
            json!({"nodeName": node, "terminationGracePeriodSeconds": 0, "containers": containers, "volumes": volumes});
        self.call("POST", "/api/v1/namespaces/default/pods", json!({"metadata": metadata, "spec": spec}));
        let path = format!("/api/v1/namespaces/default/pods/{}/status", metadata["name"].as_str().unwrap());
        self.call(
            "PATCH",
            &path,
            json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}),
        );
    }

    pub fn pods(&self) -> Vec<String> {
        let list = self.call("GET", "/api/v1/pods", Value::Null);
        list["items"]
            .as_array()
            .unwrap()
            .iter()
            .map(|pod| pod["metadata"]["name"].as_str().unwrap().to_owned())
            .collect()
    }

    /// Makes or updates a budget for the pods labelled `app: db`, as the controller would count it.
    pub fn allow_disruptions(&self, allowed: u32) {
        let budgets = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";
        let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "db"}}});
        self.send("POST", budgets, json!({"metadata": {"name": "db"}, "spec": spec}));
        let status = json!({
            "observedGeneration": 1, "disruptionsAllowed": allowed, "currentHealthy": 1 + allowed, "desiredHealthy": 1, "expectedPods": 2,
        });
        self.call("PATCH", &format!("{budgets}/db/status"), json!({"status": status}));
    }
}
