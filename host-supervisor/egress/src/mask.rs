//! Hides secrets in a stream of bytes, wherever its chunks happen to end.
//!
//! Each byte of a secret becomes `*`, so lengths and framing stay true.

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use bytes::Bytes;
use memchr::memmem;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Shorter base64 than this turns up everywhere by chance.
const MIN_BASE64: usize = 6;

/// What to hide, and the end of the stream so far where that may be the start of a secret.
#[derive(Clone, Default)]
pub struct Mask {
    forms: Vec<Vec<u8>>,
    held: Vec<u8>,
    /// How many of the held bytes belong to a secret that began before them.
    covered: usize,
}

impl Mask {
    /// Hides `secret` as it stands, and as JSON, a URL or base64 would carry it.
    pub fn add(&mut self, secret: &str) {
        let json = secret.replace('\\', "\\\\").replace('"', "\\\"");
        let url = utf8_percent_encode(secret, RESERVED).to_string();
        let plain = [secret.to_owned(), json.replace('/', "\\/"), json, url];
        let base64 = (0..3).map(|offset| base64_at(secret, offset));
        let base64 = base64.filter(|form| form.len() >= MIN_BASE64);
        for form in plain.map(String::into_bytes).into_iter().chain(base64) {
            if !form.is_empty() && !self.forms.contains(&form) {
                self.forms.push(form);
            }
        }
    }

    /// Whether there is nothing to hide.
    pub fn is_empty(&self) -> bool {
        self.forms.is_empty()
    }

    /// Whether `text` holds a secret in any case, as a header's name might.
    pub fn is_in_name(&self, text: &str) -> bool {
        let text = text.to_ascii_lowercase();
        let found = |form: &Vec<u8>| memmem::find(text.as_bytes(), &form.to_ascii_lowercase());
        self.forms.iter().any(|form| found(form).is_some())
    }

    /// Masks a whole text.
    pub fn whole(&self, bytes: &[u8]) -> Vec<u8> {
        let mut shown = bytes.to_vec();
        for (start, end) in self.matches(bytes) {
            shown[start..end].fill(b'*');
        }
        shown
    }

    /// Masks the next chunk. Only an end that may begin a secret waits for the chunk after it.
    pub fn push(&mut self, chunk: Bytes) -> Bytes {
        if self.is_empty() {
            return chunk;
        }
        self.held.extend_from_slice(&chunk);
        let open = self.forms.iter().map(|form| open_end(&self.held, form)).max().unwrap_or(0);
        self.release(self.held.len() - open)
    }

    /// What was still held at the end of the stream.
    pub fn finish(&mut self) -> Bytes {
        self.release(self.held.len())
    }

    fn release(&mut self, length: usize) -> Bytes {
        let mut shown = self.held[..length].to_vec();
        let mut covered = 0;
        for (start, end) in self.matches(&self.held).chain([(0, self.covered)]) {
            if start < length || start == 0 {
                shown[start..end.min(length)].fill(b'*');
                covered = covered.max(end.saturating_sub(length));
            }
        }
        self.covered = covered;
        self.held.drain(..length);
        shown.into()
    }

    /// Every occurrence, overlapping ones too.
    fn matches<'a>(&'a self, bytes: &'a [u8]) -> impl Iterator<Item = (usize, usize)> + 'a {
        self.forms.iter().flat_map(move |form| {
            let from = move |at: usize| Some(at + memmem::find(&bytes[at..], form)?);
            std::iter::successors(from(0), move |start| from(start + 1))
                .map(|start| (start, start + form.len()))
        })
    }
}

/// The length of the longest end of `bytes` that begins `form` without completing it.
fn open_end(bytes: &[u8], form: &[u8]) -> usize {
    let longest = bytes.len().min(form.len() - 1);
    (1..=longest).rev().find(|&length| bytes.ends_with(&form[..length])).unwrap_or(0)
}

/// The characters that `secret` alone decides, when it is encoded after `offset` other bytes.
fn base64_at(secret: &str, offset: usize) -> Vec<u8> {
    let bytes = [&[0; 2][..offset], secret.as_bytes()].concat();
    let (first, end) = ((offset * 8).div_ceil(6), bytes.len() * 8 / 6);
    STANDARD_NO_PAD.encode(&bytes).bytes().take(end).skip(first).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mask(secret: &str) -> Mask {
        let mut mask = Mask::default();
        mask.add(secret);
        mask
    }

    #[test]
    fn a_secret_is_hidden_wherever_the_chunks_end() {
        let text = b"abab-ab abab-abab-abab. abab-a";
        for size in 1..=text.len() {
            let mut mask = mask("abab-abab");
            let mut shown = Vec::new();
            for chunk in text.chunks(size) {
                shown.extend(mask.push(Bytes::copy_from_slice(chunk)));
            }
            shown.extend(mask.finish());
            assert_eq!(shown, b"abab-ab **************. abab-a", "chunks of {size}");
        }
    }

    #[test]
    fn text_that_cannot_begin_a_secret_is_not_delayed() {
        let event = Bytes::from_static(b"data: {}\n\n");
        assert_eq!(mask("sk-0123456789").push(event.clone()), event);
    }

    #[test]
    fn encoded_forms_are_hidden() {
        let mask = mask("top/secret+\"value");
        for user in ["", "a", "ab", "abc"] {
            let basic = STANDARD_NO_PAD.encode(format!("{user}:top/secret+\"value"));
            let hidden = mask.whole(basic.as_bytes()).iter().filter(|&&it| it == b'*').count();
            assert!(hidden >= 22, "{user}");
        }
        for form in [r#"top\/secret+\"value"#, "top%2Fsecret%2B%22value"] {
            assert_eq!(mask.whole(form.as_bytes()), "*".repeat(form.len()).as_bytes());
        }
    }
}
