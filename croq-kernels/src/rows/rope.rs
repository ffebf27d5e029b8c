//! Rotary position embeddings, with the write to a paged cache that follows them.

use croqtile::{AsView, AsViewMut, Result, Shape};

use super::shapes::{Rank1, Rank2, Rank3, Rank4, dynamic, dynamic_mut};
use super::{RowElement, kernels};

/// Rotates `q` and `k` in place by the position of each token, and writes the rotated `k` and `v` to a paged cache.
///
/// | Argument | Shape | Meaning |
/// |---|---|---|
/// | `q` | `[tokens, heads, head_size]` | The queries. |
/// | `k`, `v` | `[tokens, kv_heads, head_size]` | The new keys and values. |
/// | `frequencies` | `[head_size / 2]` | Elements `i` and `i + head_size / 2` turn by `position * frequencies[i]` radians. |
/// | `positions` | `[tokens]` | Each token's position in its sequence. |
/// | `sequences` | `[tokens]` | Each token's row of `page_table`. If it is negative, the token is not cached. |
/// | `page_table` | `[sequences, most_pages]` | The pages of each sequence, in order. |
/// | `keys`, `values` | `[pages, page_size, kv_heads, head_size]` | The cache. |
///
/// The pairs are those of Hugging Face's checkpoints. No two tokens may have the same place in the cache. A sequence, a position
/// or a page that is out of range is a fault, which makes reading the outputs an `Err`.
#[allow(clippy::too_many_arguments)]
pub fn rope_and_cache<T, Q, K, V, Frequencies, Positions, Sequences, PageTable, Keys, Values>(
    q: &mut impl AsViewMut<T, Q>,
    k: &mut impl AsViewMut<T, K>,
    v: &impl AsView<T, V>,
    frequencies: &impl AsView<f32, Frequencies>,
    positions: &impl AsView<i32, Positions>,
    sequences: &impl AsView<i32, Sequences>,
    page_table: &impl AsView<i32, PageTable>,
    keys: &mut impl AsViewMut<T, Keys>,
    values: &mut impl AsViewMut<T, Values>,
) -> Result<()>
where
    T: RowElement,
    Q: Shape<Dynamic = Rank3>,
    K: Shape<Dynamic = Rank3>,
    V: Shape<Dynamic = Rank3>,
    Frequencies: Shape<Dynamic = Rank1>,
    Positions: Shape<Dynamic = Rank1>,
    Sequences: Shape<Dynamic = Rank1>,
    PageTable: Shape<Dynamic = Rank2>,
    Keys: Shape<Dynamic = Rank4>,
    Values: Shape<Dynamic = Rank4>,
{
    kernels::rope_and_cache(
        &mut dynamic_mut(q)?,
        &mut dynamic_mut(k)?,
        &dynamic(v)?,
        &dynamic(frequencies)?,
        &dynamic(positions)?,
        &dynamic(sequences)?,
        &dynamic(page_table)?,
        &mut dynamic_mut(keys)?,
        &mut dynamic_mut(values)?,
    )
}
