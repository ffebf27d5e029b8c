//! The macros through which a source can ask about its target.

use super::{Feature, Target};

/// Each of these is 1 on a target that has the feature, and 0 on any other.
const FEATURE_MACROS: [(&str, Feature); 5] = [
    ("TARGET_HAS_FP8_MMA", Feature::Fp8Mma),
    ("TARGET_HAS_CLUSTERS", Feature::Clusters),
    ("TARGET_HAS_TMA", Feature::Tma),
    ("TARGET_HAS_SETREG", Feature::SetMaxNReg),
    ("TARGET_HAS_WGMMA", Feature::Wgmma),
];

impl Target {
    /// The name and the value of each macro that describes this target.
    pub(crate) fn constants(&self) -> impl Iterator<Item = (&'static str, u32)> {
        let limits = [("TARGET_CAPABILITY", self.capability), ("TARGET_SHARED_BYTES", self.shared_bytes)];
        limits.into_iter().chain(FEATURE_MACROS.map(|(name, feature)| (name, self.has(feature).into())))
    }
}
