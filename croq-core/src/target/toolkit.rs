//! What the releases of CUDA can compile.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Feature, TARGETS, Target};

/// A release of CUDA: that of an NVRTC, or the newest that a driver supports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CudaVersion {
    /// The 12 of 12.4.
    pub major: u32,
    /// The 4 of 12.4.
    pub minor: u32,
}

impl CudaVersion {
    /// The oldest release that can compile the prelude.
    pub const OLDEST: CudaVersion = CudaVersion::new(12, 0);

    /// The oldest release that has every [`ToolkitFeature`], and that does not serialise WGMMAs.
    pub const RECOMMENDED: CudaVersion = CudaVersion::new(12, 4);

    /// The release `major.minor`.
    pub const fn new(major: u32, minor: u32) -> CudaVersion {
        CudaVersion { major, minor }
    }
}

impl fmt::Display for CudaVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

/// Something in generated code that [`CudaVersion::OLDEST`] cannot compile. Those of newer releases come later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ToolkitFeature {
    /// `wgmma.mma_async.sp`.
    SparseWgmma,
    /// `mma.sync` on 8-bit floats.
    Fp8MmaSync,
    /// The attribute `__maxnreg__`.
    MaxNReg,
}

impl ToolkitFeature {
    /// What a user of the language knows it as.
    pub fn name(self) -> &'static str {
        match self {
            ToolkitFeature::SparseWgmma => "a sparse WGMMA",
            ToolkitFeature::Fp8MmaSync => "a warp's MMA on 8-bit floats",
            ToolkitFeature::MaxNReg => "`[[maxnreg]]`",
        }
    }

    /// The first release that has it.
    pub fn since(self) -> CudaVersion {
        match self {
            ToolkitFeature::SparseWgmma => CudaVersion::new(12, 2),
            ToolkitFeature::Fp8MmaSync | ToolkitFeature::MaxNReg => CudaVersion::new(12, 4),
        }
    }
}

impl Target {
    /// The first release that compiles for it, if it is one of the known architectures.
    pub fn since(&self) -> Option<CudaVersion> {
        TARGETS.contains(self).then_some(match self.capability {
            ..=90 => CudaVersion::OLDEST,
            100 | 120 => CudaVersion::new(12, 8),
            103 | 121 => CudaVersion::new(12, 9),
            _ => CudaVersion::new(13, 0),
        })
    }

    /// Whether some of its instructions exist only under a name that ends in `a`, such as `sm_90a`.
    pub fn has_specific_instructions(&self) -> bool {
        TARGETS.contains(self) && self.has(Feature::SetMaxNReg)
    }
}
