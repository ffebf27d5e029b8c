//! The C++ that lowering produces and the emitter prints. Nothing in it is left to decide.

use std::collections::BTreeSet;

use crate::ir::{BinaryOp, Level, Limits, UnaryOp};
use crate::types::Type;

/// The generated text of one `__co__` function.
#[derive(Default)]
pub(crate) struct Unit {
    pub needs: Needs,
    /// The user's own C++.
    pub device_code: String,
    pub kernels: Vec<Kernel>,
}

/// What must stand before a function's kernels.
#[derive(Clone, Debug, Default)]
pub(crate) struct Needs {
    pub sections: BTreeSet<Section>,
    pub instructions: BTreeSet<Instruction>,
    /// The words in `call` and `__cpp__`.
    pub raw_names: BTreeSet<String>,
}

/// A part of the prelude, in the order that they are printed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Section {
    NarrowFloats,
    Maths,
    Atomics,
    Guards,
    Copies,
    Events,
    Tma,
    Cluster,
    Grid,
    Cancellation,
    Mma,
    Wgmma,
    Registers,
    DeviceCode,
    HalfTypes,
}

/// An MMA instruction, which the emitter wraps in a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Instruction {
    /// A warp for `mma.sync`, a warpgroup for WGMMA.
    pub holder: Level,
    pub columns: u32,
    pub sum: Type,
    pub operand: Type,
    pub transposed: [bool; 2],
    /// For WGMMA: A is in registers.
    pub is_a_held: bool,
    /// A holds two of each four elements along K.
    pub is_sparse: bool,
}

impl Instruction {
    pub fn rows(&self) -> u32 {
        self.holder.threads() / 2
    }

    /// K. Every instruction takes 32 bytes of a row of A.
    pub fn depth(&self) -> u32 {
        (32 << u32::from(self.is_sparse)) / self.operand.bytes()
    }

    pub fn name(&self) -> String {
        let family = if self.holder == Level::Warp { "mma" } else { "wgmma" };
        let layout =
            self.transposed.map(|is_transposed| if is_transposed { "_col" } else { "_row" }).concat();
        let layout = if self.transposed == [false; 2] { "" } else { &layout };
        let held = if self.is_a_held { "_held" } else { "" };
        let sparse = if self.is_sparse { "_sparse" } else { "" };
        format!(
            "{family}_m{}n{}k{}_{}_{}{layout}{held}{sparse}",
            self.rows(),
            self.columns,
            self.depth(),
            self.sum,
            self.operand
        )
    }
}

pub(crate) struct Kernel {
    pub name: String,
    pub threads: u32,
    pub limits: Limits,
    /// The blocks in a cluster.
    pub cluster: Option<u32>,
    /// Types and names.
    pub params: Vec<(String, String)>,
    pub body: Vec<Line>,
}

pub(crate) enum Line {
    /// `ty name suffix = value;`
    Define {
        ty: String,
        name: String,
        suffix: String,
        value: Option<Code>,
    },
    Assign(Code, Code),
    Do(Code),
    /// Verbatim text, with values between its pieces.
    Raw(Vec<(String, Option<Code>)>),
    If(Code, Vec<Line>, Vec<Line>),
    /// Counts from 0 to below a bound, or runs until it is left.
    For {
        counter: Option<(String, Code)>,
        unroll: Option<Option<u32>>,
        body: Vec<Line>,
    },
    Block(Vec<Line>),
    /// The lines after it, in its block, come from this entry of the plan's sites.
    Site(usize),
    /// A call that only the checked device makes, with a name if its result must live on.
    Checked(Option<String>, Code),
}

#[derive(Clone)]
pub(crate) enum Code {
    /// A variable or parameter.
    Name(String),
    /// A number, or anything else that mentions no variable.
    Literal(String),
    Call(String, Vec<Code>),
    Method(Box<Code>, &'static str, Vec<Code>),
    Field(Box<Code>, &'static str),
    Subscript(Box<[Code; 2]>),
    Unary(UnaryOp, Box<Code>),
    Binary(BinaryOp, Box<[Code; 2]>),
    Select(Box<[Code; 3]>),
    /// An element, which the checked device reaches through this function.
    Watched(&'static str, Box<Code>),
}

impl Code {
    pub fn literal(value: impl std::fmt::Display) -> Code {
        Code::Literal(value.to_string())
    }

    /// Calls a function of the prelude.
    pub fn prelude(function: impl std::fmt::Display, args: impl Into<Vec<Code>>) -> Code {
        Code::Call(format!("croq::{function}"), args.into())
    }

    pub fn binary(self, op: BinaryOp, right: Code) -> Code {
        Code::Binary(op, [self, right].into())
    }

    pub fn at(self, index: Code) -> Code {
        Code::Subscript([self, index].into())
    }

    /// The parts joined by `op`, if there are any.
    pub fn chain(op: BinaryOp, parts: impl IntoIterator<Item = Code>) -> Option<Code> {
        parts.into_iter().reduce(|left, right| left.binary(op, right))
    }

    /// `self` where `test` holds or is absent, and `otherwise` elsewhere.
    pub fn provided(self, test: Option<Code>, otherwise: Code) -> Code {
        match test {
            Some(test) => Code::Select([test, self, otherwise].into()),
            None => self,
        }
    }

    /// Visits it and everything inside it.
    pub fn walk(&self, visit: &mut dyn FnMut(&Code)) {
        visit(self);
        let operands: &[Code] = match self {
            Code::Name(_) | Code::Literal(_) => &[],
            Code::Call(_, args) => args,
            Code::Method(receiver, _, args) => {
                receiver.walk(visit);
                args
            }
            Code::Subscript(operands) | Code::Binary(_, operands) => &**operands,
            Code::Field(operand, _) | Code::Unary(_, operand) | Code::Watched(_, operand) => {
                std::slice::from_ref(operand)
            }
            Code::Select(operands) => &**operands,
        };
        operands.iter().for_each(|operand| operand.walk(visit));
    }
}
