//! The name and the bytes of one entry.

use std::fmt;

use xxhash_rust::xxh3::xxh3_128;

/// A compiler's output.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Compiled {
    /// A cubin, PTX or a shared library.
    pub code: Vec<u8>,
    /// What the compiler printed.
    pub log: String,
}

#[derive(Clone, Copy)]
pub(crate) struct Key(u128);

impl Key {
    /// `inputs` must hold everything that the entry depends on.
    pub fn new(inputs: &[&str]) -> Key {
        Key(xxh3_128(inputs.join("\0").as_bytes()))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

/// `text` with no folders in its `#line`s, so that a source which has moved keeps its key.
pub(crate) fn without_paths(text: &str) -> String {
    let mut pieces = text.split("\n#line ");
    let mut plain = pieces.next().unwrap_or_default().to_string();
    for piece in pieces {
        let (marker, rest) = piece.split_at(piece.find('\n').unwrap_or(piece.len()));
        let (number, file) = marker.split_once(' ').unwrap_or((marker, ""));
        plain.extend([
            "\n#line ",
            number,
            " ",
            file.rsplit(['/', '\\']).next().unwrap_or_default().trim_matches('"'),
            rest,
        ]);
    }
    plain
}

/// An entry is a checksum that covers its key too, the log's length, the log and the code.
pub(super) fn encode(compiled: &Compiled, Key(key): Key) -> Vec<u8> {
    let body = [&(compiled.log.len() as u64).to_le_bytes(), compiled.log.as_bytes(), &compiled.code].concat();
    [&(xxh3_128(&body) ^ key).to_le_bytes(), &body[..]].concat()
}

pub(super) fn decode(entry: &[u8], Key(key): Key) -> Option<Compiled> {
    let (_, body) = entry
        .split_first_chunk()
        .filter(|(checksum, body)| u128::from_le_bytes(**checksum) == xxh3_128(body) ^ key)?;
    let (length, rest) = body.split_first_chunk()?;
    let (log, code) = rest.split_at_checked(usize::try_from(u64::from_le_bytes(*length)).ok()?)?;
    Some(Compiled { code: code.to_vec(), log: String::from_utf8_lossy(log).into_owned() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_intact_entry_under_its_own_key_is_a_hit() {
        let compiled = Compiled { code: vec![1, 2, 3], log: "warning".to_string() };
        let entry = encode(&compiled, Key(7));
        assert_eq!(decode(&entry, Key(7)), Some(compiled));
        assert_eq!(decode(&entry, Key(8)), None);
        for at in 0..entry.len() {
            let mut flipped = entry.clone();
            flipped[at] ^= 1;
            assert_eq!(decode(&flipped, Key(7)), None);
            assert_eq!(decode(&entry[..at], Key(7)), None);
        }
    }

    #[test]
    fn a_key_has_a_file_s_name_and_lines_but_not_its_folder() {
        let plain =
            |file: &str, line: u32| -> String { without_paths(&format!("a\n#line {line} {file:?}\nb / c")) };
        assert_eq!(plain("/home/a/k.co", 3), plain("k.co", 3));
        assert_ne!(plain("k.co", 3), plain("k.co", 4));
        assert!(plain("k.co", 3).ends_with("\nb / c"));
    }
}
