//! Who may do what: users, groups, roles, permissions and tokens.
//!
//! trueup never changes its own rights. A mistake there could not be undone by the next commit.

mod expiry;
mod group;
mod permissions;
mod role;
mod token;
mod user;

pub use group::Group;
pub use role::Role;
pub use user::{EmailAddress, User};

use super::super::api::params;
use super::super::section::{Reader, Row, Section, Surroundings};
use super::kinds;
use crate::base::document::Problem;
use crate::net::Error;
use crate::plan::Obstacle;

const PARTLY_HIDDEN: &str = "these credentials cannot see all permissions; grant Sys.Audit on /access";

/// Every permission in the cluster, and whose reach trueup. It is kept with the roles, which every kind that needs it
/// reads too.
struct Acl {
    entries: Vec<Row>,
    /// If not, Proxmox has left out the entries that the credentials may not change.
    is_whole: bool,
    /// trueup's token, its user, and that user's groups.
    own_holders: Vec<String>,
}

/// The user of a login, which may be a token.
fn user_of(login: &str) -> &str {
    login.split('!').next().unwrap_or(login)
}

async fn read_users(reader: &Reader<'_>) -> Result<Vec<Row>, Error> {
    reader.get(&["access", "users"], params([("full", "1")])).await
}

async fn read_entries(reader: &Reader<'_>) -> Result<Vec<Row>, Error> {
    reader.rows(&["access", "acl"]).await
}

async fn sees_all_entries(reader: &Reader<'_>) -> Result<bool, Error> {
    reader.has_any("/access", &["Sys.Audit"]).await
}

/// For a kind that compares permissions. Proxmox leaves out those that the caller may not see.
async fn read_all_entries(reader: &Reader<'_>) -> Result<Vec<Row>, Error> {
    if !sees_all_entries(reader).await? {
        return Err(Error::Rejected(PARTLY_HIDDEN.into()));
    }
    read_entries(reader).await
}

impl Acl {
    async fn read(reader: &Reader<'_>) -> Result<Self, Error> {
        let login = reader.proxmox.api.login.id();
        let users = read_users(reader).await?;
        let own = users.iter().find(|user| user.text("userid") == user_of(login));
        let mut own_holders = own.map(|user| user.words("groups")).unwrap_or_default();
        own_holders.extend([login.to_owned(), user_of(login).to_owned()]);
        let is_whole = sees_all_entries(reader).await?;
        Ok(Self { entries: read_entries(reader).await?, is_whole, own_holders })
    }

    fn of<'a>(around: &Surroundings<'a>) -> Result<&'a Self, Obstacle> {
        around.all_of(Role::TABLE).map(drop)?;
        let acl = around.datacenter().extra::<Self>(kinds::ROLE).filter(|acl| acl.is_whole);
        acl.ok_or_else(|| Obstacle::Unknown(Problem::new(PARTLY_HIDDEN)))
    }

    fn is_own(&self, holder: &str) -> bool {
        self.own_holders.iter().any(|own| own == holder)
    }

    /// Each in words.
    fn entries_where(&self, key: &str, value: &str) -> Vec<String> {
        let entries = self.entries.iter().filter(|entry| entry.text(key) == value);
        entries.map(|entry| format!("the permission of {} on {}", entry.text("ugid"), entry.text("path"))).collect()
    }
}

/// Proxmox deletes these along with the pool or storage that has this path.
pub fn permissions_on(around: &Surroundings, path: &str) -> Result<Vec<String>, Obstacle> {
    Ok(Acl::of(around)?.entries_where("path", path))
}

fn own_rights(why: String) -> Obstacle {
    let problem = Problem::new(format!("{why}, and trueup never changes its own rights"));
    Obstacle::Conflict(problem.hint("make this change in Proxmox, and list it under `release` in trueup.yaml"))
}
