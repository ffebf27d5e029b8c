//! The dialects of the reference compiler that programs written for it rely on.
//!
//! None of these follows from the rest of the language. Each is stated here once, and the stage that meets it asks.

use super::machine::{Level, Space};
use super::sym::{Ranges, Sym};
use super::types::Type;

/// The reference's names for two types. `tf32` is `f32`, because an MMA on `f32` computes in TF32 anyway.
pub(crate) const TYPE_NAMES: [(&str, Type); 2] = [("bfp16", Type::Bf16), ("tf32", Type::F32)];

/// The level and the axis of a name such as `__choreo_vbid_x`, which the reference gives to the index of each level.
pub(crate) fn level_index(name: &str) -> Option<(Level, usize)> {
    let (level, axis) = name.strip_prefix("__choreo_v")?.split_once("id_")?;
    let level = match level {
        "t" => Level::Thread,
        "g" => Level::Warp,
        "g4" => Level::Warpgroup,
        "b" => Level::Block,
        _ => return None,
    };
    Some((level, ["x", "y", "z"].iter().position(|known| *known == axis)?))
}

/// The index and the axis of `__iv_k` or `__iv_k__elem__1`, as the reference's C++ calls the loop index `k`.
pub(crate) fn induction_variable(name: &str) -> Option<(&str, usize)> {
    let rest = name.strip_prefix("__iv_")?;
    match rest.split_once("__elem__") {
        Some((index, axis)) => Some((index, axis.parse().ok()?)),
        None => Some((rest, 0)),
    }
}

/// The C++ for a name that the reference's generated code defines and that no Croqtile value stands behind.
/// `level` is the innermost parallel level around the text.
pub(crate) fn generated_cpp(name: &str, level: Level) -> Option<String> {
    // The reference has a thread index even where no `thread` level gives one.
    if level_index(name) == Some((Level::Thread, 0)) {
        return Some(format!("int(threadIdx.x % {})", level.threads()));
    }
    // Its programs finish WGMMAs by hand with these. Here every multiply is complete before any C++ runs.
    ["warpgroup_arrive", "warpgroup_commit_batch", "warpgroup_wait"]
        .contains(&name)
        .then(|| "croq::multiplies_are_complete".to_string())
}

/// The width in bytes of `swiz<1>`, `swiz<2>` and `swiz<3>`, which number the modes as a TMA descriptor does.
pub(crate) fn swizzle_mode_bytes(mode: i128) -> Option<u32> {
    (1..=3).contains(&mode).then(|| 16 << mode)
}

/// Whether sparse metadata of `shape` stands for `wanted`. The reference's kernels name only the first of the two
/// `u32` words in a row that one instruction on 8-bit elements takes, so the operand is widened to both.
pub(crate) fn names_first_metadata_word(
    word: Type,
    element: Type,
    shape: [u32; 2],
    wanted: [u32; 2],
) -> bool {
    word == Type::U32 && element.bytes() == 1 && shape == [wanted[0], 1] && wanted[1] == 2
}

/// A copy between global and shared memory whose two sides may differ in shape, although it has no `.zfill`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum UnequalCopy {
    /// A matrix with fewer rows than its destination is stored to the first rows, and the others are left alone.
    StoreToFirstRows,
    /// A store takes as much of its buffer as a destination of run-time size has room for.
    StoreWhatFits,
    /// A load of fewer rows, or of run-time extents, fills the rest of its buffer with zero.
    LoadAndFill,
}

/// The rule that applies to a copy of the shape `have` to the shape `want`, from the first space to the second.
pub(crate) fn unequal_copy(
    have: &[Sym],
    want: &[Sym],
    spaces: [Space; 2],
    ranges: &Ranges,
) -> Option<UnequalCopy> {
    let has_fewer_rows = matches!((have, want), ([rows, columns], [room, width])
        if columns == width && ranges.proves_less(rows, room));
    let mut differing = have.iter().zip(want).filter(|(have, want)| have != want);
    match spaces {
        [Space::Shared, Space::Global] if has_fewer_rows => Some(UnequalCopy::StoreToFirstRows),
        [Space::Shared, Space::Global] => {
            let is_cut = differing.all(|(have, want)| have.constant().is_some() && want.constant().is_none());
            (have != want && is_cut).then_some(UnequalCopy::StoreWhatFits)
        }
        [Space::Global, Space::Shared] => {
            let is_open = differing.all(|(have, _)| have.constant().is_none());
            (has_fewer_rows || is_open).then_some(UnequalCopy::LoadAndFill)
        }
        _ => None,
    }
}
