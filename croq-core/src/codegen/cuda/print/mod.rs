//! Prints a [`Unit`] as CUDA C++ that includes nothing.

mod instructions;
mod kernel;

use kernel::Printer;

use super::tree::{Needs, Section, Unit};

/// Stops a compiler from blaming the user's file for what follows.
const GENERATED_LINE: &str = "#line 1 \"generated\"";

/// The line that ends the prelude.
pub const KERNELS_MARKER: &str = "// Kernels\n";

fn section(section: Section) -> &'static str {
    match section {
        Section::NarrowFloats => include_str!("../prelude/narrow_floats.cuh"),
        Section::Maths => include_str!("../prelude/maths.cuh"),
        Section::Bits => include_str!("../prelude/bits.cuh"),
        Section::Shuffles => include_str!("../prelude/shuffles.cuh"),
        Section::Atomics => include_str!("../prelude/atomics.cuh"),
        Section::Registers => include_str!("../prelude/registers.cuh"),
        Section::DeviceCode => {
            concat!(
                include_str!("../prelude/standard_names.cuh"),
                "\n",
                include_str!("../prelude/device_code.cuh")
            )
        }
        Section::HalfTypes => include_str!("../prelude/half_types.cuh"),
        Section::Guards => include_str!("../prelude/guards.cuh"),
        Section::Copies => include_str!("../prelude/copies.cuh"),
        Section::MBarriers => include_str!("../prelude/mbarriers.cuh"),
        Section::Tma => include_str!("../prelude/tma.cuh"),
        Section::Cluster => include_str!("../prelude/cluster.cuh"),
        Section::Grid => include_str!("../prelude/grid.cuh"),
        Section::DependentLaunch => include_str!("../prelude/dependent_launch.cuh"),
        Section::Cancellation => include_str!("../prelude/cancellation.cuh"),
        Section::Mma => include_str!("../prelude/mma.cuh"),
        Section::Tiles => include_str!("../prelude/tiles.cuh"),
        Section::Wgmma => include_str!("../prelude/wgmma.cuh"),
    }
}

/// The printed kernels of a function.
pub(crate) struct Text {
    /// The prelude and the kernels.
    pub cuda: String,
    /// The kernels alone, with the calls that tell the checked device of each access.
    pub checked_kernels: String,
    /// The bytes of `cuda` from which its lines come from another site, or mark their own.
    pub line_sites: Vec<(usize, Option<usize>)>,
}

pub(crate) fn text(unit: &Unit) -> Text {
    let mut plain = Printer { text: head(&unit.needs, &unit.device_code), ..Printer::default() };
    let mut checked = Printer { is_checked: true, ..Printer::default() };
    for (index, kernel) in unit.kernels.iter().enumerate() {
        if index > 0 {
            plain.text.push('\n');
        }
        plain.kernel(kernel);
        checked.kernel(kernel);
    }
    Text { cuda: plain.text, checked_kernels: checked.text, line_sites: plain.line_sites }
}

/// All that stands before the kernels.
pub(crate) fn head(needs: &Needs, device_code: &str) -> String {
    let mut parts = vec![prelude(needs.sections.iter().copied())];
    parts.extend(needs.instructions.iter().map(instructions::wrapper));
    if !device_code.is_empty() {
        parts.push(format!("{device_code}\n{GENERATED_LINE}\n"));
    }
    parts.push(KERNELS_MARKER.to_string());
    parts.join("\n") + "\n"
}

pub(crate) fn prelude(sections: impl Iterator<Item = Section>) -> String {
    std::iter::once(include_str!("../prelude/core.cuh"))
        .chain(sections.map(section))
        .collect::<Vec<&str>>()
        .join("\n")
}
