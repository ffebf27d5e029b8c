//! Compiled code on disk. The cache is disposable: an entry that is missing, damaged or foreign is
//! a miss, and a folder that cannot be written only costs time.

mod entry;
mod folder;

use std::path::Path;
use std::time::Instant;

pub use entry::Compiled;
pub(crate) use entry::{Key, without_paths};
pub(crate) use folder::scratch;
pub use folder::{Usage, clear, usage};

use super::error::{Error, Result};
use super::settings;

/// What `compile` gives, or gave before.
pub(crate) fn cached(key: Key, compile: impl FnOnce() -> Result<Compiled>) -> Result<Compiled> {
    if let Some(compiled) = lookup(key) {
        return Ok(compiled);
    }
    let start = Instant::now();
    let compiled = compile()?;
    tracing::info!("compiled in {:.2} s", start.elapsed().as_secs_f64());
    store(key, &compiled).map(|()| compiled)
}

pub(crate) fn lookup(key: Key) -> Option<Compiled> {
    let compiled = entry::decode(&folder::read(&key.to_string())?, key)?;
    tracing::debug!("cache hit");
    Some(compiled)
}

/// It fails only for a setting that makes no sense.
pub(crate) fn store(key: Key, compiled: &Compiled) -> Result<()> {
    folder::write(&key.to_string(), &entry::encode(compiled, key), settings::cache_bytes()?);
    Ok(())
}

fn precompiled_name(function: &str, key: Key) -> String {
    format!("{function}-{key}.croq")
}

pub(crate) fn precompiled(folder: &Path, function: &str, key: Key) -> Option<Compiled> {
    let path = folder.join(precompiled_name(function, key));
    let compiled = std::fs::read(&path).ok().and_then(|bytes| entry::decode(&bytes, key));
    match compiled {
        Some(_) => tracing::debug!("precompiled"),
        None => tracing::warn!("`{}` is missing or damaged", path.display()),
    }
    compiled
}

pub(crate) fn write_precompiled(folder: &Path, function: &str, key: Key, compiled: &Compiled) -> Result<()> {
    // Whoever runs the deployment must be able to read it.
    const READABLE: u32 = 0o644;
    std::fs::create_dir_all(folder)
        .and_then(|()| {
            folder::publish(folder, &precompiled_name(function, key), &entry::encode(compiled, key), READABLE)
        })
        .map_err(|error| {
            Error::setup(format!("cannot write to `{}`: {error}; name a writable folder", folder.display()))
        })
}
