//! What makes copies fast: threads for them, loads in flight together, and no test of alignment in a loop.

use croqtile::Result;
use croqtile::prelude::*;

use super::checked_device;
use crate::support::{POISON, filled, integers, kernels, matrix};

/// The lines of the first block of `text` whose header holds `header`.
fn block_of<'a>(text: &'a str, header: &str) -> Vec<&'a str> {
    let depth = |line: &str| -> usize { line.len() - line.trim_start().len() };
    let mut lines = text.lines().skip_while(|line| !line.contains(header));
    let outer = depth(lines.next().unwrap_or_else(|| panic!("`{header}` is not in: {text}")));
    lines.take_while(|line| depth(line) > outer).collect()
}

#[test]
fn the_copies_of_a_loop_are_in_flight_together_unless_they_overwrite_each_other() -> Result<()> {
    croq! {
        __co__ void gather(s32 [T, 64] x, s32 [16] rows, s32 [16, 64]& y, s32 [32, 4]& last) {
            parallel by 1 : block, t by 32 : thread {
                shared s32 [16, 64] gathered;
                shared s32 [32, 4] latest;
                foreach r in 16 dma.copy x.subspan(1, 64).at(rows.at(r), 0) => gathered.subspan(1, 64).at(r, 0);
                foreach again in 3 dma.copy x.subspan(1, 4).at(t, again) => latest.chunkat(t, _);
                dma.copy gathered => y;
                dma.copy latest => last;
            }
        }
    }
    let text = kernels(gather::cuda_source());
    assert!(!block_of(text, "r < 16").concat().contains("cp_async_wait"), "{text}");
    assert!(block_of(text, "again < 3").concat().contains("cp_async_wait"), "{text}");
    let device = checked_device(gather::runs_on)?;
    let (x, xs) = integers(&device, shape![40, 64], 1)?;
    let rows: Tensor<i32, _> = Tensor::random(&device, shape![16], 0..40, 2)?;
    let picked = rows.to_vec()?;
    let mut y = filled(&device, shape![16, 64], POISON)?;
    let mut last = filled(&device, shape![32, 4], POISON)?;
    gather(&x, &rows, &mut y, &mut last)?;
    assert_eq!(y.to_vec()?, matrix(16, 64, |r, c| xs[picked[r] as usize * 64 + c]));
    assert_eq!(last.to_vec()?, matrix(32, 4, |r, c| xs[r * 64 + 8 + c]));
    Ok(())
}

macro_rules! dot_products {
    ($name:ident, $($assertion:tt)*) => {
        croq! {
            __co__ void $name(s32 [N, K] w, s32 [K] x, s32 [N]& y) {
                $($assertion)*
                parallel row by N : block, lane by 32 : thread {
                    s32 sum = 0;
                    foreach k in cdiv(K, 128) {
                        ww = dma.copy w.subspan(1, 4).at(row, k # lane) => local;
                        xx = dma.copy x.subspan(4).at(k # lane) => local;
                        foreach i in 4 sum += ww.at(0, i) * xx.at(i) / 64;
                    }
                    total = reduce_sum<group>(sum);
                    if (lane == 0) y.at(row) = total;
                }
            }
        }
    };
}
dot_products!(any_length,);
dot_products!(whole_vectors, assert(K % 8 == 0, "whole vectors"););

#[test]
fn alignment_is_tested_before_a_loop_or_proved_from_an_assertion() -> Result<()> {
    let asserted = kernels(whole_vectors::cuda_source());
    let aligned_version = block_of(kernels(any_length::cuda_source()), "if (K % 4 == 0)").join("\n");
    for text in [asserted, &aligned_version] {
        let body = block_of(text, "index_t k = 0").concat();
        assert!(body.matches("load_aligned").count() == 2 && !body.contains("if ("), "{text}");
        assert!(text.contains("#pragma unroll 4"), "{text}");
    }
    assert!(!asserted.contains("load_vector"), "{asserted}");
    let device = Device::auto()?;
    for length in [8, 131, 776, 1026] {
        let (w, ws) = integers(&device, shape![3, length], 3)?;
        let (x, xs) = integers(&device, shape![length], 4)?;
        let dot = |row: &[i32]| -> i32 { row.iter().zip(&xs).map(|(w, x)| w * x / 64).sum() };
        let expected: Vec<i32> = ws.chunks(length).map(dot).collect();
        let mut y = filled(&device, shape![3], POISON)?;
        any_length(&w, &x, &mut y)?;
        assert_eq!(y.to_vec()?, expected);
        if length % 8 == 0 {
            let mut y = filled(&device, shape![3], POISON)?;
            whole_vectors(&w, &x, &mut y)?;
            assert_eq!(y.to_vec()?, expected);
        }
    }
    Ok(())
}

#[test]
fn a_block_with_no_level_inside_shares_its_copies_and_runs_its_scalars_once() -> Result<()> {
    croq! {
        __co__ void rows(s32 [M, N] x, s32 [M, N]& y, s32 [M]& sums, s32 [1]& count) {
            parallel r by M : block {
                dma.copy x.chunkat(r, _) => y.chunkat(r, _);
                head = dma.copy y.subspan(1, 256).at(r, 0) => shared;
                before = sums.at(r);
                foreach i in 256 sums.at(r) += head.at(0, i);
                y.at(r, 0) = before;
                __atomic_add(count.at(0), 1);
            }
        }
        __co__ void tickets(s32 [M, 64] x, s32 [M, 64]& y, s32 [1]& count) {
            parallel r by M : block {
                ticket = __atomic_add(count.at(0), 1);
                dma.copy x.subspan(1, 64).at(ticket, 0) => y.subspan(1, 64).at(ticket, 0);
            }
        }
    }
    let text = kernels(rows::cuda_source());
    assert!(text.contains("__launch_bounds__(128)"), "{text}");
    // Each thread loads several vectors before it stores the first.
    assert!(text.contains("croq::Words<s32, 4> vectors[4]"), "{text}");
    assert!(kernels(tickets::cuda_source()).contains("__launch_bounds__(1)"));
    let device = checked_device(rows::runs_on)?;
    for length in [100, 301, 2600] {
        let (x, xs) = integers(&device, shape![3, length], 5)?;
        let mut y = filled(&device, shape![3, length], POISON)?;
        let mut sums = filled(&device, shape![3], 7)?;
        let mut count = filled(&device, shape![1], 0)?;
        rows(&x, &mut y, &mut sums, &mut count)?;
        assert_eq!(y.to_vec()?, matrix(3, length, |r, c| if c == 0 { 7 } else { xs[r * length + c] }));
        let sum = |row: &[i32]| -> i32 { 7 + row.iter().take(256).sum::<i32>() };
        assert_eq!(sums.to_vec()?, xs.chunks(length).map(sum).collect::<Vec<i32>>());
        assert_eq!(count.to_vec()?, [3]);
    }
    Ok(())
}

#[test]
fn a_copy_in_batches_stops_at_an_end_that_cuts_a_vector() -> Result<()> {
    croq! {
        __co__ void prefixes(s32 [N] x, s32 [N]& whole, s32 [2, 2048]& rows, int length) {
            dma.copy x => whole;
            parallel r by 2 : block dma.copy x.view(length) => rows.subspan(1, length).at(r, 0);
        }
    }
    let device = Device::auto()?;
    for (n, length) in [(5000, 1200), (5000, 1201), (1203, 1204), (1202, 1199)] {
        let (x, xs) = integers(&device, shape![n], 6)?;
        let mut whole = filled(&device, shape![n], POISON)?;
        let mut rows = filled(&device, shape![2, 2048], POISON)?;
        prefixes(&x, &mut whole, &mut rows, length as i32)?;
        assert_eq!(whole.to_vec()?, xs);
        let expected =
            |_: usize, c: usize| -> i32 { if c < length { xs.get(c).copied().unwrap_or(0) } else { POISON } };
        assert_eq!(rows.to_vec()?, matrix(2, 2048, expected));
    }
    Ok(())
}
