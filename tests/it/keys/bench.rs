//! The servers that a case needs, and the forms in which a text can be given.

use super::table::{Case, Need};
use crate::support::action::Action;
use crate::support::dns::Backend;
use crate::support::http::{Server, respond};
use crate::support::lab::Lab;
use crate::support::sshd::Sshd;
use age::pq::Identity;
use age::secrecy::ExposeSecret;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256, Sha512};
use std::net::TcpListener;
use std::process::Command;
use std::sync::{Arc, Mutex};

/// Marks a value that is tried in every [`Form`].
pub const TEXT: &str = "text:";
/// The same, for a key that must refuse the secret forms.
pub const PUBLIC_TEXT: &str = "public:";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Literal,
    File,
    Template,
    Secret,
    Age,
}

pub struct Bench {
    pub lab: Lab,
    pub second: Option<Lab>,
    pub identities: [Identity; 2],
    pub variables: Map<String, Value>,
    visits: Arc<Mutex<Vec<String>>>,
    listeners: Vec<(String, TcpListener)>,
    _servers: (Vec<Server>, Vec<Sshd>),
}

fn image(number: usize) -> Vec<u8> {
    vec![b'x'; number << 20]
}

fn start_lab(case: &Case) -> Lab {
    let needs = |need| case.needs.contains(&need);
    let backend = if needs(Need::Powerdns) { Backend::SQLITE } else { Backend::Simulated };
    let lab = Lab::start(backend, if needs(Need::Standalone) { &["--standalone"] } else { &[] });
    lab.cause("settings", json!({"stepMillis": 5, "bridges": ["vmbr0", "vmbr1", "vmbr2"]}));
    if needs(Need::Libvirt) { lab.with_libvirt(&[]) } else { lab }
}

/// Notes each request. It serves `/1.raw` and `/2.raw`, answers `/503` with that status, and knows no Kubernetes Node.
/// Below `/pod` it is a Kubernetes whose every Node is Ready, and has one pod with no controller until that is evicted.
fn start_server(name: String, visits: Arc<Mutex<Vec<String>>>) -> Server {
    Server::start(name.starts_with("tls"), move |request| {
        let mut visits = visits.lock().unwrap();
        let is_evicted = visits.last().is_some_and(|visit| visit.contains("/eviction"));
        visits.push(format!("{name} {} {}", request.method(), request.uri()));
        let ready = json!({"type": "Ready", "status": "True"});
        let pods = if is_evicted { json!([]) } else { json!([{"metadata": {"name": "bare", "namespace": "default"}}]) };
        Some(match request.uri().path() {
            "/pod/api/v1/pods" => respond(200, json!({"metadata": {}, "items": pods}).to_string()),
            path if path.ends_with("/eviction") => respond(201, json!({"status": "Success"}).to_string()),
            path if path.starts_with("/pod/") => {
                respond(200, json!({"metadata": {"name": "node"}, "status": {"conditions": [ready]}}).to_string())
            }
            "/1.raw" => respond(200, image(1)),
            "/2.raw" => respond(200, image(2)),
            "/503" => respond(503, ""),
            path => respond(if path.starts_with("/api") { 404 } else { 200 }, ""),
        })
    })
}

impl Bench {
    pub fn start(case: &Case) -> Self {
        let (lab, second) = (start_lab(case), case.needs.contains(&Need::Second).then(|| start_lab(case)));
        let sshds = if case.needs.contains(&Need::Ssh) { crate::pve::ssh::over_ssh(&lab) } else { Vec::new() };
        let identities = [Identity::generate(), Identity::generate()];
        let (mut variables, mut servers, mut listeners) = (Map::new(), Vec::new(), Vec::new());
        let visits: Arc<Mutex<Vec<String>>> = Arc::default();
        std::fs::create_dir_all(lab.root.path().join("images")).unwrap();
        for (number, identity) in (1..).zip(&identities) {
            let mut define = |name: &str, value: Value| variables.insert(format!("{name}{number}"), value);
            for name in ["web", "tls"] {
                let server = start_server(format!("{name}{number}"), visits.clone());
                define(name, server.url.rsplit(':').next().unwrap().parse::<u16>().unwrap().into());
                servers.push(server);
            }
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            listener.set_nonblocking(true).unwrap();
            define("tcp", listener.local_addr().unwrap().port().into());
            listeners.push((format!("tcp{number}"), listener));
            let file = lab.root.path().join(format!("images/{number}.raw"));
            std::fs::write(&file, image(number)).unwrap();
            define("image", json!(file));
            // Its name does not say that it is compressed.
            let packed = lab.root.path().join(format!("images/packed-{number}.raw"));
            let bytes = Command::new(["gzip", "xz"][number - 1]).arg("-c").arg(&file).output().unwrap().stdout;
            define("packedSum", hex::encode(Sha256::digest(&bytes)).into());
            std::fs::write(&packed, bytes).unwrap();
            define("packed", json!(packed));
            define("sha256-", hex::encode(Sha256::digest(image(number))).into());
            define("sha512-", hex::encode(Sha512::digest(image(number))).into());
            define("recipient", identity.to_public().to_string().into());
        }
        variables.insert("sshKey".into(), crate::pve::KEY.into());
        lab.configure(|config| {
            config["ageKeys"] = identities[0].to_string().expose_secret().into();
            let Some(second) = &second else { return };
            second.configure(|other| {
                for (name, provider) in other["providers"].as_object().unwrap() {
                    config["providers"][name]["default"] = true.into();
                    config["providers"][format!("{name}-b")] = provider.clone();
                }
            });
        });
        Self { lab, second, identities, variables, visits, listeners, _servers: (servers, sshds) }
    }

    pub fn prepare(&self, actions: &[Action]) {
        for lab in [&self.lab].into_iter().chain(&self.second) {
            actions.iter().for_each(|action| action.perform(lab));
        }
    }

    /// Who has called the bench's own servers since this was last asked.
    pub fn take_visits(&self) -> Vec<String> {
        let mut visits = std::mem::take(&mut *self.visits.lock().unwrap());
        for (name, listener) in &self.listeners {
            visits.extend(listener.incoming().map_while(Result::ok).map(|_| name.clone()));
        }
        visits
    }

    /// The value, with each marked text in this form. `public` is the form for those that cannot be secret.
    pub fn spell(&self, value: &Value, form: Form, public: Form) -> Value {
        let marked = value.as_str().and_then(|text| {
            text.strip_prefix(TEXT)
                .map(|text| (text, form))
                .or(text.strip_prefix(PUBLIC_TEXT).map(|text| (text, public)))
        });
        let Some((text, form)) = marked else {
            let each = |items: &Vec<Value>| items.iter().map(|item| self.spell(item, form, public)).collect();
            return value.as_array().map_or_else(|| value.clone(), each);
        };
        let name = format!("text-{}", hex::encode(&Sha256::digest(text)[..4]));
        match form {
            Form::Literal => text.into(),
            Form::File => {
                self.lab.write(&name, text);
                json!({"file": name})
            }
            Form::Template => {
                self.lab.write(&format!("{name}.j2"), format!("{{{{ {} }}}}", json!(text)));
                json!({"template": format!("{name}.j2")})
            }
            Form::Secret => {
                self.lab.configure(|config| config["secrets"][&name] = text.into());
                json!({"secret": name})
            }
            Form::Age => {
                json!({"age": age::encrypt_and_armor(&self.identities[0].to_public(), text.as_bytes()).unwrap()})
            }
        }
    }
}
