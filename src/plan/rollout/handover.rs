//! The commands that a new guest is owed: its `created` hooks and, for a first node, its cluster's `bootstrap`.
//!
//! The mark that goes out with the creating call says what is owed, and each command is struck off once it has
//! succeeded. So no crash loses one, and nothing is ever owed to a guest that was there before.

use super::bootstrap::Bootstrap;
use super::{Chore, GuestRules};
use crate::base::mark::{Fingerprint, Mark};
use crate::plan::Resource;
use std::fmt;

pub(super) const HOOKS_NOTE: &str = "hooks";
pub(super) const BOOTSTRAP_NOTE: &str = "bootstrap";
/// In place of a fingerprint, once every command of a bootstrap has succeeded.
const ALL_DONE: &str = "done";

/// A note: which time it is that the commands are owed, and a fingerprint of the name of each that has succeeded.
pub(super) struct Owed {
    pub round: u32,
    done: Vec<String>,
}

impl Owed {
    fn new(round: u32) -> Self {
        Self { round, done: Vec::new() }
    }

    pub fn read(mark: &Mark, note: &str) -> Option<Self> {
        let mut words = mark.note(note)?.split('.');
        Some(Self { round: words.next()?.parse().ok()?, done: words.map(String::from).collect() })
    }

    pub fn is_all_done(&self) -> bool {
        self.done.iter().any(|word| word == ALL_DONE)
    }

    fn next<'c>(&self, commands: &'c [String]) -> Option<&'c String> {
        if self.is_all_done() {
            return None;
        }
        commands.iter().find(|name| !self.done.contains(&Fingerprint::of(name).to_string()))
    }

    fn strike_off(&mut self, name: &str) {
        self.done.push(Fingerprint::of(name).to_string());
    }
}

impl fmt::Display for Owed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.round)?;
        self.done.iter().try_for_each(|word| write!(f, ".{word}"))
    }
}

/// A command that is to run now.
pub(super) struct Command {
    /// As in ``its `created` hook `configure` ``.
    pub what: String,
    /// `None` if all that is left is to note that.
    pub chore: Option<Chore>,
    /// The guest's mark once it has succeeded.
    pub mark: Mark,
}

/// For the first mark of a guest that starts out empty.
pub fn owe_commands(guest: &GuestRules, bootstrap: Option<&Bootstrap>, mark: &mut Mark) {
    owe_hooks(guest, mark);
    if let Some(bootstrap) = bootstrap {
        mark.notes.insert(BOOTSTRAP_NOTE.into(), Owed::new(bootstrap.round).to_string());
    }
}

pub(super) fn owe_hooks(guest: &GuestRules, mark: &mut Mark) {
    if !guest.created_hooks.is_empty() {
        mark.notes.insert(HOOKS_NOTE.into(), Owed::new(1).to_string());
    }
}

/// What the plan of a guest's creation says of them.
pub fn announce_commands(resource: &Resource, bootstrap: Option<&Bootstrap>) -> Vec<String> {
    let names = |commands: &[String]| commands.iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ");
    let hooks = resource.guest.as_ref().map_or(&[][..], |guest| &guest.created_hooks);
    let mut notes = Vec::new();
    if !hooks.is_empty() {
        notes.push(format!("once it runs and has an address, trueup runs {} for it", names(hooks)));
    }
    if let Some(bootstrap) = bootstrap.filter(|bootstrap| bootstrap.first_node == resource.address) {
        notes.push(format!(
            "once its group is ready, trueup bootstraps the cluster with {}",
            names(&bootstrap.commands)
        ));
    }
    notes
}

pub(super) fn due_hook<'g>(guest: &'g GuestRules, mark: &Mark) -> Option<&'g String> {
    Owed::read(mark, HOOKS_NOTE)?.next(&guest.created_hooks)
}

/// Brings what is still owed from one mark into the next.
pub(super) fn carry(guest: &GuestRules, bootstrap: Option<&Bootstrap>, from: &Mark, to: &mut Mark) {
    let kept = [(HOOKS_NOTE, due_hook(guest, from).is_some()), (BOOTSTRAP_NOTE, bootstrap.is_some())];
    for (note, _) in kept.into_iter().filter(|(_, is_kept)| *is_kept) {
        if let Some(text) = from.note(note) {
            to.notes.insert(note.into(), text.into());
        }
    }
}

pub(super) fn next_hook(guest: &GuestRules, settled: &Mark) -> Option<Command> {
    let mut owed = Owed::read(settled, HOOKS_NOTE)?;
    let name = owed.next(&guest.created_hooks)?;
    owed.strike_off(name);
    let mut mark = settled.clone();
    match owed.next(&guest.created_hooks) {
        Some(_) => mark.notes.insert(HOOKS_NOTE.into(), owed.to_string()),
        None => mark.notes.remove(HOOKS_NOTE),
    };
    Some(Command { what: format!("its `created` hook `{name}`"), chore: Some(Chore::Command(name.clone())), mark })
}

/// For the first node. The mark goes on saying that all is done until the register has taken that over.
pub(super) fn next_of_bootstrap(bootstrap: &Bootstrap, settled: &Mark) -> Option<Command> {
    let noted = Owed::read(settled, BOOTSTRAP_NOTE).filter(|owed| owed.round == bootstrap.round);
    let mut owed = noted.unwrap_or_else(|| Owed::new(bootstrap.round));
    if bootstrap.has_succeeded || owed.is_all_done() {
        return None;
    }
    let name = owed.next(&bootstrap.commands);
    if let Some(name) = name {
        owed.strike_off(name);
    }
    if owed.next(&bootstrap.commands).is_none() {
        owed.done = vec![ALL_DONE.into()];
    }
    let mut mark = settled.clone();
    mark.notes.insert(BOOTSTRAP_NOTE.into(), owed.to_string());
    let what = name.map_or("the rest of the cluster's `bootstrap`".into(), |name| {
        format!("the cluster's `bootstrap` command `{name}`")
    });
    Some(Command { what, chore: name.cloned().map(Chore::Command), mark })
}
