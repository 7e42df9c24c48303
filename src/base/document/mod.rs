//! YAML documents with positions, checked against JSON Schemas. Manifests and the host configuration share this.

mod check;
mod checked_text;
mod choices;
mod diagnostic;
mod flow;
mod limits;
mod node;
mod one_or_many;
mod outline;
mod scalar;
mod schema;
mod shape;
mod sources;
mod tidy;
mod yaml;

pub use check::Checker;
pub(crate) use checked_text::checked_text;
pub(crate) use choices::choices;
pub use diagnostic::{Diagnostic, Excerpt, Fault, Faults, MAX_FAULTS, Problem, Severity, closest, did_you_mean};
pub use flow::flow;
pub use node::{Data, Entry, Node};
pub use one_or_many::OneOrMany;
pub use outline::{Outline, outline};
pub(crate) use scalar::scalar;
pub use scalar::{Scalar, deserialize_scalar, scalar_schema};
pub use schema::{partial_schema, schema_for};
pub use sources::{Place, Sources, Span};
pub use tidy::flag;
pub use yaml::{MAX_FILE_BYTES, decode_text, parse};
