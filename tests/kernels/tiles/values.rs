//! Kernels on tile values as users write them, with floats, narrow types and faults.

use croqtile::prelude::*;
use croqtile::{ErrorKind, Result};

use crate::sources::assert_refused;
use crate::support::*;

croq! {
    __co__ inline auto normalised(auto v) {
        e = __exp(v - v.max(1));
        return e / e.sum(1);
    }

    __co__ inline f32 silu(f32 v) {
        f32 gate = 1;
        if (v < 30) gate = __sigmoid(v);
        return v * gate;
    }

    __co__ inline f32 cubic(f32 v) {
        f32 factor = 1;
        f32 sum = v * factor;
        factor *= 2;
        local f32 [2] parts{3};
        sum += v * v * factor + parts.at(v > 0);
        parts.at(1) = 5;
        parts.at(0) = v;
        return sum + v * v * v * parts.at(v > 0);
    }

    __co__ void cubics(f32 [37] x, f32 [37]& y) {
        parallel by 1 : block y.store(cubic(x.load()));
    }

    __co__ inline void add_to(frag f32 [R, C]& sums, frag f32 [R, C] more) { sums += more; }

    __co__ void softmax(bf16 [M, N] x, bf16 [M, N]& y) {
        rows = cdiv(4096, N);
        parallel r by cdiv(M, rows) : block
            y.subspan(rows, N).at(r, 0).store(normalised(__to<f32>(x.subspan(rows, N).at(r, 0).load())));
    }

    __co__ void gated_column_sums(f16 [M, N] x, f32 [1] scale, f32 [N]& y) {
        parallel j by cdiv(N, 256) : block {
            frag f32 [8, 256] sums;
            foreach i in cdiv(M, 8) add_to(sums, silu(x.subspan(8, 256).at(i, j).load()) * scale.at(0));
            y.subspan(256).at(j).store(sums.sum(0));
        }
    }

    __co__ void extremes(f32 [4, 37] x, f32 [4, 1]& most, s32 [4, 1]& places, f32 [3]& numbers) {
        parallel by 1 : block {
            t = x.load();
            most.store(t.max(1));
            places.store(t.argmax(1));
            numbers.at(0) = t.min();
            numbers.at(1) = t.argmax();
            numbers.at(2) = (t == t).sum();
        }
    }

    __co__ void narrow_sums(u8 [600] bytes, bf16 [600] halves, s32 [600]& prefix, f32 [1]& total) {
        parallel by 1 : block {
            prefix.store(bytes.load().cumsum(0));
            total.store(halves.load().sum());
        }
    }

    const f32 [16] LEVELS = {0, 10, 20, 30, 40, 50, 60, 70, 80, 90, 100, 110, 120, 130, 140, 150};

    __co__ void nibbles(u8 [2, 128] packed, f32 [4, 2, 256]& out, u8 [2, 128]& repacked, u64 [2, 16]& words) {
        parallel by 1 : block {
            bytes = packed.load();
            out.subspan(1, 2, 256).at(0, 0, 0).store(__to<bf16>(__bitcast<u4>(bytes)));
            out.subspan(1, 2, 256).at(1, 0, 0).store(__to<f16>(__bitcast<s4>(bytes)));
            out.subspan(1, 2, 256).at(2, 0, 0).store(__bitcast<f4_e2m1>(bytes));
            out.subspan(1, 2, 256).at(3, 0, 0).store(LEVELS.at(__bitcast<u4>(bytes)));
            repacked.store(__bitcast<u8>(__to<f4_e2m1>(__bitcast<f4_e2m1>(bytes) * 1.1f)));
            words.store(__bitcast<u64>(bytes));
        }
    }

    __co__ void embed(f32 [V, 24] table, s32 [T] ids, bool skips_bad, f32 [T, 24]& out) {
        parallel b by cdiv(T, 8) : block {
            rows = ids.subspan(8).at(b).load().span_as(8, 1);
            out.subspan(8, 24).at(b, 0).store(!skips_bad || rows < V ? table.at(rows, __iota(24).span_as(1, 24)) : -1);
        }
    }

    __co__ void parts_of_rows(f16 [V, 40] table, s32 [8] ids, int first, f16 [8, 32]& out) {
        parallel by 1 : block out.store(table.at(ids.load().span_as(8, 1), __iota(32).span_as(1, 32) + __min(__max(first, 0), 64)));
    }

    __co__ void tickets(s32 [1]& next, s32 [5]& drawn, s32 [40]& reversed) {
        [[threads(128)]] parallel by 1 : block {
            drawn.store(__atomic_add(next.at(0 * __iota(5)), 1));
            reversed.at(39 - __iota(40)) = reversed.at(__iota(40));
        }
    }

    __co__ void mixed(s32 [100] x, s32 [100]& y) {
        parallel by 1 : block {
            shared s32 [100] prefix;
            t = x.load();
            prefix.store(t.cumsum(0));
            most = t.max();
            parallel i by 100 : thread y.at(i) = prefix.at(99 - i) + most;
            if (most > 0) y.store(y.load() * 2);
        }
    }
}

#[test]
fn softmax_is_right_at_any_row_length() -> Result<()> {
    let device = Device::auto()?;
    for (rows, length) in [(70, 64), (50, 96), (11, 500), (7, 1001), (2, 5000)] {
        let (x, host) = floats::<bf16, _>(&device, shape![rows, length], 1)?;
        let mut y = filled(&device, shape![rows, length], bf16::NAN)?;
        softmax(&x, &mut y)?;
        let scaled = |row: &[f64]| {
            let mean = row.iter().map(|value| value.exp()).sum::<f64>() / length as f64;
            row.iter().map(|value| value.exp() / mean).collect::<Vec<_>>()
        };
        let actual: Vec<f64> = widened(&y)?.iter().map(|value| value * length as f64).collect();
        assert_close(&actual, &host.chunks(length).flat_map(scaled).collect::<Vec<_>>(), 0.005);
    }
    Ok(())
}

#[test]
fn a_function_of_numbers_runs_for_each_element() -> Result<()> {
    let device = Device::auto()?;
    for (rows, columns) in [(21, 264), (9, 301)] {
        let (x, host) = floats::<f16, _>(&device, shape![rows, columns], 2)?;
        let mut y = filled(&device, shape![columns], f32::NAN)?;
        gated_column_sums(&x, &filled(&device, shape![1], 3.0)?, &mut y)?;
        let column = |j: usize| host[j..].iter().step_by(columns).map(|v| 3.0 * v / (1.0 + (-v).exp())).sum();
        assert_close(&widened(&y)?, &(0..columns).map(column).collect::<Vec<f64>>(), 1e-4);
    }
    Ok(())
}

#[test]
fn each_element_has_the_variables_of_a_function_to_itself() -> Result<()> {
    let device = Device::auto()?;
    let (x, host) = floats::<f32, _>(&device, shape![37], 2)?;
    let mut y = filled(&device, shape![37], f32::NAN)?;
    cubics(&x, &mut y)?;
    let cubic = |&v: &f64| v + 2.0 * v * v + 3.0 + v * v * v * if v > 0.0 { 5.0 } else { v };
    assert_close(&widened(&y)?, &host.iter().map(cubic).collect::<Vec<f64>>(), 1e-5);
    Ok(())
}

#[test]
fn a_nan_loses_to_a_number_and_the_first_maximum_wins() -> Result<()> {
    let device = Device::auto()?;
    let values = matrix(4, 37, |row, column| match (row, column) {
        (0, _) | (1, 0..5) => f32::NAN,
        (1, _) => f32::NEG_INFINITY,
        (2, 9 | 30) => 8.0,
        _ => -(column as f32) - 1.0,
    });
    let x = Tensor::from_slice(&device, shape![4, 37], &values)?;
    let mut most = filled(&device, shape![4, 1], 0.0)?;
    let mut places = filled(&device, shape![4, 1], POISON)?;
    let mut numbers = filled(&device, shape![3], 0.0)?;
    extremes(&x, &mut most, &mut places, &mut numbers)?;
    let most = most.to_vec()?;
    assert!(most[0].is_nan() && most[1..] == [f32::NEG_INFINITY, 8.0, -1.0], "{most:?}");
    assert_eq!(places.to_vec()?, [0, 5, 9, 0]);
    assert_eq!(numbers.to_vec()?, [f32::NEG_INFINITY, 83.0, 106.0]);
    Ok(())
}

#[test]
fn sums_have_at_least_32_bits() -> Result<()> {
    let device = Device::auto()?;
    let mut prefix = filled(&device, shape![600], POISON)?;
    let mut total = filled(&device, shape![1], f32::NAN)?;
    narrow_sums(
        &filled(&device, shape![600], 255)?,
        &filled(&device, shape![600], bf16::from_f32(1.0078125))?,
        &mut prefix,
        &mut total,
    )?;
    assert_eq!(prefix.to_vec()?, (1..=600).map(|count| 255 * count).collect::<Vec<_>>());
    assert_eq!(total.to_vec()?, [604.6875]);
    Ok(())
}

#[test]
fn padding_is_loaded_without_guards_and_reaches_no_result() -> Result<()> {
    const ROWS: usize = 3;
    const LENGTH: usize = 1004;
    croq! {
        __co__ void padded(s32 [3, 1004] x, s32 [3, 1004]& y, s32 [3, 1]& totals, s32 [1, 1004]& columns) {
            parallel by 1 : block {
                t = x.load();
                y.store(y.load() + t.cumsum(1));
                totals.store(t.sum(1));
                columns.store(t.sum(0));
            }
        }
    }
    // Another thread writes the last run of `y`, so only `x` may be read twice.
    let moved_back = |line: &&str| line.contains("load_run") && line.contains("min<");
    let lines: Vec<&str> = kernels(padded::cuda_source()).lines().filter(moved_back).collect();
    assert!(!lines.is_empty() && lines.iter().all(|line| line.contains("x + ")), "{lines:?}");
    // No result would show a read past the row, whose last run starts at 1000.
    assert!(lines.iter().all(|line| line.contains("min<index_t>(1000, ")), "{lines:?}");

    let device = gpu_or_checker_for(padded::runs_on)?;
    let (x, values) = integers(&device, shape![3, 1004], 1)?;
    let (mut y, before) = integers(&device, shape![3, 1004], 2)?;
    let mut totals = filled(&device, shape![3, 1], POISON)?;
    let mut columns = filled(&device, shape![1, 1004], POISON)?;
    padded(&x, &mut y, &mut totals, &mut columns)?;
    let prefix = |row: usize, column: usize| values[row * LENGTH..][..=column].iter().sum::<i32>();
    let column_sum = |column: usize| values[column..].iter().step_by(LENGTH).sum::<i32>();
    assert_eq!(y.to_vec()?, matrix(ROWS, LENGTH, |row, at| before[row * LENGTH + at] + prefix(row, at)));
    assert_eq!(totals.to_vec()?, matrix(ROWS, 1, |row, _| prefix(row, LENGTH - 1)));
    assert_eq!(columns.to_vec()?, matrix(1, LENGTH, |_, column| column_sum(column)));
    Ok(())
}

#[test]
fn padded_rows_past_the_end_hold_the_value_of_the_load() -> Result<()> {
    const LENGTH: usize = 1004;
    croq! {
        __co__ void padded(s32 [M, 1004] x, s32 [3, 1]& totals) {
            parallel by 1 : block totals.store(x.view(3, 1004).load(7).sum(1));
        }
    }
    assert!(kernels(padded::cuda_source()).contains("min<index_t>(1000, "));
    let device = gpu_or_checker_for(padded::runs_on)?;
    for rows in 0..=3 {
        let (x, mut values) = integers(&device, shape![rows, 1004], 1)?;
        let mut totals = filled(&device, shape![3, 1], POISON)?;
        padded(&x, &mut totals)?;
        values.resize(3 * LENGTH, 7);
        assert_eq!(
            totals.to_vec()?,
            matrix(3, 1, |row, _| values[row * LENGTH..][..LENGTH].iter().sum::<i32>())
        );
    }
    Ok(())
}

#[test]
fn four_bit_elements_unpack_low_bits_first() -> Result<()> {
    let device = Device::auto()?;
    let bytes: Vec<u8> = (0..=255).collect();
    let mut out = filled(&device, shape![4, 2, 256], f32::NAN)?;
    let mut repacked = filled(&device, shape![2, 128], 1)?;
    let mut words = filled(&device, shape![2, 16], 1)?;
    nibbles(&Tensor::from_slice(&device, shape![2, 128], &bytes)?, &mut out, &mut repacked, &mut words)?;
    let meanings: [fn(u8) -> f32; 4] = [
        f32::from,
        |code| f32::from((code << 4) as i8 >> 4),
        |code| {
            [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0][usize::from(code & 7)]
                * if code < 8 { 1.0 } else { -1.0 }
        },
        |code| 10.0 * f32::from(code),
    ];
    let codes = || bytes.iter().flat_map(|byte| [byte & 15, byte >> 4]);
    assert_eq!(out.to_vec()?, meanings.iter().flat_map(|meaning| codes().map(meaning)).collect::<Vec<_>>());
    assert_eq!(repacked.to_vec()?, bytes);
    assert_eq!(
        words.to_vec()?,
        bytes.chunks(8).map(|word| u64::from_le_bytes(word.try_into().unwrap())).collect::<Vec<_>>()
    );
    Ok(())
}

#[test]
fn a_gather_is_guarded_where_it_is_chosen() -> Result<()> {
    let device = Device::auto()?;
    let (table, host) = floats::<f32, _>(&device, shape![5, 24], 3)?;
    let ids = [4, 0, 5, 2, 2, 1, 3, 0, 4, 1];
    let on_device = Tensor::from_slice(&device, shape![ids.len()], &ids)?;
    let mut out = filled(&device, shape![ids.len(), 24], f32::NAN)?;
    embed(&table, &on_device, true, &mut out)?;
    assert_eq!(
        widened(&out)?,
        matrix(10, 24, |row, column| host.get(ids[row] as usize * 24 + column).copied().unwrap_or(-1.0))
    );
    let unskipped = embed(&table, &on_device, false, &mut out).and_then(|()| out.to_vec());
    assert_fails(unskipped, ErrorKind::Fault, &["index 5 is out of bounds for extent 5"]);
    Ok(())
}

#[test]
fn a_gather_of_rows_loads_runs_and_still_guards_each_element() -> Result<()> {
    assert!(kernels(parts_of_rows::cuda_source()).contains("croq::load_run<8>("));
    let device = Device::auto()?;
    let (table, host) = floats::<f16, _>(&device, shape![5, 40], 3)?;
    let ids = [4, 0, 3, 2, 2, 1, 3, 0];
    let on_device = Tensor::from_slice(&device, shape![8], &ids)?;
    let mut out = filled(&device, shape![8, 32], f16::NAN)?;
    for first in [8, 3] {
        parts_of_rows(&table, &on_device, first as i32, &mut out)?;
        assert_eq!(
            widened(&out)?,
            matrix(8, 32, |row, column| host[ids[row] as usize * 40 + first + column])
        );
    }
    let past_the_row = parts_of_rows(&table, &on_device, 9, &mut out).and_then(|()| out.to_vec());
    assert_fails(past_the_row, ErrorKind::Fault, &["index 40 is out of bounds for extent 40"]);
    Ok(())
}

#[test]
fn an_atomic_runs_once_for_each_element_and_a_scatter_reads_first() -> Result<()> {
    let device = Device::auto()?;
    let mut next = filled(&device, shape![1], 10)?;
    let mut drawn = filled(&device, shape![5], POISON)?;
    let (mut reversed, mut host) = integers(&device, shape![40], 4)?;
    tickets(&mut next, &mut drawn, &mut reversed)?;
    let mut drawn = drawn.to_vec()?;
    drawn.sort();
    host.reverse();
    assert_eq!((next.to_vec()?, drawn, reversed.to_vec()?), (vec![15], vec![10, 11, 12, 13, 14], host));
    Ok(())
}

#[test]
fn tiles_and_threads_mix_in_one_kernel() -> Result<()> {
    let device = Device::auto()?;
    let (x, host) = integers(&device, shape![100], 5)?;
    let mut y = filled(&device, shape![100], POISON)?;
    mixed(&x, &mut y)?;
    let most = host.iter().max().unwrap();
    assert_eq!(
        y.to_vec()?,
        (0..100).map(|i| 2 * (host[..100 - i].iter().sum::<i32>() + most)).collect::<Vec<_>>()
    );
    Ok(())
}

#[test]
fn no_result_depends_on_which_thread_holds_an_element() {
    let refused = |body: &str, parts: &[&str]| {
        let text = format!(
            "__co__ void f(f32 [8, 8] x, s32 [8] at, f32 [8, 8]& y) {{ parallel b by 2 : block {{ t = x.load(); {body} }} }}"
        );
        assert_refused(&text, parts);
    };
    refused("f32 own = 0; parallel i by 32 : thread own = i; y.store(t * own);", &["may differ between"]);
    refused(
        "s32 own = 0; parallel i by 32 : thread own = i; if (own > 3) y.store(t);",
        &["must run this together"],
    );
    refused("parallel w by 2 : group y.store(t);", &["a `group` cannot use it"]);
    refused("f32 sum = 0; apply {i, j} in t.span sum += t.at(i, j);", &["would assign to `sum`"]);
    refused("apply {i, j} in t.span y.at(i, j) = y.at(j, i);", &["while another writes it"]);
    refused("apply {i, j} in t.span y.at(i, 0) = t.at(i, j);", &["this one place"]);
    refused("y.at(at.load().span_as(8, 1), 0) = t;", &["some would overwrite others"]);
    refused("y.at(at.load(), 0) += 1;", &["would be lost"]);
    refused("foreach i in 2 t = t * 2; y.store(t);", &["`t`"]);
    refused("y.store(y.load() + 1);", &["update the same element"]);
    refused("y.store(t + b);", &["store different values"]);
}
