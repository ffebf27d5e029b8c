//! One kernel launch, and its parameters.

use serde::{Deserialize, Serialize};

use super::formula::{Formula, Requirement};

/// One kernel launch.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Launch {
    /// The `__global__` function. In a raw source, its namespaces come before it.
    pub entry: String,
    /// Blocks along up to three axes.
    pub grid: Vec<Formula>,
    /// The blocks in a cluster, and 1 with none. The grid's first axis counts clusters.
    pub cluster: u32,
    /// All its blocks must run at once.
    pub is_cooperative: bool,
    /// From `sm_90` on, it waits by itself for the kernels ahead of it, so it may be started before they end.
    pub is_dependent: bool,
    /// The entry of [`super::Signature::params`] that is its stream, if it is not that of the tensors.
    pub stream: Option<usize>,
    /// Threads in a block.
    pub threads: u32,
    /// Dynamic shared memory of a block.
    pub shared_bytes: u32,
    /// The buffers and mbarriers in shared memory, for reports.
    pub shared: Vec<Shared>,
    /// The bytes of the `local` buffers of a thread.
    pub local_bytes: u32,
    /// Bounds all of its index arithmetic. Past 32 bits, the text needs `CROQ_WIDE` defined.
    pub index_bound: Formula,
    /// If one of these is not 0, some rows of its tiles are misaligned, and the text needs `CROQ_WIDE` too.
    pub remainders: Vec<Formula>,
    /// The tensors that it reads.
    pub inputs: Vec<usize>,
    /// The tensors that it writes.
    pub outputs: Vec<usize>,
    /// The pairs of an input and an output that may share memory.
    pub in_place: Vec<InPlace>,
    /// Its C++ can tell how its blocks are laid out, so the grid must have the axes of the source.
    pub sees_grid: bool,
    /// Conditions that a call checks before anything runs, unless the launch has no blocks.
    pub requirements: Vec<Requirement>,
    /// The kernel's parameters.
    pub args: Vec<Arg>,
}

impl Launch {
    /// Its entry without any namespaces.
    pub fn name(&self) -> &str {
        self.entry.rsplit("::").next().unwrap_or_default()
    }
}

/// Two tensors, such that a launch never reads through the first what it has written through the
/// second. So if they share memory, it can read a copy of the first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InPlace {
    /// The launch only reads it.
    pub read: usize,
    /// The launch writes it.
    pub written: usize,
    /// The order holds only if the two have one address, one shape and one size of element.
    pub needs_same_layout: bool,
}

/// A buffer or a ring of mbarriers in shared memory.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shared {
    /// Its name in the source.
    pub name: String,
    /// The bytes that it takes.
    pub bytes: std::ops::Range<u32>,
    /// The size of one element.
    pub element_bytes: u32,
    /// The elements from one slot to the next.
    pub pitch: u32,
    /// The extents of one slot. A ring has none.
    pub shape: Vec<u32>,
    /// The width of the swizzle in bytes, or 0 for none.
    pub swizzle: u32,
    /// C++ has a pointer into it.
    pub is_exposed: bool,
}

/// One parameter of a kernel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Arg {
    /// The address of the tensor with this number.
    Tensor(usize),
    /// A descriptor for TMA.
    TensorMap(TensorMap),
    /// An entry of [`super::Executable::values`], as an `index_t`.
    Value(usize),
    /// The [`super::Reciprocal`] of a divisor.
    Reciprocal(Formula),
    /// An entry of [`super::Signature::params`], as it was passed.
    Scalar(usize),
    /// Where guards record a fault.
    Faults,
    /// The address of a 32-bit word, or null. If the word is not 0, the kernel returns at once. A kernel that could loop for
    /// ever on spoiled data has this parameter.
    SkipFlag,
}

/// How TMA sees a tensor. Axes run from outermost to innermost, and count elements.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TensorMap {
    /// The number of the tensor.
    pub tensor: usize,
    /// Loads past these give zero, and stores are dropped.
    pub extents: Vec<Formula>,
    /// The stride of each axis. The last is 1.
    pub strides: Vec<Formula>,
    /// What one instruction moves.
    pub tile: Vec<u32>,
    /// The width of the swizzle in bytes, or 0 for none.
    pub swizzle: u32,
    /// It is stored through, rather than loaded from.
    pub is_store: bool,
    /// The compiler chose TMA, and the source did not ask for it. For a tensor that TMA cannot reach, the function is
    /// compiled again without it.
    pub is_optional: bool,
}
