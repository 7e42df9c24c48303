//! Where a project's register is kept: in the description of a libvirt secret that has no value.
//!
//! Defining a secret replaces it whole, and no backup or deletion of a domain, a network or a pool touches it.

use super::marks::{MarkSecrets, describe_secret, secret_description};
use super::names::derived_uuid;
use super::rpc::{Code, Connection, RpcError};
use super::xml::Element;
use crate::base::document::Problem;
use crate::net::Error;
use crate::plan::Desired;
use crate::plan::register::{Reading, RegisterSight, RegisterWrite};
use uuid::Uuid;

/// The first line of the description, for whoever comes across the secret. The register is the second.
const HEADING: &str = "trueup's register for the project ";

fn secret_of(project: &str) -> Uuid {
    derived_uuid(&[project, "register"])
}

/// Fails only if the connection does.
async fn read(daemon: &mut Connection, project: &str) -> Result<Reading, Error> {
    let uuid = secret_of(project);
    let place = format!("the libvirt secret {uuid}");
    let unknown =
        |why: String| Reading::Unknown(Problem::new(format!("the register in {place} cannot be read: {why}")));
    let xml = match daemon.find_secret_xml(uuid).await {
        Ok(Some(xml)) => xml,
        Ok(None) => return Ok(Reading::NotMade),
        Err(RpcError::Refused { code: Code::Denied, .. }) => return Ok(Reading::Forbidden),
        Err(RpcError::Refused { message, .. }) => return Ok(unknown(message)),
        Err(error) => return Err(error.into()),
    };
    let description = match Element::parse(&xml) {
        Ok(secret) => secret_description(&secret),
        Err(error) => return Ok(unknown(error.to_string())),
    };
    let text = description.split_once('\n').map_or(description.as_str(), |(_, text)| text);
    Ok(Reading::of(text, &place))
}

pub async fn observe(
    daemon: &mut Connection,
    desired: &Desired,
    mark_secrets: &MarkSecrets,
) -> Result<RegisterSight, Error> {
    let mut sight = RegisterSight::new(read(daemon, &desired.project).await?);
    let registers = mark_secrets.other_descriptions().filter_map(|text| text.strip_prefix(HEADING)?.split_once('\n'));
    let of_others = registers.filter(|(project, _)| *project != desired.project);
    sight.find_later(&desired.project, of_others.map(|(_, text)| text.to_owned()));
    for project in &desired.former_projects {
        sight.former.push((project.clone(), read(daemon, project).await?));
    }
    if matches!(sight.own, Reading::Forbidden) {
        let problem = Problem::new(format!("libvirt denies access to the secret {}", secret_of(&desired.project)));
        let hint = "in polkit, allow org.libvirt.api.secret.getattr, .read, .write and .save for it";
        sight.read_only = Some(problem.hint(hint));
    }
    Ok(sight)
}

/// libvirt has no conditional write, so the register is read once more just before it is replaced.
pub async fn store(daemon: &mut Connection, write: &RegisterWrite) -> Result<(), Error> {
    let text = write.text(&read(daemon, &write.project).await?)?;
    describe_secret(daemon, secret_of(&write.project), &format!("{HEADING}{}\n{text}", write.project)).await
}
