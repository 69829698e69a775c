//! Text as people save it, and untrusted text made fit to show.

use std::borrow::Cow;

/// The text of a file that a person saved: UTF-8 or, by its byte order mark, UTF-16, with any line
/// ending turned into `\n`. Other bytes are read as Latin-1, which never fails.
pub fn decode(bytes: &[u8]) -> String {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16_lossy(&units)
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => str::from_utf8(rest)
            .map_or_else(|_| rest.iter().copied().map(char::from).collect(), str::to_owned),
    };
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// `text` with all that a terminal would act on spelled out, except newlines and tabs.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.chars().any(acts_on_terminal) {
        return Cow::Borrowed(text);
    }
    let mut shown = String::with_capacity(text.len());
    for character in text.replace("\r\n", "\n").chars() {
        if acts_on_terminal(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    Cow::Owned(shown)
}

fn acts_on_terminal(character: char) -> bool {
    let reorders = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    reorders || (character.is_control() && !matches!(character, '\n' | '\t'))
}

/// The first `characters` of `text`, with an ellipsis if there were more.
pub fn shorten(text: &str, characters: usize) -> Cow<'_, str> {
    match text.char_indices().nth(characters) {
        Some((end, _)) => Cow::Owned(format!("{}…", text.split_at(end).0)),
        None => Cow::Borrowed(text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_sequences_are_spelled_out() {
        assert_eq!(printable("a\x1b[2J\u{9b}\r\u{202e}é\r\n"), "a\\u{1b}[2J\\u{9b}\\r\\u{202e}é\n");
    }

    #[test]
    fn files_read_the_same_however_they_were_saved() {
        let saved: [&[u8]; 4] =
            [b"\xef\xbb\xbf\xc3\xa9\r\n", b"\xff\xfe\xe9\0\n\0", b"\xfe\xff\0\xe9\0\r", b"\xe9\n"];
        assert_eq!(saved.map(decode), ["é\n"; 4]);
    }

    #[test]
    fn shortening_counts_characters() {
        assert_eq!(shorten("ééé", 2), "éé…");
        assert_eq!(shorten("ééé", 3), "ééé");
    }
}
