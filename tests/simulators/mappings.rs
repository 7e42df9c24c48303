//! Hardware mappings, which also serve as a small store with a digest.

use serde_json::json;

use crate::harness::{Answer, Sim, VM, assert_contains, row, rows, text};

const USB: &str = "/cluster/mapping/usb";
const NOTES: &str = "/cluster/mapping/usb/notes";
const NO_DEVICE: &str = "map=node=nowhere,id=0000:0000";

#[tokio::test]
async fn entries_come_back_in_order_and_within_their_limits() {
    let sim = Sim::start().await;
    sim.api.post(USB, &format!("id=notes {NO_DEVICE},description=b {NO_DEVICE},description=a")).await.succeeded();
    let entries = json!(["node=nowhere,id=0000:0000,description=b", "node=nowhere,id=0000:0000,description=a"]);
    assert_eq!(sim.api.get(NOTES).await["map"], entries);
    assert_eq!(sim.log()[0]["params"]["map"], entries);

    let body = json!({"map": ["node=x,id=0000:0001"], "description": " padded "});
    Answer::to(sim.api.request("PUT", NOTES).json(&body)).await.succeeded();
    let stored = json!({"map": ["node=x,id=0000:0001"], "description": "padded"});
    assert_eq!(sim.look("state").await["usbMappings"]["notes"], stored);

    let put = async |params: &str| sim.api.call("PUT", NOTES, params).await;
    let long = "x".repeat(4097);
    put("description=x").await.rejects("map", "missing");
    put(&format!("{NO_DEVICE} description={long}")).await.rejects("description", "4096");
    put(&format!("{NO_DEVICE} {NO_DEVICE},description={long}")).await.rejects("map[1]", "4096");
    put(&format!("{NO_DEVICE},description=a,b")).await.rejects("map[0]", "value without key");
    assert_contains(&put(&format!("{NO_DEVICE} description=a\nb")).await.reason, "line feed");
    assert_eq!(sim.look("state").await["usbMappings"]["notes"], stored);
}

#[tokio::test]
async fn all_usb_mappings_share_a_digest_and_an_encoding() {
    let sim = Sim::start().await;
    sim.api.post(USB, &format!("id=notes {NO_DEVICE} description=ü")).await.succeeded();
    let before = sim.api.get(NOTES).await;
    assert_eq!(before["description"], "ü");

    sim.control("mappings/usb/other", json!({"description": "☕"})).await;
    let stale = sim.api.call("PUT", NOTES, &format!("{NO_DEVICE} digest={}", text(&before["digest"]))).await;
    assert_contains(&stale.reason, "detected modified configuration");
    let after = sim.api.get(NOTES).await;
    assert_eq!(after["description"], "Ã¼");
    sim.api.call("PUT", NOTES, &format!("{NO_DEVICE} digest={}", text(&after["digest"]))).await.succeeded();
}

#[tokio::test]
async fn rights_on_one_mapping_allow_reading_and_updating_it_and_outlive_it() {
    let sim = Sim::start().await;
    sim.control("mappings/usb/notes", json!({})).await;
    let keeper = sim.token("ops@pve!keeper", json!({"/mapping/usb/notes": ["Mapping.Audit", "Mapping.Modify"]})).await;
    let listed = keeper.get(USB).await;
    assert_eq!(rows(&listed).len(), 1);
    assert_eq!(row(&listed, "id", "notes")["type"], "usb");
    keeper.call("PUT", NOTES, NO_DEVICE).await.succeeded();
    assert_eq!(keeper.call("GET", &format!("{USB}/dongle"), "").await.status, 403);
    keeper.call("DELETE", NOTES, "").await.is(403, "Permission check failed (/mapping/usb, Mapping.Modify)");

    Answer::to(sim.control_request("DELETE", "mappings/usb/notes")).await.succeeded();
    keeper.call("GET", NOTES, "").await.is(500, "mapping 'notes' not found");
    assert_eq!(keeper.post(USB, &format!("id=notes {NO_DEVICE}")).await.status, 403);
    assert_eq!(keeper.get("/access/permissions").await["/mapping/usb/notes"]["Mapping.Modify"], 1);
}

#[tokio::test]
async fn a_guest_starts_only_where_its_mapping_names_the_host() {
    let sim = Sim::with_vm("usb0=mapping=notes").await;
    sim.control("mappings/usb/notes", json!({})).await;
    let failure = sim.api.task("POST", &format!("{VM}/status/start"), "").await;
    assert_contains(&failure, "USB device mapping not found for 'notes'");
    let checked = sim.api.call("GET", USB, "check-node=pve1").await.data();
    assert_eq!(row(&checked, "id", "notes")["errors"][0]["message"], "No mapping for node pve1.");
    assert_eq!(row(&checked, "id", "dongle")["errors"], json!([]));
}
