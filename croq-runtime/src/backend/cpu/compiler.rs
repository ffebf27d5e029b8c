//! The host's C++ compiler.

use std::io;
use std::process::{Command, Stdio};

use libloading::Library;
use once_cell::sync::OnceCell;

use crate::base::cache::Compiled;
use crate::base::error::{Error, ErrorKind, Result, load_failure};
use crate::base::{cache, settings};

const FLAGS: &str = "-std=c++17 -O2 -w -fvisibility=hidden -fno-strict-aliasing -fwrapv -ffp-contract=off";

/// The system that a compiler builds for, with the family of its tools.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Platform {
    /// Linux, and other systems with ELF libraries.
    Elf,
    /// macOS.
    Apple,
    /// Windows, with GNU's libraries.
    MinGw,
    /// Windows, with clang and Microsoft's libraries.
    Msvc,
}

impl Platform {
    /// The platform of the compiler on this machine that prints this for `--version`.
    fn of(version: &str) -> Platform {
        if cfg!(target_vendor = "apple") {
            Platform::Apple
        } else if !cfg!(windows) {
            Platform::Elf
        } else if version.contains("-windows-msvc") {
            Platform::Msvc
        } else {
            Platform::MinGw
        }
    }

    /// The flags that make a library which loads with nothing beside it. They go after the source.
    pub fn library_flags(self) -> &'static [&'static str] {
        match self {
            Platform::Elf | Platform::Apple => &["-shared", "-fPIC"],
            Platform::MinGw => &["-shared", "-static"],
            // The model calls `printf` without its header, which is where Microsoft defines it.
            Platform::Msvc => &["-shared", "-llegacy_stdio_definitions"],
        }
    }

    /// The flag that keeps a large frame from stepping over the guard page of a fiber. The others do that unasked.
    fn stack_flag(self) -> Option<&'static str> {
        (self == Platform::Elf).then_some("-fstack-clash-protection")
    }
}

/// The C++ compiler that `CXX` names, or that is on `PATH`.
pub struct Compiler {
    /// The program, with any arguments that `CXX` gives it.
    pub words: Vec<String>,
    /// What `--version` prints.
    pub version: String,
    /// What it builds for.
    pub platform: Platform,
}

impl Compiler {
    /// Looks for it on first use.
    pub fn find() -> Result<&'static Compiler> {
        static FOUND: OnceCell<Compiler> = OnceCell::new();
        FOUND.get_or_try_init(|| {
            let named = settings::text("CXX");
            let names = named.as_deref().map_or(vec!["c++", "g++", "clang++"], |named| vec![named]);
            names.iter().find_map(|name| Compiler::probe(name)).ok_or_else(|| {
                let cause = match &named {
                    Some(named) => format!("CXX, `{named}`, does not run"),
                    None => "none of c++, g++ and clang++ is on PATH".to_string(),
                };
                const FIX: &str = if cfg!(windows) {
                    "install g++ from MinGW-w64 or clang++ from LLVM, or set CXX to one; cl.exe does not serve"
                } else if cfg!(target_vendor = "apple") {
                    "run `xcode-select --install`, or set CXX to g++ or clang++"
                } else {
                    "install g++ or clang++, or set CXX to one"
                };
                Error::setup(format!("building for the CPU needs a C++ compiler, but {cause}; {FIX}"))
            })
        })
    }

    fn probe(name: &str) -> Option<Compiler> {
        let is_one_path = std::path::Path::new(name).is_file();
        let words = if is_one_path {
            vec![name.to_string()]
        } else {
            name.split_whitespace().map(String::from).collect()
        };
        let mut compiler = Compiler { words, version: String::new(), platform: Platform::Elf };
        let output =
            compiler.command().arg("--version").output().ok().filter(|output| output.status.success())?;
        compiler.version = String::from_utf8_lossy(&output.stdout).into_owned();
        compiler.platform = Platform::of(&compiler.version);
        Some(compiler)
    }

    /// Runs it, with no arguments but those of `CXX`.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]).stdin(Stdio::null());
        command
    }

    fn compile(&self, source: &str, flags: &[&str]) -> Result<Compiled> {
        let folder = cache::scratch().map_err(no_scratch)?;
        let input = folder.path().join("kernel.cpp");
        // MinGW adds `.exe` to a name that has no ending.
        let library = folder.path().join(libloading::library_filename("built"));
        std::fs::write(&input, source).map_err(no_scratch)?;
        let output = self.command().arg(&input).args(flags).arg("-o").arg(&library).output();
        let output = output.map_err(|error| {
            Error::setup(format!("cannot run the C++ compiler `{}`: {error}", self.words[0]))
        })?;
        let log = String::from_utf8_lossy(&output.stderr).into_owned();
        if !output.status.success() {
            let advice = match log.lines().find(|line| line.contains("error")) {
                Some(first)
                    if !first.contains("kernel.cpp")
                        && !first.starts_with("generated")
                        && first.contains(" error: ") =>
                {
                    format!("rejects {first}")
                }
                _ => format!("failed ({}); it must support C++17, and CXX can name another", output.status),
            };
            let message = format!("the C++ compiler `{}` {advice}\n{log}", self.words[0]);
            return Err(Error::new(ErrorKind::Compile, message));
        }
        Ok(Compiled { code: std::fs::read(library).map_err(no_scratch)?, log })
    }
}

fn no_scratch(error: io::Error) -> Error {
    Error::setup(format!(
        "cannot write a compiled kernel to disk: {error}; set CROQ_CACHE_DIR to a writable folder"
    ))
}

/// Whether C++ may throw. Kernels may not, since they run on fibers.
pub(super) enum Exceptions {
    On,
    Off,
}

/// Compiles `source`, or finds it in the cache, and loads it.
pub(super) fn build(source: &str, exceptions: Exceptions) -> Result<Library> {
    let compiler = Compiler::find()?;
    let mut flags: Vec<&str> = FLAGS.split(' ').collect();
    flags.extend(compiler.platform.library_flags());
    flags.extend(compiler.platform.stack_flag());
    flags.push(match exceptions {
        Exceptions::On => "-fexceptions",
        Exceptions::Off => "-fno-exceptions",
    });
    // Its first word is the name that it was called by, and later lines may hold its folder.
    let version =
        compiler.version.lines().next().and_then(|first| first.split_once(' ')).map_or("", |(_, rest)| rest);
    let key = cache::Key::new(&[
        std::env::consts::ARCH,
        std::env::consts::OS,
        &compiler.words[1..].join(" "),
        version,
        &flags.join(" "),
        &cache::without_paths(source),
    ]);
    let compiled = cache::cached(key, || compiler.compile(source, &flags))?;
    // SAFETY: the model, the checker and generated text run nothing on loading, and the user's own C++ is the user's to vouch for.
    unsafe { load(&compiled.code) }
}

/// # Safety
///
/// `code` is a shared library whose initialisers are sound to run.
pub unsafe fn load(code: &[u8]) -> Result<Library> {
    let folder = cache::scratch().map_err(no_scratch)?;
    // A private copy, which nothing can replace between its checksum and its loading.
    let path = folder.path().join(libloading::library_filename("kernel"));
    std::fs::write(&path, code).map_err(no_scratch)?;
    // SAFETY: by the caller's promise.
    unsafe { Library::new(&path) }.map_err(|error| {
        let reason = load_failure(error);
        Error::setup(format!(
            "cannot load a compiled kernel: {reason}; set CROQ_CACHE_DIR to a folder that code may run from"
        ))
    })
}
