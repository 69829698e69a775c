//! Bytes as text that the model can pass back: whatever is not UTF-8 is written `\xNN`.

use std::{
    ffi::OsString,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Path, PathBuf},
};

/// The length of `\xNN`, and so the most text that one byte can become.
pub const WIDEST: usize = 4;

/// File content or a command's output.
pub fn text(bytes: &[u8]) -> String {
    let mut shown = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        shown.push_str(chunk.valid());
        shown.extend(chunk.invalid().iter().copied().map(escaped));
    }
    shown
}

/// The bytes behind a [`text`].
pub fn parse_text(shown: &str) -> Vec<u8> {
    parse(shown, |byte| !byte.is_ascii())
}

/// A path on one line. [`parse_path`] gives back exactly its bytes.
pub fn path(path: &Path) -> String {
    let bytes = path.as_os_str().as_bytes();
    let mut plain = Vec::with_capacity(bytes.len());
    for (index, &byte) in bytes.iter().enumerate() {
        let looks_escaped = leading_escape(&bytes[index..]).is_some_and(is_escaped_in_paths);
        if byte.is_ascii_control() || looks_escaped {
            plain.extend(escaped(byte).bytes());
        } else {
            plain.push(byte);
        }
    }
    text(&plain)
}

/// The path behind a [`path`].
pub fn parse_path(shown: &str) -> PathBuf {
    OsString::from_vec(parse(shown, is_escaped_in_paths)).into()
}

/// How many bytes from the start fit in `room` as [`text`], without splitting a character.
pub fn fitting(bytes: &[u8], mut room: usize) -> usize {
    let mut taken = 0;
    for chunk in bytes[..bytes.len().min(room.saturating_add(WIDEST))].utf8_chunks() {
        let (valid, invalid) = (chunk.valid(), chunk.invalid().len());
        if valid.len() + invalid * WIDEST > room {
            return taken + (0..=room).rfind(|&end| valid.is_char_boundary(end)).unwrap_or(0);
        }
        room -= valid.len() + invalid * WIDEST;
        taken += valid.len() + invalid;
    }
    taken
}

/// The start of `bytes` that fits in `room`, as [`text`], with an ellipsis if there is more.
pub fn excerpt(bytes: &[u8], room: usize) -> String {
    let (shown, rest) = bytes.split_at(fitting(bytes, room));
    text(shown) + if rest.is_empty() { "" } else { "…" }
}

/// The end of `bytes` that fits in `room` as [`text`], without splitting a character.
pub fn fitting_end(bytes: &[u8], room: usize) -> &[u8] {
    let mut start = bytes.len().saturating_sub(room);
    loop {
        let continues = |byte: &&u8| (0x80..0xc0).contains(*byte);
        if start > 0 {
            start += bytes[start..].iter().take(3).take_while(continues).count();
        }
        match text(&bytes[start..]).len().saturating_sub(room) {
            0 => return &bytes[start..],
            excess => start += excess.div_ceil(WIDEST),
        }
    }
}

fn escaped(byte: u8) -> String {
    format!("\\x{byte:02x}")
}

fn is_escaped_in_paths(byte: u8) -> bool {
    !byte.is_ascii() || byte.is_ascii_control() || byte == b'\\'
}

fn leading_escape(bytes: &[u8]) -> Option<u8> {
    let [b'\\', b'x', high, low, ..] = *bytes else { return None };
    let digit = |byte| char::from(byte).to_digit(16);
    u8::try_from(digit(high)? * 16 + digit(low)?).ok()
}

fn parse(shown: &str, is_escaped: fn(u8) -> bool) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(shown.len());
    let mut rest = shown.as_bytes();
    while let Some(&first) = rest.first() {
        let escape = leading_escape(rest).filter(|&byte| is_escaped(byte));
        bytes.push(escape.unwrap_or(first));
        rest = &rest[if escape.is_some() { WIDEST } else { 1 }..];
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every string of five bytes that are likely to be confused.
    fn awkward() -> impl Iterator<Item = Vec<u8>> {
        let alphabet = b"\\x5cf\n\xc3\xa9";
        (0..8_usize.pow(5)).map(|n| (0..5).map(|place| alphabet[n >> (3 * place) & 7]).collect())
    }

    #[test]
    fn every_name_survives_being_shown_and_passed_back() {
        for bytes in awkward() {
            let name = PathBuf::from(OsString::from_vec(bytes));
            assert!(!path(&name).contains('\n'));
            assert_eq!(parse_path(&path(&name)), name);
        }
    }

    #[test]
    fn cuts_fit_and_split_no_character() {
        for (bytes, room) in awkward().zip((0..11).cycle()) {
            let (whole, start) = (text(&bytes), text(&bytes[..fitting(&bytes, room)]));
            let end = text(fitting_end(&bytes, room));
            assert!(start.len() <= room && whole.starts_with(&start), "{whole} {room}");
            assert!(end.len() <= room && whole.ends_with(&end), "{whole} {room}");
        }
    }
}
