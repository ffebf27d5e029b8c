//! The three ways in, and the preprocessor.

use croqtile::Result;
use croqtile::prelude::*;

use crate::support::{assert_close, floats, integers, widened};

mod design {
    croqtile::croq! {
        /// Doc comments and `pub` carry over to the wrapper.
        pub __co__ f32 [M, 8] scale(f32 [M, 8] x, float by_how_much) {
            f32 [x.span] y;
            parallel row by M : block, col by 8 : thread
                y.at(row, col) = x.at(row, col) * by_how_much;
            return y;
        }
    }
}

#[test]
fn tokens_give_a_wrapper_that_keeps_static_extents() -> Result<()> {
    let (x, values) = floats::<f32, _>(&Device::auto()?, shape![4, 8], 7)?;
    let y: Tensor<f32, (Const<4>, Const<8>)> = design::scale(&x, 2.0)?;
    assert_close(&widened(&y)?, &values.iter().map(|x| x * 2.0).collect::<Vec<f64>>(), 0.0);
    assert!(design::scale::cuda_source().contains("y[row * 8 + col] = x[row * 8 + col] * by_how_much;"));
    Ok(())
}

#[test]
fn tokens_that_rust_splits_or_joins_mean_what_was_written() -> Result<()> {
    croq! {
        #define WIDTH 4 // a comment ends here
        #define TWICE(x) (2 * (x))
        #define PAIR (1 + 1)
        #if WIDTH > 2 && defined(PAIR)
        #define BIAS 1.f
        #elif 1 / 0
        #error "not reached"
        #else
        #define BIAS 0.f
        #endif
        __co__ auto numbered(s32 [12] x) {
            f32 [12] y;
            parallel r by 3
                foreach m in WIDTH
                    y.at(r#m) = x.at(r #m) * PAIR + TWICE(#m) + BIAS + 5e-1f;
            return y;
        }
    }
    let (x, values) = integers(&Device::auto()?, shape![12], 1)?;
    assert_eq!(
        numbered(&x)?.to_vec()?,
        values.iter().map(|&x| (2 * x + 9) as f32 + 0.5).collect::<Vec<f32>>()
    );
    Ok(())
}

#[test]
fn macro_rules_can_fill_in_directives_and_statements() -> Result<()> {
    macro_rules! kernel {
        ($visibility:vis $name:ident, $ty:ident, $size:tt, $factor:expr, $($body:tt)*) => {
            croq! {
                #define SIZE $size
                #define FACTOR $factor * 2
                $visibility __co__ auto $name($ty [SIZE] x) {
                    $ty [SIZE] y;
                    parallel i by SIZE {
                        #if $size > 1
                        $($body)*
                        #endif
                    }
                    return y;
                }
            }
        };
    }
    kernel!(pub(crate) scaled, s32,
        5, 1 + 2,
        y.at(i) =
            x.at(i) * FACTOR;
    );
    macro_rules! forward {
        ([$($term:literal)*] $($all:tt)*) => {
            croq! {
                #define SUM (0 $(+ $term)*)
                #define ONE 1
                $($all)*
            }
        };
    }
    forward! {
        [1 3]
        #define STEP (SUM - ONE)
        __co__ void bump(s32 [5] x) { parallel i by 5 x.at(i) += STEP; }
    }
    let (x, values) = integers(&Device::auto()?, shape![5], 2)?;
    let mut y = scaled(&x)?;
    bump(&mut y)?;
    assert_eq!(y.to_vec()?, values.iter().map(|x| x * 6 + 3).collect::<Vec<i32>>());
    Ok(())
}

#[test]
fn a_string_takes_what_rust_cannot_lex() -> Result<()> {
    croq!(
        r#"
        #define JOIN(a, b) a##b
        #define THOUSAND \
            1'000
        __co__ s32 [6] reversed(s32 [6] x) {
            s32 [6] y;
            parallel p by 2, q by 3
        #if 0
            { {
        #else
            {
        #endif
                y.at(5 - p#q) = x.JOIN(a, t)(p#q) + THOUSAND;
            }
            return y;
        }
        "#
    );
    let (x, values) = integers(&Device::auto()?, shape![6], 3)?;
    assert_eq!(reversed(&x)?.to_vec()?, values.iter().rev().map(|x| x + 1000).collect::<Vec<i32>>());
    Ok(())
}

#[test]
fn a_file_has_headers_and_defaults_and_loses_its_host_code() -> Result<()> {
    mod plain {
        croqtile::include_croq!("tests/kernels/files/offset.co");
    }
    mod overridden {
        croqtile::include_croq!("tests/kernels/files/offset.co", OFFSET = -3,);
    }
    let length = 77;
    let (x, values) = integers(&Device::auto()?, shape![length], 4)?;
    assert_eq!(plain::offset(&x)?.to_vec()?, values.iter().map(|x| x + 1000).collect::<Vec<i32>>());
    assert_eq!(overridden::offset(&x)?.to_vec()?, values.iter().map(|x| x - 3000).collect::<Vec<i32>>());
    Ok(())
}

#[test]
fn names_that_rust_or_cuda_reserve_are_usable() -> Result<()> {
    const N: i32 = 2;
    croq! {
        __co__ auto move(s32 [4] self, s32 [4] type, int N) {
            s32 [4] new;
            parallel threadIdx by 4 {
                thread = threadIdx + N;
                index_t = self.at(threadIdx);
                { thread = thread * 2; new.at(threadIdx) = index_t - type.at(threadIdx) + thread; }
            }
            return new;
        }
    }
    let device = Device::auto()?;
    let ((a, a_values), (b, b_values)) = (integers(&device, shape![4], 5)?, integers(&device, shape![4], 6)?);
    assert_eq!(
        r#move(&a, &b, N)?.to_vec()?,
        (0..4).map(|i| a_values[i] - b_values[i] + 2 * (i as i32 + N)).collect::<Vec<i32>>()
    );
    Ok(())
}
