//! Reads a local file that a person has named, such as a credential.

use crate::base::document::{MAX_FILE_BYTES, Problem};
use std::io::{self, Read};
use std::path::Path;

/// Reads a file of bounded size. A fault's message continues the path.
pub fn read_file(path: &Path) -> Result<Vec<u8>, Problem> {
    // Only a guess, since the file may grow or be a pipe.
    let expected = path.metadata().map_or(0, |metadata| metadata.len());
    if expected > MAX_FILE_BYTES {
        return Err(file_is_too_large());
    }
    let mut bytes = Vec::with_capacity(expected as usize + 1);
    match std::fs::File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)) {
        Ok(length) if length as u64 > MAX_FILE_BYTES => Err(file_is_too_large()),
        Ok(_) => Ok(bytes),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(file_is_missing()),
        Err(error) => Err(Problem::new(format!("cannot be read: {error}")).hint("check the path and its permissions")),
    }
}

pub fn file_is_missing() -> Problem {
    Problem::new("does not exist").hint("check the path")
}

pub fn file_is_too_large() -> Problem {
    Problem::new(format!("is larger than {} MiB", MAX_FILE_BYTES >> 20)).hint("split it, or list it under `exclude`")
}
