//! One function, compiled for one target, one set of constants and one tuning candidate.

use serde::{Deserialize, Serialize};

use super::formula::{Formula, Requirement};
use super::launch::Launch;
use super::signature::{Tensor, Value};
use super::source::FunctionSource;
use crate::base::source::line_marker;
use crate::target::{Features, ToolkitFeature};

/// What the host does to run a function's CUDA text.
///
/// It refers to a tensor by number: those of the signature come first, and then [`Executable::scratch`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Executable {
    /// What a GPU must have to run it.
    pub features: Features,
    /// What sets the oldest NVRTC that can compile it, unless any can.
    pub toolkit_feature: Option<ToolkitFeature>,
    /// What it was compiled from, if it is portable or can be given a strided view.
    pub source: Option<Box<FunctionSource>>,
    /// The target decided its instructions or its stages. A GPU that cannot run this executable may then run one that is
    /// compiled for its own target.
    pub is_portable: bool,
    /// The arguments that it cannot take as strided views.
    pub dense_tensors: Vec<DenseTensor>,
    /// The integers that its formulas read. Those that it was specialised for are constants, and are not here.
    pub values: Vec<Value>,
    /// How many indices of the program's loops follow the values in formulas.
    pub counters: usize,
    /// The tensors that each call allocates. They start as zeros, unless nothing could tell.
    pub scratch: Vec<Tensor>,
    /// For each of those that may need no zeros, some values. If none is negative, the call writes all of the tensor before it
    /// reads any.
    pub overwritten_if: Vec<Option<Vec<Formula>>>,
    /// The indices into `scratch` of the tensors that are returned. No two are the same.
    pub results: Vec<usize>,
    /// Conditions that a call checks before anything runs.
    pub requirements: Vec<Requirement>,
    /// The kernels that the program launches. A raw source has one for each function, with only its name.
    pub launches: Vec<Launch>,
    /// What the host does after its checks.
    pub program: Vec<Action>,
    /// What each guard in the device code reports, with `{0}` and `{1}` for its two values.
    pub guards: Vec<String>,
    /// A second text of the kernels, which tells the checked device of each access and of the site that makes it.
    pub checked_kernels: String,
    /// The places of statements in the source, each as `file:line`.
    pub sites: Vec<String>,
    /// The offsets in the text at which the site changes. Lines that have no site carry their own `#line`.
    pub line_sites: Vec<(usize, Option<usize>)>,
    /// It can read a tensor that it writes, so a second call may behave differently from the first.
    pub reads_back: bool,
    /// The optimisations that did not apply, each with its place and the reason.
    pub remarks: Vec<String>,
    /// Likely causes to report if its hand-written C++ does not compile.
    pub hints: Vec<String>,
}

impl Executable {
    /// The most shared memory that a block of any of its launches needs.
    pub fn shared_bytes(&self) -> u32 {
        self.launches.iter().map(|launch| launch.shared_bytes).max().unwrap_or(0)
    }

    /// Adds to its `text` the `#line` directives that tell a profiler the lines of the source.
    pub fn with_lines(&self, text: &str) -> String {
        let mut starts = self.line_sites.iter().map(|(start, _)| *start).chain([text.len()]);
        let mut marked = text[..starts.next().unwrap_or(0)].to_string();
        for ((start, site), end) in self.line_sites.iter().zip(starts) {
            let place = site.and_then(|site| self.sites[site].rsplit_once(':'));
            let marker = place.map(|(file, line)| line_marker(&line, file)).unwrap_or_default();
            for line in text[*start..end].split_inclusive('\n') {
                marked.extend([&marker, line]);
            }
        }
        marked
    }
}

/// An argument that must be dense.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DenseTensor {
    /// The number of the tensor.
    pub tensor: usize,
    /// A place in the source and what it does, as `k.co:3 gives C++ a pointer into it`.
    pub reason: String,
}

/// One step of the host's program.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Action {
    /// Runs an entry of [`Executable::launches`].
    Launch(usize),
    /// Fails the call unless this holds.
    Require(Requirement),
    /// Runs its body for each value of an index below a bound, or with none, until a jump leaves it.
    Repeat(Option<(usize, Formula)>, Vec<Action>),
    /// Runs the first if the test holds, and else the second.
    If(Test, [Vec<Action>; 2]),
    /// Leaves the innermost loop.
    Break,
    /// Starts the next iteration of the innermost loop.
    Continue,
    /// Ends the call.
    Return,
}

/// The condition of an [`Action::If`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Test {
    /// The formula is not zero.
    Known(Formula),
    /// The one `bool` of the tensor with this number has this value. The host waits to read it.
    Fetched(usize, bool),
}
