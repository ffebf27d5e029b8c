//! What the choice of a configuration knows of a device.

use croqtile::{Device, croq};

croq! {
    __co__ void needs_wgmma() { assert(TARGET_HAS_WGMMA, "the card has no WGMMA"); }
    __co__ void needs_fp8() { assert(TARGET_HAS_FP8_MMA, "the card does not multiply 8-bit floats"); }
    __co__ void needs_clusters() { assert(TARGET_HAS_CLUSTERS, "the card has no clusters"); }
    __co__ void needs_room() { assert(TARGET_SHARED_BYTES >= 146 * 1024, "the card has little shared memory"); }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Card {
    pub multiprocessors: usize,
    pub is_cpu: bool,
    pub has_wgmma: bool,
    pub has_fp8: bool,
    /// Its shared memory holds three stages of the largest tile of `GemmKernel::Tiled`.
    pub is_roomy: bool,
}

impl Card {
    pub fn of(device: &Device) -> Card {
        Card {
            multiprocessors: device.multiprocessors(),
            is_cpu: device.cuda_stream().is_none(),
            has_wgmma: needs_wgmma::runs_on(device),
            has_fp8: needs_fp8::runs_on(device),
            is_roomy: needs_room::runs_on(device),
        }
    }
}

pub(crate) fn has_clusters(device: &Device) -> bool {
    needs_clusters::runs_on(device)
}
