//! Builds the host's C++ into a library.

use std::collections::HashSet;
use std::path::Path;

use croq_files::reason;
use croq_runtime::__command::{Compiler, Platform};

use crate::arguments::Job;
use crate::report::{Failure, Result};
use crate::sources::folder_of;

/// Programs count on these headers without including them, but they take long to compile. So each comes only if one
/// of its names does, or the end of one.
const ON_DEMAND: [(&str, &str); 15] = [
    ("fstream", "fstream"),
    ("filesystem", "filesystem"),
    ("unistd.h", "usleep sleep getpid"),
    ("random", "mt19937 mt19937_64 random_device _distribution _engine utils"),
    ("sstream", "stringstream"),
    ("map", "map"),
    ("queue", "queue deque"),
    ("functional", "function bind ref"),
    ("thread", "thread"),
    ("mutex", "mutex lock_guard unique_lock"),
    ("condition_variable", "condition_variable"),
    ("future", "future promise async atomic"),
    ("chrono", "chrono"),
    ("iomanip", "setw setprecision"),
    ("numeric", "accumulate iota"),
];

/// The headers of the host API, each with the name that messages give it.
const API: [(&str, &str); 8] = [
    ("basics.hpp", include_str!("host/basics.hpp")),
    ("floats.hpp", croq_core::HOST_FLOATS),
    ("cuda.hpp", include_str!("host/cuda.hpp")),
    ("streams.hpp", include_str!("host/streams.hpp")),
    ("launches.hpp", include_str!("host/launches.hpp")),
    ("tensors.hpp", include_str!("host/tensors.hpp")),
    ("testing.hpp", include_str!("host/testing.hpp")),
    ("sparsity.hpp", include_str!("host/sparsity.hpp")),
];

fn with_api(host: &str) -> String {
    let words: HashSet<&str> = host.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').collect();
    let is_needed = |(_, names): &&(&str, &str)| -> bool {
        names.split(' ').any(|name| words.iter().any(|word| word.ends_with(name)))
    };
    let includes = ON_DEMAND.iter().filter(is_needed).map(|(header, _)| format!("#include <{header}>\n"));
    includes
        .chain(API.map(|(name, text)| format!("#line 1 \"croqtile/{name}\"\n{text}\n")))
        .chain([host.to_string()])
        .collect()
}

/// The flags that make a library act as a program does: it has threads and shows its `main`, its own definitions come
/// before the system's, and what is missing is an error at once. Each platform does some of that unasked.
fn program_flags(platform: Platform) -> &'static [&'static str] {
    match platform {
        Platform::Elf => {
            &["-pthread", "-fno-semantic-interposition", "-Wl,--no-undefined,-Bsymbolic-functions"]
        }
        Platform::Apple => &[],
        Platform::MinGw => &["-pthread", "-Wl,--export-all-symbols"],
        Platform::Msvc => &["-Wl,-export:main"],
    }
}

pub fn build(job: &Job, host: &str) -> Result<Vec<u8>> {
    let no_scratch = |error: std::io::Error| -> Failure {
        Failure::Other(format!(
            "cannot write a temporary file: {}; set TMPDIR to a writable folder",
            reason(&error)
        ))
    };
    let compiler = Compiler::find()?;
    let folder = tempfile::tempdir().map_err(no_scratch)?;
    let source = folder.path().join("host.cpp");
    let library = folder.path().join("host").with_extension(std::env::consts::DLL_EXTENSION);
    std::fs::write(&source, with_api(host)).map_err(no_scratch)?;
    let mut command = compiler.command();
    command.args(["-std=c++17", "-fno-strict-aliasing"]);
    command.args(if job.has_debug_info { &["-O0", "-g"][..] } else { &["-O2"] });
    command.arg("-iquote").arg(folder_of(&job.input));
    command.args(job.includes.iter().flat_map(|folder| [Path::new("-I"), folder]));
    command.arg(&source).arg("-o").arg(&library);
    command.args(compiler.platform.library_flags()).args(program_flags(compiler.platform));
    job.step(&format!("running {command:?}"));
    let outcome = command
        .output()
        .map_err(|error| Failure::Other(format!("cannot run `{}`: {}", compiler.words[0], reason(&error))))?;
    job.format.foreign(&String::from_utf8_lossy(&outcome.stderr));
    if !outcome.status.success() {
        return Err(Failure::Other(format!(
            "`{}` rejects the host code of `{}`",
            compiler.words[0],
            job.input.display()
        )));
    }
    std::fs::read(library).map_err(no_scratch)
}
