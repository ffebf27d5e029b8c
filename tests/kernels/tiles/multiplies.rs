//! Multiplies of a whole block: their operands, their pipelines and their targets.

use croq_core::{Options, Target};
use croqtile::__private::Argument;
use croqtile::Result;
use croqtile::prelude::*;

use crate::sources::{assert_refused, compile, remarks};
use crate::support::*;

/// A GEMM with these tiles, and these attributes before its launch and its loop.
fn gemm([rows, columns, depth]: [usize; 3], launch: &str, a_loop: &str) -> String {
    format!(
        "__co__ void gemm(bf16 [M, K] a, bf16 [N, K] b, bf16 [M, N]& c) {{
           {launch} parallel {{i, j}} by [cdiv(M, {rows}), cdiv(N, {columns})] : block {{
             sum = mma.fill.f32 0;
             {a_loop} foreach k in cdiv(K, {depth}) mma.row.row sum, a.chunkat(i, k), b.chunkat(j, k);
             mma.store sum, c.chunkat(i, j);
           }}
         }}"
    )
}

fn for_target(capability: u32) -> Options {
    Options { target: Target::of(capability).unwrap(), ..Options::default() }
}

fn kernel_text(text: &str, capability: u32) -> String {
    let mut compilation = croq_core::compile(
        croq_core::Source::new("test.co", text),
        &for_target(capability),
        &mut crate::sources::NoHeaders,
    );
    assert_eq!(compilation.errors, []);
    kernels(&compilation.functions.remove(0).cuda).to_string()
}

/// Runs a function of `a`, `b` and `c` that should give `a * bᵀ`.
fn check_gemm(text: &str, capability: u32, sizes: &[[usize; 3]]) -> Result<()> {
    let function = compile(text, &for_target(capability)).unwrap_or_else(|error| panic!("{error}"));
    let device = gpu_or_checker(function)?;
    for &[m, n, k] in sizes {
        let (a, host_a) = floats::<bf16, _>(&device, shape![m, k], 1)?;
        let (b, host_b) = floats::<bf16, _>(&device, shape![n, k], 2)?;
        let mut c = filled(&device, shape![m, n], bf16::NAN)?;
        function.call(&[Argument::tensor(&a), Argument::tensor(&b), Argument::tensor_mut(&mut c)])?;
        assert_close(&widened(&c)?, &product(&host_a, &host_b, [m, n, k]), 0.01);
    }
    Ok(())
}

#[test]
fn the_plain_gemm_has_a_producer_and_overlapped_wgmmas() -> Result<()> {
    let text = gemm([128, 256, 64], "", "");
    let cuda = kernel_text(&text, 90);
    for part in
        ["tma_load", "wgmma_m64n256k16", "wgmma_wait<1>", "setreg_dec", "init_mbarriers<4>", "store_run<8>"]
    {
        assert!(cuda.contains(part), "`{part}` is not in: {cuda}");
    }
    assert!(!cuda.contains("in_bounds") && remarks(&text).is_empty());
    check_gemm(&text, 90, &[[130, 264, 328], [5, 3, 8], [70, 37, 0]])
}

#[test]
fn without_wgmma_the_threads_copy_ahead_for_mma_sync() -> Result<()> {
    let text = gemm([128, 128, 32], "", "");
    let cuda = kernel_text(&text, 80);
    for part in ["cp_async_wait_group<2>", "load_matrices", "mma_m16n8k16", "move_fragment"] {
        assert!(cuda.contains(part), "`{part}` is not in: {cuda}");
    }
    check_gemm(&text, 80, &[[130, 136, 200], [5, 3, 7], [70, 37, 33]])
}

#[test]
fn names_divisions_and_inline_functions_do_not_keep_copies_from_running_ahead() -> Result<()> {
    let with = |body: &str| -> String {
        format!(
            "__co__ inline auto window(auto x, int top, int left) {{ return x.view(64, 32).from(top, left); }}
             __co__ void gemm(bf16 [M, K] a, bf16 [N, K] b, bf16 [M, N]& c) {{
               columns = __max(1, cdiv(N, 64));
               parallel tile by cdiv(M, 64) * columns : block {{
                 i = tile / columns;
                 j = tile % columns;
                 sum = mma.fill.f32 0;
                 foreach k in cdiv(K, 32) {{ {body} }}
                 mma.store sum, c.subspan(64, 64).at(i, j);
               }}
             }}"
        )
    };
    let multiply = "mma.row.row sum, window(a, i * 64, k * 32), window(b, j * 64, k * 32);";
    for body in [
        multiply,
        "left = k * 32; mma.row.row sum, a.view(64, 32).from(i * 64, left), b.view(64, 32).from(j * 64, left);",
        "mma.row.row sum, a.subspan(64, 32).at(tile / columns, k), b.subspan(64, 32).at(tile % columns, k);",
        "same = k; { mma.row.row sum, a.subspan(64, 32).at(i, same), b.subspan(64, 32).at(j, k); }",
    ] {
        assert!(kernel_text(&with(body), 80).contains("move_fragment"), "{body}");
        check_gemm(&with(body), 80, &[[70, 136, 200], [5, 3, 7], [70, 37, 0]])?;
    }
    // A branch does, and so do a scope of C++ and a divisor that is 0 past the last iteration.
    for body in [
        &format!("if (k != M) {multiply}"),
        &format!("__cpp__(\"int own = 0;\"); {{ __cpp__(\"int own = 1;\"); {multiply} }}"),
        "mma.row.row sum, window(a, i * 64, k * 32 + k / (cdiv(K, 32) - k) / 999 * 32), window(b, j * 64, k * 32);",
    ] {
        let text = with(body).replace("parallel tile", "[[threads(64)]] parallel tile");
        assert!(remarks(&text).contains("not copied ahead"), "{body}");
        check_gemm(&text, 80, &[[70, 136, 200]])?;
    }
    Ok(())
}

#[test]
fn copies_and_fragments_run_ahead_of_short_loops_that_start_again() -> Result<()> {
    for (steps, a_loop) in [(2, ""), (2, "[[stages(4)]]"), (3, "[[stages(2)]]")] {
        let text = format!(
            "__co__ void gemm(bf16 [M, K] a, bf16 [N, K] b, bf16 [M, N]& c) {{
               parallel i by cdiv(M, 32) : block foreach j in cdiv(N, 32) {{
                 sum = mma.fill.f32 0;
                 foreach part in cdiv(K, 48 * {steps}) {{
                   {a_loop} foreach k in {steps}
                     mma.row.row sum, a.subspan(32, 48).at(i, part # k), b.subspan(32, 48).at(j, part # k);
                 }}
                 mma.store sum, c.subspan(32, 32).at(i, j);
               }}
             }}"
        );
        assert!(kernel_text(&text, 80).contains("move_fragment"));
        check_gemm(&text, 80, &[[40, 70, 296]])?;
    }
    Ok(())
}

#[test]
fn a_loop_that_may_be_empty_reads_no_operand_ahead_that_the_program_fills() -> Result<()> {
    let text = "__co__ void gemm(bf16 [M, K] a, bf16 [N, K] b, bf16 [M, N]& c) {
        parallel by 1 : block {
          sum = mma.fill.f32 0;
          shared bf16 [64, 32] left;
          foreach turn in 2 {
            foreach k in turn * cdiv(K, 32) mma.row.row sum, left, b.subspan(32, 32).at(0, k);
            dma.copy a.subspan(64, 32).at(0, 0) => left;
          }
          mma.store sum, c.subspan(64, 32).at(0, 0);
        }
      }";
    check_gemm(text, 80, &[[50, 30, 24]])
}

#[test]
fn stages_may_be_asked_for_a_loop_of_one_iteration() -> Result<()> {
    let text = gemm([64, 64, 32], "", "[[stages(2)]]").replace('K', "32");
    check_gemm(&text, 90, &[[70, 72, 32]])
}

#[test]
fn a_role_multiplies_the_columns_that_its_condition_keeps_in_range() -> Result<()> {
    let text = "__co__ void gemm(bf16 [128, 16] a, bf16 [32, 16] b, bf16 [128, 32]& c) {
        parallel by 1 : block {
          shared bf16 [16, 128] left;
          left.store(a.load().transp());
          right = tma.copy b => shared;
          parallel g by 3 : group-4 inthreads.async (g > 0) {
            sum = mma.fill.f32 0;
            mma.col.row sum, left.subspan(16, 64).at(0, g - 1), right;
            mma.store sum, c.subspan(64, 32).at(g - 1, 0);
          }
        }
      }";
    check_gemm(text, 90, &[[128, 32, 16]])
}

#[test]
fn tiles_of_any_shape_are_padded() -> Result<()> {
    check_gemm(&gemm([100, 20, 24], "", ""), 90, &[[130, 45, 100]])?;
    check_gemm(&gemm([3, 72, 64], "", ""), 90, &[[7, 100, 200]])
}

#[test]
fn attributes_override_the_threads_and_the_stages() -> Result<()> {
    let text = gemm([64, 64, 32], "[[threads(256)]]", "[[stages(2)]]");
    let cuda = kernel_text(&text, 90);
    assert!(cuda.contains("wgmma_m64n32k16") && cuda.contains("init_mbarriers<2>"), "{cuda}");
    check_gemm(&text, 90, &[[70, 72, 168]])?;
    check_gemm(&gemm([48, 64, 32], "[[threads(96)]]", "[[stages(1)]]"), 90, &[[70, 72, 100]])
}

#[test]
fn a_producer_follows_loops_branches_and_indices_from_data() -> Result<()> {
    // It is persistent, takes K backwards, and leaves by a `break`.
    let text = "__co__ void gemm(bf16 [M, K] a, bf16 [N, K] b, bf16 [M, N]& c) {
        parallel block by 2 : block {
          mutable int tile = block;
          while (true) {
            if (tile >= cdiv(M, 64) * cdiv(N, 64)) break;
            i = tile / cdiv(N, 64);
            j = tile % cdiv(N, 64);
            frag f32 [64, 64] sum;
            foreach k in cdiv(K, 32) {
              left = a.subspan(64, 32).at(i, #k - 1 - k).load();
              mma.row.row sum, left, b.subspan(64, 32).at(j, #k - 1 - k);
            }
            c.subspan(64, 64).at(i, j).store(sum);
            tile += 2;
          }
        }
      }";
    assert!(kernel_text(text, 90).contains("tma_load"));
    check_gemm(text, 90, &[[130, 72, 168]])
}

#[test]
fn operands_can_be_shared_views_beside_explicit_levels() -> Result<()> {
    let text = "__co__ void gemm(bf16 [M, K] a, bf16 [N, K] b, bf16 [M, N]& c) {
        parallel {i, j} by [cdiv(M, 64), cdiv(N, 64)] : block {
          shared f32 [64, 64] result;
          sum = mma.fill 0;
          foreach k in cdiv(K, 32) {
            left = dma.copy a.chunkat(i, k) => shared;
            mma.row.row sum, left, b.chunkat(j, k);
          }
          result.store(sum);
          parallel t by 64 : thread foreach n in 64
            if (i * 64 + t < M && j * 64 + n < N) c.at(i * 64 + t, j * 64 + n) = result.at(t, n);
        }
      }";
    assert!(remarks(text).contains("instead of TMA"));
    check_gemm(text, 90, &[[70, 72, 168]])
}

#[test]
fn an_explicit_accumulator_takes_tile_operands_and_is_a_tile() -> Result<()> {
    for (level, rows) in [("group", 16), ("group-4", 64)] {
        let text = format!(
            "__co__ void gemm(bf16 [M, K] a, bf16 [N, K] b, bf16 [M, N]& c) {{
               parallel {{i, j}} by [cdiv(M, 2 * {rows}), cdiv(N, 32)] : block, w by 2 : {level} {{
                 sum = mma.fill 0;
                 foreach k in cdiv(K, 32)
                   mma.row.col sum, __to<bf16>(a.subspan({rows}, 32).at(i # w, k).load() * 2), b.subspan(32, 32).at(j, k).load().transp();
                 frag f32 [32] columns;
                 reduce_sum(columns, sum, 0);
                 sum = sum - (sum.sum(0) - columns.span_as(1, 32));
                 c.subspan({rows}, 32).at(i # w, j).store(sum / 2);
               }}
             }}"
        );
        check_gemm(&text, 90, &[[70, 40, 50]])?;
    }
    Ok(())
}

#[test]
fn attention_keeps_its_tiles_in_the_registers_of_the_multiplies() -> Result<()> {
    let text = "__co__ void attention(f16 [H, S, 32] q, f16 [H, S, 32] k, f16 [H, S, 32] v, f32 [H, S, 32]& out) {
        parallel {tile, head} by [cdiv(S, 64), H] : block {
          frag f32 [64, 1] most{-inf}, total;
          sums = mma.fill 0;
          foreach step in tile + 1 {
            scores = mma.fill 0;
            mma.row.row scores, q.subspan(1, 64, 32).at(head, tile, 0), k.subspan(1, 64, 32).at(head, step, 0);
            scores = tile * 64 + __iota(64).span_as(64, 1) >= step * 64 + __iota(64).span_as(1, 64) ? scores : -inf;
            next = __max(most, scores.max(1));
            weights = __exp(scores - next);
            total = total * __exp(most - next) + weights.sum(1);
            sums *= __exp(most - next);
            most = next;
            mma.row.col sums, __to<f16>(weights), v.subspan(1, 64, 32).at(head, step, 0);
          }
          out.subspan(1, 64, 32).at(head, tile, 0).store(sums / total);
        }
      }";
    let (heads, length) = (2, 150);
    for capability in [90, 80] {
        assert!(!kernel_text(text, capability).contains("_exchange"));
        let function = compile(text, &for_target(capability)).unwrap();
        let device = gpu_or_checker(function)?;
        let shape = shape![heads, length, 32];
        let [(q, host_q), (k, host_k), (v, host_v)] =
            [1, 2, 3].map(|seed| floats::<f16, _>(&device, shape, seed).unwrap());
        let mut out = filled(&device, shape, f32::NAN)?;
        function.call(&[
            Argument::tensor(&q),
            Argument::tensor(&k),
            Argument::tensor(&v),
            Argument::tensor_mut(&mut out),
        ])?;
        let mut expected = Vec::new();
        for row in 0..heads * length {
            let keys = row / length * length..=row;
            let weights: Vec<f64> = keys
                .clone()
                .map(|key| product(&host_q[row * 32..], &host_k[key * 32..], [1, 1, 32])[0].exp())
                .collect();
            let mixed = |column: usize| {
                keys.clone()
                    .zip(&weights)
                    .map(|(key, weight)| weight * host_v[key * 32 + column])
                    .sum::<f64>()
            };
            expected.extend((0..32).map(|column| mixed(column) / weights.iter().sum::<f64>()));
        }
        assert_close(&widened(&out)?, &expected, 0.003);
    }
    Ok(())
}

#[test]
fn what_cannot_be_multiplied_is_refused() {
    assert_refused(&gemm([256, 256, 64], "", ""), &["`f32 [256, 256]` takes 262144 bytes", "196608"]);
    assert_refused(&gemm([128, 256, 64], "", "[[stages(5)]]"), &["bytes of shared memory"]);
    assert_refused(&gemm([64, 64, 64], "[[threads(100)]]", ""), &["a multiple of 32 threads"]);
}
