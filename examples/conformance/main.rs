//! Compiles every `.co` file under some folders, and compares with what each file expects.
//!
//! Usage: `cargo run --example conformance [--nvrtc | --run=CROQTILE] FOLDER...`
//!
//! A file's `RUN:` and `CHECK:` comments say whether it expects an error, which `-D` options apply, and
//! whether it is only to be preprocessed or parsed. With none, it expects to compile. With `--nvrtc`, the
//! generated CUDA must compile too, though a file that is never built may call C++ that does not exist.
//!
//! With `--run`, that `croqtile` command also builds each file that has a `main`. The program must then succeed, and
//! print what its `CHECK:` comments say.
//!
//! Each line of output is a verdict, how far the file's own command goes, the file and its first error.

mod expectation;
mod program;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use croq_core::{Function, Headers, Source};
use croq_files::Loader;
use croq_runtime::__testing::{Arch, Nvrtc};
use expectation::Expectation;

struct Beside;

impl Headers for Beside {
    fn read(&mut self, name: &str, from: &str) -> Result<Source, String> {
        read(&Path::new(from).with_file_name(name)).map_err(|error| format!("cannot read `{name}`: {error}"))
    }
}

fn read(path: &Path) -> Result<Source, String> {
    let path = path.canonicalize().map_err(|error| croq_files::reason(&error))?;
    Loader::default().open(&path, &path)
}

fn collect(path: &Path, files: &mut Vec<PathBuf>) -> std::io::Result<()> {
    if path.symlink_metadata()?.is_dir() {
        return std::fs::read_dir(path)?.try_for_each(|entry| collect(&entry?.path(), files));
    }
    files.extend(
        path.extension()
            .is_some_and(|extension| extension.eq_ignore_ascii_case("co"))
            .then(|| path.to_path_buf()),
    );
    Ok(())
}

/// The first error, if there is one.
fn first_error(source: Source, expectation: &Expectation, nvrtc: Option<&Nvrtc>) -> Option<String> {
    let compilation = croq_core::compile(source, &expectation.options, &mut Beside);
    let build = |function: &Function| -> Option<String> {
        let error = nvrtc
            .filter(|_| expectation.is_built || !function.plan.signature.is_unsafe)?
            .compile(&function.cuda, Arch { capability: 90, is_virtual: false }, false)
            .err()?
            .to_string();
        Some(format!("NVRTC: {}", error.lines().find(|line| line.contains("error")).unwrap_or(&error)))
    };
    match compilation.errors.first() {
        Some(error) => Some(format!("{}: {}", compilation.sources.line(error.span), error.message)),
        None => compilation.functions.iter().find_map(build),
    }
}

fn run() -> Result<bool, Box<dyn std::error::Error>> {
    let (flags, folders): (Vec<PathBuf>, Vec<PathBuf>) = std::env::args_os()
        .skip(1)
        .map(PathBuf::from)
        .partition(|arg| arg.to_str().is_some_and(|arg| arg == "--nvrtc" || arg.starts_with("--run=")));
    let nvrtc = flags.iter().find(|flag| *flag == Path::new("--nvrtc")).map(|_| Nvrtc::find()).transpose()?;
    let command = flags.iter().find_map(|flag| flag.to_str()?.strip_prefix("--run="));
    let mut files = Vec::new();
    for folder in &folders {
        collect(folder, &mut files)
            .map_err(|error| format!("cannot read `{}`: {error}", folder.display()))?;
    }
    if files.is_empty() {
        return Err("found no `.co` file; usage: conformance [--nvrtc | --run=CROQTILE] FOLDER...".into());
    }
    files.sort();
    let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
    for path in files {
        let source = read(&path).map_err(|error| format!("cannot read `{}`: {error}", path.display()))?;
        let expectation = Expectation::of(&source.text);
        let run = || -> Option<String> {
            program::run(
                command.filter(|_| source.text.contains("main("))?,
                &path,
                &source.text,
                &expectation.options,
            )
            .err()
        };
        let error = first_error(source.clone(), &expectation, nvrtc).or_else(run);
        let verdict = match (&error, expectation.is_error) {
            (None, false) => "accepted",
            (Some(_), true) => "rejected",
            (None, true) => "DISAGREES, accepted",
            (Some(_), false) => "DISAGREES, rejected",
        };
        println!("{verdict}\t{}\t{}\t{}", expectation.reach, path.display(), error.unwrap_or_default());
        *counts.entry(verdict).or_default() += 1;
    }
    for (verdict, count) in counts.iter() {
        println!("{count} {verdict}");
    }
    Ok(counts.keys().all(|verdict| !verdict.starts_with("DISAGREES")))
}

fn main() -> ExitCode {
    match run() {
        Ok(agrees) => ExitCode::from(u8::from(!agrees)),
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::from(2)
        }
    }
}
