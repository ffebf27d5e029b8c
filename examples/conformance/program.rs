//! Builds and runs a self-checking program.

use std::path::Path;
use std::process::Command;

use croq_core::Options;

/// What a command prints, or if it fails, the line that says why.
fn printed(command: &mut Command) -> Result<String, String> {
    let output =
        command.output().map_err(|error| format!("cannot run {:?}: {error}", command.get_program()))?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    let cause =
        text.lines().find(|line| line.contains("error") || line.contains("failed")).unwrap_or_default();
    if output.status.success() { Ok(text) } else { Err(format!("{}: {cause}", output.status)) }
}

/// The pieces of text that the `CHECK` comments of `source` ask for. Patterns in `{{ }}` match anything.
fn expected(source: &str) -> impl Iterator<Item = &str> {
    let checks = source.lines().filter_map(|line| line.trim_start_matches(['/', ' ']).split_once(':'));
    let wanted = checks.filter(|(kind, _)| {
        ["CHECK", "CHECK-NEXT", "CHECK-DAG", "CHECK-SAME", "PRINT", "PRINT-NEXT"].contains(kind)
    });
    wanted.flat_map(|(_, text)| text.split("{{")).filter_map(|piece| piece.rsplit("}}").next()).map(str::trim)
}

pub fn run(croqtile: &str, path: &Path, source: &str, options: &Options) -> Result<(), String> {
    let folder = tempfile::tempdir().map_err(|error| error.to_string())?;
    let program = folder.path().join("program");
    let defines = options.defines.iter().map(|(name, value)| format!("-D{name}={value}"));
    printed(Command::new(croqtile).arg(path).args(defines).arg("-o").arg(&program))?;
    let output = printed(&mut Command::new(program))?;
    expected(source)
        .find(|piece| !output.contains(piece))
        .map_or(Ok(()), |missing| Err(format!("it does not print `{missing}`")))
}
