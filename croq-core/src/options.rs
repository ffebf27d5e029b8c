//! What a caller of the compiler supplies beside the source.

use serde::{Deserialize, Serialize};

use crate::base::source::Source;
use crate::target::Target;

/// How to read a source.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Options {
    /// The architecture to generate code for.
    pub target: Target,
    /// Use TMA only where the source asks for it. The runtime sets this for tensors that TMA cannot reach.
    pub avoids_tma: bool,
    /// The tensor parameters, by their numbers among the tensors, whose outer strides are run-time values. The runtime sets
    /// this for views that are not dense.
    pub strided_tensors: Vec<usize>,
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
    /// Print the IR of each function into [`crate::Compilation::ir`].
    pub ir_dump: Option<IrDump>,
    /// Check the rules of the IR after each pass, and panic if one is broken. Debug builds do so by default.
    pub validates_ir: bool,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            target: Target::default(),
            avoids_tma: false,
            strided_tensors: Vec::new(),
            defines: Vec::new(),
            dialect: Dialect::default(),
            skips_host_code: false,
            omits_barriers: false,
            omits_store_tails: false,
            omits_guards: false,
            is_program: false,
            last_stage: Stage::default(),
            ir_dump: None,
            validates_ir: cfg!(debug_assertions),
        }
    }
}

/// When to print the IR.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum IrDump {
    /// After the last pass, as code generation gets it.
    Final,
    /// After the stage of this name, which is one of [`crate::pass_names`].
    After(String),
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
