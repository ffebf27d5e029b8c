//! The launch plan: what a `__co__` function does on the host, as data for the runtime.

use serde::{Deserialize, Serialize};

pub use crate::base::diagnostic::fill_in;
pub use crate::base::operators::Relation;
use crate::base::source::Source;
pub use crate::base::sym::INDEX_LIMIT;
use crate::base::sym::Op;
pub use crate::base::types::Type;
pub use crate::options::Dialect;
use crate::options::{Headers, Options};
use crate::target::Features;
pub use crate::target::MAX_SHARED_BYTES;

/// Everything needed to run one `__co__` function, apart from its CUDA text.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Plan {
    /// The function's name.
    pub name: String,
    /// What it is written in. Of a raw source, the launches are its functions, and hold only their names.
    pub dialect: Dialect,
    /// What a GPU must have to run it.
    pub features: Features,
    /// The integers that formulas read: named extents and `int` arguments.
    pub values: Vec<Value>,
    /// The arguments, in source order.
    pub params: Vec<Param>,
    /// Tensor arguments in source order, then the tensors that a call allocates and zeroes.
    pub tensors: Vec<Tensor>,
    /// The tensor that is returned.
    pub result: Option<usize>,
    /// The result is that tensor's one element, which the call waits for.
    pub returns_scalar: bool,
    /// Checked before anything runs.
    pub requirements: Vec<Requirement>,
    /// The kernels that the program launches.
    pub launches: Vec<Launch>,
    /// What the host does after its checks.
    pub program: Vec<Action>,
    /// How many indices of the program's loops follow [`Plan::values`] in formulas.
    pub counters: usize,
    /// What each guard in the device code reports, with `{0}` and `{1}` for its two values.
    pub guards: Vec<String>,
    /// The kernels again, telling the checked device of each access, and of the site that makes it.
    pub checked_kernels: String,
    /// Each as `file:line`.
    pub sites: Vec<String>,
    /// The bytes of the text from which its lines come from another site, or mark their own.
    pub line_sites: Vec<(usize, Option<usize>)>,
    /// It reaches hand-written C++, which nothing keeps in bounds.
    pub is_unsafe: bool,
    /// A second call may do otherwise than the first, because it can read a tensor that it writes.
    pub reads_back: bool,
    /// The optimisations that did not apply, each with its place and the reason.
    pub remarks: Vec<String>,
    /// Likely causes, should that C++ not compile.
    pub hints: Vec<String>,
    /// If it has one, each call compiles the function for its values, and runs that plan instead.
    pub recipe: Option<SpecializationSource>,
    /// If it has one, each call runs one of the candidates instead.
    pub tuning: Option<Tuning>,
}

/// Everything needed to compile one function again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SpecializationSource {
    /// The entries of [`Plan::values`] that become constants.
    pub values: Vec<usize>,
    pub(crate) main: Source,
    pub(crate) headers: Recorded,
    pub(crate) options: Options,
    pub(crate) instance: Option<Type>,
    pub(crate) settings: Vec<(String, i64)>,
}

/// Headers, each with the two arguments that it was read by.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Recorded(pub Vec<([String; 2], Source)>);

impl Headers for Recorded {
    fn read(&mut self, name: &str, from: &str) -> Result<Source, String> {
        let found = self.0.iter().find(|(key, _)| *key == [name, from]);
        found.map(|(_, source)| source.clone()).ok_or_else(|| format!("`{name}` was not recorded"))
    }
}

/// The forms of a function with `#[tune]`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tuning {
    /// The entries of [`Plan::values`] for each set of which the fastest is sought anew.
    pub key: Vec<usize>,
    /// Those that compile, in the order that the source lists them.
    pub candidates: Vec<Candidate>,
}

/// A function, compiled with one value for each parameter of its `#[tune]`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Candidate {
    /// As `TILE = 64, STAGES = 3`.
    pub settings: String,
    /// Its kernels.
    pub cuda: String,
    /// Its own plan, from [`Plan::to_bytes`].
    pub plan: Vec<u8>,
}

impl Plan {
    /// What C++ at the end of its text calls the kernel of this launch.
    pub fn entry(&self, launch: usize) -> String {
        if self.dialect == Dialect::Croqtile {
            self.launches[launch].entry.clone()
        } else {
            format!("CROQ_KERNEL_{launch}")
        }
    }

    /// The form that a macro embeds. Only the same version of this crate reads it.
    pub fn to_bytes(&self) -> Vec<u8> {
        postcard::to_allocvec(self).expect("a plan is plain data")
    }

    /// Its function's `text`, with a `#line` wherever that tells a profiler the line of the source.
    pub fn with_lines(&self, text: &str) -> String {
        let starts = || -> _ { self.line_sites.iter().map(|(start, _)| *start).chain([text.len()]) };
        let mut marked = text[..starts().next().unwrap_or(0)].to_string();
        for ((start, site), end) in self.line_sites.iter().zip(starts().skip(1)) {
            let place = site.and_then(|site| self.sites[site].rsplit_once(':'));
            let marker =
                place.map(|(file, line)| crate::base::source::line_marker(&line, file)).unwrap_or_default();
            text[*start..end].split_inclusive('\n').for_each(|line| marked.extend([&marker, line]));
        }
        marked
    }

    /// The reverse of [`Plan::to_bytes`].
    pub fn from_bytes(bytes: &[u8]) -> Option<Plan> {
        postcard::from_bytes(bytes).ok()
    }
}

/// An integer that the host knows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Value {
    /// Its name in the source.
    pub name: String,
    /// The argument that supplies it.
    pub param: usize,
    /// Its axis, if that argument is a tensor.
    pub axis: Option<usize>,
}

/// One argument of the function.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Param {
    /// An index into [`Plan::tensors`].
    Tensor(usize),
    /// A name and a type.
    Scalar(String, Type),
    /// The name of a stream.
    Stream(String),
}

/// One step of the host's program.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Action {
    /// An entry of [`Plan::launches`].
    Launch(usize),
    /// Fails the call unless this holds.
    Require(Requirement),
    /// Runs its body for each value of an index below a bound, or with none, until a jump leaves it.
    Repeat(Option<(usize, Formula)>, Vec<Action>),
    /// Runs the first if the test holds, and else the second.
    If(Test, [Vec<Action>; 2]),
    /// Leaves the innermost loop.
    Break,
    /// Goes on with its next turn.
    Continue,
    /// Ends the call.
    Return,
}

/// The condition of an [`Action::If`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Test {
    /// This is not zero.
    Known(Formula),
    /// The one `bool` of this entry of [`Plan::tensors`] has this value. The host waits to read it.
    Fetched(usize, bool),
}

/// A row-major tensor in device memory.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tensor {
    /// Its name in the source.
    pub name: String,
    /// The type of its elements.
    pub element: Type,
    /// Its extents.
    pub shape: Vec<Formula>,
    /// Its extents as the source spells them.
    pub shape_text: String,
    /// It is written, or declared with `&`.
    pub is_mutable: bool,
}

/// A condition on the arguments.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Requirement {
    /// The two sides.
    pub sides: [Formula; 2],
    /// How they must compare.
    pub relation: Relation,
    /// The error otherwise, with `{0}` and `{1}` for the values of the sides.
    pub message: String,
}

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
    /// The entry of [`Plan::params`] that is its stream, if it is not that of the tensors.
    pub stream: Option<usize>,
    /// Threads in a block.
    pub threads: u32,
    /// Dynamic shared memory of a block.
    pub shared_bytes: u32,
    /// What lies there, for reports.
    pub shared: Vec<Shared>,
    /// The `local` buffers of a thread.
    pub local_bytes: u32,
    /// Bounds all of its index arithmetic. Past 32 bits, the text needs `CROQ_WIDE` defined.
    pub peak: Formula,
    /// The tensors that it reads.
    pub inputs: Vec<usize>,
    /// The tensors that it writes.
    pub outputs: Vec<usize>,
    /// The pairs of those that may share memory.
    pub in_place: Vec<InPlace>,
    /// Its C++ can tell how its blocks are laid out, so the grid must have the axes of the source.
    pub sees_grid: bool,
    /// Checked before anything runs, unless it has no blocks.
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

/// Two entries of [`Plan::tensors`], such that a launch never reads through the first what it has written through the
/// second. So if they share memory, it can read a copy of the first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InPlace {
    /// The launch only reads it.
    pub read: usize,
    /// The launch writes it.
    pub written: usize,
    /// That holds only if the two have one address, one shape and one size of element.
    pub needs_same_layout: bool,
}

/// A buffer or a ring of events in shared memory.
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
    /// In bytes; 0 is none.
    pub swizzle: u32,
    /// C++ has a pointer into it.
    pub is_exposed: bool,
}

/// One parameter of a kernel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Arg {
    /// The address of an entry of [`Plan::tensors`].
    Tensor(usize),
    /// A descriptor for TMA.
    TensorMap(TensorMap),
    /// An entry of [`Plan::values`], as an `index_t`.
    Value(usize),
    /// An entry of [`Plan::params`], as it was passed.
    Scalar(usize),
    /// Where guards record a fault.
    Faults,
}

/// How TMA sees a tensor. Axes run from outermost to innermost, and count elements.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TensorMap {
    /// An entry of [`Plan::tensors`].
    pub tensor: usize,
    /// Loads past these give zero, and stores are dropped.
    pub extents: Vec<Formula>,
    /// The last is 1.
    pub strides: Vec<Formula>,
    /// What one instruction moves.
    pub tile: Vec<u32>,
    /// In bytes; 0 is none.
    pub swizzle: u32,
    /// It is stored through, rather than loaded from.
    pub is_store: bool,
}

/// An integer that the host computes from [`Plan::values`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Formula(pub Vec<Step>);

/// One step of a [`Formula`], which runs on a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Step {
    Constant(i64),
    Value(usize),
    Add,
    Multiply,
    Divide,
    Remainder,
    Min,
    Max,
    /// Division that rounds down.
    FloorDivide,
    And,
    Or,
    Xor,
    /// A negative count moves all the bits out, here and in `ShiftRight`.
    ShiftLeft,
    ShiftRight,
}

impl From<Op> for Step {
    fn from(op: Op) -> Step {
        match op {
            Op::Div => Step::Divide,
            Op::Mod => Step::Remainder,
            Op::Min => Step::Min,
            Op::Max => Step::Max,
            Op::FloorDiv => Step::FloorDivide,
            Op::And => Step::And,
            Op::Or => Step::Or,
            Op::Xor => Step::Xor,
            Op::Shl => Step::ShiftLeft,
            Op::Shr => Step::ShiftRight,
        }
    }
}

impl Formula {
    /// Its value, or `None` on overflow. Dividing by zero gives 0: a requirement or a guard
    /// reports that wherever the result matters.
    #[inline]
    pub fn evaluate(&self, values: &[i64]) -> Option<i64> {
        fn take(steps: &mut &[Step], values: &[i64]) -> Option<i64> {
            let (step, rest) = steps.split_last()?;
            *steps = rest;
            if let Some(value) = leaf(*step, values) {
                return Some(value);
            }
            let (b, a) = (take(steps, values)?, take(steps, values)?);
            match step {
                Step::Add => a.checked_add(b),
                Step::Multiply => a.checked_mul(b),
                Step::Divide | Step::FloorDivide if b == 0 => Some(0),
                Step::Divide => a.checked_div(b),
                Step::Remainder => Some(a.checked_rem(b).unwrap_or(0)),
                Step::Min => Some(a.min(b)),
                Step::Max => Some(a.max(b)),
                Step::FloorDivide => Some(a.checked_div(b)? - i64::from(a % b != 0 && (a < 0) != (b < 0))),
                Step::And => Some(a & b),
                Step::Or => Some(a | b),
                Step::Xor => Some(a ^ b),
                Step::ShiftLeft if b < 0 => Some(0),
                Step::ShiftLeft => i64::try_from(i128::from(a) << b.min(64)).ok(),
                Step::ShiftRight => Some(a >> if b < 0 { 63 } else { b.min(63) }),
                Step::Constant(_) | Step::Value(_) => None,
            }
        }
        fn leaf(step: Step, values: &[i64]) -> Option<i64> {
            match step {
                Step::Constant(constant) => Some(constant),
                Step::Value(index) => values.get(index).copied(),
                _ => None,
            }
        }
        if let [only] = self.0[..] { leaf(only, values) } else { take(&mut &self.0[..], values) }
    }
}
