//! Finds the kernel files and the headers of a macro, and makes Cargo rebuild when one changes.

use std::path::{Path, PathBuf};

use croq_core::{Headers, Source};
use croq_files::Loader;
use proc_macro2::TokenStream;
use quote::quote;

pub(crate) struct Files {
    loader: Loader,
    /// The folder of the Rust file that calls the macro.
    caller_folder: Option<PathBuf>,
    /// The folder of the crate's `Cargo.toml`. Messages name files from there.
    manifest_folder: PathBuf,
}

impl Files {
    /// `origin` lies in the Rust file that calls the macro.
    pub fn new(origin: proc_macro::Span) -> Files {
        let caller = origin.local_file();
        let manifest_folder =
            PathBuf::from(std::env::var_os("CARGO_MANIFEST_DIR").unwrap_or_else(|| ".".into()));
        Files {
            loader: Loader::default(),
            caller_folder: caller.and_then(|file| Some(file.parent()?.to_path_buf())),
            manifest_folder: manifest_folder.canonicalize().unwrap_or(manifest_folder),
        }
    }

    pub fn read_main(&mut self, name: &str) -> Result<Source, String> {
        const HELP: &str = "help: the path is relative to the folder of the crate's Cargo.toml";
        self.open(&self.manifest_folder.join(name))
            .map_err(|reason| format!("cannot read `{name}`: {reason}\n{HELP}"))
    }

    fn open(&mut self, path: &Path) -> Result<Source, String> {
        let path = path.canonicalize().map_err(|error| croq_files::reason(&error))?;
        // Cargo must be able to read it again, and a device or a pipe could make the build wait for ever.
        if !path.is_file() {
            return Err("it is not a file".to_string());
        }
        self.loader.open(&path, path.strip_prefix(&self.manifest_folder).unwrap_or(&path))
    }

    pub fn dependencies(&self) -> TokenStream {
        let paths = self.loader.real_paths().map(Path::to_string_lossy);
        quote! { #(const _: &[u8] = ::core::include_bytes!(#paths);)* }
    }
}

impl Headers for Files {
    /// Looks beside the including file, then in the folder of the crate's manifest.
    fn read(&mut self, name: &str, from: &str) -> Result<Source, String> {
        // What the loader has not read is the text of the macro itself.
        let beside_macro = self.caller_folder.clone().filter(|_| !self.loader.knows(from));
        let found = self.loader.find(name, from, beside_macro.as_slice());
        self.open(&found.unwrap_or_else(|| self.manifest_folder.join(name))).map_err(|reason| {
            format!("cannot read `{name}`, beside this file or the crate's Cargo.toml: {reason}")
        })
    }
}
