//! The shapes and the types that the matrix multiply instructions take.
//!
//! A multiply of a larger tile is covered by as many instructions as it takes, so the rules here are steps.

use super::Feature;
use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::source::Span;
use crate::base::types::Type;

/// The bytes of one row of A that one instruction reads, whatever its family and its types.
pub(crate) const MMA_ROW_BYTES: u32 = 32;

/// The most elements of one tile that a thread can hold: it has 255 registers.
const MAX_ELEMENTS_PER_THREAD: u64 = 512;

/// A family of multiply instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum MmaFamily {
    /// `mma.sync`: one warp multiplies operands in its registers.
    Sync,
    /// `wgmma.mma_async`: four warps multiply a B in shared memory by an A that is there or in their registers.
    Wgmma,
}

/// What the instructions of each family do with operands of one type.
pub(crate) struct MmaTypes {
    operand: Type,
    /// The types in which `mma.sync` can sum the products, the usual one first.
    sync_accumulators: &'static [Type],
    /// The same for WGMMA.
    wgmma_accumulators: &'static [Type],
    /// Whether there is a form with 2:4 sparsity.
    pub has_sparse_form: bool,
    /// What a GPU needs for this type beside the family itself.
    pub feature: Option<Feature>,
}

const F32: &[Type] = &[Type::F32];
const F32_OR_F16: &[Type] = &[Type::F32, Type::F16];
const S32: &[Type] = &[Type::S32];

/// An `f32` operand is read as `tf32`.
const TYPES: [MmaTypes; 7] = [
    MmaTypes::new(Type::F16, F32_OR_F16, F32_OR_F16),
    MmaTypes::new(Type::Bf16, F32, F32),
    MmaTypes { has_sparse_form: false, ..MmaTypes::new(Type::F32, F32, F32) },
    MmaTypes { feature: Some(Feature::Fp8Mma), ..MmaTypes::new(Type::F8E4M3, F32, F32_OR_F16) },
    MmaTypes { feature: Some(Feature::Fp8Mma), ..MmaTypes::new(Type::F8E5M2, F32, F32_OR_F16) },
    MmaTypes::new(Type::S8, S32, S32),
    MmaTypes::new(Type::U8, S32, S32),
];

impl MmaTypes {
    const fn new(operand: Type, sync: &'static [Type], wgmma: &'static [Type]) -> MmaTypes {
        MmaTypes {
            operand,
            sync_accumulators: sync,
            wgmma_accumulators: wgmma,
            has_sparse_form: true,
            feature: None,
        }
    }

    /// Looks up the row for `operand`, if any instruction multiplies that type.
    pub fn of(operand: Type) -> Option<&'static MmaTypes> {
        TYPES.iter().find(|row| row.operand == operand)
    }

    /// The types in which `family` can sum the products, the usual one first.
    pub fn accumulators(&self, family: MmaFamily) -> &'static [Type] {
        match family {
            MmaFamily::Sync => self.sync_accumulators,
            MmaFamily::Wgmma => self.wgmma_accumulators,
        }
    }
}

/// The extents of a multiply. K is that of the dense form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct MmaShape {
    pub m: u32,
    pub n: u32,
    pub k: u32,
}

impl MmaShape {
    /// Whether each extent is a multiple of the same extent of `step`.
    pub fn is_multiple_of(self, step: MmaShape) -> bool {
        self.m.is_multiple_of(step.m) && self.n.is_multiple_of(step.n) && self.k.is_multiple_of(step.k)
    }
}

/// The K of one instruction. A sparse A stores half of its elements, so it covers twice as much.
pub(crate) fn instruction_k(operand: Type, is_sparse: bool) -> u32 {
    let dense = MMA_ROW_BYTES / operand.bytes();
    if is_sparse { 2 * dense } else { dense }
}

/// Whether a sparse multiply has half the K of an instruction, as a warp's of 16-bit elements may. Zeros fill the rest.
pub(crate) fn is_half_sparse(operand: Type, k: u32) -> bool {
    operand.bytes() == 2 && 2 * k == instruction_k(operand, true)
}

impl MmaFamily {
    /// What a GPU needs to run it.
    pub fn feature(self) -> Feature {
        match self {
            MmaFamily::Sync => Feature::MmaSync,
            MmaFamily::Wgmma => Feature::Wgmma,
        }
    }

    /// The M of one instruction.
    pub fn m(self) -> u32 {
        match self {
            MmaFamily::Sync => 16,
            MmaFamily::Wgmma => 64,
        }
    }

    /// The largest N of a multiply, if there is a limit.
    pub fn max_n(self) -> Option<u32> {
        match self {
            MmaFamily::Sync => None,
            MmaFamily::Wgmma => Some(256),
        }
    }

    /// The steps in which the extents of a multiply can grow, when its N is `n`.
    pub fn step(self, operand: Type, is_sparse: bool, n: u32) -> MmaShape {
        let k = instruction_k(operand, is_sparse);
        match self {
            MmaFamily::Sync if is_sparse => MmaShape { m: self.m(), n: 8, k },
            // The smaller shapes are the usual one with zeros around them.
            MmaFamily::Sync => MmaShape { m: 8, n: 8, k: if operand.bytes() == 2 { k / 4 } else { k / 2 } },
            MmaFamily::Wgmma if !operand.is_float() && n > 32 => MmaShape { m: self.m(), n: 16, k },
            MmaFamily::Wgmma => MmaShape { m: self.m(), n: 8, k },
        }
    }
}

/// Whether WGMMA can read an operand of this type whose first axis is K from shared memory.
pub(crate) fn wgmma_transposes(operand: Type) -> bool {
    operand.bytes() == 2
}

/// Refuses a tile that is too large for the registers of the `warps` that are to hold it.
pub(crate) fn check_registers([rows, columns]: [u32; 2], warps: u32, span: Span) -> Result<()> {
    let threads = 32 * warps;
    if u64::from(rows) * u64::from(columns) <= MAX_ELEMENTS_PER_THREAD * u64::from(threads) {
        return Ok(());
    }
    let message = format!("a tile of [{rows}, {columns}] does not fit the registers of {threads} threads");
    Err(Diagnostic::new(span, message).help("split it over more of them, or over a loop"))
}
