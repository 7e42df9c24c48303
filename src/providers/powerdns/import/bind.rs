//! Reads a zone file, as in RFC 1035 with BIND's `$TTL` and `$GENERATE`.

use super::super::rdata::{self, RecordType};
use super::file::{MAX_RECORDS, Reading, Record, ZoneFile};
use crate::base::document::{self, Diagnostic, Faults, Problem, Scalar, Span};
use crate::base::value::{Domain, Ttl};
use regex::{Captures, Regex};
use std::path::Path;
use std::sync::LazyLock;

const MAX_INCLUDES: usize = 100;
const MAX_RECORD_BYTES: usize = 128 << 20;
const CLASSES: [&str; 3] = ["IN", "CH", "HS"];
/// What a signer adds. PowerDNS makes its own.
const SIGNING_TYPES: [&str; 8] = ["RRSIG", "NSEC", "NSEC3", "NSEC3PARAM", "DNSKEY", "CDS", "CDNSKEY", "TYPE65534"];
/// Obsolete ones, which are no typing mistakes.
const OTHER_TYPES: [&str; 6] = ["A6", "MD", "MF", "NSAP-PTR", "NXT", "SIG"];

/// One directive or record, which brackets may spread over several lines.
struct Statement<'t> {
    offset: usize,
    is_indented: bool,
    /// With their quotes and escapes.
    words: Vec<&'t str>,
}

/// A zone file is bytes. One that is no UTF-8 means the same as its escape.
fn decode(bytes: Vec<u8>) -> Result<String, Problem> {
    if bytes.contains(&0) {
        return document::decode_text(bytes);
    }
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|byte| format!("\\{byte}")));
    }
    document::decode_text(text.into_bytes())
}

/// Adds to `comments` those outside brackets, each with the offset of its line.
fn statements<'t>(text: &'t str, comments: &mut Vec<(usize, &'t str)>) -> Result<Vec<Statement<'t>>, (usize, Problem)> {
    // A quoted string is a word of its own, except as in `alpn="h2"`. As in BIND, a lone CR ends a line too.
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#""(?:[^"\\\n]|\\.)*"|(?:="(?:[^"\\\n]|\\.)*"|[^ \t\r\n"\\();]|\\.)+|;[^\r\n]*|[^ \t]"#)
            .expect("a fixed pattern")
    });
    let (mut statements, mut open, mut line_start, mut is_fresh) = (Vec::<Statement>::new(), None, 0, true);
    for token in TOKEN.find_iter(text) {
        let fault = |message: &str, hint: &str| Err((token.start(), Problem::new(message).hint(hint)));
        match token.as_str() {
            "\n" | "\r" => {
                line_start = token.end();
                is_fresh |= open.is_none();
            }
            "(" if open.is_none() => open = Some(token.start()),
            ")" if open.is_some() => open = None,
            "(" => return Err((open.unwrap_or_default(), unclosed())),
            ")" => return fault("this bracket closes nothing", "remove it, or put the text in quotes"),
            "\"" => return fault("this quote is not closed on its line", "close it"),
            "\\" => {
                return fault("this backslash escapes nothing", "to continue a record on the next line, use brackets");
            }
            comment if comment.starts_with(';') => comments.extend(open.is_none().then_some((line_start, comment))),
            word if word.chars().take_while(|character| *character != '"').any(|character| character == '\u{a0}') => {
                return fault(
                    "this holds a no-break space, as text pasted from a web page does",
                    "retype the spaces of this line",
                );
            }
            word => match statements.last_mut() {
                Some(statement) if !is_fresh => statement.words.push(word),
                _ => {
                    is_fresh = false;
                    statements.push(Statement {
                        offset: token.start(),
                        is_indented: token.start() > line_start,
                        words: vec![word],
                    })
                }
            },
        }
    }
    open.map_or(Ok(statements), |offset| Err((offset, unclosed())))
}

fn unclosed() -> Problem {
    Problem::new("this bracket is never closed").hint("add `)` at the end of the record")
}

/// Puts a number in place of each `$` and `${offset,width,base}`.
fn numbered(template: &str, number: u32) -> Option<String> {
    static PLACE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\\\$|\$\$|\$(?:\{([^}]*)\})?").expect("a fixed pattern"));
    let fill = |place: &Captures| {
        if matches!(&place[0], "\\$" | "$$") {
            return Some("$".to_owned());
        }
        let mut parts = place.get(1).into_iter().flat_map(|modifiers| modifiers.as_str().split(','));
        let number = number.checked_add_signed(parts.next().unwrap_or("0").parse().ok()?)?;
        let width = usize::from(parts.next().unwrap_or("0").parse::<u8>().ok()?);
        match parts.next().unwrap_or("d") {
            "d" => Some(format!("{number:0width$}")),
            "o" => Some(format!("{number:0width$o}")),
            "x" => Some(format!("{number:0width$x}")),
            "X" => Some(format!("{number:0width$X}")),
            _ => None,
        }
    };
    let mut is_valid = true;
    let text = PLACE.replace_all(template, |place: &Captures| {
        let filled = fill(place);
        is_valid &= filled.is_some();
        filled.unwrap_or_default()
    });
    is_valid.then(|| text.into_owned())
}

#[derive(Default)]
struct Parser {
    reading: Reading,
    /// With its final dot, as are the other names here.
    origin: Option<String>,
    first_origin: Option<String>,
    owner: Option<String>,
    default_ttl: Option<u32>,
    last_ttl: Option<u32>,
    includes: usize,
    generated: usize,
    record_bytes: usize,
    is_signed: bool,
    /// After a fault that would repeat on every line.
    has_given_up: bool,
}

impl ZoneFile {
    pub fn bind(path: &Path, zone: Option<&Domain>) -> Result<Self, Faults> {
        let origin = zone.map(Domain::absolute);
        let mut parser = Parser { first_origin: origin.clone(), origin, ..Parser::default() };
        parser.file(path)?;
        parser.reading.check()?;
        let soa = parser.reading.records.iter().find(|record| record.rtype == "SOA");
        let name = if parser.reading.records.is_empty() {
            None
        } else {
            soa.map(|soa| soa.name.clone()).or(parser.first_origin)
        };
        let no_zone = || {
            Problem::new(format!("{} holds no zone", path.display()))
                .hint("name a zone file; if it has no SOA, pass `--zone` too")
        };
        let name = Domain::parse(&name.ok_or_else(no_zone)?)?;
        if let Some((zone, soa)) = zone.filter(|zone| **zone != name).zip(soa) {
            let problem =
                Problem::new(format!("this is the zone {name}, not {zone}")).hint("correct `--zone`, or leave it out");
            parser.reading.fault(Diagnostic::error(soa.span, problem));
        }
        let mut file = parser.reading.finish(name)?;
        file.0.lacks_keys = parser.is_signed;
        Ok(file)
    }
}

impl Parser {
    fn file(&mut self, path: &Path) -> Result<(), Problem> {
        let (text, start) = self.reading.open(path, decode)?;
        let mut comments = Vec::new();
        let statements = statements(&text, &mut comments).unwrap_or_else(|(offset, problem)| {
            self.reading.fault(Diagnostic::error(start.at(offset), problem));
            Vec::new()
        });
        let bare =
            comments.into_iter().map(|(offset, text)| (start.at(offset), text.trim_matches([';', ' ', '\t', '\r'])));
        self.reading
            .comments
            .extend(bare.filter(|(_, text)| !text.is_empty()).map(|(span, text)| (span, text.to_owned())));
        for Statement { offset, is_indented, words } in statements {
            let span = start.at(offset);
            let result = match words.split_first() {
                _ if self.has_given_up => break,
                _ if is_indented => self.record(span, None, &words),
                Some((directive, rest)) if directive.starts_with('$') => self.directive(span, path, directive, rest),
                Some((owner, rest)) => self.record(span, Some(owner), rest),
                None => Ok(()),
            };
            result.unwrap_or_else(|problem| self.reading.fault(Diagnostic::error(span, problem)));
        }
        Ok(())
    }

    fn give_up(&mut self, problem: Problem) -> Problem {
        self.has_given_up = true;
        problem
    }

    fn absolute(&mut self, name: &str) -> Result<String, Problem> {
        match &self.origin {
            _ if name.ends_with('.') && !name.ends_with("\\.") => Ok(name.to_owned()),
            Some(origin) if name == "@" => Ok(origin.clone()),
            Some(origin) => Ok(format!("{name}.{}", origin.trim_start_matches('.'))),
            None => Err(self.give_up(
                Problem::new(format!("`{name}` is relative, and the file does not say to which zone"))
                    .hint("pass `--zone NAME`"),
            )),
        }
    }

    fn directive(&mut self, span: Span, path: &Path, directive: &str, words: &[&str]) -> Result<(), Problem> {
        match (directive.to_ascii_uppercase().as_str(), words) {
            ("$ORIGIN", [name]) => {
                self.origin = Some(self.absolute(name)?);
                self.first_origin = self.first_origin.take().or(self.origin.clone());
            }
            ("$TTL", [ttl]) => self.default_ttl = Some(Ttl::parse(ttl)?.0),
            ("$INCLUDE", [file, origin @ ..]) if origin.len() < 2 => {
                self.includes += 1;
                if self.includes > MAX_INCLUDES {
                    let problem = Problem::new(format!("more than {MAX_INCLUDES} files are included"));
                    return Err(self.give_up(problem.hint("look for a file that includes itself")));
                }
                let outer = (self.origin.clone(), self.owner.clone());
                self.origin = Some(self.absolute(origin.first().unwrap_or(&"@"))?);
                let result = self.file(&path.with_file_name("").join(file.trim_matches('"')));
                (self.origin, self.owner) = outer;
                result?;
            }
            ("$GENERATE", [range, templates @ ..]) if templates.len() >= 3 => self.generate(span, range, templates)?,
            _ => {
                return Err(Problem::new(format!("this `{directive}` cannot be read"))
                    .hint("write `$ORIGIN NAME`, `$TTL TIME`, `$INCLUDE FILE` or `$GENERATE 1-9 NAME TYPE VALUE`"));
            }
        }
        Ok(())
    }

    fn generate(&mut self, span: Span, range: &str, templates: &[&str]) -> Result<(), Problem> {
        let invalid = || {
            Problem::new("this `$GENERATE` cannot be read").hint(
                "write a range as in `1-9` or `0-8/2`, and `$` or `${OFFSET,WIDTH,BASE}` with the base d, o, x or X",
            )
        };
        let (ends, step) = range.split_once('/').unwrap_or((range, "1"));
        let (first, last) = ends.split_once('-').ok_or_else(invalid)?;
        let numbers = match (first.parse::<u32>(), last.parse(), step.parse()) {
            (Ok(first), Ok(last), Ok(step @ 1..)) if first <= last => (first..=last).step_by(step),
            _ => return Err(invalid()),
        };
        self.generated = self.generated.saturating_add(numbers.size_hint().0);
        if self.generated > MAX_RECORDS {
            return Err(
                Problem::new(format!("this generates more than {MAX_RECORDS} records")).hint("narrow the range")
            );
        }
        // The next line without a name continues the last one that had one.
        let owner = self.owner.clone();
        for number in numbers {
            let words: Vec<String> =
                templates.iter().map(|word| numbered(word, number)).collect::<Option<_>>().ok_or_else(invalid)?;
            // A value of several words stands in quotes.
            let (value, head) = words.split_last().ok_or_else(invalid)?;
            let bare = value.strip_prefix('"').and_then(|value| value.strip_suffix('"'));
            let value = bare.map_or_else(|| value.clone(), |bare| bare.replace("\\\"", "\""));
            let value = statements(&value, &mut Vec::new())
                .map_err(|(_, problem)| problem)?
                .into_iter()
                .flat_map(|line| line.words);
            let rest: Vec<&str> = head[1..].iter().map(String::as_str).chain(value).collect();
            self.record(span, Some(&head[0]), &rest)?;
        }
        self.owner = owner;
        Ok(())
    }

    fn record(&mut self, span: Span, owner: Option<&str>, mut words: &[&str]) -> Result<(), Problem> {
        if let Some(owner) = owner {
            self.owner = Some(self.absolute(owner)?);
        }
        let no_name = || Problem::new("the first record has no name").hint("start its line with one, such as `@`");
        let name = self.owner.clone().ok_or_else(no_name)?;
        self.record_bytes += name.len() + words.iter().map(|word| word.len()).sum::<usize>();
        if self.record_bytes > MAX_RECORD_BYTES || self.reading.records.len() >= MAX_RECORDS {
            let limit = format!("{MAX_RECORDS} records and {} MiB", MAX_RECORD_BYTES >> 20);
            let problem = Problem::new(format!("the zone is past its limit of {limit}"));
            return Err(self.give_up(problem.hint("check its `$GENERATE` and `$INCLUDE` lines")));
        }
        let (mut ttl, mut other_class) = (None, None);
        let (rtype, words) = loop {
            let incomplete =
                || Problem::new("the record has no type and value").hint("write it as in `www IN A 192.0.2.1`");
            let (word, rest) = words.split_first().filter(|(_, rest)| !rest.is_empty()).ok_or_else(incomplete)?;
            match word.to_ascii_uppercase() {
                class if class == CLASSES[0] || class == "CLASS1" => {}
                class if CLASSES.contains(&&*class) => other_class = Some(class),
                _ if ttl.is_none() && word.starts_with(|c: char| c.is_ascii_digit()) => ttl = Some(Ttl::parse(word)),
                rtype => break (rtype, rest),
            }
            words = rest;
        };
        if let Some(class) = other_class {
            let label = format!("{}/{rtype}", name.trim_end_matches('.'));
            self.reading.omit(span, label, &format!("the class {class} cannot be served"));
            return Ok(());
        }
        let ttl = match ttl.transpose() {
            Ok(ttl) => ttl.map(|ttl| ttl.0),
            Err(problem) => {
                self.reading.omit_set(span, &name, &rtype, &problem.message);
                return Ok(());
            }
        };
        self.last_ttl = ttl.or(self.last_ttl);
        let rtype =
            RecordType::unnamed(&rtype).filter(|_| words[0] == "\\#").map_or(rtype, |generic| generic.to_string());
        let Some(value) = self.value(span, &name, &rtype, words)? else { return Ok(()) };
        let no_ttl = || Problem::new("the record has no time to live").hint("put `$TTL 3600` at the top of the file");
        let ttl = ttl.or(self.default_ttl).or(self.last_ttl).ok_or_else(|| self.give_up(no_ttl()))?;
        self.reading.records.push(Record { span, name, rtype, ttl, value });
        Ok(())
    }

    /// `None` for a record that is passed over.
    fn value(&mut self, span: Span, name: &str, rtype: &str, words: &[&str]) -> Result<Option<String>, Problem> {
        let mut words: Vec<String> = words.iter().map(|word| (*word).to_owned()).collect();
        match RecordType::from_server(rtype) {
            _ if SIGNING_TYPES.contains(&rtype) => {
                if !std::mem::replace(&mut self.is_signed, true) {
                    self.reading.omit(
                        span,
                        "dnssec".into(),
                        "keys and signatures do not carry over, so the parent must have no DS record for the zone",
                    );
                }
                return Ok(None);
            }
            Some(RecordType::Generic(_)) => {}
            Some(_) if words[0] == "\\#" => {
                self.reading.omit_set(
                    span,
                    name,
                    rtype,
                    "its value is given as bytes, and PowerDNS takes it only as text",
                );
                return Ok(None);
            }
            Some(known) if known.is_text() => {
                let content = words.join(" ");
                let Some(strings) = rdata::words(&content) else {
                    return Err(Problem::new("this text has an escape that cannot be read")
                        .hint("write a byte as `\\000` to `\\255`, and a backslash as `\\\\`"));
                };
                if strings.len() > 1 && strings.iter().any(|string| string.len() > 255) {
                    self.reading.omit_set(span, name, rtype, "one of its strings is longer than 255 bytes");
                    return Ok(None);
                }
                return Ok(Some(known.read(&content)));
            }
            Some(known) => {
                let names_gateway = known == RecordType::Ipseckey && words.get(1).is_some_and(|form| form == "3");
                for position in known.name_positions().chain(names_gateway.then_some(3)) {
                    if let Some(word) = words.get_mut(position) {
                        *word = self.absolute(word)?;
                    }
                }
            }
            None if rtype == "SOA" => return self.soa(&words).map(Some),
            None if OTHER_TYPES.contains(&rtype) => {
                self.reading.omit_set(span, name, rtype, &format!("PowerDNS does not serve {rtype} records"));
                return Ok(None);
            }
            None if RecordType::unnamed(rtype).is_some() => {}
            None => {
                return Err(Problem::new(format!("`{rtype}` is not a record type"))
                    .hint("check its spelling; a line that starts with a space has no name of its own"));
            }
        }
        Ok(Some(words.join(" ")))
    }

    fn soa(&mut self, words: &[String]) -> Result<String, Problem> {
        let [primary, contact, _serial, refresh, retry, expire, minimum] = words else {
            return Err(Problem::new("an SOA record has seven values")
                .hint("give the primary, the contact, the serial, and the refresh, retry, expire and minimum times"));
        };
        let [refresh, retry, expire, minimum] = [refresh, retry, expire, minimum].map(|time| Ttl::parse(time));
        let minimum = minimum?;
        // As BIND does for a file that gives no time to live.
        self.default_ttl = self.default_ttl.or(self.last_ttl.is_none().then_some(minimum.0));
        Ok(format!(
            "{} {} 0 {} {} {} {minimum}",
            self.absolute(primary)?,
            self.absolute(contact)?,
            refresh?,
            retry?,
            expire?
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::fuzz;

    #[test]
    fn generated_numbers_take_an_offset_a_width_and_a_base() {
        assert_eq!(numbered("h$-${10,3}-${0,2,X}\\$", 11).unwrap(), "h11-021-0B$");
        assert_eq!([numbered("${-12}", 11), numbered("${0,0,n}", 1)], [None, None]);
    }

    #[test]
    fn fuzzed_runs_of_keywords_make_no_panic() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fuzz::property(300, |rng| {
            let text = fuzz::string_of(
                rng,
                "@|a|é|.| |\n|(|)|\"|;|\\|1|-|IN|A|TXT|SOA|MX|$|$ORIGIN|$GENERATE 1-2| a | 1 ",
                24,
            );
            std::fs::write(&file, format!("$TTL 60\n{text}")).unwrap();
            let read = ZoneFile::bind(file.path(), Some(&Domain::from_server("lab.test")));
            assert!(read.err().is_none_or(|faults| faults.errors() > 0), "{text}");
        });
    }
}
