//! Dense products: each kernel, layout and epilogue, and the choice among them.

use croq_kernels::GemmKernel::{FewRows, OneRow, Persistent, Swapped, Tiled};
use croq_kernels::{
    Activation, GemmConfig, GemmKernel, GemmOptions, gemm, gemm_configs, gemm_epilogue, tune_gemm,
};
use croqtile::prelude::*;
use croqtile::{Element, ErrorKind, Result};

use crate::support::{assert_close, assert_fails, floats, product, transposed, widened};

type Batch = (usize, usize, usize);

gemm_epilogue! {
    const GATED: f16 => f32;
    __co__ inline f32 doubled(f32 v) { return 2 * v; }
    __co__ inline f32 epilogue(f32 v, f32 residual) { return doubled(v) * residual; }
}

fn gpu_or_checker() -> Result<Device> {
    let device = Device::auto()?;
    Ok(if device.arch().is_some() { device } else { Device::cpu_checked() })
}

fn config(kernel: GemmKernel, tile: [usize; 3], cluster: [usize; 2], splits: usize) -> Option<GemmConfig> {
    Some(GemmConfig { kernel, tile, cluster, splits })
}

fn activated(activation: Activation, v: f64) -> f64 {
    match activation {
        Activation::Relu => v.max(0.0),
        Activation::Gelu => v / 2.0 * (1.0 + (0.797_884_560_8 * (v + 0.044715 * v.powi(3))).tanh()),
        Activation::Silu => v / (1.0 + (-v).exp()),
        _ => v,
    }
}

/// Checks a batch of products. With `combine`, they have a bias, and a residual if the kernel takes one.
/// Where the card lacks the kernel that `options` asks for, the usual one runs.
#[track_caller]
fn check<In: Element + Into<f64>, Out: Element + Into<f64>>(
    [batch, m, n, k]: [usize; 4],
    options: GemmOptions<'_, In, Out, Batch>,
    combine: Option<fn(f64, f64) -> f64>,
) -> Result<()> {
    let device = gpu_or_checker()?;
    let shape = |rows, is_transposed| if is_transposed { (batch, k, rows) } else { (batch, rows, k) };
    let (a, left) = floats::<In, _>(&device, shape(m, options.a_is_transposed), 1)?;
    let (b, right) = floats::<In, _>(&device, shape(n, options.b_is_transposed), 2)?;
    let (bias, biases) = floats::<Out, _>(&device, (n,), 3)?;
    let (residual, residuals) = floats::<Out, _>(&device, (batch, m, n), 4)?;
    let mut c = Tensor::<Out, _>::random(&device, (batch, m, n), 1e4..2e4, 5)?;
    let has_residual = combine.is_some() && options.config.is_none_or(|config| config.kernel != Swapped);
    let mut options = GemmOptions {
        bias: combine.map(|_| bias.view()),
        residual: has_residual.then(|| residual.view()),
        ..options
    };
    if gemm(&a, &b, &mut c, &options).is_err_and(|error| error.to_string().contains("here: the card")) {
        options.config = None;
    }
    gemm(&a, &b, &mut c, &options)?;

    let mut expected = Vec::new();
    for index in 0..batch {
        let rows_of = |values: &[f64], rows: usize, is_transposed| {
            let own = &values[index * rows * k..][..rows * k];
            if is_transposed { transposed(own, k, rows) } else { own.to_vec() }
        };
        let left = rows_of(&left, m, options.a_is_transposed);
        expected.extend(product(&left, &rows_of(&right, n, options.b_is_transposed), [m, n, k]));
    }
    for (index, value) in expected.iter_mut().enumerate() {
        let bias = combine.map_or(0.0, |_| biases[index % n]);
        let v = activated(options.activation, *value * f64::from(options.scale) + bias);
        *value = combine.map_or(v, |combine| combine(v, if has_residual { residuals[index] } else { 0.0 }));
    }
    // Hopper keeps only about 14 bits of the sums of 8-bit floats.
    assert_close(&widened(&c)?, &expected, if size_of::<In>() == 1 { 0.03 } else { 0.005 });
    Ok(())
}

const ADDED: Option<fn(f64, f64) -> f64> = Some(|v, residual| v + residual);
const GATING: Option<fn(f64, f64) -> f64> = Some(|v, residual| 2.0 * v * residual);

#[test]
fn the_persistent_kernel_takes_ragged_batches_in_each_layout() -> Result<()> {
    let stacked = GemmOptions {
        activation: Activation::Gelu,
        scale: 0.25,
        b_is_transposed: true,
        config: config(Persistent, [128, 256, 64], [2, 1], 1),
        ..Default::default()
    };
    check::<bf16, bf16>([2, 270, 264, 264], stacked, ADDED)?;
    let swapped = GemmOptions { config: config(Swapped, [80, 256, 64], [2, 1], 1), ..stacked };
    check([1, 170, 264, 72], swapped, ADDED)?;
    let abreast = GemmOptions { config: config(Persistent, [64, 48, 256], [1, 2], 1), ..Default::default() };
    check::<F8E4M3, bf16>([1, 70, 104, 272], abreast, None)
}

#[test]
fn the_largest_tiles_have_room_for_a_residual_and_a_wide_result() -> Result<()> {
    for [m, n] in [[192, 192], [256, 160]] {
        let config = config(Persistent, [m, n, 64], [1, 1], 1);
        check([1, m + 9, n - 8, 72], GemmOptions { config, ..GemmOptions::with_epilogue(GATED) }, GATING)?;
    }
    Ok(())
}

#[test]
fn each_tile_has_its_place_in_a_band() -> Result<()> {
    let options = GemmOptions { config: config(Tiled, [16, 64, 64], [1, 1], 1), ..Default::default() };
    // The first has bands of 10 rows and of 9, and the second is walked row by row.
    for size in [[2, 301, 310, 8], [2, 140, 130, 8]] {
        check::<bf16, bf16>(size, options, None)?;
    }
    Ok(())
}

#[test]
fn in_a_single_wave_the_tiles_at_the_edges_move_inside() -> Result<()> {
    let options = GemmOptions { activation: Activation::Relu, scale: 0.5, ..Default::default() };
    let square = GemmOptions { config: config(Persistent, [64, 48, 64], [2, 2], 1), ..options };
    // In the last, two blocks lie wholly outside.
    for size in [[1, 83, 72, 136], [1, 128, 56, 72], [1, 9, 80, 72]] {
        check::<bf16, bf16>(size, square, ADDED)?;
    }
    let swapped = GemmOptions { config: config(Swapped, [40, 192, 64], [1, 1], 1), ..options };
    check::<bf16, bf16>([1, 45, 216, 72], swapped, ADDED)?;
    let split = config(Persistent, [64, 32, 64], [1, 1], 2);
    let transposed = GemmOptions { config: split, a_is_transposed: true, ..options };
    check::<bf16, bf16>([1, 88, 40, 200], transposed, ADDED)
}

#[test]
fn a_tile_is_stored_while_the_next_is_computed() -> Result<()> {
    // Some blocks take three tiles, and the others two. The last K has too few steps to store a tile in.
    let tiles = 2 * gpu_or_checker()?.multiprocessors() + 2;
    let options = GemmOptions { scale: 0.5, activation: Activation::Relu, ..Default::default() };
    for k in [392, 200] {
        let config = config(Persistent, [64, 96, 64], [2, 1], 1);
        check::<bf16, bf16>([1, 64 * tiles - 5, 88, k], GemmOptions { config, ..options }, None)?;
    }
    let config = config(Swapped, [48, 128, 64], [1, 1], 1);
    check::<bf16, bf16>([2, 24 * tiles - 5, 72, 392], GemmOptions { config, ..options }, ADDED)
}

#[test]
fn a_split_of_k_covers_all_the_tiles_or_the_last_wave() -> Result<()> {
    let options = GemmOptions {
        activation: Activation::Silu,
        a_is_transposed: true,
        config: config(Persistent, [64, 32, 64], [1, 1], 3),
        ..GemmOptions::with_epilogue(GATED)
    };
    check([1, 40, 24, 1096], options, GATING)?;
    // One tile is left for the last wave.
    let tiles = gpu_or_checker()?.multiprocessors() * 9 + 1;
    check([1, 64 * tiles - 8, 24, 136], options, GATING)
}

#[test]
fn the_tiled_kernel_takes_any_alignment_and_empty_sizes() -> Result<()> {
    let both = GemmOptions {
        activation: Activation::Relu,
        a_is_transposed: true,
        b_is_transposed: true,
        config: config(Tiled, [64, 64, 64], [1, 1], 1),
        ..Default::default()
    };
    for size in [[2, 67, 131, 333], [1, 3, 5, 0], [0, 3, 5, 7], [1, 0, 5, 7], [1, 3, 0, 7]] {
        check::<f16, f16>(size, both, ADDED)?;
    }
    let split = GemmOptions {
        b_is_transposed: true,
        config: config(Tiled, [16, 64, 128], [1, 1], 2),
        ..Default::default()
    };
    check::<F8E4M3, bf16>([2, 19, 70, 300], split, None)
}

#[test]
fn few_rows_take_the_kernels_that_stream() -> Result<()> {
    for size in [[2, 1, 131, 300], [1, 9, 70, 8], [0, 1, 8, 8], [1, 0, 8, 8], [1, 9, 0, 8]] {
        check::<bf16, bf16>(size, GemmOptions::default(), ADDED)?;
    }
    let device = gpu_or_checker()?;
    let n = 32 * device.multiprocessors();
    let b = Tensor::<bf16, _>::zeros(&device, (n, 1024))?;
    for (kernel, size @ [_, m, _, _]) in [(OneRow, [2, 1, 101, 2300]), (FewRows, [2, 13, 101, 1304])] {
        let c = Tensor::<bf16, _>::zeros(&device, (m, n))?;
        // The CPU has a configuration of its own before those of a GPU.
        let place = usize::from(device.arch().is_none());
        let config = gemm_configs(&b.narrow(0, 0, m)?, &b, &c, &GemmOptions::default())?[place];
        assert_eq!(config.kernel, kernel);
        check::<bf16, bf16>(size, GemmOptions { config: Some(config), ..Default::default() }, ADDED)?;
    }
    Ok(())
}

#[test]
fn a_graph_multiplies_strided_views_with_a_tuned_configuration() -> Result<()> {
    let device = gpu_or_checker()?;
    let (wide, values) = floats::<f16, _>(&device, shape![72, 128], 1)?;
    let (a, b) = (wide.narrow(1, 0, 64)?, wide.narrow(1, 64, 64)?);
    let mut c = Tensor::zeros(&device, shape![72, 80])?;
    let config = Some(tune_gemm(&a, &b, &mut c.narrow_mut(1, 8, 72)?, &GemmOptions::default())?);
    let options = GemmOptions { config, ..Default::default() };
    let graph = device.capture(|| gemm(&a, &b, &mut c.narrow_mut(1, 8, 72)?, &options))?;
    c.fill(f16::MAX)?;
    graph.launch()?;

    let half =
        |start: usize| values.chunks(128).flat_map(|row| row[start..][..64].to_vec()).collect::<Vec<_>>();
    let rows = product(&half(0), &half(64), [72, 72, 64]);
    let expected: Vec<f64> = rows.chunks(72).flat_map(|row| [&[65504.0; 8], row].concat()).collect();
    assert_close(&widened(&c)?, &expected, 0.002);
    Ok(())
}

#[test]
fn a_wrong_argument_is_named() -> Result<()> {
    let device = Device::cpu();
    let zeros = |rows: usize, columns: usize| Tensor::<bf16, _>::zeros(&device, (rows, columns));
    let (a, b, mut c) = (zeros(3, 7)?, zeros(5, 7)?, zeros(3, 5)?);
    let vector = Tensor::zeros(&device, shape![4])?;
    let plain = GemmOptions::default();
    let fails = |result, part| assert_fails(result, ErrorKind::Argument, &[part]);
    fails(gemm(&vector, &b, &mut c, &plain), "`a` has shape [4], but it must have two axes");
    fails(gemm(&a, &zeros(5, 8)?, &mut c, &plain), "`b` has shape [5, 8], but it must be [5, 7]");
    fails(gemm(&a, &b, &mut zeros(5, 3)?, &plain), "`c` has shape [5, 3], but it must be [3, 5]");
    for (options, part) in [
        (GemmOptions { b_is_transposed: true, ..plain }, "`b` has shape [5, 7], but it must be [7, 7]"),
        (GemmOptions { bias: Some(vector.view_as()?), ..plain }, "`bias` has shape [4], but it must be [5]"),
        (GemmOptions { residual: Some(a.view()), ..plain }, "`residual` has shape [3, 7]"),
        (GemmOptions { config: config(FewRows, [8, 32, 256], [1, 1], 1), ..plain }, "is not aligned"),
        (GemmOptions { config: config(Tiled, [7, 32, 64], [1, 1], 2), ..plain }, "a multiple of 4"),
        (GemmOptions { config: config(Tiled, [64, 64, 4096], [1, 1], 1), ..plain }, "fit in shared memory"),
        (GemmOptions { config: config(Swapped, [64, 40, 64], [1, 1], 1), ..plain }, "of 64 columns"),
        (GemmOptions { config: config(Tiled, [0, 32, 64], [1, 1], 1), ..plain }, "one of its numbers is 0"),
    ] {
        fails(gemm(&a, &b, &mut c, &options), part);
    }
    Ok(())
}
