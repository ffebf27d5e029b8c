//! Reads a source and its headers.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use croq_core::{Headers, MAX_SOURCE_BYTES, Source};

use crate::report::reason;

pub struct Files<'a> {
    includes: &'a [PathBuf],
    /// Each file that has been read, by its real path, with the name that it was first reached by.
    names: HashMap<PathBuf, PathBuf>,
}

fn decoded(bytes: &[u8]) -> Result<String, String> {
    let wide = |rest: &[u8], unit: fn([u8; 2]) -> u16| -> String {
        String::from_utf16_lossy(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<u16>>())
    };
    let text = match bytes {
        _ if bytes.len() > MAX_SOURCE_BYTES && !bytes.contains(&0) => {
            return Err(format!("it has over {} MiB; split it", MAX_SOURCE_BYTES >> 20));
        }
        [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes),
        // Bytes that are not UTF-8 do no harm in a comment, and are reported in a kernel.
        _ => String::from_utf8_lossy(bytes).into_owned(),
    };
    let controls = text.chars().filter(|c| c.is_control() && !c.is_whitespace()).count();
    if text.contains('\0') || controls > 1 + text.len() / 100 {
        return Err("it is a binary file; name a `.co` source".to_string());
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// The folder that holds `path`, which for a bare name is the current one.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn is_the_systems(header: &str) -> bool {
    let multiarch = format!("/usr/include/{}-linux-gnu", std::env::consts::ARCH);
    ["/usr/include", "/usr/local/include", &multiarch]
        .iter()
        .any(|folder| Path::new(folder).join(header).is_file())
}

impl<'a> Files<'a> {
    pub fn new(includes: &'a [PathBuf]) -> Files<'a> {
        Files { includes, names: HashMap::new() }
    }

    pub fn open(&mut self, path: &Path) -> Result<Source, String> {
        let mut bytes = Vec::new();
        let read =
            File::open(path).and_then(|file| file.take(MAX_SOURCE_BYTES as u64 + 1).read_to_end(&mut bytes));
        let text = match read {
            _ if path.is_dir() => Err("it is a folder; name a `.co` file in it".to_string()),
            Err(error) => Err(reason(&error)),
            Ok(_) => decoded(&bytes),
        };
        let text = text.map_err(|cause| format!("cannot read `{}`: {cause}", path.display()))?;
        let name = self.names.entry(path.canonicalize().unwrap_or(path.into())).or_insert(path.into());
        Ok(Source::new(name.to_string_lossy(), text))
    }

    /// Whether `path` is one of them.
    pub fn has(&self, path: &Path) -> bool {
        path.canonicalize().is_ok_and(|path| self.names.contains_key(&path))
    }
}

impl Headers for Files<'_> {
    /// Looks beside the including file, then in the folders of `-I`.
    fn read(&mut self, name: &str, from: &str) -> Result<Source, String> {
        let beside =
            self.names.values().find(|path| path.to_string_lossy() == from).and_then(|path| path.parent());
        let found = beside
            .into_iter()
            .chain(self.includes.iter().map(PathBuf::as_path))
            .map(|folder| folder.join(name))
            .find(|path| path.exists());
        match found {
            Some(path) => self.open(&path),
            // C++ allows quotes around the system's headers too.
            None if !name.contains('.') || is_the_systems(name) => {
                Ok(Source::new(name, format!("#include <{name}>\n")))
            }
            None => Err(format!("`{name}` is not beside this file; name its folder with `-I`")),
        }
    }
}
