//! The families of instructions that only some architectures have.

use serde::{Deserialize, Serialize};

use super::{TARGETS, Target};

/// A family of instructions. Those that fewer GPUs have come later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Feature {
    /// `mbarrier` objects, which implement events and futures.
    MBarriers,
    /// `mma.sync` and `ldmatrix`.
    MmaSync,
    /// Multiplies of 8-bit floats.
    Fp8Mma,
    /// Thread block clusters.
    Clusters,
    /// The tensor memory accelerator, with the fences of the async proxy.
    Tma,
    /// `setmaxnreg`.
    SetMaxNReg,
    /// Warpgroup multiplies.
    Wgmma,
}

impl Feature {
    const ALL: [Feature; 7] = [
        Feature::MBarriers,
        Feature::MmaSync,
        Feature::Fp8Mma,
        Feature::Clusters,
        Feature::Tma,
        Feature::SetMaxNReg,
        Feature::Wgmma,
    ];

    /// What a user of the language knows it as.
    pub fn name(self) -> &'static str {
        match self {
            Feature::MBarriers => "events",
            Feature::MmaSync => "`mma`",
            Feature::Fp8Mma => "an MMA on 8-bit floats",
            Feature::Clusters => "clusters",
            Feature::Tma => "TMA",
            Feature::SetMaxNReg => "`setreg`",
            Feature::Wgmma => "WGMMA",
        }
    }

    /// The oldest architecture that has it.
    fn oldest(self) -> Target {
        *TARGETS.iter().find(|target| target.has(self)).expect("some architecture has each feature")
    }

    /// Whether every architecture that is newer than one which has it has it too.
    pub(super) fn is_inherited(self) -> bool {
        TARGETS[TARGETS.len() - 1].has(self)
    }
}

/// A set of features. The order of sets only lets them be keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Features(u32);

impl Features {
    /// The empty set.
    pub const NONE: Features = Features(0);

    /// This set and one more feature.
    pub const fn with(self, feature: Feature) -> Features {
        Features(self.0 | 1 << feature as u32)
    }

    /// Whether `feature` is in the set.
    pub fn contains(self, feature: Feature) -> bool {
        self.with(feature) == self
    }

    /// Whether each feature of `other` is in the set.
    pub fn includes(self, other: Features) -> bool {
        other.0 & !self.0 == 0
    }

    /// Its features, in the order of their declaration.
    pub fn iter(self) -> impl Iterator<Item = Feature> {
        Feature::ALL.into_iter().filter(move |feature| self.contains(*feature))
    }

    /// Whether a GPU of this compute capability has all these features.
    pub fn run_on(self, capability: u32) -> bool {
        Target::of(capability).is_some_and(|target| target.features.includes(self))
    }

    /// The oldest architecture that has all these features.
    pub fn oldest(self) -> Target {
        self.iter().last().map_or(Target::OLDEST, Feature::oldest)
    }

    /// Whether the architectures that are newer than [`Features::oldest`] have them all too.
    pub fn are_inherited(self) -> bool {
        self.iter().all(Feature::is_inherited)
    }
}

impl From<Feature> for Features {
    fn from(feature: Feature) -> Features {
        Features::NONE.with(feature)
    }
}

impl FromIterator<Feature> for Features {
    fn from_iter<I: IntoIterator<Item = Feature>>(features: I) -> Features {
        features.into_iter().fold(Features::NONE, Features::with)
    }
}

impl std::ops::BitOrAssign for Features {
    fn bitor_assign(&mut self, other: Features) {
        self.0 |= other.0;
    }
}

/// Prints the GPUs that have them all and the feature that sets that limit, as in `sm_80 or newer for events`.
impl std::fmt::Display for Features {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let range = if self.are_inherited() { " or newer" } else { "a" };
        let reason = self.iter().last().map_or("croqtile", Feature::name);
        write!(f, "{}{range} for {reason}", self.oldest())
    }
}
