//! What an edit does to a definition besides setting its key, so that the plan can say so.

use super::xml::Element;
use crate::provider::guest::in_words;

/// It names elements and attributes and never their values, which may be passwords.
#[derive(Default)]
pub struct SideEffects {
    removed: Vec<String>,
    others: Vec<String>,
}

impl SideEffects {
    /// Removes the children that cannot stay.
    pub fn remove(&mut self, parent: &mut Element, goes: impl Fn(&Element) -> bool) {
        for child in parent.elements().filter(|child| goes(child)) {
            self.note_removed(format!("`<{}>`", child.name));
        }
        parent.remove_where(goes);
    }

    pub fn remove_named(&mut self, parent: &mut Element, names: &[&str]) {
        self.remove(parent, |child| names.contains(&child.name.as_str()));
    }

    /// Removes the attributes that cannot stay.
    pub fn unset(&mut self, element: &mut Element, goes: impl Fn(&str) -> bool) {
        let going: Vec<String> = element.attribute_names().filter(|name| goes(name)).map(String::from).collect();
        for name in going {
            self.note_removed(format!("`{name}` from `<{}>`", element.name));
            element.unset(&name);
        }
    }

    /// `what` goes on from "it also", as in `raises the maximum to 8`.
    pub fn add(&mut self, what: impl Into<String>) {
        self.others.push(what.into());
    }

    fn note_removed(&mut self, what: String) {
        if !self.removed.contains(&what) {
            self.removed.push(what);
        }
    }

    pub fn note(mut self, key: &str) -> Option<String> {
        if let Some(removed) = in_words(self.removed) {
            self.others.push(format!("removes {removed}"));
        }
        in_words(self.others).map(|all| format!("changing `{key}` also {all}"))
    }
}
