//! One tap in front of all servers. It lists trueup's writes, and can hold a chosen one while a fault plays out.

pub mod dns;
pub mod libvirt;
pub mod proxmox;

use std::collections::{BTreeMap, HashMap};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Condvar, Mutex, MutexGuard};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Server {
    Proxmox,
    Dns,
    Libvirt,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Call {
    pub server: Server,
    /// The same in every run, such as `PUT /nodes/pve1/qemu/201/config`.
    pub label: String,
    /// The Proxmox guest or the zone that it concerns.
    pub object: Option<String>,
    pub nature: Nature,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Nature {
    Read,
    /// The read with which a step makes sure that its guest is still the one that was planned for.
    LastLook,
    Write,
}

/// Independent steps race, so a write is known by what it is, not by its place among all.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Write {
    pub call: Call,
    /// How many with the same label, and how many to the same object, came before it.
    pub repeats: usize,
    pub earlier_to_object: usize,
    /// The type of the Proxmox task that it started.
    pub task: Option<String>,
}

pub struct Trap {
    pub write: Write,
    /// Spring at the last look before the write, if there is one.
    pub is_early: bool,
    pub sprung: Sender<Caught>,
}

enum Order {
    Deliver,
    Answer,
    Fail,
}

/// A call that is being held. Dropping it drops the connection.
pub struct Caught {
    orders: Sender<Order>,
    delivered: Receiver<()>,
}

impl Caught {
    /// Lets the server act, and keeps its reply back.
    pub fn deliver(self) -> Self {
        self.orders.send(Order::Deliver).unwrap();
        self.delivered.recv().unwrap();
        self
    }

    pub fn answer(self) {
        self.orders.send(Order::Answer).unwrap();
    }

    /// Answers with an error of the server's kind.
    pub fn fail(self) {
        self.orders.send(Order::Fail).unwrap();
    }
}

#[derive(Default)]
pub struct State {
    pub writes: Vec<Write>,
    /// How often each thing was created, deleted, started or stopped, where the server keeps no such record.
    pub tally: BTreeMap<String, usize>,
    pub trap: Option<Trap>,
    /// Nothing gets through to these.
    pub cut_off: Vec<Server>,
    pub dns_key_is_revoked: bool,
    pub lists_are_stale: bool,
    lists: HashMap<String, Vec<u8>>,
    /// Writes wait while another is caught.
    is_paused: bool,
    writing: usize,
}

#[derive(Default)]
pub struct Tap {
    state: Mutex<State>,
    changed: Condvar,
}

impl Tap {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn once(&self, holds: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        self.changed.wait_while(self.state(), |state| !holds(state)).unwrap()
    }

    pub fn resume(&self) {
        self.state().is_paused = false;
        self.changed.notify_all();
    }

    /// Waits until no write is on its way to a server.
    pub fn drain(&self) {
        drop(self.once(|state| state.writing == 0));
    }

    fn count(&self, event: String) {
        *self.state().tally.entry(event).or_default() += 1;
    }

    /// The body to answer a request for a list with.
    fn list(&self, uri: &str, fresh: Vec<u8>) -> Vec<u8> {
        let mut state = self.state();
        if !state.lists_are_stale {
            state.lists.remove(uri);
        }
        state.lists.entry(uri.to_owned()).or_insert(fresh).clone()
    }

    /// `deliver` is told the call's place in `writes`, and `error` whether the server has acted. `None` drops the connection.
    fn relay<R>(
        &self,
        call: Call,
        deliver: impl FnOnce(Option<usize>) -> Option<R>,
        error: impl FnOnce(bool) -> R,
    ) -> Option<R> {
        let mut state = self.once(|state| call.nature == Nature::Read || !state.is_paused);
        if state.cut_off.contains(&call.server) {
            return None;
        }
        let repeats = state.writes.iter().filter(|write| write.call == call).count();
        let earlier_to_object = state.writes.iter().filter(|write| write.call.object == call.object).count();
        let trap = state.trap.take_if(|Trap { write, is_early, .. }| match call.nature {
            Nature::Read => false,
            Nature::LastLook => {
                *is_early && (&write.call.object, write.earlier_to_object) == (&call.object, earlier_to_object)
            }
            Nature::Write => (&write.call, write.repeats) == (&call, repeats),
        });
        let place = (call.nature == Nature::Write).then_some(state.writes.len());
        if place.is_some() {
            state.writes.push(Write { call, repeats, earlier_to_object, task: None });
        }
        let Some(trap) = trap else {
            state.writing += usize::from(place.is_some());
            drop(state);
            let reply = deliver(place);
            self.state().writing -= usize::from(place.is_some());
            self.changed.notify_all();
            return reply;
        };
        state.is_paused = true;
        drop(state);
        self.drain();
        let ((orders, given), (done, delivered)) = (channel(), channel());
        trap.sprung.send(Caught { orders, delivered }).ok()?;
        let Order::Deliver = given.recv().ok()? else { return Some(error(false)) };
        let reply = deliver(place);
        done.send(()).ok()?;
        if let Order::Answer = given.recv().ok()? { reply } else { Some(error(true)) }
    }
}
