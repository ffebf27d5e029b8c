//! Where entries lie, who may write them, and how many stay.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::time::{Duration, SystemTime};

use tempfile::TempDir;

use crate::base::error::{Error, Result};
use crate::base::settings;

const SCRATCH_PREFIX: &str = ".croq-scratch-";
/// Scratch this old was left by a killed writer. It is also how finely an entry's last use is recorded.
const HOUR: Duration = Duration::from_secs(3600);

#[cfg(unix)]
fn user() -> u32 {
    // SAFETY: it has no preconditions.
    unsafe { libc::geteuid() }
}

/// Whether only this user, or root, can have written it.
#[cfg(unix)]
fn is_private(metadata: &Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;
    [0, user()].contains(&metadata.uid()) && metadata.mode() & 0o022 == 0
}

#[cfg(not(unix))]
fn user() -> u32 {
    0
}

#[cfg(not(unix))]
fn is_private(_: &Metadata) -> bool {
    true
}

/// Creates the folder if need be, and says whether it is private.
fn prepare(folder: &Path) -> io::Result<bool> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)?;
    Ok(is_private(&folder.metadata()?))
}

/// The folder that the settings name.
fn named() -> Result<PathBuf> {
    let inside = |root: PathBuf| -> PathBuf { root.join("croqtile") };
    settings::path("CROQ_CACHE_DIR")
        .or_else(|| settings::path("XDG_CACHE_HOME").map(inside))
        .or_else(|| std::env::home_dir().map(|home| inside(home.join(".cache"))))
        .ok_or_else(|| {
            Error::setup("there is no home folder for the cache; set CROQ_CACHE_DIR to a writable folder")
        })
}

fn unusable(folder: &Path, error: &io::Error) -> Error {
    Error::setup(format!(
        "cannot write to the cache, `{}`: {error}; set CROQ_CACHE_DIR to a writable folder",
        folder.display()
    ))
}

/// The folder that the settings name, or if others can write that, a folder inside it for this user.
fn locate() -> Result<PathBuf> {
    let named = named()?;
    for folder in [named.clone(), named.join(format!("user-{}", user()))] {
        if prepare(&folder).map_err(|error| unusable(&folder, &error))? {
            return Ok(folder);
        }
    }
    Err(unusable(&named, &io::Error::other("other users can write it")))
}

/// A new folder to build and load code in. The system's temporary folder comes second, as it often forbids running code.
pub(crate) fn scratch() -> io::Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(SCRATCH_PREFIX);
    let cache = named().ok().filter(|folder| prepare(folder).unwrap_or(false));
    cache.and_then(|cache| builder.tempdir_in(cache).ok()).map_or_else(|| builder.tempdir(), Ok)
}

fn age(metadata: &Metadata) -> Duration {
    metadata.modified().ok().and_then(|time| time.elapsed().ok()).unwrap_or_default()
}

pub(super) fn read(name: &str) -> Option<Vec<u8>> {
    let path = locate().ok()?.join(name);
    let mut file = path.is_file().then(|| File::open(&path))?.ok()?;
    if age(&file.metadata().ok().filter(is_private)?) > HOUR {
        // In a read-only cache this fails, and nothing is evicted there either.
        _ = file.set_modified(SystemTime::now());
    }
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).ok().map(|_| bytes)
}

pub(super) fn write(name: &str, entry: &[u8], limit: u64) {
    static WARNING: Once = Once::new();
    let written = locate().and_then(|folder| {
        publish(&folder, name, entry, 0o600).map_err(|error| unusable(&folder, &error))?;
        trim(&folder, limit);
        Ok(())
    });
    if let Err(error) = written {
        WARNING.call_once(|| tracing::warn!("{error}, or every process will compile its kernels anew"));
    }
}

/// Renames the entry into place, so that no reader sees half of it.
#[cfg_attr(not(unix), allow(unused_variables))]
pub(super) fn publish(folder: &Path, name: &str, entry: &[u8], mode: u32) -> io::Result<()> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(mode));
    let mut file = builder.prefix(SCRATCH_PREFIX).tempfile_in(folder)?;
    file.write_all(entry)?;
    Ok(file.persist(folder.join(name)).map(drop)?)
}

fn listed(folder: &Path, is_wanted: impl Fn(&str) -> bool) -> Vec<(PathBuf, Metadata)> {
    let all = fs::read_dir(folder).into_iter().flatten().flatten();
    all.filter(|file| is_wanted(&file.file_name().to_string_lossy()))
        .filter_map(|file| Some((file.path(), file.metadata().ok()?)))
        .collect()
}

/// The folder may hold other things, which are left alone.
fn entries(folder: &Path) -> Vec<(PathBuf, Metadata)> {
    listed(folder, |name| name.len() == 32 && name.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// Removes what killed writers have left, and the entries that were used longest ago.
fn trim(folder: &Path, limit: u64) {
    // Another process may have removed any of these already.
    for (path, metadata) in listed(folder, |name| name.starts_with(SCRATCH_PREFIX)) {
        if age(&metadata) > HOUR {
            _ = if metadata.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
        }
    }
    let mut entries = entries(folder);
    let mut total = 0;
    entries.sort_by_key(|(_, metadata)| std::cmp::Reverse(metadata.modified().ok()));
    for (path, metadata) in entries {
        total += metadata.len();
        if total > limit {
            _ = fs::remove_file(path);
        }
    }
}

/// What the cache holds.
pub struct Usage {
    /// Where it is.
    pub folder: PathBuf,
    /// Compiled kernels and winners of tuning.
    pub entries: usize,
    /// Their size.
    pub bytes: u64,
    /// The most that they may take.
    pub limit: u64,
}

/// It fails if the cache cannot be written.
pub fn usage() -> Result<Usage> {
    let folder = locate()?;
    tempfile::tempfile_in(&folder).map_err(|error| unusable(&folder, &error))?;
    let all = entries(&folder);
    let bytes = all.iter().map(|(_, metadata)| metadata.len()).sum();
    Ok(Usage { folder, entries: all.len(), bytes, limit: settings::cache_bytes()? })
}

/// Removes every entry, and says what there was.
pub fn clear() -> Result<Usage> {
    usage().inspect(|usage| trim(&usage.folder, 0))
}
