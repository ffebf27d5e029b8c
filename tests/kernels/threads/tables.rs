//! Constant tables.

use croqtile::prelude::*;
use croqtile::{ErrorKind, Result};

use crate::support::{POISON, assert_fails, filled, kernels};

croq! {
    const f32 [4] levels = {-1, -0.69, 1.0 / 3, 2.5e10,};
    const s32 [3] hidden = {1, 2, 3};

    __co__ void look_up(u8 [N] codes, f32 [N, 3]& y) {
        const s64 [2, 2] wide = {{-9223372036854775807 - 1, 7}, {1 << 40, -3}};
        parallel b by cdiv(N, 32) : block, t by 32 : thread if (b # t < N) {
            const bf16 [2, 2] flat = {0.5, -inf, 3, 1e3};
            code = codes.at(b # t);
            y.at(b # t, 0) = levels.at(code);
            y.at(b # t, 1) = wide.at(code / 2, code % 2);
            y.at(b # t, 2) = flat.at(code / 2, code % 2);
        }
    }

    __co__ auto copy_out(s32 [4] hidden, s32 [8]& y) {
        levels = 5;
        const s32 [8] odd = {1, 3, 5, 7, 9, 11, 13, 15};
        parallel t by 8 {
            staged = dma.copy odd => shared;
            own = dma.copy odd.subspan(4).at(1) => local;
            y.at(t) = staged.at(7 - t) * levels + own.at(2) + hidden.at(3);
        }
        return odd;
    }
}

#[test]
fn each_lane_reads_its_own_element_of_a_table() -> Result<()> {
    let device = Device::auto()?;
    let codes: Tensor<u8, _> = Tensor::random(&device, shape![77], 0..4, 1)?;
    let mut y = filled(&device, shape![77, 3], f32::NAN)?;
    look_up(&codes, &mut y)?;
    let rows: [[f32; 3]; 4] = [
        [-1.0, i64::MIN as f32, 0.5],
        [-0.69, 7.0, f32::NEG_INFINITY],
        [1.0 / 3.0, 2_f32.powi(40), 3.0],
        [2.5e10, -3.0, 1000.0],
    ];
    let expected: Vec<f32> = codes.to_vec()?.into_iter().flat_map(|code| rows[usize::from(code)]).collect();
    assert_eq!(y.to_vec()?, expected);
    assert!(kernels(look_up::cuda_source()).contains("static const f32 levels[4]"));
    Ok(())
}

#[test]
fn an_index_past_a_table_is_a_fault() -> Result<()> {
    let device = Device::auto()?;
    let codes = Tensor::from_slice(&device, shape![2], &[1_u8, 4])?;
    let mut y = filled(&device, shape![2, 3], f32::NAN)?;
    let result = look_up(&codes, &mut y).and_then(|()| y.to_vec());
    assert_fails(result, ErrorKind::Fault, &["index 4 is out of bounds for extent 4", "levels"]);
    Ok(())
}

#[test]
fn a_table_is_copied_returned_and_hidden_like_a_tensor() -> Result<()> {
    let device = Device::auto()?;
    let mut y = filled(&device, shape![8], POISON)?;
    let returned = copy_out(&filled(&device, shape![4], 100)?, &mut y)?;
    assert_eq!(returned.to_vec()?, [1, 3, 5, 7, 9, 11, 13, 15]);
    assert_eq!(y.to_vec()?, [15, 13, 11, 9, 7, 5, 3, 1].map(|odd| odd * 5 + 113));
    Ok(())
}

/// Ties, subnormals, the largest numbers and those past them.
#[test]
fn the_elements_of_a_narrow_table_round_as_a_conversion_does() -> Result<()> {
    croq! {
        r#"
        #define VALUES {0.0, -0.0, 0.1, -1.0625, 1.1875, 1.00048828125, 1.00146484375, 1.00390625, 1.999, 2.9802322387695312e-8, 3e-8, 0.0009765625, 0.0029296875, 1e-40, 448, 464, 470, 57344, 61440, 65519, -65520, 3.4e38, 1e300, inf}
        #define COLUMN(T, n) { const T [24] table = VALUES; y.at(t, n) = table.at(t); z.at(t, n) = __to<T>(exact.at(t)); }
        __co__ void rounded(f32 [24, 4]& y, f32 [24, 4]& z) {
            const f64 [24] exact = VALUES;
            parallel t by 24 { COLUMN(f16, 0) COLUMN(bf16, 1) COLUMN(f8_e4m3, 2) COLUMN(f8_e5m2, 3) }
        }
        "#
    }
    let device = Device::auto()?;
    let mut folded = filled(&device, shape![24, 4], 7.0_f32)?;
    let mut converted = filled(&device, shape![24, 4], 9.0_f32)?;
    rounded(&mut folded, &mut converted)?;
    let bits = |values: Vec<f32>| -> Vec<u32> { values.into_iter().map(f32::to_bits).collect() };
    assert_eq!(bits(folded.to_vec()?), bits(converted.to_vec()?));
    Ok(())
}
