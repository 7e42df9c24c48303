//! Keys that take one of a few words.

/// Declares enums that are read, described and printed as the words given.
macro_rules! choices {
    ($($name:ident { $($variant:ident = $word:literal),+ })+) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
        pub enum $name {
            $(#[serde(rename = $word)] $variant),+
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                serde::Serialize::serialize(self, f)
            }
        }
    )+};
}
pub(crate) use choices;
