//! What the USB mappings say of the project's register, and what an administrator must do to let it be written.

use super::super::api::Params;
use super::super::client::Proxmox;
use super::super::privileges::{Grants, Needs, holds, pveum};
use super::mapping::{DESCRIPTION, Mapping, MappingSection, PLACEHOLDER, mapping_of};
use super::{ALL_MAPPINGS, AUDIT, COLLECTION, MODIFY};
use crate::base::document::Problem;
use crate::net::Error;
use crate::plan::Desired;
use crate::plan::register::{Reading, RegisterSight};
use crate::provider::checkup::Finding;
use futures_util::future::try_join;

/// The USB mappings that the credentials may see.
pub struct Mappings {
    listed: Vec<Mapping>,
    /// The id of the project's own.
    own: String,
    /// The rights on the project's own, and on others where the list leaves a question open.
    held: Grants,
}

/// The ACL path of a mapping.
pub fn path_of(id: &str) -> String {
    format!("{ALL_MAPPINGS}/{id}")
}

/// Seeing the other mappings shows which files are other projects', what the project had under a former name, and how
/// full `usb.cfg` is.
pub fn add_needs(project: &str, needs: &mut Needs) {
    needs.add(ALL_MAPPINGS, AUDIT);
    needs.add(path_of(&mapping_of(project)), MODIFY);
}

pub(super) fn not_a_register(id: &str) -> Problem {
    Problem::new(format!("the USB mapping {id} maps devices, so trueup cannot keep its register there"))
        .hint("give those devices a mapping of another name, or rename the project")
}

impl Proxmox {
    pub(super) async fn list_mappings(&self) -> Result<Vec<Mapping>, Error> {
        Ok(self.api.get(&COLLECTION, &Params::new()).await?)
    }

    /// Two requests, once the project's mapping is there and may be written.
    pub(in super::super) async fn observe_mappings(&self, desired: &Desired) -> Result<Mappings, Error> {
        let own = mapping_of(&desired.project);
        let (listed, held) = try_join(self.list_mappings(), self.held([path_of(&own)])).await?;
        let mut mappings = Mappings { listed, own, held };
        // The list leaves out what may not be seen, so only the rights tell an absent mapping from a hidden one.
        let former = desired.former_projects.iter().map(|project| mapping_of(project));
        let mut open: Vec<String> = former.filter(|id| mappings.find(id).is_none()).map(|id| path_of(&id)).collect();
        if !mappings.is_writable() {
            open.push(ALL_MAPPINGS.to_owned());
        }
        mappings.held.extend(self.held(open).await?);
        Ok(mappings)
    }
}

impl Mappings {
    fn find(&self, id: &str) -> Option<&Mapping> {
        self.listed.iter().find(|mapping| mapping.id() == id)
    }

    /// For each project's mapping: its id and the text of this section.
    pub fn sections(&self, section: MappingSection) -> impl Iterator<Item = (&str, String)> {
        let registers = self.listed.iter().filter(|mapping| mapping.is_register());
        registers.map(move |mapping| (mapping.id(), mapping.text(section)))
    }

    fn is_taken(&self) -> bool {
        self.find(&self.own).is_some_and(|mapping| !mapping.is_register())
    }

    fn needs_making_by_hand(&self) -> bool {
        self.find(&self.own).is_none() && !holds(&self.held, ALL_MAPPINGS, MODIFY)
    }

    pub fn is_writable(&self) -> bool {
        !self.is_taken() && !self.needs_making_by_hand() && holds(&self.held, &path_of(&self.own), MODIFY)
    }

    fn may_see(&self, id: &str) -> bool {
        [AUDIT, MODIFY, "Mapping.Use"].iter().any(|privilege| holds(&self.held, &path_of(id), privilege))
    }

    /// Whether the project may have a mapping that the list left out.
    pub fn is_own_hidden(&self) -> bool {
        self.find(&self.own).is_none() && !self.may_see(&self.own)
    }

    fn reading(&self, id: &str) -> Reading {
        match self.find(id) {
            Some(mapping) => Reading::of(&mapping.text(MappingSection::Register), &format!("the USB mapping {id}")),
            None if self.may_see(id) => Reading::NotMade,
            None => Reading::Forbidden,
        }
    }

    fn creation_command(&self) -> String {
        format!("pvesh create /cluster/mapping/usb --id {} --map {PLACEHOLDER} --description '{DESCRIPTION}'", self.own)
    }

    /// `login` is the id of the token or user.
    fn why_read_only(&self, project: &str, login: &str) -> Option<Problem> {
        if self.is_writable() {
            return None;
        }
        if self.is_taken() {
            return Some(not_a_register(&self.own));
        }
        let mut commands = Vec::new();
        if self.needs_making_by_hand() {
            commands.push(self.creation_command());
        }
        let mut needs = Needs::default();
        add_needs(project, &mut needs);
        commands.extend(pveum(login, &needs.roles(&needs.lacking(&self.held), &self.held)));
        let message = if holds(&self.held, &path_of(&self.own), MODIFY) {
            format!("the USB mapping {}, which holds the register, does not exist", self.own)
        } else {
            format!("{login} may not write the USB mapping {}, which holds the register", self.own)
        };
        Some(Problem::new(message).hint(format!("run these on a Proxmox host:\n{}", commands.join("\n"))))
    }

    pub fn sight(mappings: &Result<Self, Error>, desired: &Desired, login: &str) -> RegisterSight {
        let reading = |project: &str| match mappings {
            Ok(mappings) => mappings.reading(&mapping_of(project)),
            Err(error) => Reading::Unknown(Problem::new(format!(
                "the register in the USB mapping {} could not be read: {error}",
                mapping_of(project)
            ))),
        };
        let mut sight = RegisterSight {
            former: desired.former_projects.iter().map(|project| (project.clone(), reading(project))).collect(),
            read_only: mappings.as_ref().ok().and_then(|mappings| mappings.why_read_only(&desired.project, login)),
            ..RegisterSight::new(reading(&desired.project))
        };
        if let Ok(mappings) = mappings {
            let others = mappings.sections(MappingSection::Register).filter(|(id, _)| *id != mappings.own);
            sight.find_later(&desired.project, others.map(|(_, text)| text));
        }
        sight
    }

    /// What `doctor` has to say of the mapping itself. It asks for the rights along with all others.
    pub fn finding(&self) -> Option<Finding> {
        const CHECK: &str = "register";
        if self.is_taken() {
            return Some(Finding::failed(CHECK, not_a_register(&self.own)));
        }
        let problem = match self.reading(&self.own) {
            Reading::Unknown(problem) => return Some(Finding::failed(CHECK, problem)),
            _ if !self.needs_making_by_hand() => return None,
            Reading::Forbidden => Problem::new(format!("the USB mapping {} cannot be seen", self.own))
                .hint("trueup keeps its register there; unless it exists already, run this on a host"),
            _ => Problem::new(format!("the USB mapping {} does not exist", self.own))
                .hint("trueup keeps its register there; run this on a host"),
        };
        Some(Finding { commands: vec![self.creation_command()], ..Finding::failed(CHECK, problem) })
    }
}
