//! Describes each launch to the runtime: its grid, its arguments, its memory, and the tensors that it touches.

use super::Planner;
use super::in_place::Accesses;
use crate::base::source::Sources;
use crate::base::sym::Sym;
use crate::codegen::cuda::lower::Lowered;
use crate::codegen::cuda::tree::Unit;
use crate::codegen::numbering::Numbering;
use crate::codegen::plan;
use crate::ir::{Function, Launch, StmtKind, flatten};
use crate::syntax::cpp::items::words;

/// The names by which C++ and PTX ask for a block's place in the grid, or for the size of that.
const GRID_NAMES: [&str; 9] = [
    "blockIdx",
    "gridDim",
    "ctaid",
    "nctaid",
    "clusterid",
    "nclusterid",
    "__clusterIdx",
    "__clusterGridDimInClusters",
    "cooperative_groups",
];

const MBARRIER_BYTES: u32 = 8;

/// Describes each launch of `function`, with what the host's loops and branches around it are known to ensure.
pub(in crate::codegen) fn launches(
    function: &mut Function,
    lowered: &Lowered,
    numbering: &Numbering,
    sources: &Sources,
) -> Vec<plan::Launch> {
    let cpp_names_grid = names_the_grid(&lowered.unit);
    let mut planned = Vec::new();
    for index in 0..function.launches.len() {
        let mark = function.launches[index].assume_facts(&mut function.tables.ranges);
        planned.push(Planner { function, numbering, sources }.launch(index, lowered, cpp_names_grid));
        function.tables.ranges.forget(mark);
    }
    planned
}

/// Whether any of the user's C++ can tell how the blocks are laid out.
fn names_the_grid(unit: &Unit) -> bool {
    let inline = unit.needs.raw_names.iter().map(String::as_str);
    inline.chain(words(&unit.device_code)).any(|word| GRID_NAMES.contains(&word))
}

impl Planner<'_> {
    fn launch(&self, index: usize, lowered: &Lowered, cpp_names_grid: bool) -> plan::Launch {
        let launch = &self.function.launches[index];
        let kernel = &lowered.unit.kernels[index];
        let lowered = &lowered.launches[index];
        let accesses = Accesses::of(&launch.body, &self.numbering.tensors);
        let has_cpp = flatten(&launch.body).iter().any(|stmt| matches!(stmt.kind, StmtKind::Raw(_)));
        let mut grid: Vec<Sym> = launch.grid.iter().map(|(_, bound)| bound.clone()).collect();
        if let Some((_, size)) = launch.cluster.filter(|_| launch.has_separate_blocks) {
            grid[0] = &grid[0] * size;
        }
        plan::Launch {
            entry: kernel.name.clone(),
            grid: grid.iter().map(|bound| self.formula(bound)).collect(),
            cluster: kernel.cluster.unwrap_or(1),
            is_cooperative: launch.is_cooperative,
            is_dependent: launch.is_dependent,
            stream: launch.stream,
            threads: launch.threads,
            shared_bytes: lowered.shared_bytes,
            shared: self.shared_memory(launch),
            local_bytes: launch.layout.local_bytes,
            index_bound: self.formula(&lowered.index_bound),
            remainders: lowered.remainders.iter().map(|remainder| self.formula(remainder)).collect(),
            inputs: accesses.inputs(),
            outputs: accesses.outputs(),
            in_place: accesses.in_place(&self.function.tables.ranges),
            sees_grid: has_cpp && cpp_names_grid,
            requirements: self.requirements(&launch.requirements),
            args: lowered.args.clone(),
        }
    }

    /// The buffers and the mbarriers in shared memory, by which the checked device names an address.
    fn shared_memory(&self, launch: &Launch) -> Vec<plan::Shared> {
        let tables = &self.function.tables;
        let mut shared = Vec::new();
        for (id, placement) in &launch.layout.buffers {
            let buffer = &tables.buffers[*id];
            let element_bytes = buffer.element.bytes();
            let owners = buffer.owner.map_or(1, |owner| launch.threads.div_ceil(owner.threads()));
            let bytes = owners * buffer.slots * placement.pitch * element_bytes;
            shared.push(plan::Shared {
                name: buffer.name.clone(),
                bytes: placement.offset..placement.offset + bytes,
                element_bytes,
                pitch: placement.pitch,
                shape: buffer.shape.iter().map(|extent| extent.constant().unwrap_or(1) as u32).collect(),
                swizzle: placement.swizzle,
                is_exposed: buffer.is_exposed,
            });
        }
        for (id, &offset) in &launch.layout.mbarriers {
            let mbarrier = &tables.mbarriers[*id];
            shared.push(plan::Shared {
                name: mbarrier.name.clone(),
                bytes: offset..offset + MBARRIER_BYTES * mbarrier.arrivals.len() as u32,
                element_bytes: MBARRIER_BYTES,
                pitch: 1,
                shape: Vec::new(),
                swizzle: 0,
                is_exposed: false,
            });
        }
        shared
    }
}
