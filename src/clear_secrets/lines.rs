//! Secrets that are known by what stands beside them on a line. Any line may be a shell command, so a value ends where
//! the shell would go on to something else.

use super::{SECRET_WORDS, is_secret_name, pattern, quoted_length};
use regex::Regex;
use std::ops::Range;
use std::sync::LazyLock;

const OPERATORS: [char; 6] = [';', '|', '&', '<', '>', '`'];
/// Each search looks along its line, so the time grows with the square of their number. A minified file may reach this.
const MAX_SEARCHES_IN_A_LINE: usize = 64;

/// As in `TOKEN=`, `"apiKey": ` and `PresharedKey = `. A blank after a bare `=` ends an empty assignment.
static SETTING: LazyLock<Regex> = LazyLock::new(|| {
    let separator = r":[ \t]*(?:&\w+ )?|[ \t]+=[ \t]*|=";
    pattern(&format!(r#"(?i)(?<name>[a-z0-9_.-]*(?:{SECRET_WORDS}))\\?["']?(?<separator>{separator})"#))
});
/// As in `--token ` and, in a list of arguments, `--token, `.
static OPTION: LazyLock<Regex> =
    LazyLock::new(|| pattern(&format!(r#"(?i)(?<name>--[a-z0-9-]*(?:{SECRET_WORDS}))["']?,?[ \t]+"#)));
static OTHER_LEAD: LazyLock<Regex> = LazyLock::new(|| {
    let leads = [
        r#"authorization["']?[ \t]*[:=][ \t]*["']?(?:bearer|basic|token)[ \t]+"#,
        r"[?&](?:[a-z-]*signature|sig|key|auth)=",
        r"sshpass[ \t]+-p[ \t]*",
        r#"curl[ \t](?:[^;|&]*[ \t])?(?:-u|--user)[ \t=]*["']?[a-z0-9_.@!-]*:"#,
        r#"chpasswd[ \t]*<<<[ \t]*["']?[a-z0-9_.-]+:"#,
    ];
    pattern(&format!("(?i){}", leads.join("|")))
});
static URL_PASSWORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"://[^/\s:@]*:([^/\s@]+)@"));
static PRINTING: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(?:echo|printf)[ \t]+(?:-[neE]+[ \t]+|["']%s(?:\\n)?["'][ \t]+)*"#));
/// A pipe into a program that reads a password.
static INTO_PASSWORD: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^[ \t]*\|[ \t]*(?:(?:sudo )?(?:[a-z/]*/)?(?<program>[a-z]*passwd)(?:$|[^a-z])|[^;|&]*--password-stdin)")
});

#[derive(Clone, Copy)]
enum Reach {
    /// One argument of a command.
    Word,
    /// The rest of the line, as in a configuration file.
    Line,
}

/// What the line before has announced for the lines that follow.
#[derive(Clone, Copy)]
enum Block {
    /// The value of a setting that is indented this far.
    Value(usize),
    /// Lines of the form `user:password`.
    Passwords,
}

pub fn find(text: &str) -> Vec<Range<usize>> {
    let mut places = Vec::new();
    let mut block = None;
    let mut offset = 0;
    for whole_line in text.split_inclusive('\n') {
        let line = whole_line.trim_end();
        let continued = block.and_then(|block| in_block(line, block));
        if continued.is_none() {
            block = opened_block(line);
        }
        let found = continued.into_iter().chain(in_line(line));
        let secrets = found.filter(|place| !is_variable(&line[place.clone()]));
        places.extend(secrets.map(|place| offset + place.start..offset + place.end));
        offset += whole_line.len();
    }
    places
}

fn is_variable(value: &str) -> bool {
    static VARIABLE: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\$(?:[A-Za-z0-9_]*|\{[^}]*\}?)$"));
    VARIABLE.is_match(value)
}

fn opened_block(line: &str) -> Option<Block> {
    if line.contains("chpasswd") && line.contains("<<") {
        return Some(Block::Passwords);
    }
    let key = line.trim_start_matches([' ', '-']);
    let name = key.trim_end_matches(['-', '+']).strip_suffix(['|', '>'])?.trim_end().strip_suffix(':')?;
    is_secret_name(name).then_some(Block::Value(line.len() - key.len()))
}

/// `None` once the block has ended. A line of several words ends it, since that may be a command.
fn in_block(line: &str, block: Block) -> Option<Range<usize>> {
    let content = line.trim_start();
    let indent = line.len() - content.len();
    if content.contains(char::is_whitespace) {
        return None;
    }
    let start = match block {
        Block::Value(outer) if indent > outer => indent,
        Block::Value(_) => return None,
        Block::Passwords => line.find(':')? + 1,
    };
    Some(start..start + length_before_command(&line[start..]))
}

fn in_line(line: &str) -> Vec<Range<usize>> {
    let mut places = Vec::new();
    for setting in SETTING.captures_iter(line).take(MAX_SEARCHES_IN_A_LINE) {
        let (whole, separator) = (setting.get_match(), &setting["separator"]);
        let before = &line[..whole.start()];
        let is_end_of_path = before.ends_with('/') && separator == ":";
        if !is_secret_name(&setting["name"]) || is_end_of_path {
            continue;
        }
        let starts_line = before.trim_matches([' ', '\t', '-']).is_empty();
        let reach = if starts_line && separator.contains([' ', '\t']) { Reach::Line } else { Reach::Word };
        places.push(value_at(line, whole.end(), reach));
    }
    for option in OPTION.captures_iter(line).take(MAX_SEARCHES_IN_A_LINE) {
        let start = option.get_match().end();
        if is_secret_name(&option["name"]) && !line[start..].starts_with('-') {
            places.push(value_at(line, start, Reach::Word));
        }
    }
    for lead in OTHER_LEAD.find_iter(line).take(MAX_SEARCHES_IN_A_LINE) {
        places.push(value_at(line, lead.end(), Reach::Word));
    }
    for password in URL_PASSWORD.captures_iter(line).filter_map(|url| url.get(1)) {
        places.push(password.start()..password.start() + length_before_command(password.as_str()));
    }
    for printing in PRINTING.find_iter(line).take(MAX_SEARCHES_IN_A_LINE) {
        places.extend(piped_password(line, printing.end()));
    }
    places
}

/// As in `echo hunter2 | passwd --stdin ops`. `start` is that of what is printed.
fn piped_password(line: &str, start: usize) -> Option<Range<usize>> {
    let printed = value_at(line, start, Reach::Word);
    let pipe = INTO_PASSWORD.captures(line[printed.end..].trim_start_matches(['\\', '"', '\'']))?;
    if pipe.name("program").is_some_and(|program| program.as_str() == "chpasswd") {
        let user_length = line[printed.clone()].find(':')? + 1;
        return Some(printed.start + user_length..printed.end);
    }
    Some(printed)
}

/// The value that starts at `start`, without its quotes.
fn value_at(line: &str, start: usize, reach: Reach) -> Range<usize> {
    let (before, rest) = line.split_at(start);
    let Some(quote) = ["\"", "'", "\\\""].into_iter().find(|quote| rest.starts_with(quote)) else {
        return start..start + unquoted_length(before, rest, reach);
    };
    let inside = &rest[quote.len()..];
    // In `echo "token="; reboot`, the quote closes a string.
    let opens_string = before.matches(quote).count().is_multiple_of(2);
    let closed_at = match quote {
        _ if !opens_string => None,
        "\"" => quoted_length(inside, '"'),
        "'" => quoted_length(inside, '\''),
        _ => inside.find(quote),
    };
    let length = match closed_at.map(|length| &inside[..length]) {
        Some(string) => length_of_secret(string),
        None => unquoted_length(before, inside, Reach::Word),
    };
    start + quote.len()..start + quote.len() + length
}

fn unquoted_length(before: &str, rest: &str, reach: Reach) -> usize {
    let value = &rest[..length_before_command(rest)];
    match reach {
        Reach::Line => value.split(" #").next().unwrap_or_default().trim_end().len(),
        Reach::Word if value.starts_with("{{") => 0,
        Reach::Word => {
            let is_in_brackets = before.matches(['[', '{']).count() > before.matches([']', '}']).count();
            let ends_word = |c: char| c.is_whitespace() || "\"'()\\".contains(c) || is_in_brackets && ",]}".contains(c);
            value.find(ends_word).unwrap_or(value.len())
        }
    }
}

/// How much of a string that is given as a secret is one. Generated passwords hold operators too, but no blanks.
pub fn length_of_secret(string: &str) -> usize {
    let has_substitution = string.contains("$(") || string.contains("${") || string.contains('`');
    if has_substitution || string.trim().contains(char::is_whitespace) {
        length_before_command(string)
    } else {
        string.len()
    }
}

fn length_before_command(text: &str) -> usize {
    let before_operator = &text[..text.find(OPERATORS).unwrap_or(text.len())];
    before_operator.find("$(").unwrap_or(before_operator.len())
}
