//! The ways in which editors save text. Unlike `skep_shared::text`, this loses nothing.

/// How a file is stored, going by its byte order mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// UTF-8, or anything else that agrees with ASCII.
    Plain,
    MarkedUtf8,
    Utf16Le,
    Utf16Be,
}

impl Encoding {
    pub fn of(bytes: &[u8]) -> Self {
        let marked = [Self::MarkedUtf8, Self::Utf16Le, Self::Utf16Be];
        marked.into_iter().find(|it| bytes.starts_with(it.mark())).unwrap_or(Self::Plain)
    }

    pub fn mark(self) -> &'static [u8] {
        match self {
            Self::Plain => b"",
            Self::MarkedUtf8 => b"\xef\xbb\xbf",
            Self::Utf16Le => b"\xff\xfe",
            Self::Utf16Be => b"\xfe\xff",
        }
    }

    pub fn is_utf16(self) -> bool {
        matches!(self, Self::Utf16Le | Self::Utf16Be)
    }

    /// A file's content without its mark, and UTF-16 as UTF-8. Only damaged UTF-16 does not come
    /// back the same from [`Self::encode`].
    pub fn decode(self, file: &[u8]) -> Vec<u8> {
        let body = file.strip_prefix(self.mark()).unwrap_or(file);
        let unit = match self {
            Self::Plain | Self::MarkedUtf8 => return body.to_vec(),
            Self::Utf16Le => u16::from_le_bytes,
            Self::Utf16Be => u16::from_be_bytes,
        };
        let units: Vec<u16> = body.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16_lossy(&units).into_bytes()
    }

    pub fn encode(self, text: &[u8]) -> Vec<u8> {
        let bytes = match self {
            Self::Plain | Self::MarkedUtf8 => return [self.mark(), text].concat(),
            Self::Utf16Le => u16::to_le_bytes,
            Self::Utf16Be => u16::to_be_bytes,
        };
        let text = String::from_utf8_lossy(text);
        self.mark().iter().copied().chain(text.encode_utf16().flat_map(bytes)).collect()
    }
}

/// The byte that ends the lines of `text`: a carriage return only where there is no line feed.
pub fn line_end(text: &[u8]) -> u8 {
    let inner = text.strip_suffix(b"\r").unwrap_or(text);
    if !text.contains(&b'\n') && inner.contains(&b'\r') { b'\r' } else { b'\n' }
}
