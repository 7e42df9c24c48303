//! Stand-ins for GitHub and GitLab, written from their API documentation. Their Git side is an [`Origin`].
//!
//! Pages hold two items, so that any list needs paging, and each limit that the real one has is enforced.

use super::git::{Origin, PASSWORD, backend};
use super::http::{Request, Response, Server, respond};
use super::lab::Lab;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use chrono::{DateTime, Utc};
use serde_json::{Value, json};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

const TOKEN: &str = "forge-token-value";
const PAGE: usize = 2;

#[derive(Clone, Copy, PartialEq)]
pub enum Product {
    GitHub,
    GitLab,
}

#[derive(Clone, Default)]
pub struct Pull {
    pub head: String,
    pub branch: String,
    pub text: String,
    pub is_fork: bool,
    pub is_closed: bool,
    pub merged_as: Option<String>,
    pub created_at: String,
    /// Author and body.
    pub comments: Vec<(String, String)>,
    /// The status with which listing its comments fails.
    pub fails_with: Option<u16>,
    /// GitLab's `head_pipeline`.
    pub pipeline: Value,
}

#[derive(Default)]
pub struct Data {
    /// Numbered from 1.
    pub pulls: Vec<Pull>,
    /// Each with its commit under `sha`.
    pub statuses: Vec<Value>,
    /// `METHOD path`.
    pub requests: Vec<String>,
    pub is_limited: bool,
    /// The next comment is stored, but its reply is lost.
    pub loses_reply: bool,
    /// In place of the usual one.
    pub token: Option<String>,
    /// A GitHub App's public key in DER, and for how many seconds each of its tokens lasts.
    pub app: Option<(Vec<u8>, i64)>,
    /// The App's tokens that have not been revoked, and when each expires.
    pub issued: HashMap<String, DateTime<Utc>>,
    /// Pages are as large as asked for, and their ETag depends on their body alone.
    pub has_full_pages: bool,
}

pub struct Forge {
    product: Product,
    pub origin: Origin,
    data: Arc<Mutex<Data>>,
    _server: Server,
}

impl Forge {
    /// Pushes the lab's project, and points its configuration here.
    pub fn of(lab: &Lab, product: Product) -> Self {
        let (origin, data) = (Origin::of(lab), Arc::new(Mutex::new(Data::default())));
        let (shared, repository) = (data.clone(), origin.path.clone());
        let server = Server::start(false, move |request| {
            let mut api = Api { product, data: &mut shared.lock().unwrap(), repository: &repository };
            if request.uri().path().starts_with("/origin.git/") {
                Some(api.answer_git(request))
            } else {
                api.answer(&request)
            }
        });
        let name = if product == Product::GitHub { "github" } else { "gitlab" };
        lab.configure(|config| {
            config["forge"] = json!({"type": name, "url": server.url, "repository": "infra/lab", "token": TOKEN})
        });
        Self { product, origin, data, _server: server }
    }

    pub fn data(&self) -> MutexGuard<'_, Data> {
        self.data.lock().unwrap()
    }

    /// Makes a pull request of the changes in the work tree, and takes them back there.
    pub fn open(&self, is_fork: bool) -> usize {
        let number = self.data().pulls.len() + 1;
        let git = |arguments: &[&str]| self.origin.in_work_tree(arguments);
        git(&["add", "-A"]);
        git(&["commit", "-q", "--allow-empty", "-m", &format!("Proposal {number}")]);
        let head = git(&["rev-parse", "HEAD"]);
        git(&["push", "-q", self.origin.path.to_str().unwrap(), &format!("HEAD:{}", head_ref(self.product, number))]);
        git(&["reset", "-q", "--hard", "HEAD~"]);
        self.data().pulls.push(Pull { head, branch: format!("topic-{number}"), is_fork, ..Pull::default() });
        number
    }

    pub fn merge(&self, number: usize) -> String {
        self.origin.in_work_tree(&["fetch", "-q", self.origin.path.to_str().unwrap(), &head_ref(self.product, number)]);
        self.origin.in_work_tree(&["merge", "-q", "--no-ff", "-m", "Merge", "FETCH_HEAD"]);
        let commit = self.origin.force_push();
        let pull = &mut self.data().pulls[number - 1];
        (pull.is_closed, pull.merged_as) = (true, Some(commit.clone()));
        commit
    }

    /// The daemon's own.
    pub fn comments(&self, number: usize) -> Vec<String> {
        let comments = self.data().pulls[number - 1].comments.clone();
        comments.into_iter().filter(|(author, _)| author == "bot").map(|(_, body)| body).collect()
    }

    /// Oldest first, and in GitHub's words.
    pub fn states(&self, commit: &str) -> Vec<String> {
        let statuses = self.data().statuses.clone();
        let own = statuses.iter().filter(|status| status["sha"] == commit);
        own.map(|status| status["state"].as_str().unwrap().replace("failed", "failure")).collect()
    }

    pub fn head_states(&self, number: usize) -> Vec<String> {
        let head = self.data().pulls[number - 1].head.clone();
        self.states(&head)
    }

    pub fn writes(&self) -> usize {
        self.data().requests.iter().filter(|request| !request.starts_with("GET")).count()
    }
}

fn head_ref(product: Product, number: usize) -> String {
    format!("refs/{}/{number}/head", if product == Product::GitHub { "pull" } else { "merge-requests" })
}

struct Api<'a> {
    product: Product,
    data: &'a mut Data,
    repository: &'a std::path::Path,
}

fn refuse(status: u16, message: &str) -> Response {
    respond(status, json!({"message": message}).to_string())
}

impl Api<'_> {
    fn answer(&mut self, request: &Request) -> Option<Response> {
        use Product::{GitHub, GitLab};
        let (method, path) = (request.method().as_str(), request.uri().path());
        self.data.requests.push(format!("{method} {path}"));
        if let Some(reply) = self.answer_app(request) {
            return Some(reply);
        }
        let token = self.data.token.as_deref().unwrap_or(TOKEN);
        let given =
            request.headers().get("authorization").and_then(|given| given.to_str().ok()?.strip_prefix("Bearer "));
        if given != Some(token) && !given.is_some_and(|given| self.is_issued(given)) {
            return Some(refuse(401, "Bad credentials"));
        } else if self.data.is_limited {
            let mut reply = refuse(if self.product == GitHub { 403 } else { 429 }, "Slow down");
            reply.headers_mut().insert("retry-after", 3600.into());
            return Some(reply);
        }
        let (root, repository) = if self.product == GitHub {
            ("/api/v3/", "repos/infra/lab/")
        } else {
            ("/api/v4/", "projects/infra%2Flab/")
        };
        let below = path.strip_prefix(root).unwrap_or_default();
        if below == "user" && self.data.app.is_some() {
            return Some(refuse(403, "Resource not accessible by integration"));
        } else if below == "user" {
            return Some(respond(200, self.user("bot").to_string()));
        }
        let steps: Vec<&str> = below.strip_prefix(repository).unwrap_or_default().split('/').collect();
        let body: Value = serde_json::from_slice(request.body()).unwrap_or_default();
        let query = request.uri().query().unwrap_or_default();
        let index = |number: &str| number.parse::<usize>().unwrap() - 1;
        let listed = match (self.product, method, &steps[..]) {
            (GitHub, "GET", ["pulls"]) | (GitLab, "GET", ["merge_requests"]) => {
                self.pulls(|pull| !pull.is_closed || query.contains("state=all"))
            }
            (GitHub, "GET", ["commits", commit, "pulls"])
            | (GitLab, "GET", ["repository", "commits", commit, "merge_requests"]) => {
                self.pulls(|pull| pull.merged_as.as_deref() == Some(commit))
            }
            (GitHub, "GET", ["issues", number, "comments"]) | (GitLab, "GET", ["merge_requests", number, "notes"]) => {
                if let Some(status) = self.data.pulls[index(number)].fails_with {
                    return Some(refuse(status, "Something went wrong"));
                }
                self.comments(index(number))
            }
            (GitHub, "GET", ["commits", commit, "statuses"])
            | (GitLab, "GET", ["repository", "commits", commit, "statuses"]) => {
                self.data.statuses.iter().rev().filter(|status| status["sha"] == *commit).cloned().collect()
            }
            (GitHub, "POST", ["issues", number, "comments"])
            | (GitLab, "POST", ["merge_requests", number, "notes"]) => {
                return self.write_comment(index(number), None, &body);
            }
            (GitHub, "PATCH", ["issues", "comments", id]) | (GitLab, "PUT", ["merge_requests", _, "notes", id]) => {
                let id: usize = id.parse().unwrap();
                return self.write_comment(id / 1000, Some(id % 1000), &body);
            }
            (GitHub, "GET", ["git", "matching-refs", prefix @ ..]) => return Some(self.refs(&prefix.join("/"))),
            (GitLab, "GET", ["merge_requests", number]) => {
                let pipeline = &self.data.pulls[index(number)].pipeline;
                return Some(respond(200, json!({"target_project_id": 7, "head_pipeline": pipeline}).to_string()));
            }
            (_, "POST", ["statuses", commit]) => return Some(self.write_status(commit, body)),
            (GitHub, "POST", ["pulls"]) => return Some(self.open(&body["head"], &body["body"])),
            (GitLab, "POST", ["merge_requests"]) => {
                return Some(self.open(&body["source_branch"], &body["description"]));
            }
            (GitHub, "PATCH", ["pulls", number]) | (GitLab, "PUT", ["merge_requests", number]) => {
                self.data.pulls[index(number)].is_closed = body["state"] == "closed" || body["state_event"] == "close";
                return Some(respond(200, "{}"));
            }
            _ => return Some(refuse(404, "Not Found")),
        };
        Some(page(request, listed, self.data.has_full_pages))
    }

    fn is_issued(&self, token: &str) -> bool {
        self.data.issued.get(token).is_some_and(|expiry| Utc::now() < *expiry)
    }

    /// Git over HTTP takes an App's token as the password of `x-access-token`.
    fn answer_git(&self, mut request: Request) -> Response {
        let given = request.headers_mut().remove("authorization");
        let login = given.and_then(|given| STANDARD.decode(given.to_str().ok()?.strip_prefix("Basic ")?).ok());
        let login = String::from_utf8(login.unwrap_or_default()).unwrap();
        if login.strip_prefix("x-access-token:").is_some_and(|token| self.is_issued(token)) {
            let for_backend = format!("Basic {}", STANDARD.encode(format!("bot:{PASSWORD}")));
            request.headers_mut().insert("authorization", for_backend.parse().unwrap());
        }
        backend(self.repository.parent().unwrap(), &request)
    }

    /// The three requests that take an App's JWT.
    fn answer_app(&mut self, request: &Request) -> Option<Response> {
        use ring::signature::{RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey};
        let ((key, seconds), now) = (self.data.app.clone()?, Utc::now());
        let token = format!("ghs_{}", self.data.requests.len());
        let expiry = now + chrono::TimeDelta::seconds(seconds);
        let (status, reply) = match (request.method().as_str(), request.uri().path().strip_prefix("/api/v3/")?) {
            ("GET", "app") => (200, json!({"slug": "bot"})),
            ("GET", "repos/infra/lab/installation") => (200, json!({"id": 42})),
            ("POST", "app/installations/42/access_tokens") => (201, json!({"token": token, "expires_at": expiry})),
            _ => return None,
        };
        let decode = |part: &str| URL_SAFE_NO_PAD.decode(part).unwrap();
        let (signed, signature) = request.headers()["authorization"].to_str().unwrap()[7..].rsplit_once('.')?;
        let claims: Value = serde_json::from_slice(&decode(signed.split_once('.')?.1)).unwrap();
        let key = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, key);
        let is_timely = (1..=600).contains(&(claims["exp"].as_i64()? - now.timestamp()));
        if key.verify(signed.as_bytes(), &decode(signature)).is_err() || claims["iss"] != "1234" || !is_timely {
            return Some(refuse(401, "A JSON web token could not be decoded"));
        }
        if reply["token"].is_string() {
            self.data.issued.insert(token, expiry);
        }
        Some(respond(status, reply.to_string()))
    }

    fn refs(&self, prefix: &str) -> Response {
        let arguments = ["for-each-ref", "--format=%(refname) %(objectname)", &format!("refs/{prefix}*")];
        let listed = super::process::succeed(super::git::git(self.repository).args(arguments));
        let pairs = listed.lines().filter_map(|line| line.split_once(' '));
        respond(
            200,
            pairs.map(|(name, sha)| json!({"ref": name, "object": {"sha": sha}})).collect::<Value>().to_string(),
        )
    }

    fn user(&self, name: &str) -> Value {
        let name = if name == "bot" && self.data.app.is_some() { "bot[bot]" } else { name };
        json!({if self.product == Product::GitHub { "login" } else { "username" }: name})
    }

    fn pulls(&self, is_wanted: impl Fn(&Pull) -> bool) -> Vec<Value> {
        let show = |(index, pull): (usize, &Pull)| {
            let (source, merged) = (if pull.is_fork { 8 } else { 7 }, pull.merged_as.is_some());
            match self.product {
                Product::GitHub => json!({
                    "number": index + 1, "created_at": pull.created_at, "merged_at": merged.then_some("2026-01-01T00:00:00Z"),
                    "head": {"sha": pull.head, "ref": pull.branch, "label": format!("infra:{}", pull.branch), "repo": {"id": source}},
                    "base": {"ref": "main", "repo": {"id": 7}},
                }),
                Product::GitLab => json!({
                    "id": 900 + index, "iid": index + 1, "created_at": pull.created_at, "state": if merged { "merged" } else { "opened" },
                    "sha": pull.head, "source_branch": pull.branch, "target_branch": "main",
                    "source_project_id": source, "target_project_id": 7,
                }),
            }
        };
        self.data.pulls.iter().enumerate().rev().filter(|(_, pull)| is_wanted(pull)).map(show).collect()
    }

    fn open(&mut self, branch: &Value, text: &Value) -> Response {
        let [branch, text] = [branch, text].map(|value| value.as_str().unwrap().to_owned());
        let git = |arguments: &[&str]| super::process::succeed(super::git::git(self.repository).args(arguments));
        let head = git(&["rev-parse", &branch]).trim().to_owned();
        git(&["update-ref", &head_ref(self.product, self.data.pulls.len() + 1), &head]);
        self.data.pulls.push(Pull { head, branch, text, created_at: Utc::now().to_rfc3339(), ..Pull::default() });
        respond(201, "{}")
    }

    fn comments(&self, pull: usize) -> Vec<Value> {
        let key = if self.product == Product::GitHub { "user" } else { "author" };
        let show = |(index, (author, body)): (usize, &(String, String))| json!({"id": pull * 1000 + index, key: self.user(author), "body": body});
        self.data.pulls[pull].comments.iter().enumerate().map(show).collect()
    }

    fn write_comment(&mut self, pull: usize, existing: Option<usize>, body: &Value) -> Option<Response> {
        let (text, pull) = (body["body"].as_str().unwrap().to_owned(), &mut self.data.pulls[pull]);
        if text.chars().count() > 65_536 {
            return Some(refuse(422, "Body is too long"));
        }
        // A quick action.
        pull.is_closed |= self.product == Product::GitLab && text.lines().any(|line| line.starts_with("/close"));
        match existing.map(|index| &mut pull.comments[index]) {
            Some((author, _)) if author != "bot" => return Some(refuse(403, "Forbidden")),
            Some((_, old)) => *old = text,
            None => pull.comments.push(("bot".into(), text)),
        }
        (!std::mem::take(&mut self.data.loses_reply)).then(|| respond(201, "{}"))
    }

    fn write_status(&mut self, commit: &str, mut status: Value) -> Response {
        let is_github = self.product == Product::GitHub;
        let states = ["pending", "success", if is_github { "failure" } else { "failed" }];
        let last = self.data.statuses.iter().rfind(|known| known["sha"] == commit && known["name"] == status["name"]);
        if !states.iter().any(|state| status["state"] == *state)
            || status["description"].as_str().unwrap().chars().count() > 140
        {
            return refuse(422, "Validation Failed");
        } else if !is_github && status["ref"].is_null() {
            return refuse(404, "References for commit Not Found");
        } else if !is_github && status["state"] == "pending" && last.is_some_and(|last| last["state"] == "pending") {
            return refuse(400, "Cannot transition status");
        }
        (status["sha"], status["id"]) = (commit.into(), self.data.statuses.len().into());
        self.data.statuses.push(status);
        respond(201, "{}")
    }
}

fn page(request: &Request, all: Vec<Value>, is_full_size: bool) -> Response {
    let query = request.uri().query().unwrap_or_default();
    let parameter = |name: &str| query.split('&').find_map(|pair| pair.strip_prefix(name)?.parse::<usize>().ok());
    let (number, size) =
        (parameter("page=").unwrap_or(1), parameter("per_page=").filter(|_| is_full_size).unwrap_or(PAGE));
    let body = json!(all.iter().skip((number - 1) * size).take(size).collect::<Vec<_>>()).to_string();
    let tagged = format!("{body}{}", if is_full_size { 0 } else { all.len() });
    let tag = format!("\"{}\"", hex::encode(<sha2::Sha256 as sha2::Digest>::digest(tagged)));
    let is_known = request.headers().get("if-none-match").is_some_and(|known| *known == tag);
    let mut reply = if is_known { respond(304, "") } else { respond(200, body) };
    reply.headers_mut().insert("etag", tag.parse().unwrap());
    if all.len() > number * size {
        let link = format!("<{}?page={}>; rel=\"next\"", request.uri().path(), number + 1);
        reply.headers_mut().insert("link", link.parse().unwrap());
    }
    reply
}
