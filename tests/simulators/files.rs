//! Downloads, uploads and snippets.

use std::fs;

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::harness::{Answer, Sim, assert_contains, rows};

const LOCAL: &str = "/nodes/pve1/storage/local";
const URL: &str = "url=https://images.example.com/a";

#[tokio::test]
async fn a_download_lands_on_one_host_under_a_cleaned_name() {
    let sim = Sim::start().await;
    sim.api.run("POST", &format!("{LOCAL}/download-url"), &format!("{URL} content=iso filename=dir/a+b.iso")).await;
    let content = sim.api.get(&format!("{LOCAL}/content?content=iso")).await;
    assert_eq!((&content[0]["volid"], content[0].get("checksum")), (&json!("local:iso/a_b.iso"), None));
    assert_eq!(sim.api.get("/nodes/pve2/storage/local/content").await, json!([]));

    sim.api.run("DELETE", &format!("{LOCAL}/content/local%3Aiso%2Fa_b.iso"), "").await;
    assert_eq!(sim.api.get(&format!("{LOCAL}/content")).await, json!([]));
}

#[tokio::test]
async fn a_repeated_download_succeeds_only_with_the_matching_checksum() {
    let sim = Sim::start().await;
    let download = async |checksum: &str| {
        let params = format!("{URL} content=vztmpl filename=a.tar.xz {checksum}");
        sim.api.task("POST", &format!("{LOCAL}/download-url"), &params).await
    };
    for _ in 0..2 {
        assert_eq!(download("checksum-algorithm=sha256 checksum=aa").await, "OK");
    }
    assert_eq!(
        download("checksum-algorithm=sha256 checksum=bb").await,
        "checksum mismatch: got 'aa' != expect 'bb', aborting"
    );
    assert_contains(&download("").await, "refusing to override existing file");
}

#[tokio::test]
async fn downloads_need_the_right_extension_content_and_storage() {
    let sim = Sim::with(&["--pve", "8"]).await;
    let download = async |storage: &str, params: &str| {
        sim.api.post(&format!("/nodes/pve1/storage/{storage}/download-url"), &format!("{URL} {params}")).await
    };
    download("local", "content=iso filename=a.qcow2").await.rejects("filename", "wrong file extension");
    download("local", "content=vztmpl filename=a.tar").await.rejects("filename", "wrong file extension");
    download("local", "content=import filename=a.img").await.rejects("filename", "invalid filename or wrong extension");
    download("local", "content=snippets filename=a.sh").await.rejects("content", "enumeration");
    download("local", "content=iso filename=a.iso checksum=aa")
        .await
        .rejects("checksum-algorithm", "'checksum' requires this property");
    assert_eq!(download("local-lvm", "content=iso filename=a.iso").await.status, 500);
}

async fn upload(sim: &Sim, fields: &[(&str, &str)], data: &str) -> Answer {
    let part = |attributes: &str, value: &str| {
        format!("--cut\r\nContent-Disposition: form-data; {attributes}\r\n\r\n{value}\r\n")
    };
    let fields: String = fields.iter().map(|(name, value)| part(&format!("name=\"{name}\""), value)).collect();
    let body = fields + &part("name=\"filename\"; filename=\"seed.iso\"", data) + "--cut--\r\n";
    let request =
        sim.api.request("POST", &format!("{LOCAL}/upload")).header("content-type", "multipart/form-data; boundary=cut");
    Answer::to(request.body(body)).await
}

#[tokio::test]
async fn an_upload_overwrites_and_is_checked_against_its_checksum() {
    let sim = Sim::start().await;
    let checksum = hex::encode(Sha256::digest("second"));
    let checked = [("content", "iso"), ("checksum-algorithm", "sha256"), ("checksum", checksum.as_str())];
    let status = async |fields, data| sim.api.finish(&upload(&sim, fields, data).await.data()).await;
    assert_eq!(status(&checked[..1], "first").await, "OK");
    assert_eq!(status(&checked, "second").await, "OK");
    assert_contains(&status(&checked, "third").await, "checksum mismatch");
    assert_eq!(fs::read_to_string(sim.path("hosts/pve1/local/template/iso/seed.iso")).unwrap(), "second");
    assert_eq!(upload(&sim, &[checked[0], checked[2], checked[1]], "second").await.status, 501);
}

#[tokio::test]
async fn snippets_are_listed_only_to_those_who_may_allocate() {
    let sim = Sim::start().await;
    fs::write(sim.path("hosts/pve1/local/snippets/user.yaml"), "#cloud-config\n").unwrap();
    let content = format!("{LOCAL}/content?content=snippets");
    assert_eq!(sim.api.get(&content).await[0]["volid"], "local:snippets/user.yaml");
    let auditor = sim.token("ops@pve!audit", json!({"/storage": ["Datastore.Audit"]})).await;
    assert!(rows(&auditor.get(&content).await).is_empty());
}
