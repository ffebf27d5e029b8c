//! Reads Croqtile sources and their headers from files, for the macros and for the command.
//!
//! This is an internal crate of `croqtile`, with no stable interface of its own. It exists because the compiler,
//! `croq-core`, does no I/O.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use croq_core::{MAX_SOURCE_BYTES, Source};

/// The files that one compilation has read.
#[derive(Default)]
pub struct Loader {
    /// The name that messages give each file, by its real path. It is the name that the file was first reached by.
    names: BTreeMap<PathBuf, String>,
    /// The path by which each file was first reached, by its name.
    paths: BTreeMap<String, PathBuf>,
}

impl Loader {
    /// Reads the file at `path`, which messages will call `name` unless it has a name already.
    ///
    /// The text is UTF-8, or UTF-16 after a byte order mark. Bytes that are neither do no harm in a comment, and the
    /// compiler reports them anywhere else. An error is the reason alone, such as "it is a folder".
    pub fn open(&mut self, path: &Path, name: &Path) -> Result<Source, String> {
        if path.is_dir() {
            return Err("it is a folder; name a `.co` file in it".to_string());
        }
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_SOURCE_BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(|error| reason(&error))?;
        let (text, _, _) = encoding_rs::UTF_8.decode(&bytes);
        if text.contains('\0') {
            return Err("it is a binary file; name a `.co` source".to_string());
        }
        if bytes.len() > MAX_SOURCE_BYTES {
            return Err(format!("it has over {} MiB; split it", MAX_SOURCE_BYTES >> 20));
        }
        // A pipe has no real path.
        let real_path = path.canonicalize().unwrap_or_else(|_| path.to_path_buf());
        let name = self.names.entry(real_path).or_insert_with(|| name.display().to_string());
        self.paths.entry(name.clone()).or_insert_with(|| path.to_path_buf());
        Ok(Source::new(name.clone(), text.replace("\r\n", "\n").replace('\r', "\n")))
    }

    /// Where the header `name` is: beside the file that messages call `from`, or else in the first of `folders` that has it.
    pub fn find(&self, name: &str, from: &str, folders: &[PathBuf]) -> Option<PathBuf> {
        let beside = self.paths.get(from).and_then(|path| path.parent());
        let candidates = beside.into_iter().chain(folders.iter().map(PathBuf::as_path));
        candidates.map(|folder| folder.join(name)).find(|path| path.exists())
    }

    /// Whether a file that messages call `name` has been read.
    pub fn knows(&self, name: &str) -> bool {
        self.paths.contains_key(name)
    }

    /// The real path of each file that has been read.
    pub fn real_paths(&self) -> impl Iterator<Item = &Path> {
        self.names.keys().map(PathBuf::as_path)
    }
}

/// The text of an error of the system, without its number.
pub fn reason(error: &std::io::Error) -> String {
    error.to_string().split(" (os error").next().unwrap_or_default().to_string()
}
