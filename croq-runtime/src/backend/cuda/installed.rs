//! The copies of NVRTC on this machine.
//!
//! Loading one takes longer than all the rest of a warm start. So the cache remembers what each can do, and only the one
//! that has to compile is loaded.

use std::collections::BTreeSet;
use std::path::PathBuf;

use croq_core::CudaVersion;
use once_cell::sync::{Lazy, OnceCell};

use super::nvrtc::{Identity, Nvrtc};
use super::search;
use crate::base::cache::{self, Compiled, Key};

/// One library that may be NVRTC. It is never unloaded.
pub(super) struct Installed {
    /// Its file, or its name for the loader.
    pub path: PathBuf,
    description: OnceCell<Result<Description, String>>,
    loaded: OnceCell<Result<Nvrtc, String>>,
}

/// What an NVRTC can do.
pub(super) struct Description {
    pub version: CudaVersion,
    /// The compute capabilities that it compiles for.
    pub capabilities: Vec<u32>,
    pub identity: Identity,
}

/// The libraries whose files are known, in the order of the search, each only once.
pub(super) fn files() -> &'static [Installed] {
    static FILES: Lazy<Vec<Installed>> = Lazy::new(|| {
        let mut seen = BTreeSet::new();
        let is_new = |path: &PathBuf| -> bool { seen.insert(path.canonicalize().unwrap_or(path.clone())) };
        search::files().into_iter().filter(is_new).map(Installed::new).collect()
    });
    &FILES
}

/// Names that the system's loader may know of in other places. Nothing is known about one until it is loaded.
pub(super) fn bare_names() -> &'static [Installed] {
    static NAMES: Lazy<Vec<Installed>> =
        Lazy::new(|| search::bare_names().into_iter().map(Installed::new).collect());
    &NAMES
}

impl Installed {
    fn new(path: PathBuf) -> Installed {
        Installed { path, description: OnceCell::new(), loaded: OnceCell::new() }
    }

    /// The library, or why it does not load.
    pub fn load(&self) -> Result<&Nvrtc, &str> {
        self.loaded.get_or_init(|| Nvrtc::load(&self.path)).as_ref().map_err(String::as_str)
    }

    /// What it can do, or why it does not load.
    pub fn description(&self) -> Result<&Description, &str> {
        let describe = || -> Result<Description, String> { self.recall().map_or_else(|| self.ask(), Ok) };
        self.description.get_or_init(describe).as_ref().map_err(String::as_str)
    }

    /// Reads the entry that [`Installed::ask`] has written: the two parts of the version, and then the capabilities.
    fn recall(&self) -> Option<Description> {
        let release = search::release(&self.path)?;
        let entry = cache::lookup(description_key(&release))?;
        let mut numbers = entry.log.split(' ').map(|number: &str| number.parse::<u32>().ok());
        Some(Description {
            version: CudaVersion::new(numbers.next()??, numbers.next()??),
            capabilities: numbers.collect::<Option<Vec<u32>>>()?,
            identity: Identity { release, headers: search::headers(&self.path) },
        })
    }

    /// Loads the library for its description, and leaves that in the cache.
    fn ask(&self) -> Result<Description, String> {
        let Nvrtc { version, capabilities, identity, .. } = self.load()?;
        let numbers: Vec<String> =
            [version.major, version.minor].iter().chain(capabilities).map(u32::to_string).collect();
        let entry = Compiled { code: Vec::new(), log: numbers.join(" ") };
        // A wrong setting of the cache is reported when the first kernel is stored.
        _ = cache::store(description_key(&identity.release), &entry);
        Ok(Description { version: *version, capabilities: capabilities.clone(), identity: identity.clone() })
    }
}

fn description_key(release: &str) -> Key {
    Key::new(&["description of nvrtc", release])
}
