//! Whom Git trusts with its password after a reload.

use crate::daemon::{set_source, with_origin};
use crate::support::authority::Authority;
use crate::support::git::PASSWORD;
use crate::support::process::Background;
use serde_json::json;

#[test]
#[ignore = "needs git and openssl"]
fn an_authority_that_is_taken_out_is_distrusted_and_those_of_the_system_stay() {
    let (lab, origin) = with_origin();
    let private = origin.serve(true);
    let public = origin.serve(true);
    lab.write("../private.pem", private.server.certificate.as_ref().unwrap());
    lab.write("../system.pem", std::fs::read(&Authority::new().file).unwrap());
    set_source(&lab, json!({"url": private.url, "username": "bot", "password": PASSWORD, "caFile": "private.pem"}));
    let mut command = lab.command(&["run"]);
    command.env("SSL_CERT_FILE", lab.root.path().join("system.pem"));
    let daemon = Background::start(&mut command, &lab.root.path().join("run.log"));
    origin.await_in_sync(&origin.commit());

    set_source(&lab, json!({"caFile": null}));
    daemon.signal("HUP");
    daemon.wait_for("set `source.caFile`");

    // Only now, since both servers' certificates have one subject, and OpenSSL would try just the first.
    lab.write("../system.pem", public.server.certificate.as_ref().unwrap());
    set_source(&lab, json!({"url": public.url}));
    daemon.signal("HUP");
    origin.await_in_sync(&origin.commit());
}
