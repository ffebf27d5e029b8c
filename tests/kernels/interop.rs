//! Device functions, `call`, `__cpp__`, and kernels that are generic over their element type.

use croqtile::prelude::*;
use croqtile::{Element, ErrorKind, Result};

use crate::support::{
    POISON, assert_close, assert_fails, device_for, filled, floats, integers, matrix, widened,
};

mod first {
    croqtile::croq! {
        #include "tests/kernels/files/warp.cuh"
        pub __co__ void row_sums(s32 [R, 32] x, s32 [R, 32] out) {
            parallel r by R, t by 32 out.at(r, t) = call warp_sum(x.at(r, t));
        }
    }
}

mod second {
    croqtile::croq! {
        #include "files/warp.cuh"
        pub __co__ void add_lanes(s32 [R, 32] out) {
            parallel r by R, t by 32 out.at(r, t) += 2 * call lane_id();
        }
    }
}

#[test]
fn one_header_serves_kernels_in_several_modules() -> Result<()> {
    let device = Device::auto()?;
    let ((x, xs), mut out) = (integers(&device, shape![3, 32], 1)?, filled(&device, shape![3, 32], POISON)?);
    // SAFETY: the helpers touch no memory.
    unsafe { first::row_sums(&x, &mut out).and_then(|()| second::add_lanes(&mut out))? };
    assert_eq!(out.to_vec()?, matrix(3, 32, |r, t| xs[r * 32..][..32].iter().sum::<i32>() + 2 * t as i32));
    Ok(())
}

#[test]
fn calls_take_pointers_references_and_template_arguments() -> Result<()> {
    croq! {
        #define SCALE 3
        struct Pair { int low, high; };
        namespace helpers {
            enum Order { FORWARD, BACKWARD };
            template <class T, int N, Order ORDER>
            __host__ __device__ void scaled(const T* from, T* to) {
                for (uint32_t i = 0; i < N; ++i) to[ORDER == FORWARD ? i : N - 1 - i] = SCALE * from[i];
            }
        }
        __device__ void split(int value, int& low, s32* high) {
            Pair pair{value & 255, value >> 8}, *p = &pair;
            low = p->low;
            *high = p->high;
        }
        __co__ void through_cpp(s32 [8, 4] x, s32 [8, 4] y, s32 [8, 2] parts) {
            parallel t by 8 {
                shared s32 [8, 4] staged;
                call helpers::scaled<s32, #t / 2, helpers::BACKWARD>(x.chunkat(t, _), staged.chunkat(t, _));
                foreach k in 4 y.at(t, k) = staged.at(7 - t, k);
                mutable int low;
                call split(x.at(t, 0), low, &parts.at(t, 1));
                parts.at(t, 0) = low;
            }
        }
    }
    let device = Device::auto()?;
    let (x, xs) = integers(&device, shape![8, 4], 2)?;
    let (mut y, mut parts) = (filled(&device, shape![8, 4], POISON)?, filled(&device, shape![8, 2], POISON)?);
    // SAFETY: each helper stays inside the view that it is given.
    unsafe { through_cpp(&x, &mut y, &mut parts)? };
    assert_eq!(y.to_vec()?, xs.iter().rev().map(|x| 3 * x).collect::<Vec<i32>>());
    assert_eq!(parts.to_vec()?, matrix(8, 2, |t, part| [xs[4 * t] & 255, xs[4 * t] >> 8][part]));
    Ok(())
}

#[test]
fn inline_cpp_sees_the_kernels_variables_and_shuffles_as_cuda_does() -> Result<()> {
    croq!(
        r##"
        __device__ int reversed(int bits) {
        #ifdef __CUDA_ARCH__
            asm("brev.b32 %0, %0;" : "+r"(bits));
            return bits;
        #else
            int result = 0;
            for (int i = 0; i < 32; ++i) result |= (bits >> i & 1) << (31 - i);
            return result;
        #endif
        }
        __co__ void inlined(s32 [N] x, s32 [32, 7]& out) {
            parallel t by 32 {
                next = t + 1;
                width = 8;
                row = out.chunkat(t, _);
                mutable int total = 1;
                __cpp__("const int lane = x[t] * next; total += N;");
                __cpp__(R"(asm volatile("fence.acq_rel.cta;" ::: "memory"); row[0] = lane + total;)");
                __cpp__(r#"
                    row[1] = __shfl_up_sync(~0u, int(t), 3, width);
                    row[2] = __shfl_down_sync(~0u, int(t), 3, width);
                    row[3] = __shfl_xor_sync(~0u, int(t), 9, width);
                    row[4] = __shfl_sync(~0u, int(t), 10, width);
                    row[5] = __popc(__ballot_sync(~0u, t % 3 == 0)) + blockDim.x;
                "#);
                out.at(t, 6) = call reversed(t);
            }
        }
        "##
    );
    let device = Device::auto()?;
    let ((x, xs), mut out) = (integers(&device, shape![32], 3)?, filled(&device, shape![32, 7], POISON)?);
    // SAFETY: `x` has an element for each thread.
    unsafe { inlined(&x, &mut out)? };
    let row = |t: i32| -> [i32; 7] {
        let (up, down) = (if t % 8 >= 3 { t - 3 } else { t }, if t % 8 < 5 { t + 3 } else { t });
        [
            xs[t as usize] * (t + 1) + 33,
            up,
            down,
            if t & 8 == 0 { t } else { t ^ 9 },
            t / 8 * 8 + 2,
            43,
            t.reverse_bits(),
        ]
    };
    assert_eq!(out.to_vec()?, (0..32).flat_map(row).collect::<Vec<i32>>());
    Ok(())
}

#[test]
fn the_cpu_names_the_line_of_ptx_that_it_cannot_run() -> Result<()> {
    const LINE: u32 = line!() + 3;
    croq! {
        __co__ void only_ptx(s32 [1]& x) {
            parallel by 1 __cpp__(r#"asm("mov.u32 %0, 7;" : "=r"(x[0]));"#);
        }
    }
    let mut x = filled(&Device::cpu(), shape![1], 0)?;
    // SAFETY: it writes the one element.
    unsafe { only_ptx(&mut x)? };
    assert_fails(
        x.to_vec(),
        ErrorKind::Fault,
        &[&format!("interop.rs:{LINE}: inline PTX"), "#ifdef __CUDA_ARCH__"],
    );
    Ok(())
}

#[test]
fn asm_takes_elements_scalars_and_indices_and_the_cpu_names_its_line() -> Result<()> {
    const LINE: u32 = line!() + 7;
    croq! {
        __co__ void assembled(s32 [N] x, s32 [N, 3] out, int bias) {
            parallel b by cdiv(N, 32) : block, t by 32 : thread if (b # t < N) {
                i = b # t;
                mutable s32 sum = i;
                asm volatile("fence.acq_rel.cta;" ::: "memory");
                asm("brev.b32 %0, %1;" : "=r"(out.at(i, 0)) : "r"(x.at(i)));
                __asm__ volatile("mad.lo.s32 %[sum], %[a], %[b], %[sum];"
                    : [sum] "+r"(sum) : [a] "r"(t), [b] "r"(bias));
                out.at(i, 1) = sum;
                out.at(i, 2) = x.at(i);
                asm("{\n\tadd.s32 %0, %0, %1;\n}" : "+r"(out.at(i, 2)) : "n"(2 + 3) : "memory");
            }
        }
    }
    let device = Device::auto()?;
    let ((x, xs), mut out) = (integers(&device, shape![77], 9)?, filled(&device, shape![77, 3], POISON)?);
    // SAFETY: the instructions touch only their operands, which are in bounds.
    unsafe { assembled(&x, &mut out, -7)? };
    if device.cuda_stream().is_none() {
        assert_fails(out.to_vec(), ErrorKind::Fault, &[&format!("interop.rs:{LINE}: inline PTX")]);
    } else {
        let row =
            |i: usize| -> [i32; 3] { [xs[i].reverse_bits(), i as i32 - 7 * (i % 32) as i32, xs[i] + 5] };
        assert_eq!(out.to_vec()?, (0..77).flat_map(row).collect::<Vec<i32>>());
    }
    Ok(())
}

#[test]
fn roles_can_trade_registers_in_a_safe_kernel() -> Result<()> {
    croq! {
        __co__ void trading(s32 [384] x) {
            parallel g by 3 : group-4, t by 128 : thread {
                if (g == 0) { setreg.dec 40; x.at(t) = -1; }
                else { call croq::cuda::setreg_inc(232); x.at(g # t) = g; }
            }
        }
    }
    let mut x = filled(&device_for(trading::runs_on)?, shape![384], POISON)?;
    trading(&mut x)?;
    assert_eq!(x.to_vec()?, matrix(3, 128, |g, _| [-1, 1, 2][g]));
    Ok(())
}

croq! {
    /// Generic over three float types.
    #[instantiate(T = [f16, bf16, f32])]
    pub(crate) __co__ T [N] axpy(T [N] x, f32 [N] y, T factor) {
        T [N] out;
        parallel i by N : block {
            T product = x.at(i) * factor;
            out.at(i) = product + y.at(i);
        }
        return out;
    }
}

#[test]
fn one_wrapper_serves_each_instantiated_type() -> Result<()> {
    fn check<T: axpy::Instantiated + Element + Into<f64>>(two: T, tolerance: f64) -> Result<()> {
        let device = Device::auto()?;
        let ((x, xs), (y, ys)) = (floats::<T, _>(&device, shape![19], 4)?, floats(&device, shape![19], 5)?);
        let out: Tensor<T, (Const<19>,)> = axpy(&x, &y, two)?;
        assert_close(
            &widened(&out)?,
            &xs.iter().zip(ys).map(|(x, y)| 2.0 * x + y).collect::<Vec<f64>>(),
            tolerance,
        );
        Ok(())
    }
    assert!(axpy::cuda_source::<bf16>().contains("const bf16* __restrict__ x"));
    check(f16::from_f32(2.0), 1e-3).and(check(bf16::from_f32(2.0), 8e-3)).and(check(2.0_f32, 1e-6))
}

croq!(
    r##"
#include <cuda_fp16.h>
#include <cstdint>
#pragma croq intrinsic namespace pairs

namespace pairs {
__device__ void scale(__half2* to, const __half2* from, float factor, const void* nothing) {
  const float2 both = __half22float2(__hadd2(*from, __floats2half2_rn(1, 2)));
  if (!nothing) *to = make_half2(__float2half(both.x * factor), both.y * factor);
}
}
__cok__ {
  void total(float* registers, float4 weights) { registers[0] = registers[0] * weights.x + registers[1] * weights.y; }
  __device__ int own_twice(int n) { return 2 * n; }
}

__co__ void in_pairs(f16 [N, 2] x, f16 [N, 2] y) {
  parallel i by N : block
    pairs::scale(__to<"__half2*">(&y.at(i, 0)), __to<"const __half2*">(x.chunkat(i, _)), 4.0f, nullptr);
}

__co__ void by_generated_names(global s32 [2, 32] y, f32 [16, 8] z) {
  #pragma croq intrinsic prefix own_
  parallel by 1 : block, w by 1 : group, lane by 32 : thread {
    shared s32 [32] s;
    foreach {k} in [2] {
      s.at(lane) = own_twice(lane + k);
      __cpp__("if (__choreo_vtid_x % 2) {\n");
      __cpp__("  int lane = 31 - __choreo_vtid_x;\n");
      __cpp__("  y[__iv_k__elem__0 * 32 + __choreo_vtid_x] = s[lane];\n");
      __cpp__("} else y[k * 32 + lane] = -lane;\n");
    }
    frag f32 [16, 8] tile{3};
    __cpp__("warpgroup_commit_batch(); warpgroup_wait<0>(); tile[1] = lane; total(tile, make_float4(10, 1, 0, 0));");
    mma.store tile, z;
  }
}
"##
);

#[test]
fn cudas_half_types_are_croqtiles_own() -> Result<()> {
    let device = Device::auto()?;
    let (x, values) = crate::support::floats::<f16, _>(&device, shape![19, 2], 1)?;
    let mut y = filled(&device, shape![19, 2], f16::NAN)?;
    // SAFETY: each call reads and writes one aligned pair.
    unsafe { in_pairs(&x, &mut y)? };
    let expected = values
        .iter()
        .zip([1.0, 2.0].iter().cycle())
        .map(|(value, added)| f16::from_f64(value + added) * f16::from_f32(4.0));
    assert_eq!(y.to_vec()?, expected.collect::<Vec<f16>>());
    Ok(())
}

#[test]
fn cpp_has_the_references_names_and_spans_statements() -> Result<()> {
    let device = crate::support::device_for(by_generated_names::runs_on)?;
    let (mut y, mut z) = (filled(&device, shape![2, 32], POISON)?, filled(&device, shape![16, 8], f32::NAN)?);
    // SAFETY: every index is below 64 in `y`, 32 in `s` and 4 in the tile.
    unsafe { by_generated_names(&mut y, &mut z)? };
    let expected = |k: usize, lane: usize| -> i32 {
        if lane % 2 == 1 { 2 * (31 - lane + k) as i32 } else { -(lane as i32) }
    };
    assert_eq!(y.to_vec()?, crate::support::matrix(2, 32, expected));
    let expected = |row: usize, column: usize| -> f32 {
        if row < 8 { (row * 4 + column / 2 + 30 * (1 - column % 2)) as f32 } else { 3.0 }
    };
    assert_eq!(z.to_vec()?, crate::support::matrix(16, 8, expected));
    Ok(())
}

#[test]
fn an_error_in_cpp_names_the_users_own_line() -> Result<()> {
    const LINE: u32 = line!();
    croq! {
        __device__ int twice(int n) {
            return 2 * m;
        }
        __co__ void in_function(s32 [1] y) { parallel by 1 y.at(0) = call twice(1); }
    }
    croq! {
        __device__ int once(int n) { return n; }
        __co__ void in_call(s32 [1] y) { parallel by 1 y.at(0) = call once(1, 2); }
        __co__ void in_text(s32 [1] y) { parallel by 1 __cpp__("y[0] = nothing;"); }
    }
    let mut y = filled(&Device::auto()?, shape![1], POISON)?;
    // SAFETY: none of them compiles.
    let outcomes = unsafe { [(in_function(&mut y), 3), (in_call(&mut y), 9), (in_text(&mut y), 10)] };
    for (outcome, below) in outcomes {
        assert_fails(outcome, ErrorKind::Compile, &[&format!("rejects {}:{}:", file!(), LINE + below)]);
    }
    Ok(())
}

#[test]
fn whole_cpp_statements_get_their_barriers_and_keep_their_own_names() -> Result<()> {
    croq! {
        __co__ void mirrored(s32 [4] x, s32 [4]& y) {
            parallel t by 4 {
                shared s32 [4] s;
                __cpp__("int sum = 0; for (int t = 0; t < 3; t++) { int a[1], x[1]; x[0] = t; sum += x[0]; }");
                __cpp__("s[t] = x[t] + sum;");
                __cpp__("if (t < 4) y[t] = s[3 - t];");
                __cpp__("else y[t] = 0;");
            }
        }
    }
    let device = Device::auto()?;
    let ((x, xs), mut y) = (integers(&device, shape![4], 1)?, filled(&device, shape![4], POISON)?);
    // SAFETY: its indices are below 4.
    unsafe { mirrored(&x, &mut y)? };
    assert_eq!(y.to_vec()?, [3, 2, 1, 0].map(|at| xs[at] + 3));
    Ok(())
}
