//! Text that is safe wherever a server takes a name.

use crate::base::document::checked_text;

pub fn is_word(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

checked_text! {
    /// The name of a machine type, a processor model, a user or the like.
    Word, "word", "one word", "use letters, digits and `._-`",
    |text| is_word(text).then(|| text.to_owned());
}
