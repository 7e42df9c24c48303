//! What the datacenter's kinds share.
//!
//! Most of Proxmox's configuration is *sections*: objects with an id and a few keys, listed under one path of the API.
//! A kind of section is described by a [`Table`], from which come its schema, its plans, its steps, its import and the
//! privileges that it needs. The tables themselves are in `datacenter`.

mod action;
mod execute;
mod import;
mod inventory;
mod key;
mod kind;
mod manifest;
mod marks;
mod observe;
mod parameter;
mod privileges;
mod reader;
mod row;
mod secret;
mod setting;
mod steps;
mod surroundings;
mod table;

pub use action::{Action, Call, Edit, Procedure};
pub use execute::{Operation, Work};
pub use import::describe_sections;
pub use inventory::{Datacenter, Extras, Found, LiveObject, Object, Pending, Staging, Stored};
pub use key::{Declaration, Declared, Form, Key, Keys, Subject, Written};
pub use kind::SectionKind;
pub use manifest::{ONLY, SectionManifest, SectionSpec, section_spec};
pub use parameter::{AsciiLine, Enabled, FirewallComment, Line, Notes, Number, Parameter};
pub use privileges::{Extent, add_needs};
pub use reader::Reader;
pub use row::Row;
pub use secret::{SecretSetting, Upkeep};
pub use setting::{IdPart, Setting, description};
pub use steps::{STAGED_NOTE, departure_lane};
pub use surroundings::Surroundings;
pub use table::{Behaviour, Import, Leaving, Names, Section, Table, usual_call};
