//! Puts the C++ model of the GPU in front of CUDA text, so that the host's compiler can build it.

use croq_core::plan::{Dialect, Executable, Plan};

use crate::backend::source::ModuleSource;
use crate::base::error::Result;
use crate::base::settings;

/// Which of the builds of one text is meant.
#[derive(Clone, Copy)]
pub(crate) struct BuildOptions {
    /// Indices have 64 bits.
    pub is_wide: bool,
    /// Each access is reported to the checker.
    pub is_checked: bool,
}

/// The optional parts of the model.
#[derive(Default)]
struct Parts {
    is_wide: bool,
    has_block_groups: bool,
    is_checked: bool,
    checks_locals: bool,
    has_device_code: bool,
    is_raw_cuda: bool,
}

impl Parts {
    fn text(&self) -> String {
        let parts = [
            (self.is_wide, "#define CROQ_WIDE\n"),
            (self.has_block_groups, "#define CROQ_BLOCK_GROUPS\n"),
            (self.is_checked, "#define CROQ_CHECKED\n"),
            (self.checks_locals, "#define CROQ_CHECK_LOCALS\n"),
            (true, include_str!("export.hpp")),
            (true, include_str!("notes.hpp")),
            (true, include_str!("model.hpp")),
            (true, include_str!("copies.hpp")),
            (true, include_str!("shuffles.hpp")),
            (true, include_str!("matrices.hpp")),
            (true, include_str!("locals.hpp")),
            (true, include_str!("builtins.hpp")),
            (self.has_device_code, include_str!("device_code.hpp")),
            (self.is_raw_cuda, include_str!("raw_cuda.hpp")),
        ];
        parts.into_iter().filter_map(|(is_needed, text)| is_needed.then_some(text)).collect()
    }
}

fn has_block_groups(executable: &Executable) -> bool {
    executable.launches.iter().any(|launch| launch.cluster > 1 || launch.is_cooperative)
}

/// The model and the kernels of one module.
pub(super) fn module_text(source: ModuleSource<'_>, options: BuildOptions) -> Result<String> {
    let ModuleSource { text, signature, executable } = source;
    let parts = Parts {
        is_wide: options.is_wide,
        has_block_groups: has_block_groups(executable),
        is_checked: options.is_checked,
        checks_locals: options.is_checked && settings::is_on("CROQ_CHECK_LOCALS")?,
        has_device_code: signature.is_unsafe,
        is_raw_cuda: signature.dialect == Dialect::RawCuda,
    };
    if !options.is_checked {
        return Ok(parts.text() + text);
    }
    let prelude = text.rsplit_once(croq_core::KERNELS_MARKER).map_or(text, |(prelude, _)| prelude);
    Ok(parts.text() + prelude + &executable.checked_kernels)
}

/// The model, followed by `kernels`, which holds the kernels of all the functions with these plans.
pub fn cpu_source(kernels: &str, plans: &[&Plan]) -> String {
    let parts = Parts {
        has_block_groups: plans.iter().filter_map(|plan| plan.body.first_executable()).any(has_block_groups),
        has_device_code: plans.iter().any(|plan| plan.signature.is_unsafe),
        ..Parts::default()
    };
    parts.text() + kernels
}
