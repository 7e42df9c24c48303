//! Results go to standard output, and everything else to standard error.

use crate::base::document::Faults;
use crate::base::faults;
use crate::report::{FORMAT_VERSION, Report, Verdict, markdown, text};
use serde::Serialize;
use serde_json::json;
use std::io::Write;

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
    Markdown,
}

/// A closed pipe must not cut an apply short, so failures to print are let pass.
pub fn print(text: &str) {
    // Left to strip the colours itself, the stream would make a system call for each line.
    if anstream::AutoStream::choice(&std::io::stdout()) == anstream::ColorChoice::Never {
        return print_verbatim(&anstream::adapter::strip_str(text).to_string());
    }
    let _ = anstream::stdout().write_all(text.as_bytes());
}

/// For output in which every byte counts.
pub fn print_verbatim(text: &str) {
    let _ = std::io::stdout().write_all(text.as_bytes());
}

pub fn remark(text: &str) {
    let _ = anstream::stderr().write_all(text.as_bytes());
}

pub fn print_json(value: &impl Serialize) {
    let mut stdout = std::io::BufWriter::new(std::io::stdout().lock());
    let _ = serde_json::to_writer_pretty(&mut stdout, value).map(|()| writeln!(stdout));
}

impl Format {
    pub fn plan(self, report: &Report) {
        match self {
            Self::Text => {
                remark(&faults::styled(&report.warnings));
                print(&text::plan(report));
            }
            Self::Json => print_json(report),
            Self::Markdown => print(&markdown::plan(report)),
        }
    }

    /// Says why a verb could not do its work.
    pub fn refuse(self, faults: &Faults) {
        remark(&faults::styled(faults));
        if faults.0.len() > 1 {
            remark(&format!("Found {}. Nothing was changed.\n", faults::tally(faults)));
        }
        match self {
            Self::Text => {}
            Self::Json => print_json(&json!({"version": FORMAT_VERSION, "state": Verdict::Error, "faults": faults})),
            Self::Markdown => print(markdown::faults(faults).trim_start()),
        }
    }
}
