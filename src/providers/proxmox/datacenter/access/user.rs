//! `ProxmoxUser`: a user, with its permissions and its API tokens.

use super::super::super::client::Proxmox;
use super::super::super::names::Identifier;
use super::super::super::permission::Permission;
use super::super::super::privileges::Needs;
use super::super::super::section::{
    Behaviour, Declaration, Declared, Edit, Form, Found, IdPart, Import, Leaving, Line, LiveObject, Names, Notes,
    Parameter, Reader, SecretSetting, Section, SectionManifest, Setting, Subject, Surroundings, Table, Upkeep, Written,
    description,
};
use super::expiry::Expiry;
use super::permissions::{self, Permissions};
use super::token::{self, Tokens};
use super::{Group, kinds, own_rights, read_all_entries, read_users, user_of};
use crate::base::document::{OneOrMany, Problem, checked_text};
use crate::manifest::Resolver;
use crate::net::Error;
use crate::plan::Obstacle;
use crate::provider::import::Draft;
use async_trait::async_trait;
use serde_json::{Value as Json, json};

const ROOT: &str = "root@pam";
/// The one realm whose passwords Proxmox keeps itself.
const OWN_REALM: &str = "pve";
const MAX_ID: usize = 64;

pub struct User;

/// The user that the manual makes for trueup.
const USUAL_LOGIN: &str = "trueup@pve";

checked_text! {
    EmailAddress, "proxmox-email", "a mail address", "write it as in `ops@example.test`",
    |text| {
        let is_plain = |part: &str| !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || "._+~-".contains(c));
        text.split_once('@').filter(|(local, domain)| is_plain(local) && is_plain(domain)).map(|_| text.to_owned())
    };
}

impl Parameter for EmailAddress {}

impl Section for User {
    const TABLE: &'static Table = &Table {
        kind: "ProxmoxUser",
        noun: "user",
        about: "A user of Proxmox, with its permissions and its API tokens.",
        file: "access",
        path: &["access", "users"],
        id_parameter: "userid",
        names: Some(Names {
            pattern: r"[^\s:/!,;]+",
            hint: "no spaces and none of `:/!,;`, and the realm under `realm`",
        }),
        keys: &[
            &IdPart(|| Form::of::<Identifier>("realm", "Where it is authenticated, such as `pam`. Default: `pve`.")),
            &Setting::<bool>::new("enabled", "enable", "Whether it and its tokens may log in. Default: true.")
                .unset_means("1"),
            &Setting::<Expiry>::new("expires", "expire", "When it stops working, as in `2027-06-30`.").unset_means("0"),
            &Setting::<Line>::new("firstName", "firstname", "Its first name.").unset_means(""),
            &Setting::<Line>::new("lastName", "lastname", "Its last name.").unset_means(""),
            &Setting::<EmailAddress>::new("email", "email", "Where Proxmox sends its notifications."),
            &Setting::<OneOrMany<Identifier>>::new("groups", "groups", "All the groups that it is in.").unset_means(""),
            &description::<Notes>("comment"),
            &SecretSetting {
                name: "password",
                parameter: "password",
                about: "Its first password, in the realm `pve`. Proxmox lets no token change it later.",
                upkeep: Upkeep::AtCreation,
            },
            &Permissions("users"),
            &Tokens,
        ],
        leaving: Leaving::Orphaned { loss: "the user with its password, its tokens and its permissions" },
        permission: Some(Permission::Access),
        seen_with: Some(("/access/groups", &["User.Modify", "Sys.Audit"])),
        managed_with: &[("/access/groups", "User.Modify")],
        also_reads: &[kinds::ROLE, kinds::GROUP],
        has_delete: false,
        behaviour: &User,
        ..Table::USUAL
    };
}

fn name_and_realm(id: &str) -> (&str, &str) {
    id.rsplit_once('@').unwrap_or((id, ""))
}

fn check_not_own(around: &Surroundings, id: &str) -> Result<(), Obstacle> {
    if id == ROOT || id == user_of(&around.datacenter().login) {
        return Err(own_rights(format!("trueup logs in as {id}")));
    }
    Ok(())
}

#[async_trait]
impl Behaviour for User {
    /// A name such as `ops@pve` has its realm in it, unless `realm` says otherwise.
    fn id(&self, name: &str, written: &Written) -> String {
        match written.get("realm").and_then(Json::as_str) {
            Some(realm) if name.strip_suffix(realm.trim()).is_some_and(|rest| rest.ends_with('@')) => name.to_owned(),
            Some(realm) => format!("{name}@{}", realm.trim()),
            None if name.contains('@') => name.to_owned(),
            None => format!("{name}@{OWN_REALM}"),
        }
    }

    fn name_and_keys(&self, id: &str) -> (String, Written) {
        let (name, realm) = name_and_realm(id);
        (name.to_owned(), Written::from_iter([("realm".to_owned(), json!(realm))]))
    }

    fn check(&self, id: &str, written: &Written, resolver: &mut Resolver, declaration: &mut Declaration) {
        let Declaration { declared, provider, needs, .. } = declaration;
        let own = resolver.client::<Proxmox>(provider).map(|proxmox| user_of(proxmox.api.login.id()));
        if id == ROOT {
            resolver.error("/name", Problem::new("trueup never changes root@pam").hint("remove this manifest"));
        } else if own == Some(id) {
            let problem = Problem::new(format!("trueup logs in as {id}, and never changes its own rights"));
            resolver
                .error("/name", problem.hint("remove this manifest; `trueup doctor` prints the lines for that user"));
        } else if id.len() > MAX_ID {
            let problem = Problem::new(format!("with its realm, the name has more than {MAX_ID} characters"));
            resolver.error("/name", problem.hint("shorten it"));
        }
        let realm = name_and_realm(id).1;
        if written.contains_key("password") && realm != OWN_REALM {
            let problem = Problem::new(format!("the realm `{realm}` keeps its passwords outside Proxmox"));
            resolver.error("/password", problem.hint("remove this key, and set the password there"));
        }
        for group in declared.items("groups") {
            needs.extend(SectionManifest::<Group>::need(resolver, provider, "/groups", group));
        }
    }

    async fn list(&self, table: &Table, reader: &Reader<'_>) -> Result<Found, Error> {
        let mut found = Found::of(&read_users(reader).await?, table.id_parameter);
        for user in found.objects.values_mut() {
            let tokens = user.stored.row.rows("tokens");
            user.stored.lists.insert(token::LIST, tokens);
        }
        for entry in read_all_entries(reader).await?.into_iter().filter(|entry| entry.text("type") != "group") {
            if let Some(user) = found.objects.get_mut(user_of(&entry.text("ugid"))) {
                user.stored.lists.entry(permissions::LIST).or_default().push(entry);
            }
        }
        Ok(found)
    }

    fn review(&self, subject: &Subject, around: &Surroundings, _: &[&str], _: &mut Edit) -> Result<(), Obstacle> {
        check_not_own(around, subject.id)?;
        subject.declared.items("groups").iter().try_for_each(|group| around.check_exists(Group::TABLE, group))
    }

    fn users(&self, subject: &Subject, around: &Surroundings) -> Result<Vec<String>, Obstacle> {
        check_not_own(around, subject.id).map(|()| Vec::new())
    }

    fn import(&self, live: &LiveObject, around: &Surroundings) -> Import {
        // An import may run with other credentials than the daemon's.
        let is_own = live.id == USUAL_LOGIN || check_not_own(around, &live.id).is_err();
        if is_own { Import::BuiltIn } else { Import::Wanted }
    }

    fn complete_draft(&self, live: &LiveObject, _: &Surroundings, draft: &mut Draft) {
        for name in token::unnameable(live.stored()) {
            draft.omit(format!("tokens.{name}"), "a manifest takes no dot in a token's name");
        }
    }

    fn add_needs(&self, id: &str, declared: &Declared, needs: &mut Needs) {
        needs.add(format!("/access/realm/{}", name_and_realm(id).1), "Realm.AllocateUser");
        permissions::add_needs(declared, needs);
    }
}
