//! What makes a copy of this executable a user's program. Only the executable that it is attached to reads it.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};

use croq_files::reason;
use serde::{Deserialize, Serialize};

use crate::report::{Failure, Result};

/// The file ends in the payload, the library, their two lengths, and this.
const MARK: &[u8; 16] = b"croqtile payload";
const FOOTER_BYTES: usize = 32;

#[derive(Serialize, Deserialize)]
pub struct Payload {
    /// The text and the plan of each function.
    pub functions: Vec<(String, Vec<u8>)>,
    /// The text of the `__global__` functions, if there are any.
    pub global_functions: Option<String>,
    pub is_for_cpu: bool,
    /// The host code.
    #[serde(skip)]
    pub library: Vec<u8>,
}

/// On Linux this works even once the file has been replaced.
fn this_executable() -> io::Result<File> {
    File::open("/proc/self/exe").or_else(|_| File::open(std::env::current_exe()?))
}

impl Payload {
    pub fn write_program(&self, to: &mut File) -> io::Result<()> {
        let described = postcard::to_allocvec(self).map_err(io::Error::other)?;
        let lengths = [described.len(), self.library.len()].map(|length| (length as u64).to_le_bytes());
        io::copy(&mut this_executable()?, to)?;
        to.write_all(&[&described, &self.library, lengths.as_flattened(), MARK].concat())
    }

    /// `None` in the command itself.
    pub fn of_this_program() -> Result<Option<Payload>> {
        let read = || -> io::Result<Option<Payload>> {
            let mut file = this_executable()?;
            let mut footer = [0; FOOTER_BYTES];
            let end = file.seek(SeekFrom::End(-(FOOTER_BYTES as i64)))?;
            file.read_exact(&mut footer)?;
            let Some(lengths) = footer.strip_suffix(MARK) else { return Ok(None) };
            let [described, library] = [0, 1].map(|at| u64::from_le_bytes(lengths.as_chunks().0[at]));
            let start =
                end.checked_sub(described.saturating_add(library)).ok_or(io::ErrorKind::InvalidData)?;
            let mut bytes = vec![0; (end - start) as usize];
            file.seek(SeekFrom::Start(start)).and_then(|_| file.read_exact(&mut bytes))?;
            let library = bytes.split_off(described as usize);
            Ok(Some(Payload { library, ..postcard::from_bytes(&bytes).map_err(io::Error::other)? }))
        };
        read().map_err(|error| {
            Failure::Other(format!(
                "this program cannot read its own file: {}; build it again",
                reason(&error)
            ))
        })
    }
}
