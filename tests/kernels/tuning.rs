//! `#[tune]`.

use croqtile::prelude::*;
use croqtile::{ErrorKind, Result};

use crate::support::{assert_fails, filled, integers};

croq! {
    /// `chosen` shows which candidate ran. Those with much `WASTE` are slow.
    #[tune(CHUNKS = [7, 3, 2], THREADS = [2048, 32], WASTE = [500000, 0], key = [N])]
    __co__ void add_to(s32 [N] x, s32 [N] sums, s32 [3] chosen) {
        parallel b by CHUNKS : block, t by THREADS : thread {
            u32 noise = 1;
            foreach turn in WASTE noise = noise * noise + 3;
            foreach i in cdiv(N / CHUNKS, THREADS)
                if (i # t < N / CHUNKS) sums.chunkat(b).at(i # t) += x.chunkat(b).at(i # t);
            if (b # t == 0) { chosen.at(0) = CHUNKS; chosen.at(1) = WASTE; chosen.at(2) = noise; }
        }
    }
}

#[test]
fn a_call_has_its_effect_once_through_a_candidate_that_suits_it() -> Result<()> {
    let device = Device::auto()?;
    for (n, chunks) in [(100, 2), (33, 3), (100, 2)] {
        let ((x, xs), (mut sums, before)) =
            (integers(&device, shape![n], 1)?, integers(&device, shape![n], 2)?);
        let mut chosen = filled(&device, shape![3], -1)?;
        add_to(&x, &mut sums, &mut chosen)?;
        assert_eq!(sums.to_vec()?, xs.iter().zip(before).map(|(x, sum)| x + sum).collect::<Vec<i32>>());
        // A GPU takes the fastest, and the CPU the first.
        assert_eq!(chosen.to_vec()?[..2], [chunks, if device.cuda_stream().is_some() { 0 } else { 500000 }]);
    }
    let (x, mut sums) = (filled(&device, shape![11], 1)?, filled(&device, shape![11], 0)?);
    assert_fails(
        add_to(&x, &mut sums, &mut filled(&device, shape![3], 0)?),
        ErrorKind::Argument,
        &["`add_to`", "7 equal chunks"],
    );
    Ok(())
}

#[test]
fn it_combines_with_types_specialising_and_a_key_that_leaves_out_an_extent() -> Result<()> {
    croq! {
        #[instantiate(T = [s32, f32])]
        #[tune(PARTS = [2, 1], key = [])]
        __co__ auto reversed(T [N] x) {
            T [N] y;
            parallel p by PARTS : block, t by N / PARTS : thread y.at(N - 1 - p # t) = x.chunkat(p).at(t);
            return y;
        }
    }
    let device = Device::auto()?;
    for n in [6, 5] {
        let (x, xs) = integers(&device, shape![n], 1)?;
        assert_eq!(reversed(&x)?.to_vec()?, xs.into_iter().rev().collect::<Vec<i32>>());
    }
    assert_eq!(reversed(&Tensor::from_slice(&device, shape![2], &[1.0_f32, 2.0])?)?.to_vec()?, [2.0, 1.0]);
    Ok(())
}

#[test]
fn a_fault_is_reported_by_the_next_wait_whether_it_comes_before_or_in_a_tuned_call() -> Result<()> {
    croq! {
        __co__ void poke(s32 [N] x, int at) { parallel by 1 x.at(at) = 1; }
        #[tune(THREADS = [32, 64])]
        __co__ void tuned_poke(s32 [N] x, int at) { parallel t by THREADS if (t == 0) x.at(at) += 1; }
    }
    let device = Device::auto()?;
    let mut x = filled(&device, shape![4], 0)?;
    tuned_poke(&mut x, 9)?;
    assert_fails(device.sync(), ErrorKind::Fault, &["`tuned_poke`", "index 9"]);
    poke(&mut x, 5)?;
    tuned_poke(&mut x, 2)?;
    assert_fails(device.sync(), ErrorKind::Fault, &["`poke`", "index 5"]);
    assert_eq!(x.to_vec()?, [0, 0, 1, 0]);
    Ok(())
}
