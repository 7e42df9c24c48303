//! The text of every file that was read, so that a position can be shown as file, line and column.

use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[cfg_attr(test, derive(Default))]
pub struct Span {
    file: u32,
    offset: u32,
}

impl Span {
    pub fn offset(self) -> usize {
        self.offset as usize
    }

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

/// How far apart the known places of a file are. An entry for each line could take sixteen times the text.
const STRIDE: usize = 128;

#[derive(Debug)]
struct File {
    path: String,
    text: String,
    /// The line and column of every [`STRIDE`]th byte.
    landmarks: Vec<(usize, usize)>,
}

fn advanced((line, column): (usize, usize), bytes: &[u8]) -> (usize, usize) {
    let characters = |bytes: &[u8]| bytes.iter().filter(|byte| !matches!(byte, 0x80..0xC0)).count();
    match bytes.iter().rposition(|byte| *byte == b'\n') {
        Some(last) => (line + bytes.iter().filter(|byte| **byte == b'\n').count(), 1 + characters(&bytes[last + 1..])),
        None => (line, column + characters(bytes)),
    }
}

#[derive(Debug, Default)]
pub struct Sources {
    files: Vec<File>,
}

impl Sources {
    /// Keeps a file and returns the position of its start.
    pub fn add(&mut self, path: &str, text: String) -> Span {
        let mut landmarks = vec![(1, 1)];
        for piece in text.as_bytes().chunks_exact(STRIDE) {
            landmarks.push(advanced(landmarks[landmarks.len() - 1], piece));
        }
        self.files.push(File { path: path.to_owned(), text, landmarks });
        Span { file: self.files.len() as u32 - 1, offset: 0 }
    }

    /// The text from a position to the end of its file.
    pub fn rest(&self, span: Span) -> &str {
        let (file, offset) = self.resolve(span);
        &file.text[offset..]
    }

    pub fn place(&self, span: Span) -> Place {
        let (file, offset) = self.resolve(span);
        let passed = &file.text.as_bytes()[offset / STRIDE * STRIDE..offset];
        let (line, column) = advanced(file.landmarks[offset / STRIDE], passed);
        Place { file: file.path.clone(), line, column }
    }

    /// The text of its file up to a position.
    pub fn before(&self, span: Span) -> &str {
        let (file, offset) = self.resolve(span);
        &file.text[..offset]
    }

    /// The whole line that a position is on.
    pub fn line(&self, span: Span) -> &str {
        let start = self.before(span).rfind('\n').map_or(0, |at| at + 1);
        self.rest(span.at(start)).lines().next().unwrap_or_default()
    }

    fn resolve(&self, span: Span) -> (&File, usize) {
        let file = &self.files[span.file as usize];
        (file, file.text.floor_char_boundary(span.offset as usize))
    }
}
