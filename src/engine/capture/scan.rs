//! Finds where things end in YAML text. The parser knows only where they start.

/// The start of the line that an offset is on.
pub fn line_start(text: &str, at: usize) -> usize {
    text[..at].rfind('\n').map_or(0, |before| before + 1)
}

/// The end of that line, before its line break.
pub fn line_end(text: &str, at: usize) -> usize {
    at + text[at..].find(['\r', '\n']).unwrap_or(text.len() - at)
}

pub fn next_line(text: &str, at: usize) -> usize {
    text[at..].find('\n').map_or(text.len(), |length| at + length + 1)
}

pub fn column(text: &str, at: usize) -> usize {
    at - line_start(text, at)
}

pub fn skip_spaces(text: &str, at: usize) -> usize {
    text.len() - text[at..].trim_start_matches([' ', '\t']).len()
}

/// Just past the colon that follows a key.
pub fn after_key(text: &str, key: usize) -> Option<usize> {
    let from = if text[key..].starts_with(['"', '\'']) { quoted_end(text, key)? } else { key };
    let ends_key =
        |at: &usize| from != key || text[*at..].chars().next().is_none_or(|c| c.is_whitespace() || ",}".contains(c));
    text[from..line_end(text, from)].match_indices(':').map(|(at, _)| from + at + 1).find(ends_key)
}

/// Whether the value after a colon or a dash stands on the lines below.
pub fn is_block(text: &str, after: usize) -> bool {
    text[skip_spaces(text, after)..].chars().next().is_none_or(|c| "\r\n#|>".contains(c))
}

/// The end of the value after a colon or a dash in column `indent`. A comment behind it is not part of it.
pub fn value_end(text: &str, after: usize, indent: usize, in_flow: bool) -> Option<usize> {
    let start = skip_spaces(text, after);
    if !in_flow && is_block(text, after) {
        let header = if text[start..].starts_with(['|', '>']) { line_end(text, start) } else { after };
        return Some(block_end(text, header, indent, true));
    }
    match text[start..].chars().next()? {
        '{' | '[' => flow_end(text, start),
        '"' | '\'' => quoted_end(text, start),
        _ => {
            let line = &text[start..line_end(text, start)];
            let plain = line.split(" #").next()?.split(|c| in_flow && ",]}".contains(c)).next()?;
            Some(if plain.is_empty() { after } else { start + plain.trim_end().len() })
        }
    }
}

/// The end of the last line below `from` that is indented further. A list may stand in its key's own column.
pub fn block_end(text: &str, from: usize, indent: usize, takes_dashes: bool) -> usize {
    let (mut end, mut at) = (from, next_line(text, from));
    while at < text.len() {
        let content = skip_spaces(text, at);
        let line = &text[content..line_end(text, content)];
        if !line.is_empty() && !line.starts_with('#') {
            if content - at < indent || content - at == indent && !(takes_dashes && line.starts_with("- ")) {
                break;
            }
            end = line_end(text, content);
        }
        at = next_line(text, at);
    }
    end
}

fn quoted_end(text: &str, start: usize) -> Option<usize> {
    let (bytes, mut at) = (text.as_bytes(), start + 1);
    loop {
        match (bytes[start], bytes.get(at..)?) {
            (b'"', [b'\\', _, ..]) | (b'\'', [b'\'', b'\'', ..]) => at += 2,
            (quote, [byte, ..]) if *byte == quote => return Some(at + 1),
            _ => at += 1,
        }
    }
}

pub fn flow_end(text: &str, start: usize) -> Option<usize> {
    let (bytes, mut at, mut depth) = (text.as_bytes(), start, 0usize);
    loop {
        match bytes.get(at)? {
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth <= 1 => return Some(at + 1),
            b'}' | b']' => depth -= 1,
            b'"' | b'\'' if text[..at].trim_end().ends_with([':', ',', '[', '{']) => at = quoted_end(text, at)? - 1,
            b'#' if text[..at].ends_with(char::is_whitespace) => at = line_end(text, at),
            _ => {}
        }
        at += 1;
    }
}
