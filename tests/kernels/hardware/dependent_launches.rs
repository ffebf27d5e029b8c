//! Launches that start before the one ahead of them has ended.

use croqtile::__private::Argument;
use croqtile::Result;
use croqtile::prelude::*;

use crate::sources::compiled;
use crate::support::{POISON, filled, integers, kernels};

croq! {
    /// It lets the next launch start long before it writes anything.
    __co__ void slowly_mix(u32 [N] x, u32 [N] y, int rounds) {
        [[dependent_launch]] [[launch_dependents]]
        parallel b by cdiv(N, 64) : block, t by 64 : thread if (b # t < N) {
            u32 v = x.at(N - 1 - b # t);
            foreach round in rounds v = v * 31 + (v >> 7);
            y.at(b # t) = v;
        }
    }

    __co__ void reverse_rows(s32 [M, 64] x, s32 [M, 64] y) {
        [[dependent_launch]] [[launch_dependents]]
        parallel row by M : block {
            tile = tma.copy x.subspan(1, 64).at(M - 1 - row, 0) => shared;
            parallel t by 64 : thread y.at(row, t) = tile.at(0, t) + 1;
        }
    }
}

#[test]
fn each_launch_of_a_chain_sees_what_the_last_wrote() -> Result<()> {
    let device = Device::auto()?;
    let rounds = if device.arch().is_some() { 20_000 } else { 3 };
    let mut expected: Vec<u32> = (1..=301).collect();
    let mut x = Tensor::from_slice(&device, shape![301], &expected)?;
    let mut y = filled(&device, shape![301], 0)?;
    let mut there_and_back = || slowly_mix(&x, &mut y, rounds).and_then(|()| slowly_mix(&y, &mut x, rounds));
    there_and_back()?;
    there_and_back()?;
    let graph = device.capture(|| there_and_back().and_then(|()| there_and_back()))?;
    graph.launch()?;
    graph.launch()?;
    for value in &mut expected {
        *value = (0..12 * rounds).fold(*value, |v, _| v.wrapping_mul(31).wrapping_add(v >> 7));
    }
    assert_eq!(x.to_vec()?, expected);
    // Loads through such a pointer may move above the wait.
    assert!(!kernels(slowly_mix::cuda_source()).contains("__restrict__"));
    Ok(())
}

#[test]
fn tma_waits_for_the_earlier_launch_too() -> Result<()> {
    let device = Device::auto()?;
    let (mut x, values) = integers(&device, shape![37, 64], 1)?;
    let mut y = filled(&device, shape![37, 64], POISON)?;
    for _ in 0..20 {
        reverse_rows(&x, &mut y)?;
        reverse_rows(&y, &mut x)?;
    }
    assert_eq!(x.to_vec()?, values.iter().map(|value| value + 40).collect::<Vec<_>>());
    Ok(())
}

#[test]
fn a_thread_waits_whichever_loops_and_branches_it_takes() -> Result<()> {
    let device = Device::auto()?;
    let rounds = if device.arch().is_some() { 20_000 } else { 3 };
    let copy = "foreach j in N if (j % 64 == t) y.at(j) = x.at(j);";
    let nothing = "foreach i in n { r = i / 3; foreach j in N y.at(j) += 0; }";
    // A launch that does nothing must still keep the next from starting too soon.
    let idle = compiled(&format!(
        "__co__ void k(u32 [N]& y, int n) {{
            [[dependent_launch]] [[launch_dependents]] parallel by 1 : block {nothing}
        }}"
    ));
    for body in [
        format!("foreach i in n + 2 {{ r = N - i; if (r > 0) {copy} }}"),
        format!("if (t == 0) {nothing} {copy}"),
        format!("if (t < 32) {{ {copy} }} else {{ {copy} }}"),
        format!("if (n > 0) {{ {copy} }} {copy}"),
        format!("s32 left = 2; while (left > 0) {{ left -= 1; {copy} }}"),
        format!("foreach i in n + 2 {{ r = i % 2; if (r == 0) continue; {copy} }}"),
    ] {
        let function = compiled(&format!(
            "__co__ void k(u32 [N] x, u32 [N]& y, int n) {{
                [[dependent_launch]] [[launch_dependents]] parallel by 1 : block, t by 64 : thread {{ {body} }}
            }}"
        ));
        let mut expected: Vec<u32> = (1..=301).collect();
        let mut x = Tensor::from_slice(&device, shape![301], &expected)?;
        let mut y = filled(&device, shape![301], 0)?;
        for _ in 0..4 {
            slowly_mix(&x, &mut y, rounds)?;
            idle.call(&[Argument::tensor_mut(&mut y), Argument::scalar(0)])?;
            function.call(&[Argument::tensor(&y), Argument::tensor_mut(&mut x), Argument::scalar(0)])?;
        }
        for value in &mut expected {
            *value = (0..4 * rounds).fold(*value, |v, _| v.wrapping_mul(31).wrapping_add(v >> 7));
        }
        assert_eq!(x.to_vec()?, expected, "{body}");
    }
    Ok(())
}
