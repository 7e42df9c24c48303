//! Rewrites what people type into the clean form that a schema asks for, wherever there is only one reading.

use super::scalar::format_problem;
use super::shape::Shape;
use super::yaml::{LONGEST_WORD, first_word};
use super::{Data, Diagnostic, MAX_FAULTS, Node, Problem, Sources};
use std::fmt::Display;

pub struct Tidier<'a> {
    sources: &'a Sources,
    is_in_vars: bool,
    /// Each fault, with the path of the value that has it.
    pub faults: Vec<(Vec<String>, Diagnostic)>,
    pub warnings: Vec<Diagnostic>,
}

impl<'a> Tidier<'a> {
    pub fn new(sources: &'a Sources) -> Self {
        Self { sources, is_in_vars: false, faults: Vec::new(), warnings: Vec::new() }
    }

    pub fn tidy(&mut self, node: &mut Node, shape: &Shape) {
        if self.faults.len() > MAX_FAULTS {
            return;
        }
        if shape.takes_list && !matches!(node.data, Data::List(_) | Data::Null) {
            let item = std::mem::replace(node, Node { span: node.span, data: Data::Null });
            node.data = Data::List(vec![item]);
        }
        match &mut node.data {
            Data::Map(entries) => {
                // Null means unset, except in free-form maps, which may be merged later.
                entries.retain(|entry| {
                    !(matches!(entry.node.data, Data::Null) && shape.under(&entry.key).is_typed && !shape.keeps_null)
                });
                for entry in entries {
                    if matches!(entry.node.data, Data::Null) && shape.keeps_null {
                        entry.node.data = Data::Map(Vec::new());
                    }
                    let was_in_vars = self.is_in_vars;
                    self.is_in_vars |= entry.key == "vars";
                    self.descend(&entry.key, &mut entry.node, shape.under(&entry.key));
                    self.is_in_vars = was_in_vars;
                }
            }
            Data::List(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.descend(&index, item, shape.item());
                }
            }
            _ => {
                self.warn_of_bare_no(node, shape);
                if let Err(problem) = self.tidy_scalar(node, shape) {
                    self.faults.push((Vec::new(), Diagnostic::error(node.span, problem)));
                }
            }
        }
    }

    fn descend(&mut self, step: &dyn Display, node: &mut Node, shape: &Shape) {
        let earlier = self.faults.len();
        self.tidy(node, shape);
        for (path, _) in &mut self.faults[earlier..] {
            path.insert(0, step.to_string());
        }
    }

    /// In `vars` nothing says whether a word or a flag is meant.
    fn warn_of_bare_no(&mut self, node: &Node, shape: &Shape) {
        let Some(word) = node.as_str().filter(|word| flag(word) == Some(false) && word.len() > 1) else { return };
        let is_variable = !shape.is_typed && self.is_in_vars;
        if is_variable && self.sources.rest(node.span).starts_with(word) && self.warnings.len() <= MAX_FAULTS {
            let problem = Problem::new(format!("`{word}` is text here, which a template's `if` takes for true"));
            self.warnings.push(Diagnostic::warning(node.span, problem.hint("write `false`, or put it in quotes")));
        }
    }

    fn tidy_scalar(&self, node: &mut Node, shape: &Shape) -> Result<(), Problem> {
        let format = shape.format.as_deref();
        let wants_text = shape.takes_text && (format.is_some() || !shape.takes_integer);
        let quote_it = |what: &str| Problem::new(format!("YAML reads this as {what}")).hint("put it in quotes");
        match &node.data {
            Data::Number(number) => {
                let written = first_word(self.sources.rest(node.span));
                let is_this = written.parse().ok() == number.as_f64()
                    || written.len() == LONGEST_WORD
                    || ["0x", "0o", "0b"].iter().any(|base| written.starts_with(base));
                let may_be_text = shape.takes_text || !shape.is_typed;
                if is_this && written != number.to_string() && (wants_text || may_be_text && number.is_f64()) {
                    return Err(quote_it("a number, which loses how it is written"));
                }
                let text = number.to_string();
                if wants_text {
                    node.data = Data::Text(text);
                } else if let Some(data) = reinterpret(&text, shape) {
                    node.data = data;
                }
            }
            Data::Bool(flag) if wants_text && !shape.takes_flag && shape.choices.is_none() => {
                if format.is_none() {
                    return Err(quote_it("true or false, not as text"));
                }
                node.data = Data::Text(flag.to_string());
            }
            Data::Text(text) => {
                if let Some(data) = reinterpret(text, shape) {
                    node.data = data;
                } else if shape.takes_integer && !shape.takes_text && text.trim().parse::<u64>().is_ok() {
                    let problem = Problem::new("with a leading zero, some tools read this as an octal number");
                    return Err(problem.hint("remove the zero"));
                }
            }
            _ => {}
        }
        match (format, node.as_str()) {
            (Some(format), Some(text)) => format_problem(format, text).map_or(Ok(()), Err),
            _ => Ok(()),
        }
    }
}

/// The words that YAML 1.1 takes for true and false.
pub fn flag(text: &str) -> Option<bool> {
    let is_among = |words: [&str; 4]| words.iter().any(|word| word.eq_ignore_ascii_case(text.trim()));
    let is_true = is_among(["true", "yes", "y", "on"]);
    (is_true || is_among(["false", "no", "n", "off"])).then_some(is_true)
}

fn reinterpret(text: &str, shape: &Shape) -> Option<Data> {
    if let Some(choices) = &shape.choices {
        let choice = choices.iter().find(|choice| choice.eq_ignore_ascii_case(text.trim()));
        return choice.cloned().map(Data::Text);
    }
    if shape.takes_flag && (!shape.takes_text || shape.format.is_some()) {
        let by_number = ["0", "1"].iter().position(|digit| *digit == text.trim() && !shape.takes_text);
        if let Some(flag) = flag(text).or(by_number.map(|number| number == 1)) {
            return Some(Data::Bool(flag));
        }
    }
    if (shape.takes_integer || shape.takes_number) && !shape.takes_text {
        let text = text.trim().trim_start_matches('+');
        let whole = if shape.takes_number { None } else { text.strip_suffix(".0") };
        return whole.unwrap_or(text).parse().ok().map(Data::Number);
    }
    None
}
