//! What every other layer uses: values, documents, marks and secrets. Nothing here does any I/O.

pub mod clear_secrets;
pub mod document;
pub mod encryption;
pub mod faults;
#[cfg(test)]
pub mod fuzz;
pub mod mark;
pub mod private_keys;
pub mod schedule;
pub mod secret;
pub mod secret_key;
pub mod value;
pub mod words;
