//! Writes the product, so that a failure leaves an older one as it was.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use croq_files::reason;
use tempfile::NamedTempFile;

use crate::report::{Failure, Result};
use crate::sources::folder_of;

pub enum Output {
    Standard,
    /// A device or a pipe, which is not to be replaced.
    Direct(PathBuf),
    Replacing(PathBuf),
}

fn unwritable(path: &Path, cause: &str) -> Failure {
    Failure::Other(format!("cannot write `{}`: {cause}; name another place with `-o`", path.display()))
}

/// A reader that has seen enough is no failure.
pub fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::Other(format!("cannot write to the standard output: {}", reason(&error))))
        }
        _ => Ok(()),
    }
}

#[cfg_attr(not(unix), allow(unused_variables))]
fn beside(path: &Path, is_executable: bool) -> io::Result<NamedTempFile> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(if is_executable {
        0o777
    } else {
        0o666
    }));
    // Its error would name a file that the user has never heard of.
    builder.prefix(".croqtile-").tempfile_in(folder_of(path)).map_err(|error| error.kind().into())
}

impl Output {
    /// Fails now, rather than after the build, if `path` cannot be written.
    pub fn new(path: Option<&Path>) -> Result<Output> {
        let Some(path) = path else { return Ok(Output::Standard) };
        match fs::metadata(path) {
            _ if path.is_dir() || path.to_string_lossy().ends_with('/') => {
                Err(unwritable(path, "it is a folder"))
            }
            Ok(metadata) if metadata.permissions().readonly() => Err(unwritable(path, "it is read-only")),
            Ok(metadata) if !metadata.is_file() => Ok(Output::Direct(path.into())),
            _ => {
                // A link stays, and what it points to is replaced.
                let real = path.canonicalize().unwrap_or(path.into());
                match beside(&real, false) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => {
                        Err(unwritable(path, "its folder does not exist or takes no files"))
                    }
                    Err(error) => Err(unwritable(path, &reason(&error))),
                    Ok(_) => Ok(Output::Replacing(real)),
                }
            }
        }
    }

    pub fn text(&self, text: &str) -> Result<()> {
        if matches!(self, Output::Standard) {
            print(text)
        } else {
            self.write(false, |file| file.write_all(text.as_bytes()))
        }
    }

    pub fn write(&self, is_executable: bool, fill: impl FnOnce(&mut File) -> io::Result<()>) -> Result<()> {
        let (path, outcome) = match self {
            Output::Standard => {
                return Err(Failure::Usage(
                    "a program cannot go to the standard output; name a file with `-o`, or add `-es`"
                        .to_string(),
                ));
            }
            Output::Direct(path) => (path, File::create(path).and_then(|mut file| fill(&mut file))),
            Output::Replacing(path) => {
                let filled =
                    beside(path, is_executable).and_then(|mut file| fill(file.as_file_mut()).map(|()| file));
                (path, filled.and_then(|file| Ok(file.into_temp_path().persist(path)?)))
            }
        };
        outcome.map_err(|error| unwritable(path, &reason(&error)))
    }
}
