//! How a kind of section is described.

use super::super::permission::Permission;
use super::super::privileges::Needs;
use super::{
    Call, Declaration, Declared, Edit, Found, Key, LiveObject, Object, Reader, Stored, Subject, Surroundings, Written,
};
use crate::base::document::Problem;
use crate::manifest::Resolver;
use crate::net::Error;
use crate::plan::Obstacle;
use crate::provider::import::Draft;
use async_trait::async_trait;
use reqwest::Method;
use std::collections::BTreeSet;

pub trait Section: 'static {
    const TABLE: &'static Table;
}

pub struct Table {
    pub kind: &'static str,
    /// For messages, as in `IP set`.
    pub noun: &'static str,
    /// The description in its schema.
    pub about: &'static str,
    /// The file that `import` writes them to, without its extension.
    pub file: &'static str,
    /// Where the API lists them.
    pub path: &'static [&'static str],
    /// The key that holds the id, in that list and in a request.
    pub id_parameter: &'static str,
    /// `None` for what a cluster has only one of.
    pub names: Option<Names>,
    pub keys: &'static [&'static dyn Key],
    pub leaving: Leaving,
    /// What the provider must list under `allow`.
    pub permission: Option<Permission>,
    /// An ACL path, where `{id}` stands for the id, and the privileges of which any one puts an object on the list.
    /// `None` where Proxmox refuses the list instead of leaving objects out.
    pub seen_with: Option<(&'static str, &'static [&'static str])>,
    /// The ACL paths and privileges that it takes to manage one.
    pub managed_with: &'static [(&'static str, &'static str)],
    /// The kinds that its checks look at, or whose objects change along with its own.
    pub also_reads: &'static [&'static str],
    /// Whether a key is unset with the parameter `delete`. If not, it is sent empty.
    pub has_delete: bool,
    /// Whether a change is sent with the digest that the list has.
    pub has_digest: bool,
    /// Whether each object takes requests of its own. See [`Behaviour::add_details`].
    pub has_details: bool,
    /// Whether changes wait for the SDN configuration to be applied.
    pub is_staged: bool,
    pub behaviour: &'static dyn Behaviour,
}

impl Table {
    /// For the entries that most tables have alike.
    pub const USUAL: Self = Self {
        kind: "",
        noun: "",
        about: "",
        file: "datacenter",
        path: &[],
        id_parameter: "id",
        names: None,
        keys: &[],
        leaving: Leaving::Deleted,
        permission: None,
        seen_with: None,
        managed_with: &[],
        also_reads: &[],
        has_delete: true,
        has_digest: false,
        has_details: false,
        is_staged: false,
        behaviour: &Usual,
    };

    pub fn collection(&self) -> Vec<String> {
        self.path.iter().map(|step| (*step).to_owned()).collect()
    }
}

/// The names that Proxmox takes for a kind.
pub struct Names {
    /// A regular expression for the whole name.
    pub pattern: &'static str,
    pub hint: &'static str,
}

/// What becomes of an object that leaves the manifests.
pub enum Leaving {
    Deleted,
    /// It stays until it is listed under `destroy`, which loses this.
    Orphaned {
        loss: &'static str,
    },
}

/// Whether `import` describes an object.
pub enum Import {
    Wanted,
    /// It is part of Proxmox or of trueup, so nobody would miss it.
    BuiltIn,
    LeftOut(&'static str),
}

/// Where a kind departs from the usual. All but the two methods that read are pure.
#[async_trait]
pub trait Behaviour: Sync {
    /// The id of the object with this name, given the other keys of its manifest.
    fn id(&self, name: &str, _written: &Written) -> String {
        name.to_owned()
    }

    /// The other way round: the name, and the keys that make up the rest of the id.
    fn name_and_keys(&self, id: &str) -> (String, Written) {
        (id.to_owned(), Written::new())
    }

    /// Checks a manifest as a whole, once its keys have been declared, and adds what it depends on.
    fn check(&self, _id: &str, _written: &Written, _resolver: &mut Resolver, _declaration: &mut Declaration) {}

    /// Where the API has one object.
    fn path_of(&self, table: &Table, id: &str) -> Vec<String> {
        let mut path = table.collection();
        path.push(id.to_owned());
        path
    }

    async fn list(&self, table: &Table, reader: &Reader<'_>) -> Result<Found, Error> {
        Ok(Found::of(&reader.rows(table.path).await?, table.id_parameter))
    }

    /// Reads what the list does not have.
    async fn add_details(&self, _reader: &Reader<'_>, _id: &str, _object: &mut Object) -> Result<(), Error> {
        Ok(())
    }

    /// Has the last word on the creation or change of these fields, which the keys have put into `edit`.
    fn review(
        &self,
        _subject: &Subject,
        _around: &Surroundings,
        _fields: &[&str],
        _edit: &mut Edit,
    ) -> Result<(), Obstacle> {
        Ok(())
    }

    /// The requests that create the object, or that change its plain keys.
    fn calls(&self, table: &Table, subject: &Subject, edit: &Edit) -> Vec<Call> {
        Vec::from_iter(usual_call(table, subject, edit))
    }

    /// What would break if the object went, each as in `guest 201`. Proxmox seldom checks that itself.
    fn users(&self, _subject: &Subject, _surroundings: &Surroundings) -> Result<Vec<String>, Obstacle> {
        Ok(Vec::new())
    }

    fn remove(
        &self,
        _table: &Table,
        _subject: &Subject,
        _around: &Surroundings,
        edit: &mut Edit,
    ) -> Result<(), Obstacle> {
        edit.delete_object();
        Ok(())
    }

    /// The guests that Proxmox takes out of the object when they are destroyed.
    fn listed_guests(&self, _stored: &Stored) -> BTreeSet<u32> {
        BTreeSet::new()
    }

    /// Whether declaring this unmarked object would undo nothing that anyone has set, so that it needs no `adopt`.
    fn is_free_to_take(&self, _subject: &Subject) -> bool {
        false
    }

    /// Whether an object without a mark counts as not being there.
    fn is_untouched(&self, _object: &Object) -> bool {
        false
    }

    /// Each with the id of an object that it concerns.
    fn warnings(&self, _surroundings: &Surroundings) -> Vec<(String, Problem)> {
        Vec::new()
    }

    fn import(&self, _live: &LiveObject, _surroundings: &Surroundings) -> Import {
        Import::Wanted
    }

    /// Adds to an import's draft what the keys could not tell, or notes what it leaves out.
    fn complete_draft(&self, _live: &LiveObject, _surroundings: &Surroundings, _draft: &mut Draft) {}

    /// The privileges that depend on the object. `declared` is empty for one that has left the manifests.
    fn add_needs(&self, _id: &str, _declared: &Declared, _needs: &mut Needs) {}
}

struct Usual;

impl Behaviour for Usual {}

/// A `POST` to the list, or a `PUT` to the object. `None` if no plain key changes.
pub fn usual_call(table: &Table, subject: &Subject, edit: &Edit) -> Option<Call> {
    if subject.is_new {
        let call = Call::new(Method::POST, table.collection()).with(table.id_parameter, subject.id);
        return Some(Call { form: [call.form, edit.set.clone()].concat(), ..call });
    }
    let call = edit.put(edit.path.clone(), table.has_delete)?;
    Some(Call { takes_digest: table.has_digest, ..call })
}
