//! How each forge spells the same few requests and replies. Nothing here does any I/O.

use super::{Check, CheckPlace, Pipeline, Proposal, PullRequest};
use crate::config::Product;
use crate::git::forge::CheckState;
use crate::net::http::Endpoint;
use git2::Oid;
use reqwest::Method;
use serde_json::{Value, json};

const QUEUE: &str = "gh-readonly-queue";

pub struct Call {
    pub method: Method,
    pub path: Vec<String>,
    pub query: Option<(&'static str, &'static str)>,
    pub body: Option<Value>,
}

impl Call {
    fn with(self, method: Method, body: Value) -> Self {
        Self { method, body: Some(body), ..self }
    }
}

pub struct Comment<'a> {
    pub id: u64,
    pub author: &'a str,
    pub body: &'a str,
}

#[derive(Clone)]
pub struct Dialect {
    product: Product,
    repository: String,
}

impl Dialect {
    pub fn new(product: Product, repository: String) -> Self {
        Self { product, repository }
    }

    /// Gitea's API is modelled on GitHub's, so most choices are between those two and GitLab.
    fn either<T>(&self, usual: T, gitlab: T) -> T {
        if self.product == Product::GitLab { gitlab } else { usual }
    }

    /// The API's server, and its root there.
    pub fn api(&self, site: &Endpoint) -> (String, &'static str) {
        match (self.product, site.to_string()) {
            (Product::GitHub, site) if site == "https://github.com" => ("https://api.github.com".into(), ""),
            (Product::GitHub, site) if site.contains("://api.") => (site, ""),
            (Product::GitHub, site) => (site, "/api/v3"),
            (Product::GitLab, site) => (site, "/api/v4"),
            (Product::Gitea | Product::Forgejo, site) => (site, "/api/v1"),
        }
    }

    /// The parameter that asks for the largest page.
    pub fn page_size(&self) -> (&'static str, &'static str) {
        match self.product {
            Product::Gitea | Product::Forgejo => ("limit", "50"),
            Product::GitHub | Product::GitLab => ("per_page", "100"),
        }
    }

    pub fn head_ref(&self, pull: &PullRequest) -> String {
        if pull.is_queued {
            return format!("refs/heads/{}", pull.branch);
        }
        format!("refs/{}/{}/head", self.either("pull", "merge-requests"), pull.number)
    }

    fn get(&self, below: &str) -> Call {
        let repository = self.repository.as_str();
        // GitLab takes the whole path as one segment.
        let top =
            self.either(std::iter::once("repos").chain(repository.split('/')).collect(), vec!["projects", repository]);
        let path = top.into_iter().chain(below.split('/')).map(String::from).collect();
        Call { method: Method::GET, path, query: None, body: None }
    }

    fn pulls(&self) -> &'static str {
        self.either("pulls", "merge_requests")
    }

    pub fn user(&self) -> Call {
        Call { path: vec!["user".into()], ..self.get("") }
    }

    pub fn read_user<'a>(&self, json: &'a Value) -> Option<&'a str> {
        json[self.either("login", "username")].as_str()
    }

    pub fn app(&self) -> Call {
        Call { path: vec!["app".into()], ..self.get("") }
    }

    pub fn installation(&self) -> Call {
        self.get("installation")
    }

    /// For this repository alone.
    pub fn issue_token(&self, installation: u64) -> Call {
        let path = ["app", "installations", &installation.to_string(), "access_tokens"].map(String::from).into();
        Call { path, ..self.get("") }.with(Method::POST, json!({"repositories": [self.repository.rsplit('/').next()]}))
    }

    /// GitHub keeps each entry of a merge queue as a branch, which has the entries before it merged in.
    pub fn merge_queue(&self, base: &str) -> Option<Call> {
        (self.product == Product::GitHub).then(|| self.get(&format!("git/matching-refs/heads/{QUEUE}/{base}/pr-")))
    }

    pub fn read_queued(&self, json: &Value, base: &str) -> Option<PullRequest> {
        let branch = json["ref"].as_str()?.strip_prefix("refs/heads/")?;
        let (number, _base_commit) = branch.strip_prefix(&format!("{QUEUE}/{base}/pr-"))?.split_once('-')?;
        Some(PullRequest {
            number: number.parse().ok()?,
            head: json["object"]["sha"].as_str()?.parse().ok()?,
            branch: branch.to_owned(),
            base: base.to_owned(),
            is_fork: false,
            is_merged: false,
            is_queued: true,
            created_at: None,
        })
    }

    /// Only GitLab has pipelines, and only the reply about a single merge request names one.
    pub fn pull_with_pipeline(&self, number: u64) -> Option<Call> {
        self.either(None, Some(self.get(&format!("merge_requests/{number}"))))
    }

    /// That which decides whether it may be merged, unless it runs in a fork, or was only made to hold a status.
    pub fn read_pipeline(&self, json: &Value, pull: &PullRequest) -> Option<Pipeline> {
        let found = &json["head_pipeline"];
        if found["project_id"] != json["target_project_id"] || found["source"] == "external" {
            return None;
        }
        let (commit, branch) = (found["sha"].as_str()?.parse().ok()?, found["ref"].as_str()?.to_owned());
        // One for the merged result, or on a merge train, runs on a commit that GitLab has made.
        let is_on_merge = branch.starts_with("refs/merge-requests/") && !branch.ends_with("/head");
        (commit == pull.head || is_on_merge).then_some(Pipeline { id: found["id"].as_u64()?, commit, branch })
    }

    pub fn open_pulls(&self) -> Call {
        Call { query: Some(("state", self.either("open", "opened"))), ..self.get(self.pulls()) }
    }

    pub fn recent_pulls(&self) -> Call {
        Call { query: Some(("state", "all")), ..self.get(self.pulls()) }
    }

    pub fn pulls_of(&self, commit: Oid) -> Call {
        self.get(&match self.product {
            Product::Gitea | Product::Forgejo => format!("commits/{commit}/pull"),
            Product::GitHub => format!("commits/{commit}/pulls"),
            Product::GitLab => format!("repository/commits/{commit}/merge_requests"),
        })
    }

    pub fn read_pull(&self, json: &Value) -> Option<PullRequest> {
        let at = |usual, gitlab| json.pointer(self.either(usual, gitlab)).unwrap_or(&Value::Null);
        // Once a branch is deleted, Gitea keeps its name only as the label.
        let branch = if self.product == Product::GitHub { "/head/ref" } else { "/head/label" };
        let source = at("/head/repo/id", "/source_project_id");
        // Gitea lets a reader push a pull request into the repository itself, where it has no branch.
        let has_no_branch =
            json.pointer("/head/ref").and_then(Value::as_str).is_some_and(|name| name.starts_with("refs/"));
        Some(PullRequest {
            number: at("/number", "/iid").as_u64()?,
            head: at("/head/sha", "/sha").as_str()?.parse().ok()?,
            branch: at(branch, "/source_branch").as_str().unwrap_or_default().to_owned(),
            base: at("/base/ref", "/target_branch").as_str()?.to_owned(),
            is_fork: source.is_null() || source != at("/base/repo/id", "/target_project_id") || has_no_branch,
            is_merged: json["merged_at"].is_string() || json["state"] == "merged",
            is_queued: false,
            created_at: json["created_at"].as_str().and_then(|time| time.parse().ok()),
        })
    }

    pub fn propose(&self, Proposal { branch, base, title, body }: &Proposal) -> Call {
        let body = self.either(
            json!({"head": branch, "base": base, "title": title, "body": body}),
            json!({"source_branch": branch, "target_branch": base, "title": title, "description": body}),
        );
        self.get(self.pulls()).with(Method::POST, body)
    }

    pub fn close(&self, number: u64) -> Call {
        let body = self.either(json!({"state": "closed"}), json!({"state_event": "close"}));
        self.get(&format!("{}/{number}", self.pulls())).with(self.either(Method::PATCH, Method::PUT), body)
    }

    pub fn comments(&self, number: u64) -> Call {
        self.get(&self.either(format!("issues/{number}/comments"), format!("merge_requests/{number}/notes")))
    }

    pub fn read_comment<'a>(&self, json: &'a Value) -> Option<Comment<'a>> {
        let author = self.read_user(&json[self.either("user", "author")])?;
        Some(Comment { id: json["id"].as_u64()?, author, body: json["body"].as_str()? })
    }

    pub fn write_comment(&self, number: u64, existing: Option<u64>, body: &str) -> Call {
        let body = json!({"body": body});
        let Some(id) = existing else { return self.comments(number).with(Method::POST, body) };
        let path = self.either(format!("issues/comments/{id}"), format!("merge_requests/{number}/notes/{id}"));
        self.get(&path).with(self.either(Method::PATCH, Method::PUT), body)
    }

    pub fn checks(&self, commit: Oid) -> Call {
        self.get(&format!("{}commits/{commit}/statuses", self.either("", "repository/")))
    }

    /// With its id, of which the highest is the latest.
    pub fn read_check(&self, json: &Value, place: &CheckPlace) -> Option<(u64, Check)> {
        json[self.either("context", "name")].as_str().filter(|name| name.eq_ignore_ascii_case(place.context))?;
        let is_elsewhere = json["ref"].as_str().is_some_and(|branch| branch != place.branch)
            || json["pipeline_id"].as_u64().zip(place.pipeline).is_some_and(|(found, wanted)| found != wanted);
        if is_elsewhere {
            return None;
        }
        let state = match json["state"].as_str().or(json["status"].as_str())? {
            "success" => CheckState::Success,
            "pending" | "running" => CheckState::Pending,
            _ => CheckState::Failure,
        };
        Some((json["id"].as_u64()?, Check { state, description: json["description"].as_str().unwrap_or("").into() }))
    }

    /// Whether the status on the forge makes posting this one needless. GitLab refuses a second `pending`.
    pub fn stands_for(&self, known: &Check, wanted: &Check) -> bool {
        known == wanted || self.either(false, known.state == CheckState::Pending && wanted.state == known.state)
    }

    pub fn write_check(&self, place: &CheckPlace, Check { state, description }: &Check) -> Call {
        let state = match state {
            CheckState::Pending => "pending",
            CheckState::Success => "success",
            CheckState::Failure => self.either("failure", "failed"),
        };
        let mut body = self.either(
            json!({"state": state, "context": place.context, "description": description}),
            json!({"state": state, "name": place.context, "description": description, "ref": place.branch}),
        );
        if let Some(pipeline) = place.pipeline {
            body["pipeline_id"] = pipeline.into();
        }
        self.get(&format!("statuses/{}", place.commit)).with(Method::POST, body)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::document::Scalar;

    #[test]
    fn github_has_its_api_on_another_host_or_below_a_path() {
        let api = |site| Dialect::new(Product::GitHub, "a/b".into()).api(&Endpoint::parse(site).unwrap());
        assert_eq!(api("https://github.com/"), ("https://api.github.com".into(), ""));
        assert_eq!(api("https://git.lab.test"), ("https://git.lab.test".into(), "/api/v3"));
    }

    #[test]
    fn only_a_branch_of_the_repository_itself_is_no_fork() {
        let is_fork = |repo: Value, name: &str| {
            let head = json!({"sha": "1".repeat(40), "ref": name, "repo": repo});
            let pull = json!({"number": 1, "head": head, "base": {"ref": "main", "repo": {"id": 7}}});
            Dialect::new(Product::Gitea, "a/b".into()).read_pull(&pull).unwrap().is_fork
        };
        assert!(!is_fork(json!({"id": 7}), "topic"));
        assert!(is_fork(json!({"id": 8}), "topic") && is_fork(Value::Null, "topic"));
        assert!(is_fork(json!({"id": 7}), "refs/pull/1/head"));
    }
}
