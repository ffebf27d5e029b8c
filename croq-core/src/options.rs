//! What a caller of the compiler supplies beside the source.

use serde::{Deserialize, Serialize};

use crate::base::source::Source;

/// How to read a source.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Options {
    /// Macros given from outside, as by `-D`. They win over a `#define` of the same name.
    pub defines: Vec<(String, String)>,
    /// What the source is written in.
    pub dialect: Dialect,
    /// Pass over whatever is not a `__co__` function, as host C++, instead of reporting it.
    pub skips_host_code: bool,
    /// Insert no barriers, fences or waits for stores. It is for testing the checked device.
    pub omits_barriers: bool,
    /// Leave the ragged ends of rows to TMA stores, which write past them. It, too, is for testing that.
    pub omits_store_tails: bool,
    /// Guard no index on the device. Every function is then unsafe.
    pub omits_guards: bool,
    /// Give a [`crate::driver::program::Program`] too. It implies `skips_host_code`.
    pub is_program: bool,
    /// Only the last stage gives functions.
    pub last_stage: Stage,
}

/// How far to take a source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Stage {
    Preprocessing,
    Parsing,
    #[default]
    Generation,
}

/// Supplies the files that `#include "…"` names.
pub trait Headers: Send {
    /// The header `name`, as included from the source called `from`, or why it cannot be read.
    /// One file must always get the same [`Source::name`].
    fn read(&mut self, name: &str, from: &str) -> Result<Source, String>;
}

/// The language of a source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Dialect {
    /// `__co__` functions, and the C++ around them.
    #[default]
    Croqtile,
    /// `__global__` functions.
    RawCuda,
    /// C++ functions over tensors, for the CPU.
    RawCpp,
}
