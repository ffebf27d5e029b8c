//! The GPU architectures that the compiler generates code for, with the features and the limits of each.
//!
//! An architecture is a set of features, not a place on a line: `sm_120` has TMA and no WGMMA. Everything that the
//! compiler knows about one architecture stands in its row of [`TARGETS`].

mod constants;
mod features;
pub(crate) mod mma;
pub(crate) mod tma;
mod toolkit;

pub use features::{Feature, Features};
use serde::{Deserialize, Serialize};
pub use toolkit::{CudaVersion, ToolkitFeature};

use crate::base::diagnostic::Diagnostic;
use crate::base::source::Span;
use Feature::*;

/// The most shared memory that a block can have on any GPU, and so on the CPU.
pub const MAX_SHARED_BYTES: u32 = 227 * 1024;

/// One GPU architecture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Target {
    /// The compute capability, as 90 for 9.0.
    pub capability: u32,
    /// The instructions that the compiler can use there.
    pub features: Features,
    /// The most shared memory that one block can have.
    pub shared_bytes: u32,
}

const TURING: Features = Features::NONE;
const AMPERE: Features = TURING.with(MBarriers).with(MmaSync);
const ADA: Features = AMPERE.with(Fp8Mma);
const BLACKWELL: Features = ADA.with(Tma).with(Clusters).with(SetMaxNReg);
const HOPPER: Features = BLACKWELL.with(Wgmma);

/// The known architectures, oldest first. The first is the oldest that current releases of NVRTC compile for.
const TARGETS: [Target; 11] = [
    Target::new(75, TURING, 64),
    Target::new(80, AMPERE, 163),
    Target::new(86, AMPERE, 99),
    Target::new(87, AMPERE, 163),
    Target::new(89, ADA, 99),
    Target::new(90, HOPPER, 227),
    Target::new(100, BLACKWELL, 227),
    Target::new(103, BLACKWELL, 227),
    Target::new(110, BLACKWELL, 227),
    Target::new(120, BLACKWELL, 99),
    Target::new(121, BLACKWELL, 99),
];

impl Target {
    /// The oldest architecture that can run any kernel at all.
    pub const OLDEST: Target = TARGETS[0];

    const fn new(capability: u32, features: Features, shared_kibibytes: u32) -> Target {
        Target { capability, features, shared_bytes: shared_kibibytes * 1024 }
    }

    /// The architecture with this compute capability, unless it is older than [`Target::OLDEST`].
    ///
    /// One that is not in the table is taken for the nearest older one that is, without the features that newer GPUs
    /// do not inherit.
    pub fn of(capability: u32) -> Option<Target> {
        let known = *TARGETS.iter().rfind(|target| target.capability <= capability)?;
        if known.capability == capability {
            return Some(known);
        }
        let features = known.features.iter().filter(|feature| feature.is_inherited()).collect();
        Some(Target { capability, features, ..known })
    }

    /// Whether code for it can use `feature`.
    pub fn has(&self, feature: Feature) -> bool {
        self.features.contains(feature)
    }

    /// Whether its machine code takes more registers for the same loop than that of Ampere does, as Blackwell's does.
    pub(crate) fn needs_more_registers(&self) -> bool {
        self.capability >= 100
    }

    /// The error for the construct at `span`, which needs a feature that this architecture does not have.
    pub(crate) fn lacks(&self, feature: Feature, span: Span) -> Diagnostic {
        Diagnostic::new(span, format!("this needs {}, but the target is {self}", Features::from(feature)))
            .help("compile for such an architecture, or write this part without that feature")
    }

    /// The error for a `construct` that cannot do without a cluster, which this architecture does not have.
    pub(crate) fn lacks_clusters(&self, construct: &str, span: Span) -> Diagnostic {
        let needed = Features::from(Clusters);
        Diagnostic::new(span, format!("{construct} needs {needed}, but the target is {self}")).help(
            "only Hopper and Blackwell cards have clusters; for others, give the cluster one block, as in \
             `TARGET_HAS_CLUSTERS ? 2 : 1`",
        )
    }
}

impl Default for Target {
    /// Hopper, which has every feature. Code for it also runs on any GPU that has the features which the code uses.
    fn default() -> Target {
        Target::of(90).expect("Hopper is in the table")
    }
}

/// Prints the name that NVRTC knows it by, such as `sm_80`.
impl std::fmt::Display for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "sm_{}", self.capability)
    }
}
