//! The small enums that say which form of a statement is meant.

/// What an atomic does to its element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AtomicOp {
    Add,
    Sub,
    /// Replaces it.
    Exch,
    Min,
    Max,
    And,
    Or,
    Xor,
    /// Replaces it by the second operand if it equals the first.
    Cas,
}

impl AtomicOp {
    pub const ALL: [AtomicOp; 9] = {
        use AtomicOp::*;
        [Add, Sub, Exch, Min, Max, And, Or, Xor, Cas]
    };

    /// Its name in the prelude, which is also that of its builtin without the leading underscores.
    pub fn name(self) -> &'static str {
        match self {
            AtomicOp::Add => "atomic_add",
            AtomicOp::Sub => "atomic_sub",
            AtomicOp::Exch => "atomic_exch",
            AtomicOp::Min => "atomic_min",
            AtomicOp::Max => "atomic_max",
            AtomicOp::And => "atomic_and",
            AtomicOp::Or => "atomic_or",
            AtomicOp::Xor => "atomic_xor",
            AtomicOp::Cas => "atomic_cas",
        }
    }
}

/// The threads for which a fence orders accesses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FenceScope {
    /// Those of the same block.
    Block,
    /// All those on the GPU.
    Device,
}

/// How a reduction combines two elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReduceOp {
    Sum,
    Max,
}

/// Which way a `setmaxnreg` changes the number of registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RegisterChange {
    Increase,
    Decrease,
}

impl RegisterChange {
    /// The suffix of its instruction.
    pub fn suffix(self) -> &'static str {
        match self {
            RegisterChange::Increase => "inc",
            RegisterChange::Decrease => "dec",
        }
    }
}

/// What the C++ compiler is told about unrolling a loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unroll {
    /// Nothing, so it decides itself.
    Auto,
    Fully,
    By(u32),
}

/// What a guard protects against.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CheckKind {
    /// A view lies outside its parent, or overlaps another. It is a compile error if it is sure to fail.
    Bounds,
    /// A row that a view picks does not exist. It stays only if its first value, the index, comes from data.
    Pick,
    /// Any other rule is broken: an assertion, or one about shapes or arithmetic.
    Rule,
}

/// How the threads of a level combine or exchange their own values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Collective {
    /// Every thread gets the combination of all the values.
    Reduce(Combiner),
    /// Each thread gets the sum of its value and those of the threads before it.
    Scan,
    /// Each thread gets the value of the lane that its second operand names.
    Shuffle,
    /// Each thread gets the value of the lane that differs from its own in the bits of its second operand.
    ShuffleXor,
    /// Every thread gets a word with one bit for the value of each lane.
    Ballot,
}

impl Collective {
    /// The name of its builtin.
    pub fn name(self) -> &'static str {
        match self {
            Collective::Reduce(Combiner::Sum) => "reduce_sum",
            Collective::Reduce(Combiner::Max) => "reduce_max",
            Collective::Reduce(Combiner::Min) => "reduce_min",
            Collective::Scan => "scan_sum",
            Collective::Shuffle => "__shuffle",
            Collective::ShuffleXor => "__shuffle_xor",
            Collective::Ballot => "__ballot",
        }
    }

    /// What the generated code calls its result.
    pub fn result_name(self) -> &'static str {
        match self {
            Collective::Reduce(_) => "reduced",
            Collective::Scan => "prefix",
            Collective::Shuffle | Collective::ShuffleXor => "shuffled",
            Collective::Ballot => "votes",
        }
    }
}

/// How a [`Collective::Reduce`] combines two values. The prelude has a struct of each name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Combiner {
    Sum,
    Max,
    Min,
}
