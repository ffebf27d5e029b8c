//! Literals, indices and `int` arguments are exact to 64 bits, alone and beside data.

use croq_core::Options;
use croqtile::__private::Argument;
use croqtile::prelude::*;
use croqtile::{ErrorKind, Result};

use super::{assert_values, evaluate};
use crate::sources::{assert_refused, compile, compiled};
use crate::support::{POISON, assert_fails, filled, integers, kernels};

const AS_S64: (&str, i64) = ("s64", POISON as i64);

#[test]
fn rounded_division_rounds_as_its_name_says() -> Result<()> {
    let cases = [
        ("cdiv(a, 4)", -2),
        ("__aligndown(a + 1, 4)", -8),
        ("__alignup(a, 4)", -8),
        ("cdiv(-8, 4)", -2),
        ("cdiv(a, 3)", -2),
        ("cdiv(a, -3)", 3),
        ("cdiv(b, a)", -268_435_455),
        ("cdiv(b, 2)", 1 << 30),
        ("__alignup(b, 1000)", 2_147_484_000),
        ("cdiv(x.at(0), 4)", -1),
        ("__aligndown(x.at(0), 3)", -9),
        ("cdiv(x.at(1), 2)", 1 << 62),
        ("__aligndown(x.at(1), 10)", i64::MAX - 7),
        ("cdiv(9223372036854775807, 4)", 1 << 61),
        ("cdiv(b, 9223372036854775807)", 1),
    ];
    assert_values(("s64", &[-7, i64::MAX]), [-8, i32::MAX], AS_S64, &cases)?;
    let past_the_limit = evaluate(("s64", &[i64::MAX]), [0, 0], AS_S64, &["__alignup(x.at(0), 10)"]);
    assert_fails(past_the_limit, ErrorKind::Fault, &["overflows 64 bits"]);
    Ok(())
}

#[test]
fn a_launch_that_runs_divides_by_its_blocks_as_c_does() -> Result<()> {
    let function = compiled(
        "__co__ void spread(s32 [N]& y, int blocks) {
            waves = cdiv(N, blocks);
            parallel b by blocks : block foreach wave in waves
                if (wave * blocks + b < N) y.at(wave * blocks + b) = waves;
        }",
    );
    assert!(!kernels(function.cuda_source()).contains("floor_quotient"));
    for (length, blocks, waves) in [(11, 3, 4), (12, 3, 4), (1, 5, 1), (4, -2, POISON)] {
        let mut y = filled(&Device::auto()?, (length,), POISON)?;
        let outcome = function.call(&[Argument::tensor_mut(&mut y), Argument::scalar(blocks)]);
        assert!(outcome.is_ok() || blocks < 0);
        assert_eq!(y.to_vec()?, vec![waves; length]);
    }
    Ok(())
}

#[test]
fn the_benchmarks_keep_to_32_bit_indices() -> Result<()> {
    let gemm = include_str!("../../../examples/kernels/gemm.co");
    let product = [("M", 8192), ("N", 14_336), ("K", 14_336), ("blocks", 132)];
    let rows = [("M", 32_768), ("N", 8192)];
    let cases = [
        (gemm, &[("TILE_M", "128"), ("TILE_N", "112"), ("CLUSTER", "1")][..], &product[..]),
        (gemm, &[("TILE_M", "128"), ("TILE_N", "256"), ("CLUSTER", "2")], &product),
        (include_str!("../../../examples/matmul/hopper.co"), &[], &product),
        (include_str!("../../../examples/kernels/attention.co"), &[], &[("H", 128), ("S", 8192)]),
        (include_str!("../../../examples/kernels/add.co"), &[], &rows),
        (include_str!("../../../examples/kernels/transpose.co"), &[], &rows),
    ];
    for (text, defines, sizes) in cases {
        let defines = defines.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        let plan = compile(text, &Options { defines, ..Options::default() }).unwrap().plan()?;
        let size = |name: &str| sizes.iter().find(|(own, _)| *own == name).unwrap().1;
        let executable = plan.body.first_executable().unwrap();
        let values: Vec<i64> = executable.values.iter().map(|value| size(&value.name)).collect();
        let index_bound = executable.launches[0].index_bound.evaluate(&values).unwrap();
        assert!(index_bound <= i32::MAX.into(), "`{}` may reach {index_bound}", plan.signature.name);
    }
    Ok(())
}

#[test]
fn bit_operations_on_indices_have_64_bits() -> Result<()> {
    let product = 10_000_000_000_i64;
    let cases = [
        ("(a * a) / 65536", product / 65536),
        ("(a * a) >> 16", product >> 16),
        ("(a * a) | 1", product | 1),
        ("(a * a) ^ (t + 5)", product ^ 5),
        ("(a * a) & 0xFFFFFFFFFF", product),
        ("~(a * a)", !product),
        ("1 << b", 1 << 40),
        ("1 << 40", 1 << 40),
        ("(1 << 63) - 1", i64::MAX),
        ("-9223372036854775808", i64::MIN),
        ("(t + 3) << x.at(0)", 3 << 35),
        ("(0 - a * a) >> b", -1),
        ("(((t + 1) << b) != a) * a * a", product),
        ("(a < 9223372036854775807) + a", 100_001),
        ("__min((t + 1) << b, a * a)", product),
        ("__max(a * a, x.at(0))", product),
        ("x.at(0) > 0 ? a * a : 0", product),
        ("x.at(0) + a * a", product + 35),
    ];
    assert_values(("s32", &[35]), [100_000, 40], AS_S64, &cases)
}

#[test]
fn a_wide_literal_keeps_its_value_beside_data() -> Result<()> {
    let cases = [
        ("x.at(0) / 4294967296", 0),
        ("x.at(0) % 4294967296", 7),
        ("x.at(0) / 4294967297", 0),
        ("x.at(0) * 4294967296", 7 << 32),
        ("x.at(0) < 4294967296", 1),
        ("x.at(0) == 4294967303", 0),
        ("__min(x.at(0), 4294967296)", 7),
        ("x.at(0) / (a * a)", 0),
        ("x.at(1) / b", i32::MIN.into()),
    ];
    assert_values(("s32", &[7, i32::MIN]), [65_536, 1], AS_S64, &cases)?;
    assert_values(("u8", &[200_u8]), [0, 0], AS_S64, &[("x.at(0) / 256", 0), ("x.at(0) > -1", 1)])
}

#[test]
fn a_choice_before_a_launch_can_be_between_wide_numbers() -> Result<()> {
    let function = compiled(
        "__co__ void choose(s64 [2]& y, int a) {
            limit = a > 0 ? a : 9223372036854775807;
            parallel t by 2 y.at(t) = limit >> t;
        }",
    );
    for (a, limit) in [(9, 9), (0, i64::MAX)] {
        let mut y = filled(&Device::auto()?, (2,), AS_S64.1)?;
        function.call(&[Argument::tensor_mut(&mut y), Argument::scalar(a)])?;
        assert_eq!(y.to_vec()?, [limit, limit >> 1]);
    }
    Ok(())
}

#[test]
fn an_index_past_32_bits_fails_its_guard() {
    for index in ["(a * 65536) | b", "(a * 65536) ^ b", "(a << 16) + b", "__max(a * a + b, x.at(0))"] {
        let read = evaluate(("u8", &[1_u8; 8]), [65_536, 3], AS_S64, &[&format!("x.at({index})")]);
        let message = read.expect_err(index).to_string();
        assert!(message.contains("4294967299"), "{index}: {message}");
    }
}

#[test]
fn data_that_could_overflow_is_no_error_unless_it_does() -> Result<()> {
    let tile = compiled(
        "__co__ void tile(s32 [M, 4] x, s32 [2] z, s32 [4] y) {
            parallel b by 1 : block
                dma.copy x.subspan(z.at(0), 4).at(z.at(1), 0).view(1, 4).from(0, 0) => y;
        }",
    );
    let device = Device::auto()?;
    let (x, values) = integers(&device, (8, 4), 1)?;
    let z = Tensor::from_slice(&device, (2,), &[2, 3])?;
    let mut y = filled(&device, (4,), POISON)?;
    tile.call(&[Argument::tensor(&x), Argument::tensor(&z), Argument::tensor_mut(&mut y)])?;
    assert_eq!(y.to_vec()?, values[24..28]);

    let aligned = [("__alignup(a, x.at(0))", 2_147_483_650)];
    assert_values(("u32", &[10_u32]), [i32::MAX, 0], AS_S64, &aligned)?;

    assert_values(("s32", &[0]), [-5, 3], AS_S64, &[("((t + 1) << b) * __min(a, 0)", -40)])?;

    let cube = "cdiv(x.at(0), 1) * cdiv(x.at(0), 1) * cdiv(x.at(0), 1)";
    assert_values(("s32", &[100_000]), [0, 0], AS_S64, &[(cube, 1_000_000_000_000_000)])?;
    let too_large = evaluate(("s32", &[i32::MAX]), [0, 0], AS_S64, &[cube]);
    assert_fails(too_large, ErrorKind::Fault, &["overflows 64 bits"]);
    Ok(())
}

#[test]
fn operators_that_c_ranks_otherwise_need_parentheses() -> Result<()> {
    for text in ["a + b & 3", "a & 3 + b", "a * b | 1", "a << 1 ^ b", "a | b & 3", "a & 3 == b"] {
        let source =
            format!("__co__ void k(s32 [1]& y, int a, int b) {{ parallel t by 1 y.at(0) = {text}; }}");
        assert_refused(&source, &["add parentheses"]);
    }
    let cases = [("(a + b) & 3", 3), ("a + (b & 3)", 7), ("a & b | 8", 12), ("-a & 3", 3)];
    assert_values(("s32", &[0]), [5, 6], AS_S64, &cases)
}

#[test]
fn a_sum_that_looks_like_a_rotation_keeps_its_sign() -> Result<()> {
    let value: i64 = -123_456_789_012;
    let cases = [
        ("(x.at(0) << 5) + (x.at(0) >> 59)", (value << 5) - 1),
        ("(x.at(0) << 32) + (x.at(0) >> 32)", (value << 32) + value.div_euclid(1 << 32)),
        ("(a << 32) + (a >> 32)", (-7 << 32) - 1),
        ("a * 2 + (a >> 126)", -15),
    ];
    assert_values(("s64", &[value]), [-7, 0], ("s64", 1), &cases)
}

#[test]
fn a_chain_of_minima_or_maxima_keeps_the_negation_of_an_operand() -> Result<()> {
    croq! {
        __co__ void chains(s32 [3, 32] x, s32 [2, 32]& y, int limit) {
            parallel t by 32 {
                y.at(0, t) = __min(__min(-x.at(0, t), x.at(1, t)), x.at(2, t));
                y.at(1, t) = __max(__max(x.at(0, t), -limit), x.at(2, t));
            }
        }
        // Written so, the chain needs the other remedy.
        __co__ void conditions(s32 [3, 32] x, s32 [2, 32]& y, int limit) {
            parallel t by 32 {
                s32 a = x.at(0, t), b = x.at(1, t), c = x.at(2, t);
                s32 low = -a < b ? -a : b, high = a > -limit ? a : -limit;
                y.at(0, t) = low < c ? low : c;
                y.at(1, t) = high > c ? high : c;
            }
        }
    }
    let device = Device::auto()?;
    let (x, xs) = crate::support::integers(&device, shape![3, 32], 1)?;
    let mut y = Tensor::full(&device, shape![2, 32], i32::MAX)?;
    chains(&x, &mut y, 300)?;
    let least = (0..32).map(|t| (-xs[t]).min(xs[32 + t]).min(xs[64 + t]));
    let greatest = (0..32).map(|t| xs[t].max(-300).max(xs[64 + t]));
    let expected: Vec<i32> = least.chain(greatest).collect();
    assert_eq!(y.to_vec()?, expected);
    y.fill(i32::MAX)?;
    let outcome = conditions(&x, &mut y, 300);
    // For another architecture than the card's, the driver finishes the PTX, and optimises it.
    if device.arch().is_some() && std::env::var_os("CROQ_ARCH").is_some() && outcome.is_err() {
        assert_fails(outcome, ErrorKind::Unsupported, &["`__min` and `__max`"]);
        return Ok(());
    }
    outcome?;
    assert_eq!(y.to_vec()?, expected);
    Ok(())
}
