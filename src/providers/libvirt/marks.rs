//! Where ownership marks are kept.
//!
//! Domains and networks carry theirs in `<metadata>`. Pools and volumes can carry nothing, so each gets a mark secret:
//! a libvirt secret that has no value, only a description. Writing one is atomic, works while the pool is stopped, and
//! puts no file into a pool that may be someone else's.

use super::names::{derived_uuid, is_derived};
use super::rpc::{Code, Connection, Tolerate};
use super::xml::Element;
use crate::base::mark::{Mark, Stamp};
use crate::net::Error;
use crate::plan::Value;
use uuid::Uuid;

const NAMESPACE: &str = "urn:trueup";
const MARK_HEADING: &str = "trueup's ownership mark for ";

/// What destroying a pool or a volume loses, once that itself has gone.
pub const ONLY_A_MARK: &str = "its ownership mark, which is all that is left";

/// By namespace, since libvirt's metadata calls may give the element any prefix.
fn is_ours(element: &Element) -> bool {
    let declaration = element.name.split_once(':').map_or("xmlns".to_owned(), |(prefix, _)| format!("xmlns:{prefix}"));
    element.attribute(&declaration) == Some(NAMESPACE)
}

/// The children with this name of trueup's element in `<metadata>`.
pub fn entries<'a>(definition: &'a Element, name: &'a str) -> impl Iterator<Item = &'a Element> {
    let ours = definition.all("metadata").flat_map(Element::elements).filter(|element| is_ours(element));
    ours.flat_map(Element::elements).filter(move |entry| entry.local_name() == name)
}

pub fn set_entries(definition: &mut Element, name: &str, entries: impl IntoIterator<Item = Element>) {
    let make = || Element::new("trueup:managed").with("xmlns:trueup", NAMESPACE);
    let ours = definition.ensure("metadata").ensure_where(is_ours, make);
    ours.remove_where(|entry| entry.local_name() == name);
    for entry in entries {
        ours.push(entry);
    }
}

pub fn embedded_stamp(definition: &Element, name: &str) -> Stamp {
    let texts: Vec<String> = entries(definition, "mark").map(Element::text).collect();
    Stamp::read(texts.iter().map(String::as_str), name)
}

/// The mark, even if it was written for an object of another name.
pub fn embedded_for_any_name(definition: &Element) -> Option<Mark> {
    Mark::parse(&entries(definition, "mark").next()?.text()).ok()
}

pub fn embed(definition: &mut Element, mark: Option<&Mark>) {
    match mark {
        Some(mark) => set_entries(definition, "mark", [Element::new("mark").with_text(mark)]),
        None => {
            definition.ensure("metadata").remove_where(is_ours);
            definition.remove_where(|child| *child == Element::new("metadata"));
        }
    }
}

/// Whether a value that cannot be read back counts as applied: the mark says so, or the object is being adopted.
pub fn vouches_for(stamp: &Stamp, key: &str, value: &Value) -> bool {
    stamp.mark().is_none_or(|mark| value.is_applied_in(mark, key))
}

pub fn secret_description(secret: &Element) -> String {
    secret.text_at("description").unwrap_or_default()
}

/// Defines a secret that has no value, or replaces its description.
pub async fn describe_secret(daemon: &mut Connection, uuid: Uuid, description: &str) -> Result<(), Error> {
    let secret = Element::new("secret")
        .with("private", "yes")
        .with_child(Element::new("uuid").with_text(uuid))
        .with_child(Element::new("description").with_text(description));
    daemon.define_secret(&secret.to_string()).await?;
    Ok(())
}

/// The place for the mark of a pool or a volume, and what was seen there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MarkSecret {
    /// Derived from the pool's UUID, so that a new pool with an old name inherits nothing.
    uuid: Uuid,
    subject: String,
    description: Option<String>,
}

impl MarkSecret {
    pub fn for_pool(pool: Uuid, name: &str) -> Self {
        Self::about(pool, format!("pool {name}"))
    }

    pub fn for_volume(pool: Uuid, key: &str) -> Self {
        Self::about(pool, format!("volume {key}"))
    }

    fn about(pool: Uuid, subject: String) -> Self {
        Self { uuid: derived_uuid(&[&pool.to_string(), &subject]), subject, description: None }
    }

    pub async fn read(mut self, daemon: &mut Connection) -> Result<Self, Error> {
        let secret = daemon.find_secret_xml(self.uuid).await?.map(|xml| Element::parse(&xml)).transpose()?;
        self.description = secret.as_ref().map(secret_description);
        Ok(self)
    }

    pub fn exists(&self) -> bool {
        self.description.is_some()
    }

    pub fn stamp(&self, key: &str) -> Stamp {
        Stamp::read(self.description.as_deref().map(|text| text.split_once('\n').map_or(text, |(_, mark)| mark)), key)
    }

    /// Fails unless the mark secret still reads as it did.
    pub async fn confirm(&self, daemon: &mut Connection) -> Result<(), Error> {
        if self.clone().read(daemon).await? == *self {
            return Ok(());
        }
        Err(Error::Conflict(format!("the ownership mark of {} has changed", self.subject)))
    }

    /// As it reads once this mark has been written to it.
    pub fn holding(&self, mark: &Mark) -> Self {
        Self { description: Some(self.text(mark)), ..self.clone() }
    }

    fn text(&self, mark: &Mark) -> String {
        format!("{MARK_HEADING}{}\n{mark}", self.subject)
    }

    /// `None` removes the mark secret.
    pub async fn write(&self, daemon: &mut Connection, mark: Option<&Mark>) -> Result<(), Error> {
        if let Some(mark) = mark {
            describe_secret(daemon, self.uuid, &self.text(mark)).await?;
        } else if let Some(secret) = daemon.secret(self.uuid).await.tolerate(Code::NotFound)? {
            daemon.undefine_secret(&secret).await?;
        }
        Ok(())
    }
}

/// Every mark secret on a host, whether or not what it is about is still there.
#[derive(Default)]
pub struct MarkSecrets {
    mark_secrets: Vec<MarkSecret>,
    /// The descriptions of trueup's other secrets, which hold registers.
    others: Vec<String>,
}

impl MarkSecrets {
    pub async fn read(daemon: &mut Connection) -> Result<Self, Error> {
        let mut found = Self::default();
        for secret in daemon.secrets().await?.iter().filter(|secret| is_derived(secret.uuid)) {
            let Some(xml) = daemon.secret_xml(secret).await.tolerate(Code::NotFound)? else { continue };
            let description = secret_description(&Element::parse(&xml)?);
            if let Some(subject) = description.lines().next().and_then(|line| line.strip_prefix(MARK_HEADING)) {
                let subject = subject.to_owned();
                found.mark_secrets.push(MarkSecret { uuid: secret.uuid, subject, description: Some(description) });
            } else {
                found.others.push(description);
            }
        }
        Ok(found)
    }

    pub fn other_descriptions(&self) -> impl Iterator<Item = &str> {
        self.others.iter().map(String::as_str)
    }

    pub fn volume_keys(&self) -> impl Iterator<Item = String> {
        self.mark_secrets.iter().filter_map(|mark_secret| mark_secret.subject.strip_prefix("volume ")).map(String::from)
    }

    /// Each with its pool's name.
    pub fn of_pools(&self) -> impl Iterator<Item = (&str, &MarkSecret)> {
        self.mark_secrets
            .iter()
            .filter_map(|mark_secret| Some((mark_secret.subject.strip_prefix("pool ")?, mark_secret)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_comes_and_goes_without_touching_other_metadata() {
        let original =
            Element::parse("<domain><metadata><trueup:x xmlns:trueup='urn:other'/></metadata></domain>").unwrap();
        let mark = Mark::new("lab", "LibvirtDomain/db".into(), "db");
        let mut definition = original.clone();
        embed(&mut definition, Some(&mark));
        embed(&mut definition, Some(&mark));
        assert_eq!(embedded_stamp(&definition, "db"), Stamp::Marked(mark));
        assert_eq!(embedded_stamp(&definition, "db-clone"), Stamp::Unmarked);
        embed(&mut definition, None);
        assert_eq!(definition, original);
    }
}
