//! Text that must be of a certain form.

/// Declares scalars, each with its format, what it is, a hint, and a function that gives its normal form if it is valid.
macro_rules! checked_text {
    ($($(#[$about:meta])* $name:ident, $format:literal, $what:literal, $hint:literal, $check:expr;)+) => {$(
        $(#[$about])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub struct $name(pub String);

        impl $crate::base::document::Scalar for $name {
            const FORMAT: &'static str = $format;

            fn parse(text: &str) -> Result<Self, $crate::base::document::Problem> {
                let check: fn(&str) -> Option<String> = $check;
                check(text.trim()).map(Self).ok_or_else(|| $crate::base::document::Problem::new(format!("`{text}` is not {}", $what)).hint($hint))
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(&self.0)
            }
        }

        $crate::base::document::scalar!($name);
    )+};
}
pub(crate) use checked_text;
