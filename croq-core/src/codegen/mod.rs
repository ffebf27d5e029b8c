//! From the finished IR to what the runtime needs: CUDA text and a plan.
//!
//! `numbering` numbers the tensors and the host's values, `cuda` lowers and prints the kernels, and `host` builds the
//! plan that runs them. `plan` holds the types of the plan, which the runtime reads.

pub(crate) mod cuda;
mod host;
mod numbering;
pub mod plan;

use cuda::lower::{self, Inputs};
use cuda::print;
use cuda::tree::Needs;
use numbering::Numbering;
use plan::{Executable, Signature};

use crate::base::diagnostic::Diagnostic;
use crate::base::source::Sources;
use crate::ir::Function;
use crate::options::Options;
use crate::syntax::cpp::items::Item;

/// A function as the host's data and the device's text.
pub(crate) struct Generated {
    pub signature: Signature,
    pub executable: Executable,
    /// The kernels, with the prelude that they need.
    pub cuda: String,
    pub needs: Needs,
}

/// Generates the code of a function that has been through all the passes. `items` is the user's own C++.
pub(crate) fn generate(
    function: &mut Function,
    items: &[Item],
    sources: &Sources,
    options: &Options,
) -> Result<Generated, Vec<Diagnostic>> {
    let numbering = Numbering::of(function);
    let lowered = lower::lower(function, Inputs { numbering: &numbering, sources, options, items })?;
    let text = print::text(&lowered.unit);
    let launches = host::launches(function, &lowered, &numbering, sources);
    let planner = host::Planner { function, numbering: &numbering, sources };
    let executable = Executable {
        features: lowered.features,
        toolkit_feature: lowered.unit.toolkit_feature(),
        guards: lowered.guards,
        sites: lowered.sites,
        checked_kernels: text.checked_kernels,
        line_sites: text.line_sites,
        ..planner.executable(launches)
    };
    Ok(Generated {
        signature: planner.signature(options),
        executable,
        cuda: text.cuda,
        needs: lowered.unit.needs,
    })
}
