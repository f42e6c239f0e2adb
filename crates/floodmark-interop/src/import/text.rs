//! Lines and encodings of text files.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};

use unicode_normalization::UnicodeNormalization;

use super::Result;
use super::limits::TEXT_BYTES;

pub(super) fn buffered<R: Read>(reader: R) -> BufReader<R> {
    BufReader::with_capacity(128 << 10, reader)
}

/// Appends a line with its ending, which is `terminator`. False at the end.
pub(super) fn read_line(
    reader: &mut impl BufRead,
    terminator: u8,
    line: &mut Vec<u8>,
) -> Result<bool> {
    let count = reader.take(TEXT_BYTES.most + 1).read_until(terminator, line)?;
    TEXT_BYTES.check(line.len())?;
    Ok(count > 0)
}

/// Whether these first bytes of a file could be text.
pub(super) fn is_text(head: &[u8]) -> bool {
    head.iter().take(1024).all(|&byte| byte >= b' ' || byte.is_ascii_whitespace())
}

/// UTF-8 or, failing that, Windows-1252, which is what Excel writes in most of the West.
pub(super) fn decode(bytes: &[u8]) -> Cow<'_, str> {
    const FROM_0X80: &str = "€\u{81}‚ƒ„…†‡ˆ‰Š‹Œ\u{8d}Ž\u{8f}\u{90}‘’“”•–—˜™š›œ\u{9d}žŸ";
    let legacy = |&byte: &u8| {
        let special = byte.checked_sub(0x80).and_then(|n| FROM_0X80.chars().nth(n.into()));
        special.unwrap_or(byte.into())
    };
    str::from_utf8(bytes).map_or_else(|_| bytes.iter().map(legacy).collect(), Cow::Borrowed)
}

/// Keeps only letters and digits, so that `Size Bytes`, `"size_bytes"` and `sizeBytes` agree.
pub(super) fn normalise(name: &str) -> String {
    name.nfkd().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Reads UTF-16, as PowerShell's `>` and Excel's "Unicode text" write it, as UTF-8.
pub(super) struct Utf16<R> {
    reader: R,
    unit: fn([u8; 2]) -> u16,
    /// Half a unit or half a surrogate pair, left over from the last read.
    undecoded: Vec<u8>,
    decoded: io::Cursor<String>,
}

impl<R> Utf16<R> {
    pub fn new(reader: R, unit: fn([u8; 2]) -> u16) -> Self {
        Self { reader, unit, undecoded: Vec::new(), decoded: io::Cursor::default() }
    }
}

impl<R: Read> Read for Utf16<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.decoded.fill_buf()?.is_empty() {
            if self.reader.by_ref().take(64 << 10).read_to_end(&mut self.undecoded)? == 0 {
                let cut = io::Error::new(ErrorKind::UnexpectedEof, "its UTF-16 text is cut short");
                return if self.undecoded.is_empty() { Ok(0) } else { Err(cut) };
            }
            let mut units: Vec<u16> =
                self.undecoded.as_chunks().0.iter().copied().map(self.unit).collect();
            units.pop_if(|last| (0xd800..0xdc00).contains(last));
            self.undecoded.drain(..units.len() * 2);
            self.decoded = io::Cursor::new(String::from_utf16_lossy(&units));
        }
        self.decoded.read(buffer)
    }
}
