//! Dense matrix products, with their epilogues.

mod config;
mod cost;
mod division;
mod epilogue;
pub mod launch;

use std::time::{Duration, Instant};

use config::Problem;
pub use config::{GemmConfig, GemmKernel};
use croqtile::{AsView, AsViewMut, Element, Error, ErrorKind, Result, Shape, Tensor, TensorView};
use division::Division;
pub use epilogue::{Activation, GemmEpilogue, GemmInput};
use launch::{Launch, Matrices, Step, Work};

use crate::card::Card;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/library/gemm.md")]
struct Manual;

/// No extent of a tile, and no number of blocks or of parts in a configuration, is larger.
const LARGEST_SETTING: usize = 1 << 14;
const TIMED_CONFIGS: usize = 12;
const TIMED_ROUNDS: usize = 7;
const CALLS_PER_ROUND: usize = 16;

/// The options of [`gemm`], for operands of type `In` and a result of type `Out` and shape `S`.
#[derive(Clone, Copy, Debug)]
pub struct GemmOptions<'a, In, Out, S> {
    /// `a` is `[K, M]`, instead of `[M, K]`.
    pub a_is_transposed: bool,
    /// `b` is `[K, N]`, instead of `[N, K]`.
    pub b_is_transposed: bool,
    /// The factor of each sum, which is 1 by default.
    pub scale: f32,
    /// A value for each column, which is added after the scale.
    pub bias: Option<TensorView<'a, Out, (usize,)>>,
    /// It is applied after the bias.
    pub activation: Activation,
    /// It has the shape of `c`, and the usual epilogue adds it after the activation.
    pub residual: Option<TensorView<'a, Out, S>>,
    /// The function that combines a sum with the residual.
    pub epilogue: GemmEpilogue<In, Out>,
    /// A configuration to use instead of the one that the shape suggests, such as one from [`tune_gemm`].
    pub config: Option<GemmConfig>,
}

impl<In, Out, S> GemmOptions<'_, In, Out, S> {
    /// The default options, but with an epilogue from [`gemm_epilogue!`](crate::gemm_epilogue).
    pub fn with_epilogue(epilogue: GemmEpilogue<In, Out>) -> Self {
        GemmOptions {
            a_is_transposed: false,
            b_is_transposed: false,
            scale: 1.0,
            bias: None,
            activation: Activation::Identity,
            residual: None,
            epilogue,
            config: None,
        }
    }
}

impl<In: GemmInput<Out>, Out, S> Default for GemmOptions<'_, In, Out, S> {
    fn default() -> Self {
        GemmOptions::with_epilogue(In::ADD_RESIDUAL)
    }
}

/// `c = activation(scale * a * bᵀ + bias) + residual`, summed in `f32` and rounded once.
///
/// `a` is `[M, K]`, `b` is `[N, K]`, as the weights of a linear layer are, and `c` is `[M, N]`. For a batch of products,
/// each of the three has the batch as one more axis before those.
pub fn gemm<In: Element, Out: Element, A: Shape, B: Shape, C: Shape>(
    a: &impl AsView<In, A>,
    b: &impl AsView<In, B>,
    c: &mut impl AsViewMut<Out, C>,
    options: &GemmOptions<'_, In, Out, C>,
) -> Result<()> {
    let (a, b, mut c) = (a.as_view(), b.as_view(), c.as_view_mut());
    let problem = checked_problem(&a, &b, &c.view(), options)?;
    let Problem { batch, m, n, .. } = problem;
    let config =
        options.config.map_or_else(|| Ok(problem.choose()), |config| checked_config(config, &problem))?;
    if c.dims().contains(&0) {
        return Ok(());
    }
    let Division { covered, rows, cols, whole, cut, splits, teams, has_waves, moves_edges, .. } =
        problem.divide(&config);
    if i32::try_from(whole + cut * splits).is_err() {
        return Err(wrong(format!("`c` has shape {:?}, which is too many tiles for one launch", c.dims())));
    }
    let is_swapped = config.kernel == GemmKernel::Swapped;
    let [rows, cols] = ordered(is_swapped, [rows, cols]);
    let [tile_m, tile_n] = config.oriented();
    let band = problem.band(&config, [rows, cols]);
    let work = Work {
        tiles: (rows * cols) as i32,
        cols: cols as i32,
        band: band as i32,
        banded: (rows / band * band * cols) as i32,
        last_band: (rows % band).max(1) as i32,
        whole: whole as i32,
        cut: cut as i32,
        splits: splits as i32,
        moves_edges: moves_edges.into(),
    };

    let device = a.device();
    let nothing = Tensor::<Out, _>::zeros(device, (0,))?;
    let [a, b] = ordered(is_swapped, [as_batch(&a)?, as_batch(&b)?]);
    let bias = options.bias.unwrap_or(nothing.view());
    let residual = options.residual.as_ref().map_or_else(|| nothing.reshape((0, m, n)), as_batch)?;
    let mut launch = |step: Step<'_>| -> Result<()> {
        (options.epilogue.launch)(Launch {
            step,
            a: &a,
            b: &b,
            bias: &bias,
            residual: &residual,
            c: &mut c.view_mut().reshape_mut((batch, m, n))?,
            scale: options.scale,
            activation: options.activation as i32,
            has_bias: options.bias.is_some().into(),
            has_residual: options.residual.is_some().into(),
            transposed: ordered(is_swapped, problem.transposed).map(i32::from),
            tile: [tile_m, tile_n, config.tile[2]].map(|extent| extent as i32),
            work,
        })
    };
    let covered = ordered(is_swapped, covered);
    let parts = &mut Tensor::scratch(device, (cut * splits, covered[0], covered[1]))?;
    launch(match config.kernel {
        GemmKernel::OneRow => Step::OneRow,
        GemmKernel::FewRows => Step::FewRows,
        GemmKernel::Persistent | GemmKernel::Swapped => Step::Persistent {
            parts,
            teams: teams as i32,
            has_waves: has_waves.into(),
            slab: problem.slab(&config) as i32,
            is_swapped: is_swapped.into(),
            covered: covered.map(|extent| extent as i32),
        },
        GemmKernel::Tiled => Step::Tiled { parts },
    })?;
    let depth = if splits <= 8 { splits.next_power_of_two() as i32 } else { 32 };
    if cut > 0 { launch(Step::AddParts { parts, depth }) } else { Ok(()) }
}

/// The configurations that suit a call of [`gemm`], with the most promising first. That is the one which it takes by itself.
pub fn gemm_configs<In: Element, Out: Element, A: Shape, B: Shape, C: Shape>(
    a: &impl AsView<In, A>,
    b: &impl AsView<In, B>,
    c: &impl AsView<Out, C>,
    options: &GemmOptions<'_, In, Out, C>,
) -> Result<Vec<GemmConfig>> {
    Ok(checked_problem(&a.as_view(), &b.as_view(), &c.as_view(), options)?.candidates())
}

/// Times the most promising configurations of [`gemm`] on these arguments, and returns the fastest.
///
/// It compiles each, waits for the device, and leaves the product in `c`. On the CPU nothing is timed, and the result is
/// the usual configuration.
pub fn tune_gemm<In: Element, Out: Element, A: Shape, B: Shape, C: Shape>(
    a: &impl AsView<In, A>,
    b: &impl AsView<In, B>,
    c: &mut impl AsViewMut<Out, C>,
    options: &GemmOptions<'_, In, Out, C>,
) -> Result<GemmConfig> {
    let device = a.as_view().device().clone();
    let mut configs = gemm_configs(a, b, &c.as_view_mut(), options)?;
    configs.truncate(if device.arch().is_some() { TIMED_CONFIGS } else { 1 });
    let mut run = |config: GemmConfig| -> Result<()> {
        gemm(a, b, c, &GemmOptions { config: Some(config), ..*options })
    };
    let mut times = vec![Duration::MAX; configs.len()];
    if configs.len() > 1 {
        let mut graphs = Vec::new();
        for &config in &configs {
            graphs.push(device.capture(|| (0..CALLS_PER_ROUND).try_for_each(|_| run(config)))?);
        }
        // They take turns, so that all see the same clocks.
        for _ in 0..TIMED_ROUNDS {
            for (graph, least) in graphs.iter().zip(&mut times) {
                device.sync()?;
                let start = Instant::now();
                graph.launch()?;
                device.sync()?;
                *least = start.elapsed().min(*least);
            }
        }
    }
    let fastest = configs[(0..configs.len()).min_by_key(|&index| times[index]).unwrap_or(0)];
    run(fastest).map(|()| fastest)
}

/// What belongs to `a` and to `b`, in the order in which the kernel takes them.
fn ordered<T>(is_swapped: bool, [of_a, of_b]: [T; 2]) -> [T; 2] {
    if is_swapped { [of_b, of_a] } else { [of_a, of_b] }
}

fn wrong(message: String) -> Error {
    Error::new(ErrorKind::Argument, format!("`gemm`: {message}"))
}

/// The batch, the rows and the columns of a tensor with two or three axes.
fn matrices(name: &str, dims: &[usize]) -> Result<Matrices> {
    match *dims {
        [rows, columns] => Ok((1, rows, columns)),
        [batch, rows, columns] => Ok((batch, rows, columns)),
        _ => Err(wrong(format!(
            "`{name}` has shape {dims:?}, but it must have two axes, or three for a batch"
        ))),
    }
}

fn as_batch<'a, T: Element, S: Shape>(view: &TensorView<'a, T, S>) -> Result<TensorView<'a, T, Matrices>> {
    view.reshape(matrices("a tensor", view.dims())?)
}

/// Whether TMA can reach `view`: it has elements, and each of its rows starts on a multiple of 16 bytes.
fn is_aligned<T: Element, S: Shape>(view: &TensorView<'_, T, S>) -> bool {
    let fits = |elements: &usize| -> bool { (elements * size_of::<T>()).is_multiple_of(16) };
    let rows_fit = view.is_dense() || view.strides().iter().rev().skip(1).all(fits);
    !view.dims().contains(&0)
        && view.address().is_multiple_of(16)
        && view.dims().last().is_some_and(fits)
        && rows_fit
}

/// Checks that the shapes agree.
fn checked_problem<In: Element, Out: Element, A: Shape, B: Shape, C: Shape>(
    a: &TensorView<'_, In, A>,
    b: &TensorView<'_, In, B>,
    c: &TensorView<'_, Out, C>,
    options: &GemmOptions<'_, In, Out, C>,
) -> Result<Problem> {
    let operand = |name: &str, dims: &[usize], is_transposed: bool| -> Result<Matrices> {
        let (batch, rows, columns) = matrices(name, dims)?;
        Ok(if is_transposed { (batch, columns, rows) } else { (batch, rows, columns) })
    };
    let (batch, m, k) = operand("a", a.dims(), options.a_is_transposed)?;
    let (_, n, _) = operand("b", b.dims(), options.b_is_transposed)?;
    let require = |name: &str, actual: &[usize], wanted: &[usize]| -> Result<()> {
        if actual == wanted {
            return Ok(());
        }
        Err(wrong(format!(
            "`{name}` has shape {actual:?}, but it must be {wanted:?}, since M is {m} and K is {k} in `a`, and N is {n} in `b`"
        )))
    };
    let axes = 3 - a.dims().len()..;
    let of_b = if options.b_is_transposed { [batch, k, n] } else { [batch, n, k] };
    require("b", b.dims(), &of_b[axes.clone()])?;
    require("c", c.dims(), &[batch, m, n][axes])?;
    if let Some(bias) = &options.bias {
        require("bias", bias.dims(), &[n])?;
    }
    if let Some(residual) = &options.residual {
        require("residual", residual.dims(), c.dims())?;
    }
    Ok(Problem {
        card: Card::of(a.device()),
        batch,
        m,
        n,
        k,
        bytes: size_of::<In>(),
        result_bytes: size_of::<Out>(),
        transposed: [options.a_is_transposed, options.b_is_transposed],
        operands_are_aligned: is_aligned(a) && is_aligned(b),
        result_is_aligned: is_aligned(c),
        has_residual: options.residual.is_some(),
    })
}

fn checked_config(config: GemmConfig, problem: &Problem) -> Result<GemmConfig> {
    let GemmConfig { kernel, tile, cluster, splits } = config;
    let is_in_range = |setting: &usize| -> bool { (1..=LARGEST_SETTING).contains(setting) };
    let [height, width] = config.oriented();
    let fits_warpgroups = height.is_multiple_of(64) && height <= 256;
    let fits_wgmma = width.is_multiple_of(8) && width <= 256;
    let reason = if !tile.iter().chain(&cluster).chain([&splits]).all(is_in_range) {
        Some("one of its numbers is 0, or is far too large")
    } else if !config.is_persistent() && cluster != [1, 1] {
        Some("this kernel has no clusters")
    } else if !matches!(kernel, GemmKernel::Persistent | GemmKernel::Tiled) && splits > 1 {
        Some("this kernel does not split K between blocks")
    } else if splits > 1 && !tile[0].is_multiple_of(4) {
        Some("the rows of a tile that is split must be a multiple of 4")
    } else if config.is_persistent()
        && !(fits_warpgroups && fits_wgmma && (tile[2] * problem.bytes).is_multiple_of(32))
    {
        Some(match kernel {
            GemmKernel::Swapped => {
                "a tile needs a multiple of 8 rows, of 64 columns and of 32 bytes of K, and at most 256 by 256"
            }
            _ => {
                "a tile needs a multiple of 64 rows, of 8 columns and of 32 bytes of K, and at most 256 by 256"
            }
        })
    } else if kernel == GemmKernel::OneRow && tile[0] > 1 {
        Some("this kernel's tiles have one row")
    } else {
        problem.why_not(kernel)
    };
    match reason {
        Some(reason) => Err(wrong(format!("`config` is {config:?}, which cannot run here: {reason}"))),
        None => Ok(config),
    }
}
