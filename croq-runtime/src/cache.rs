//! Compiled code on disk. The cache is disposable: an entry that is missing, damaged or foreign is
//! a miss, and a folder that cannot be written only costs time.

use std::io::Write;
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::xxh3_128;

use crate::error::Result;
use crate::settings;

/// A compiler's output.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Compiled {
    /// A cubin, PTX or a shared library.
    pub code: Vec<u8>,
    /// What the compiler printed.
    pub log: String,
}

/// The cache folder, made if need be so that only its user can write it.
pub(crate) fn folder() -> Option<PathBuf> {
    let own = |root: PathBuf| -> PathBuf { root.join("croqtile") };
    let folder = settings::path("CROQ_CACHE_DIR")
        .or_else(|| settings::path("XDG_CACHE_HOME").map(own))
        .or_else(|| std::env::home_dir().map(|home| own(home.join(".cache"))))?;
    let mut builder = std::fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(&folder).ok().map(|()| folder)
}

/// What `compile` gives, or gave before. `inputs` must hold everything that it depends on.
pub(crate) fn cached(inputs: &[&str], compile: impl FnOnce() -> Result<Compiled>) -> Result<Compiled> {
    recall(inputs).map_or_else(|| compile().inspect(|compiled| remember(inputs, compiled)), Ok)
}

fn locate(inputs: &[&str]) -> Option<(PathBuf, u128)> {
    let key = xxh3_128(inputs.join("\0").as_bytes());
    folder().map(|folder| (folder.join(format!("{key:032x}")), key))
}

pub(crate) fn recall(inputs: &[&str]) -> Option<Compiled> {
    locate(inputs).and_then(|(path, key)| decode(&std::fs::read(path).ok()?, key))
}

pub(crate) fn remember(inputs: &[&str], compiled: &Compiled) {
    locate(inputs).and_then(|(path, key)| publish(&path, &encode(compiled, key)));
}

/// An entry is a checksum that covers its key too, the log's length, the log and the code.
fn encode(compiled: &Compiled, key: u128) -> Vec<u8> {
    let body = [&(compiled.log.len() as u64).to_le_bytes(), compiled.log.as_bytes(), &compiled.code].concat();
    [&(xxh3_128(&body) ^ key).to_le_bytes(), &body[..]].concat()
}

fn decode(entry: &[u8], key: u128) -> Option<Compiled> {
    let (_, body) = entry
        .split_first_chunk()
        .filter(|(checksum, body)| u128::from_le_bytes(**checksum) == xxh3_128(body) ^ key)?;
    let (length, rest) = body.split_first_chunk()?;
    let (log, code) = rest.split_at_checked(usize::try_from(u64::from_le_bytes(*length)).ok()?)?;
    Some(Compiled { code: code.to_vec(), log: String::from_utf8_lossy(log).into_owned() })
}

/// Renames the entry into place, so that no reader sees half of it.
fn publish(path: &Path, entry: &[u8]) -> Option<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent()?).ok()?;
    file.write_all(entry).ok()?;
    file.persist(path).ok().map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_intact_entry_under_its_own_key_is_a_hit() {
        let compiled = Compiled { code: vec![1, 2, 3], log: "warning".to_string() };
        let entry = encode(&compiled, 7);
        assert_eq!(decode(&entry, 7), Some(compiled));
        assert_eq!(decode(&entry, 8), None);
        for at in 0..entry.len() {
            let mut flipped = entry.clone();
            flipped[at] ^= 1;
            assert_eq!(decode(&flipped, 7), None);
            assert_eq!(decode(&entry[..at], 7), None);
        }
    }
}
