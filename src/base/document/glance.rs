//! What the bytes of a YAML file show without a parser.

/// Neither figure is ever too low.
#[derive(Debug)]
pub struct Ceiling {
    /// As the census counts them.
    pub values: usize,
    pub depth: usize,
}

pub fn ceiling(text: &str) -> Ceiling {
    let (mut values, mut brackets, mut may_close) = (1, 0, false);
    // A block can begin only among the blanks and indicators that lead a line, and further right than its parent.
    let (mut lead, mut widest_lead) = (Some(0), 0);
    for byte in text.bytes() {
        match byte {
            b'[' | b'{' => (values, brackets, may_close) = (values + 4, brackets + 1, true),
            b']' | b'}' => brackets -= usize::from(std::mem::take(&mut may_close)),
            // In quotes, a comment or a tag, a bracket closes nothing.
            b'"' | b'\'' | b'#' | b'!' => may_close = false,
            b':' | b'?' => values += 4,
            b'-' => values += 3,
            b',' => values += 2,
            _ => {}
        }
        lead = match byte {
            b' ' | b'\t' | b'-' | b'?' | b':' => lead.map(|width| width + 1),
            // YAML has line breaks beyond ASCII too.
            b'\n' | b'\r' | 0x80.. => Some(0),
            _ => None,
        };
        widest_lead = widest_lead.max(lead.unwrap_or(0));
    }
    // A column can hold a map and its list, and a bracket a list and a pair. One more bracket may have closed again.
    Ceiling { values, depth: 2 * (widest_lead + 1) + 2 * (brackets + 1) }
}

/// The offset at which more than `most` bytes of blanks and line breaks begin.
pub fn blanks_past(text: &str, most: usize) -> Option<usize> {
    let mut start = 0;
    for (offset, character) in text.char_indices() {
        let end = offset + character.len_utf8();
        if !matches!(character, ' ' | '\t' | '\n' | '\r' | '\u{85}' | '\u{2028}' | '\u{2029}') {
            start = end;
        } else if end - start > most {
            return Some(start);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hidden_bracket_closes_nothing() {
        for opener in ["[", "{a: ", "[\"]\",", "[']',", "[ #]\n", "[!<]> ", "[[],"] {
            assert!(ceiling(&opener.repeat(100)).depth >= 100, "{opener}");
        }
    }

    #[test]
    fn blanks_and_breaks_of_any_kind_make_one_run() {
        assert_eq!(blanks_past("é \t\n\r\u{85}\u{2028}\u{2029}b  ", 11), Some(2));
        assert_eq!(blanks_past("é \t\n\r\u{85}\u{2028}\u{2029}b  ", 12), None);
    }
}
