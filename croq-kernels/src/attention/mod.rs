//! Attention over packed sequences, and over a paged cache.

mod parts;
mod pieces;

use std::ops::RangeInclusive;

use croqtile::{AsView, AsViewMut, Error, ErrorKind, Result, Shape, Tensor, bf16, f16};
use parts::{PART, Prompts};
use pieces::Pieces;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/library/attention.md")]
struct Manual;

// An error starts with the name of its kernel, so each kernel has the name of the function that calls it.
mod plan {
    croqtile::include_croq!("src/attention/plan.co");
}
mod prefill {
    croqtile::include_croq!("src/attention/prefill.co");
}
mod decode {
    croqtile::include_croq!("src/attention/decode.co");
}

/// No sequence is longer, so as a window this hides nothing.
const UNLIMITED: usize = 1 << 30;
/// The factors that the kernels make of any other scale could be 0 or infinite.
const SCALES: RangeInclusive<f32> = 1e-37..=1e37;

/// The element types of attention: `f16` and `bf16`. Scores and sums are in `f32`.
pub trait AttentionElement: prefill::attention::Instantiated + decode::paged_attention::Instantiated {}

impl AttentionElement for f16 {}
impl AttentionElement for bf16 {}

/// The keys that a query sees. The last query of a sequence stands at its last key, and the others at the keys before that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AttentionMask {
    /// Its own key and all the earlier ones.
    #[default]
    Causal,
    /// All the keys of its sequence.
    Full,
    /// Its own key, and at most this many on each side. A causal sliding window of `n` keys has `n - 1` before and 0 after.
    Window {
        /// The number of earlier keys.
        before: usize,
        /// The number of later keys.
        after: usize,
    },
}

/// The options of [`attention`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct AttentionOptions {
    /// The keys that a query sees. The default is causal.
    pub mask: AttentionMask,
    /// The factor of each score, from 1e-37 to 1e37. The default is `1 / sqrt(head_size)`.
    pub scale: Option<f32>,
}

/// The options of [`paged_attention`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PagedAttentionOptions {
    /// A query sees only this many of the last tokens of its sequence. By default it sees them all.
    pub window: Option<usize>,
    /// The factor of each score, from 1e-37 to 1e37. The default is `1 / sqrt(head_size)`.
    pub scale: Option<f32>,
}

/// `out = softmax(scale * q * kᵀ) * v`, for each head of each of several sequences that are packed one after the other.
///
/// `q` and `out` are `[queries, heads, head_size]`, and `k` and `v` are `[keys, kv_heads, head_size]`. The head size is
/// 64, 128 or 256, and each `heads / kv_heads` neighbouring heads share their keys and values.
///
/// Sequence `s` has the queries from `query_starts[s]` to just before `query_starts[s + 1]`, and likewise for its keys.
/// A token that is in no sequence keeps what `out` had, and a query that sees no key gets zeros. Starts that descend,
/// or that lie outside the tensors, are a fault.
pub fn attention<T, Q, K, V, QueryStarts, KeyStarts, Out>(
    q: &impl AsView<T, Q>,
    k: &impl AsView<T, K>,
    v: &impl AsView<T, V>,
    query_starts: &impl AsView<i32, QueryStarts>,
    key_starts: &impl AsView<i32, KeyStarts>,
    out: &mut impl AsViewMut<T, Out>,
    options: &AttentionOptions,
) -> Result<()>
where
    T: AttentionElement,
    Q: Shape<Dynamic = (usize, usize, usize)>,
    K: Shape<Dynamic = (usize, usize, usize)>,
    V: Shape<Dynamic = (usize, usize, usize)>,
    QueryStarts: Shape<Dynamic = (usize,)>,
    KeyStarts: Shape<Dynamic = (usize,)>,
    Out: Shape<Dynamic = (usize, usize, usize)>,
{
    let (q, k, v) = (q.as_view(), k.as_view(), v.as_view());
    let (query_starts, key_starts) = (query_starts.as_view(), key_starts.as_view());
    let q = q.view_as::<Q::Dynamic>()?;
    let k = k.view_as::<K::Dynamic>()?;
    let (queries, heads, head_size) = q.shape();
    let (keys, kv_heads, _) = k.shape();
    let scale = checked_scale("attention", options.scale, head_size)?;
    let (before, after) = match options.mask {
        AttentionMask::Causal => (UNLIMITED, 0),
        AttentionMask::Full => (UNLIMITED, UNLIMITED),
        AttentionMask::Window { before, after } => (before, after),
    };
    let sequences = query_starts.dims()[0].saturating_sub(1);
    let parts =
        Prompts { sequences, queries, keys, heads, head_size, before, after }.choose_parts(q.device());
    // A longer window hides no more, and would take 64-bit indices.
    let [before, after] = [before, after].map(|count: usize| int(count.min(queries.max(keys))));
    let (jobs, mut counters) = plan::attention(
        &query_starts.view_as::<QueryStarts::Dynamic>()?,
        &key_starts.view_as::<KeyStarts::Dynamic>()?,
        int(queries),
        int(keys),
        int(heads),
        int(kv_heads),
        int(head_size),
        before,
        after,
        int(parts * PART),
    )?;
    let (lines, _, fields) = jobs.shape();
    prefill::attention(
        &q,
        &k,
        &v.view_as::<V::Dynamic>()?,
        &mut out.as_view_mut().view_mut_as::<Out::Dynamic>()?,
        &jobs.reshape((lines * heads, fields))?,
        &mut counters,
        scale,
        before,
        after,
        int(parts),
        int(q.device().multiprocessors()),
    )
}

/// One step of decoding: the attention of one query for each sequence, over the keys and values in a paged cache.
///
/// `q` and `out` are `[sequences, heads, head_size]`, and the caches are `[pages, page_size, kv_heads, head_size]`,
/// with heads as in [`attention`]. Sequence `s` has `lengths[s]` tokens, which include the query's own, and its token
/// `t` is in slot `t % page_size` of page `page_table[s, t / page_size]`. No other slot or entry of the table is read.
///
/// A sequence with no tokens gets zeros. A length that the table cannot hold, or a page that the cache does not have,
/// is a fault.
pub fn paged_attention<T, Q, K, V, Table, Lengths, Out>(
    q: &impl AsView<T, Q>,
    k_cache: &impl AsView<T, K>,
    v_cache: &impl AsView<T, V>,
    page_table: &impl AsView<i32, Table>,
    lengths: &impl AsView<i32, Lengths>,
    out: &mut impl AsViewMut<T, Out>,
    options: &PagedAttentionOptions,
) -> Result<()>
where
    T: AttentionElement,
    Q: Shape<Dynamic = (usize, usize, usize)>,
    K: Shape<Dynamic = (usize, usize, usize, usize)>,
    V: Shape<Dynamic = (usize, usize, usize, usize)>,
    Table: Shape<Dynamic = (usize, usize)>,
    Lengths: Shape<Dynamic = (usize,)>,
    Out: Shape<Dynamic = (usize, usize, usize)>,
{
    let (q, k_cache, page_table) = (q.as_view(), k_cache.as_view(), page_table.as_view());
    let q = q.view_as::<Q::Dynamic>()?;
    let k_cache = k_cache.view_as::<K::Dynamic>()?;
    let page_table = page_table.view_as::<Table::Dynamic>()?;
    let (sequences, heads, head_size) = q.shape();
    let (_, page_size, kv_heads, _) = k_cache.shape();
    let scale = checked_scale("paged_attention", options.scale, head_size)?;
    let capacity = page_table.shape().1.saturating_mul(page_size);
    let window = options.window.unwrap_or(UNLIMITED).min(capacity.max(1));
    let group = heads / kv_heads.max(1);
    let device = q.device();
    let pieces = Pieces::new(sequences, window, [kv_heads, group, head_size], device.multiprocessors());
    let parts = sequences + pieces.count;
    decode::paged_attention(
        &q,
        &k_cache,
        &v_cache.as_view().view_as::<V::Dynamic>()?,
        &page_table,
        &lengths.as_view().view_as::<Lengths::Dynamic>()?,
        &mut out.as_view_mut().view_mut_as::<Out::Dynamic>()?,
        &mut Tensor::scratch(device, (parts, kv_heads, group, head_size))?,
        &mut Tensor::scratch(device, (parts, kv_heads, group))?,
        &mut Tensor::scratch(device, (parts, kv_heads, group))?,
        &mut Tensor::scratch(device, (sequences, 2))?,
        scale,
        int(window),
        int(pieces.stages),
        int(pieces.depth),
    )
}

fn checked_scale(function: &str, scale: Option<f32>, head_size: usize) -> Result<f32> {
    match scale {
        None => Ok((head_size as f32).sqrt().recip()),
        Some(scale) if SCALES.contains(&scale) => Ok(scale),
        Some(scale) => {
            let message = format!("`{function}`: `scale` must be within {SCALES:?}, but it is {scale:?}");
            Err(Error::new(ErrorKind::Argument, message))
        }
    }
}

/// A size as an `int` argument. The kernels refuse tensors for which it would not be exact.
fn int(size: usize) -> i32 {
    size.min(UNLIMITED) as i32
}
