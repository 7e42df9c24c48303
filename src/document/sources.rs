//! The text of every file that was read, so that a position can be shown as file, line and column.

use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Span {
    file: u32,
    offset: u32,
}

impl Span {
    /// Another position in the same file.
    pub fn at(self, offset: usize) -> Self {
        Self { offset: u32::try_from(offset).unwrap_or(u32::MAX), ..self }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub file: String,
    pub line: usize,
    pub column: usize,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.file, self.line, self.column)
    }
}

#[derive(Debug)]
struct File {
    path: String,
    text: String,
    line_starts: Vec<usize>,
}

#[derive(Debug, Default)]
pub struct Sources {
    files: Vec<File>,
}

impl Sources {
    /// Keeps a file and returns the position of its start.
    pub fn add(&mut self, path: &str, text: String) -> Span {
        let line_starts = std::iter::once(0).chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        self.files.push(File { path: path.to_owned(), text, line_starts });
        Span { file: self.files.len() as u32 - 1, offset: 0 }
    }

    /// The text from a position to the end of its file.
    pub fn rest(&self, span: Span) -> &str {
        let (file, offset) = self.resolve(span);
        &file.text[offset..]
    }

    pub fn place(&self, span: Span) -> Place {
        let (file, offset) = self.resolve(span);
        let line = file.line_starts.partition_point(|start| *start <= offset);
        let column = file.text[file.line_starts[line - 1]..offset].chars().count() + 1;
        Place { file: file.path.clone(), line, column }
    }

    /// The whole line that a position is on.
    pub fn line(&self, span: Span) -> &str {
        let (file, offset) = self.resolve(span);
        let line = file.line_starts.partition_point(|start| *start <= offset);
        file.text[file.line_starts[line - 1]..].lines().next().unwrap_or_default()
    }

    fn resolve(&self, span: Span) -> (&File, usize) {
        let file = &self.files[span.file as usize];
        (file, file.text.floor_char_boundary(span.offset as usize))
    }
}
