//! Finds the source and the headers that the command is given.

use std::path::{Path, PathBuf};

use croq_core::{Headers, Source};
use croq_files::Loader;

pub struct Files<'a> {
    loader: Loader,
    /// The folders of `-I`.
    includes: &'a [PathBuf],
}

/// The folder that holds `path`, which for a bare name is the current one.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn is_system_header(name: &str) -> bool {
    let multiarch = format!("/usr/include/{}-linux-gnu", std::env::consts::ARCH);
    let folders = ["/usr/include", "/usr/local/include", &multiarch];
    !name.contains('.') || folders.iter().any(|folder| Path::new(folder).join(name).is_file())
}

impl<'a> Files<'a> {
    pub fn new(includes: &'a [PathBuf]) -> Files<'a> {
        Files { loader: Loader::default(), includes }
    }

    pub fn open(&mut self, path: &Path) -> Result<Source, String> {
        self.loader.open(path, path).map_err(|reason| format!("cannot read `{}`: {reason}", path.display()))
    }

    /// Whether the file at `path` has been read.
    pub fn has(&self, path: &Path) -> bool {
        path.canonicalize().is_ok_and(|path| self.loader.real_paths().any(|read| read == path))
    }
}

impl Headers for Files<'_> {
    /// Looks beside the including file, then in the folders of `-I`.
    fn read(&mut self, name: &str, from: &str) -> Result<Source, String> {
        match self.loader.find(name, from, self.includes) {
            Some(path) => self.open(&path),
            // C++ allows quotes around the system's headers too.
            None if is_system_header(name) => Ok(Source::new(name, format!("#include <{name}>\n"))),
            None => Err(format!("`{name}` is not beside this file; name its folder with `-I`")),
        }
    }
}
