//! Reads kernel files and their headers, and makes Cargo rebuild when one changes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use croq_core::{Headers, MAX_SOURCE_BYTES, Source};
use proc_macro2::TokenStream;
use quote::quote;

pub(crate) struct Files {
    /// The full path of each file read, by the name that messages give it.
    paths: BTreeMap<String, PathBuf>,
    /// The Rust file that calls the macro.
    caller: Option<PathBuf>,
}

fn manifest_folder() -> PathBuf {
    let folder = PathBuf::from(std::env::var_os("CARGO_MANIFEST_DIR").unwrap_or_else(|| ".".into()));
    folder.canonicalize().unwrap_or(folder)
}

impl Files {
    pub fn new() -> Files {
        Files { paths: BTreeMap::new(), caller: proc_macro::Span::call_site().local_file() }
    }

    pub fn read_main(&mut self, name: &str) -> Result<Source, String> {
        self.open(&manifest_folder().join(name))
            .map_err(|error| format!("cannot read `{name}`: {error}\nhelp: the path is relative to the folder of the crate's Cargo.toml"))
    }

    fn open(&mut self, path: &Path) -> std::io::Result<Source> {
        let path = path.canonicalize()?;
        if !path.is_file() {
            return Err(std::io::Error::other("it is not a file"));
        }
        if path.metadata()?.len() > MAX_SOURCE_BYTES as u64 {
            return Err(std::io::Error::other(format!("it has over {} MiB", MAX_SOURCE_BYTES >> 20)));
        }
        // Bytes that are not UTF-8 do no harm in a comment, and are reported anywhere else.
        let text = String::from_utf8_lossy(&std::fs::read(&path)?).into_owned();
        let name = path.strip_prefix(manifest_folder()).unwrap_or(&path).display().to_string();
        self.paths.insert(name.clone(), path);
        Ok(Source::new(name, text))
    }

    pub fn dependencies(&self) -> TokenStream {
        let paths = self.paths.values().map(|path| path.to_string_lossy());
        quote! { #(const _: &[u8] = ::core::include_bytes!(#paths);)* }
    }
}

impl Headers for Files {
    /// Looks beside the including file, then in the folder of the crate's manifest.
    fn read(&mut self, name: &str, from: &str) -> Result<Source, String> {
        let including = self.paths.get(from).cloned().or_else(|| self.caller.clone());
        let beside = including.and_then(|file| Some(file.parent()?.join(name))).filter(|path| path.exists());
        self.open(&beside.unwrap_or_else(|| manifest_folder().join(name))).map_err(|error| {
            format!("cannot read `{name}`, beside this file or the crate's Cargo.toml: {error}")
        })
    }
}
