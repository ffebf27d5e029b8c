//! The C++ that lowering produces and `print` turns into text. Nothing in it is left to decide.

use std::collections::BTreeSet;

use crate::base::types::Type;
use crate::ir::{BinaryOp, Limits, UnaryOp, Unroll};
use crate::target::ToolkitFeature;
use crate::target::mma::{MmaFamily, instruction_k};

/// The generated text of one `__co__` function.
#[derive(Default)]
pub(crate) struct Unit {
    pub needs: Needs,
    /// The user's own C++.
    pub device_code: String,
    pub kernels: Vec<Kernel>,
}

impl Unit {
    /// Of all that only newer releases of CUDA compile, the part of its kernels that came last.
    pub fn toolkit_feature(&self) -> Option<ToolkitFeature> {
        let limits_registers = self.kernels.iter().any(|kernel: &Kernel| kernel.limits.registers.is_some());
        let of_instructions = self.needs.instructions.iter().filter_map(Instruction::toolkit_feature);
        of_instructions.chain(limits_registers.then_some(ToolkitFeature::MaxNReg)).max()
    }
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
    Bits,
    Shuffles,
    Atomics,
    Guards,
    Copies,
    MBarriers,
    Tma,
    Cluster,
    Grid,
    DependentLaunch,
    Cancellation,
    Mma,
    Tiles,
    Wgmma,
    Registers,
    DeviceCode,
    HalfTypes,
}

/// An MMA instruction, which is printed as a function around its PTX.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Instruction {
    pub family: MmaFamily,
    pub n: u32,
    pub accumulator: Type,
    pub operand: Type,
    /// Whether A and B have K as their first axis in shared memory.
    pub transposed: [bool; 2],
    pub has_a_in_registers: bool,
    /// A holds two of each four elements along K.
    pub is_sparse: bool,
}

impl Instruction {
    pub fn k(&self) -> u32 {
        instruction_k(self.operand, self.is_sparse)
    }

    fn toolkit_feature(&self) -> Option<ToolkitFeature> {
        match (self.family, self.operand) {
            (MmaFamily::Sync, Type::F8E4M3 | Type::F8E5M2) => Some(ToolkitFeature::Fp8MmaSync),
            (MmaFamily::Wgmma, _) if self.is_sparse => Some(ToolkitFeature::SparseWgmma),
            _ => None,
        }
    }

    /// The name of its function, such as `wgmma_m64n128k16_f32_bf16_row_col`.
    pub fn name(&self) -> String {
        let Instruction { family, n, accumulator, operand, .. } = *self;
        let prefix = match family {
            MmaFamily::Sync => "mma",
            MmaFamily::Wgmma => "wgmma",
        };
        let mut name = format!("{prefix}_m{}n{n}k{}_{accumulator}_{operand}", family.m(), self.k());
        if self.transposed.contains(&true) {
            for is_transposed in self.transposed {
                name += if is_transposed { "_col" } else { "_row" };
            }
        }
        if family == MmaFamily::Wgmma && self.has_a_in_registers {
            name += "_a_in_registers";
        }
        if self.is_sparse {
            name += "_sparse";
        }
        name
    }
}

pub(crate) struct Kernel {
    pub name: String,
    pub threads: u32,
    pub limits: Limits,
    /// The blocks in a cluster.
    pub cluster: Option<u32>,
    pub params: Vec<KernelParam>,
    pub body: Vec<CStmt>,
}

pub(crate) struct KernelParam {
    pub ty: String,
    pub name: String,
}

pub(crate) enum CStmt {
    /// `ty name suffix = value;`
    Define {
        ty: String,
        name: String,
        suffix: String,
        value: Option<CExpr>,
    },
    Assign(CExpr, CExpr),
    Do(CExpr),
    /// Verbatim text, with values between its pieces.
    Raw(Vec<(String, Option<CExpr>)>),
    If(CExpr, Vec<CStmt>, Vec<CStmt>),
    /// Counts from 0 to below a bound, or runs until it is left.
    For {
        counter: Option<(String, CExpr)>,
        unroll: Unroll,
        body: Vec<CStmt>,
    },
    Block(Vec<CStmt>),
    /// The lines after it, in its block, come from this entry of the plan's sites.
    Site(usize),
    /// A call that only the checked device makes, with a name if its result must live on.
    Checked(Option<String>, CExpr),
}

#[derive(Clone)]
pub(crate) enum CExpr {
    /// A variable or parameter.
    Name(String),
    /// A number, or anything else that mentions no variable.
    Literal(String),
    Call(String, Vec<CExpr>),
    Method(Box<CExpr>, &'static str, Vec<CExpr>),
    Field(Box<CExpr>, &'static str),
    Subscript(Box<[CExpr; 2]>),
    Unary(UnaryOp, Box<CExpr>),
    Binary(BinaryOp, Box<[CExpr; 2]>),
    Select(Box<[CExpr; 3]>),
    /// An element, which the checked device reaches through this function.
    Watched(&'static str, Box<CExpr>),
}

impl CExpr {
    pub fn literal(value: impl std::fmt::Display) -> CExpr {
        CExpr::Literal(value.to_string())
    }

    /// Calls a function of the prelude.
    pub fn prelude(function: impl std::fmt::Display, args: impl Into<Vec<CExpr>>) -> CExpr {
        CExpr::Call(format!("croq::{function}"), args.into())
    }

    pub fn binary(self, op: BinaryOp, right: CExpr) -> CExpr {
        CExpr::Binary(op, [self, right].into())
    }

    pub fn method(self, name: &'static str, args: Vec<CExpr>) -> CExpr {
        CExpr::Method(self.into(), name, args)
    }

    /// This pointer, `count` elements further on.
    pub fn advanced(self, count: u32) -> CExpr {
        if count == 0 { self } else { self.binary(BinaryOp::Add, CExpr::literal(count)) }
    }

    pub fn at(self, index: CExpr) -> CExpr {
        CExpr::Subscript([self, index].into())
    }

    /// The parts joined by `op`, if there are any.
    pub fn chain(op: BinaryOp, parts: impl IntoIterator<Item = CExpr>) -> Option<CExpr> {
        parts.into_iter().reduce(|left, right| left.binary(op, right))
    }

    /// `self` where `test` holds or is absent, and `otherwise` elsewhere.
    pub fn provided(self, test: Option<CExpr>, otherwise: CExpr) -> CExpr {
        match test {
            Some(test) => CExpr::Select([test, self, otherwise].into()),
            None => self,
        }
    }

    /// Visits it and everything inside it.
    pub fn walk(&self, visit: &mut dyn FnMut(&CExpr)) {
        visit(self);
        let operands: &[CExpr] = match self {
            CExpr::Name(_) | CExpr::Literal(_) => &[],
            CExpr::Call(_, args) => args,
            CExpr::Method(receiver, _, args) => {
                receiver.walk(visit);
                args
            }
            CExpr::Subscript(operands) | CExpr::Binary(_, operands) => &**operands,
            CExpr::Field(operand, _) | CExpr::Unary(_, operand) | CExpr::Watched(_, operand) => {
                std::slice::from_ref(operand)
            }
            CExpr::Select(operands) => &**operands,
        };
        for operand in operands {
            operand.walk(visit);
        }
    }
}
