//! Loads and plans the drafts, and takes out of them whatever is invalid or would be more than an adoption.

use super::{Destination, Import, NewFile};
use crate::base::document::{self, Data, Faults, Node, Place, Problem, Severity, Sources};
use crate::manifest::tree::PROJECT_FILE;
use crate::manifest::{Loaded, Loader};
use crate::plan::{Action, Change, Entry, Plan, State};
use crate::provider::import::{Draft, Findings, Omission};
use std::collections::{BTreeMap, HashMap};

const LISTED: &str = "trueup.yaml lists its name under `destroy` or `release`; remove that entry and import again";

pub struct Check<'a> {
    destination: &'a Destination,
    drafts: Vec<Draft>,
    /// The drafts as they were last written out.
    files: Vec<NewFile>,
    by_path: HashMap<String, usize>,
    import: Import,
}

/// A place in a new file, and why what stands there must go.
type Objection = (Place, String);

/// By line and column: the document, and the path in its spec. An empty path is the whole.
type Positions = HashMap<(usize, usize), (usize, Vec<String>)>;

fn positions(text: &str) -> Positions {
    fn walk(node: &Node, path: &mut Vec<String>, is_open: bool, note: &mut dyn FnMut(document::Span, &[String])) {
        note(node.span, path);
        // A list of plain values means something only as a whole, and so does each map in a list.
        for entry in node.entries() {
            path.extend(is_open.then(|| entry.key.clone()));
            note(entry.key_span, path);
            walk(&entry.node, path, is_open, note);
            path.truncate(path.len() - usize::from(is_open));
        }
        for (index, item) in node.items().iter().enumerate() {
            let stands_alone = is_open && matches!(item.data, Data::Map(_));
            path.extend(stands_alone.then(|| index.to_string()));
            walk(item, path, false, note);
            path.truncate(path.len() - usize::from(stands_alone));
        }
    }
    let mut sources = Sources::default();
    let start = sources.add("", text.to_owned());
    let mut positions = Positions::new();
    for (index, document) in document::parse(text, start).0.iter().enumerate() {
        let mut note = |span, path: &[String]| {
            let Place { line, column, .. } = sources.place(span);
            positions.insert((line, column), (index, path.to_vec()));
        };
        for entry in document.root.entries() {
            note(entry.key_span, &[]);
            walk(&entry.node, &mut Vec::new(), entry.key == "spec", &mut note);
        }
    }
    positions
}

fn why_not(change: &Change) -> String {
    if change.written {
        "a change to it is stored, and waits for the next restart".into()
    } else {
        format!("declaring it would change its `{}`", change.key)
    }
}

fn objections_to(entry: &Entry, sources: &Sources) -> Vec<Objection> {
    let at = |span: Option<_>| span.or(entry.origin).map(|span| sources.place(span));
    if entry.action == Action::Adopt && !entry.changes.is_empty() {
        return entry.changes.iter().filter_map(|change| Some((at(change.span)?, why_not(change)))).collect();
    }
    let reason = match &entry.problem {
        Some(problem) => problem.to_string(),
        None if (entry.action, entry.state) == (Action::Adopt, State::Pending) => return Vec::new(),
        // What nobody owns needs no adoption.
        None if (entry.action, entry.state) == (Action::None, State::InSync) => return Vec::new(),
        None => "a manifest for it would change it, and an import must change nothing".into(),
    };
    at(None).map(|place| (place, reason)).into_iter().collect()
}

impl<'a> Check<'a> {
    pub fn new(destination: &'a Destination, findings: Findings) -> Self {
        let project = findings.desired().project.clone();
        let Findings { drafts, omissions, already_declared, .. } = findings;
        let import = Import { project, files: Vec::new(), omissions, already_declared };
        Self { destination, drafts, files: Vec::new(), by_path: HashMap::new(), import }
    }

    fn is_new(&self, place: &Place) -> bool {
        self.by_path.contains_key(&place.file)
    }

    /// Fails if the fault lies in what was there before.
    pub fn until_valid(&mut self, loader: Loader) -> Result<Loaded, Faults> {
        loop {
            self.files = self.destination.lay_out(&self.drafts);
            self.by_path = self.files.iter().enumerate().map(|(index, file)| (file.path.clone(), index)).collect();
            let faults = match loader.load(&self.destination.with(&self.files)) {
                Ok(loaded) => return Ok(loaded),
                Err(faults) => faults,
            };
            let errors = faults.0.iter().filter(|fault| fault.severity == Severity::Error);
            let objections = errors.filter_map(|fault| {
                let excerpt = fault.at.iter().chain(&fault.first).find(|excerpt| self.is_new(&excerpt.place))?;
                if fault.at.as_ref().is_some_and(|at| at.place.file == PROJECT_FILE) {
                    return Some((excerpt.place.clone(), LISTED.to_owned()));
                }
                // A hint on how to mend a manifest is of no use for one that is never written.
                let hint = fault.problem.hint.as_ref().filter(|hint| hint.contains("provider"));
                Some((excerpt.place.clone(), Problem { hint: hint.cloned(), ..fault.problem.clone() }.to_string()))
            });
            if !self.uphold(objections.collect()) {
                return Err(faults);
            }
        }
    }

    /// If it does not, the drafts have changed and need another look.
    pub fn only_adopts(&mut self, loaded: &Loaded, plan: &Plan) -> bool {
        let is_new = |entry: &&Entry| entry.origin.is_some_and(|span| self.is_new(&loaded.sources.place(span)));
        let (waiting, others): (Vec<_>, Vec<_>) =
            plan.entries.iter().filter(is_new).partition(|entry| entry.state == State::Waiting);
        // What waits for a faulty draft may be fine once that is mended.
        ![others, waiting].into_iter().any(|entries| {
            self.uphold(entries.into_iter().flat_map(|entry| objections_to(entry, &loaded.sources)).collect())
        })
    }

    /// Says whether any draft changed.
    fn uphold(&mut self, objections: Vec<Objection>) -> bool {
        let mut known: HashMap<&str, Positions> = HashMap::new();
        let mut by_draft: BTreeMap<usize, Vec<(Vec<String>, String)>> = BTreeMap::new();
        for (place, reason) in objections {
            let Some(file) = self.by_path.get(&place.file).map(|index| &self.files[*index]) else { continue };
            let positions = known.entry(&file.path).or_insert_with(|| positions(&file.text));
            let Some((document, path)) = positions.get(&(place.line, place.column)) else { continue };
            by_draft.entry(file.drafts[*document]).or_default().push((path.clone(), reason));
        }
        let has_changed = !by_draft.is_empty();
        for (index, mut retractions) in by_draft.into_iter().rev() {
            retractions.sort_by_key(|(path, _)| path.len());
            let draft = &mut self.drafts[index];
            let before = draft.spec.clone();
            let fatal = retractions.iter().find(|(path, reason)| !draft.retract(path, reason));
            // What cannot be taken out, such as `lifecycle`, would be objected to for ever.
            let futile = if draft.spec == before { retractions.first() } else { None };
            if let Some((_, reason)) = fatal.or(futile) {
                let subject = self.drafts.remove(index).id();
                self.import.omissions.push(Omission { subject, key: None, reason: reason.clone(), is_unread: false });
            } else {
                draft.close_gaps();
            }
        }
        has_changed
    }

    pub fn finish(mut self) -> Import {
        for draft in self.drafts {
            let subject = draft.id();
            let omission =
                |(key, reason)| Omission { subject: subject.clone(), key: Some(key), reason, is_unread: false };
            self.import.omissions.extend(draft.unmanaged.into_iter().map(omission));
        }
        Import { files: self.files, ..self.import }
    }
}

/// A new folder takes its name from the host configuration. If that project is in use, all of it would read as removed.
pub fn is_first_root(project: &Loaded, plan: &Plan) -> Result<(), Problem> {
    let is_left_over = |entry: &&Entry| entry.action.removes() || entry.state == State::Orphaned;
    let Some(entry) = plan.entries.iter().find(is_left_over) else { return Ok(()) };
    let name = &project.desired.project;
    Err(Problem::new(format!("the project `{name}` has {} already, and a new folder would not declare it", entry.id))
        .hint("import into that project's folder, or use a host configuration with another `project`"))
}

/// A new manifest can bear on an old one, as a zone does on the records that others put into it.
pub fn spares_the_rest(loaded: &Loaded, before: &Plan, after: &Plan) -> Result<(), Problem> {
    let work = |entry: &Entry| {
        (entry.action, entry.changes.iter().map(|change| (change.key.clone(), change.to.clone())).collect::<Vec<_>>())
    };
    let planned: HashMap<_, _> = before.entries.iter().map(|entry| (entry.key(), entry)).collect();
    let is_harmless = |entry: &&Entry| matches!(entry.action, Action::None | Action::Adopt) && entry.changes.is_empty();
    let is_news = |entry: &&Entry| planned.get(&entry.key()).is_none_or(|old| work(old) != work(entry));
    let Some(entry) = after.entries.iter().filter(|entry| !is_harmless(entry)).find(is_news) else { return Ok(()) };
    let place = entry.origin.map(|span| format!(", from {}", loaded.sources.place(span))).unwrap_or_default();
    Err(Problem::new(format!("this import would change what happens to {}{place}", entry.id))
        .hint("use filters to leave out what it depends on, and declare that by hand"))
}
