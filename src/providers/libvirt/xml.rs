//! An XML element as a value. Prefixes, attribute order and comments are kept, so that editing one part of a
//! definition and writing it back leaves everybody else's parts as they were.

use quick_xml::escape::{escape, resolve_predefined_entity};
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};
use std::fmt;

/// libxml2's own limit, so nothing that libvirt holds is deeper.
const MAX_DEPTH: usize = 256;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Element {
    /// With its prefix, if it has one.
    pub name: String,
    attributes: Vec<(String, String)>,
    content: Vec<Node>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Node {
    Element(Element),
    Text(String),
    /// A comment or a processing instruction, with its delimiters.
    Verbatim(String),
}

#[derive(Debug, thiserror::Error)]
#[error("libvirt sent XML that cannot be read: {0}")]
pub struct XmlError(String);

fn unreadable(cause: impl ToString) -> XmlError {
    XmlError(cause.to_string())
}

/// The reader takes nearly anything for a name, and names are written back as they are.
fn checked_name(name: &str) -> Result<&str, XmlError> {
    let is_name =
        !name.is_empty() && name.chars().all(|c| !c.is_ascii() || c.is_ascii_alphanumeric() || "_-.:".contains(c));
    if is_name { Ok(name) } else { Err(unreadable("it has a name that XML does not allow")) }
}

/// The first character that XML cannot carry, however it is escaped.
pub fn forbidden_character(text: &str) -> Option<char> {
    text.chars().find(|c| matches!(c, '\0'..='\x08' | '\x0b' | '\x0c' | '\x0e'..='\x1f' | '\u{fffe}' | '\u{ffff}'))
}

impl Element {
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), attributes: Vec::new(), content: Vec::new() }
    }

    pub fn parse(xml: &str) -> Result<Self, XmlError> {
        let mut reader = Reader::from_str(xml);
        reader.config_mut().expand_empty_elements = true;
        let mut open: Vec<Self> = Vec::new();
        loop {
            let node = match reader.read_event().map_err(unreadable)? {
                Event::Start(_) if open.len() == MAX_DEPTH => return Err(unreadable("it is nested too deeply")),
                Event::Start(tag) => {
                    open.push(Self::opened_by(&tag)?);
                    continue;
                }
                Event::End(_) => match open.pop().map(Self::without_indentation) {
                    Some(root) if open.is_empty() => return Ok(root),
                    Some(element) => Node::Element(element),
                    None => return Err(unreadable("it closes an element that is not open")),
                },
                Event::Text(text) => Node::Text(text.xml10_content().into_owned()),
                Event::CData(text) => Node::Text(text.xml10_content().into_owned()),
                Event::GeneralRef(reference) => Node::Text(match reference.resolve_char_ref().map_err(unreadable)? {
                    Some(character) => character.to_string(),
                    None => resolve_predefined_entity(&reference).ok_or_else(|| unreadable("unknown entity"))?.into(),
                }),
                Event::Comment(text) => Node::Verbatim(format!("<!--{}-->", &*text)),
                Event::PI(text) => Node::Verbatim(format!("<?{}?>", &*text)),
                Event::Decl(_) | Event::DocType(_) | Event::Empty(_) => continue,
                Event::Eof => return Err(unreadable("it ends too early")),
            };
            if let Some(parent) = open.last_mut() {
                match (parent.content.last_mut(), node) {
                    (Some(Node::Text(text)), Node::Text(more)) => text.push_str(&more),
                    (_, node) => parent.content.push(node),
                }
            }
        }
    }

    fn opened_by(tag: &BytesStart) -> Result<Self, XmlError> {
        let mut element = Self::new(checked_name(tag.name().into_inner())?);
        for attribute in tag.attributes() {
            let attribute = attribute.map_err(unreadable)?;
            let value = attribute.normalized_value(XmlVersion::Implicit1_0).map_err(unreadable)?;
            element.attributes.push((checked_name(attribute.key.into_inner())?.to_owned(), value.into_owned()));
        }
        Ok(element)
    }

    fn without_indentation(mut self) -> Self {
        if self.elements().next().is_some() && self.text().trim().is_empty() {
            self.content.retain(|node| !matches!(node, Node::Text(_)));
        }
        self
    }

    pub fn with(mut self, attribute: &str, value: impl ToString) -> Self {
        self.set(attribute, value);
        self
    }

    pub fn with_text(mut self, text: impl ToString) -> Self {
        self.set_text(text);
        self
    }

    pub fn with_child(mut self, child: Self) -> Self {
        self.push(child);
        self
    }

    pub fn local_name(&self) -> &str {
        self.name.split_once(':').map_or(&self.name, |(_, local)| local)
    }

    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub fn attribute_names(&self) -> impl Iterator<Item = &str> {
        self.attributes.iter().map(|(name, _)| name.as_str())
    }

    pub fn text(&self) -> String {
        self.content.iter().filter_map(|node| if let Node::Text(text) = node { Some(&**text) } else { None }).collect()
    }

    pub fn elements(&self) -> impl Iterator<Item = &Self> {
        self.content.iter().filter_map(|node| if let Node::Element(element) = node { Some(element) } else { None })
    }

    pub fn elements_mut(&mut self) -> impl Iterator<Item = &mut Self> {
        self.content.iter_mut().filter_map(|node| if let Node::Element(element) = node { Some(element) } else { None })
    }

    /// The first element at a path such as `os/type`.
    pub fn find(&self, path: &str) -> Option<&Self> {
        path.split('/').try_fold(self, |parent, name| parent.elements().find(|child| child.name == name))
    }

    pub fn find_mut(&mut self, path: &str) -> Option<&mut Self> {
        path.split('/').try_fold(self, |parent, name| parent.elements_mut().find(|child| child.name == name))
    }

    /// Every element with the last name of the path, below the first at the rest of it.
    pub fn all<'a>(&'a self, path: &'a str) -> impl Iterator<Item = &'a Self> {
        let (parent, name) = path.rsplit_once('/').map_or((Some(self), path), |(above, name)| (self.find(above), name));
        parent.into_iter().flat_map(Self::elements).filter(move |child| child.name == name)
    }

    /// An attribute of the first element at `path`.
    pub fn get(&self, path: &str, attribute: &str) -> Option<&str> {
        self.find(path)?.attribute(attribute)
    }

    pub fn text_at(&self, path: &str) -> Option<String> {
        self.find(path).map(Self::text)
    }

    pub fn set(&mut self, attribute: &str, value: impl ToString) -> &mut Self {
        match self.attributes.iter_mut().find(|(key, _)| key == attribute) {
            Some((_, old)) => *old = value.to_string(),
            None => self.attributes.push((attribute.to_owned(), value.to_string())),
        }
        self
    }

    pub fn unset(&mut self, attribute: &str) -> &mut Self {
        self.attributes.retain(|(key, _)| key != attribute);
        self
    }

    pub fn set_text(&mut self, text: impl ToString) -> &mut Self {
        self.content = vec![Node::Text(text.to_string())];
        self
    }

    pub fn push(&mut self, child: Self) {
        self.content.push(Node::Element(child));
    }

    /// The first element at `path`, made if it is missing.
    pub fn ensure(&mut self, path: &str) -> &mut Self {
        path.split('/').fold(self, |parent, name| parent.ensure_where(|child| child.name == name, || Self::new(name)))
    }

    /// The first child that `matches`, or else a new last child.
    pub fn ensure_where(&mut self, matches: impl Fn(&Self) -> bool, make: impl FnOnce() -> Self) -> &mut Self {
        let found = self.elements().position(matches);
        let index = found.unwrap_or_else(|| {
            self.push(make());
            self.elements().count() - 1
        });
        self.elements_mut().nth(index).expect("the child was just found or added")
    }

    pub fn remove(&mut self, name: &str) -> &mut Self {
        self.remove_where(|child| child.name == name)
    }

    pub fn remove_where(&mut self, matches: impl Fn(&Self) -> bool) -> &mut Self {
        self.content.retain(|node| !matches!(node, Node::Element(child) if matches(child)));
        self
    }
}

/// A parser folds raw line ends and tabs; as character references they survive.
fn escaped(text: &str) -> String {
    escape(text).replace('\r', "&#13;").replace('\n', "&#10;").replace('\t', "&#9;")
}

impl fmt::Display for Element {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "<{}", self.name)?;
        for (key, value) in &self.attributes {
            write!(out, " {key}='{}'", escaped(value))?;
        }
        if self.content.is_empty() {
            return out.write_str("/>");
        }
        out.write_str(">")?;
        for node in &self.content {
            match node {
                Node::Element(child) => child.fmt(out)?,
                Node::Text(text) => out.write_str(&escaped(text))?,
                Node::Verbatim(text) => out.write_str(text)?,
            }
        }
        write!(out, "</{}>", self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::fuzz;

    #[test]
    fn an_edit_keeps_prefixes_comments_and_mixed_text() {
        let theirs = "<app:x xmlns:app='urn:app' app:id='1' id='2'><!-- why -->one <b>&amp;</b> two</app:x>";
        let mut domain = Element::parse(&format!("<domain>\n  <metadata>{theirs}</metadata>\n</domain>")).unwrap();
        domain.ensure("os/type").set("machine", "q35");
        assert_eq!(
            domain.to_string(),
            format!("<domain><metadata>{theirs}</metadata><os><type machine='q35'/></os></domain>")
        );
    }

    #[test]
    fn broken_documents_are_errors() {
        for xml in ["", "<a>", "</a>", "<a></b>", "<a b=c/>", "<a>&nope;</a>", &"<a>".repeat(100_000)] {
            assert!(Element::parse(xml).is_err(), "{xml:.20}");
        }
    }

    #[test]
    fn a_name_that_would_not_read_back_is_refused() {
        assert!(["<a><b///></a>", "<a b/c='1'/>"].into_iter().all(|xml| Element::parse(xml).is_err()));
    }

    #[test]
    fn fuzzed_text_stays_text() {
        fuzz::property(500, |rng| {
            let text = fuzz::string_of(rng, "<|>|&|'|\"|]|\t|\r|\n| |a|é|;|#", 30) + "b";
            let element = Element::new("a").with("b", &text).with_text(&text);
            assert_eq!(Element::parse(&element.to_string()).unwrap(), element);
        });
    }
}
