//! The canaries that surround every tensor of these tests catch a write on either side.

use std::panic::{AssertUnwindSafe, catch_unwind};

use croqtile::prelude::*;
use croqtile::{LaunchConfig, Result, TensorMut, raw_cuda};

use crate::support::{POISON, filled, integers};

croq! {
    __device__ void poke(u8* bytes, int at) { bytes[at] = 1; }

    // Writes one byte of the argument, of a scratch tensor or of the result.
    __co__ u8 [N] overrun(u8 [N] argument, int which, int at) {
        u8 [N] scratch;
        u8 [N] result;
        parallel by 1 {
            if (which == 0) call poke(argument, at);
            if (which == 1) call poke(scratch, at);
            if (which == 2) call poke(result, at);
        }
        return result;
    }
}

raw_cuda! {
    __global__ void copy_words(const int* from, int* to) { to[threadIdx.x] = from[threadIdx.x]; }
}

fn threads(count: u32) -> LaunchConfig {
    LaunchConfig { grid_dim: (1, 1, 1), block_dim: (count, 1, 1), shared_mem_bytes: 0 }
}

#[track_caller]
fn panic_of<T>(work: impl FnOnce() -> T) -> String {
    let panic = catch_unwind(AssertUnwindSafe(work)).err().expect("the canaries are damaged");
    panic.downcast_ref::<String>().cloned().unwrap_or_default()
}

#[test]
fn one_byte_outside_an_argument_a_scratch_tensor_or_a_result_is_caught() -> Result<()> {
    let mut argument = filled(&Device::auto()?, shape![13], 0_u8)?;
    for (which, name) in [(0, "argument"), (1, "scratch"), (2, "result")] {
        for (at, place) in [
            (-1, "0 bytes before the start"),
            (-4096, "4095 bytes before the start"),
            (13, "0 bytes past the end"),
            (13 + 4095, "4095 bytes past the end"),
        ] {
            // SAFETY: the byte is a canary, and so lies in the tensor's own allocation.
            let message = panic_of(|| unsafe { overrun(&mut argument, which, at) });
            assert_eq!(message, format!("`overrun` has overwritten the canaries {place} of `{name}`"));
        }
    }
    // SAFETY: the byte is the last of the result.
    let result = unsafe { overrun(&mut argument, 2, 12)? };
    assert_eq!(result.to_vec()?[11..], [0, 1]);
    Ok(())
}

#[test]
fn a_copy_of_one_tensors_canaries_over_anothers_is_caught() -> Result<()> {
    let device = Device::auto()?;
    let (from, values) = integers(&device, shape![7], 1)?;
    let mut to = filled(&device, shape![7], POISON)?;
    // SAFETY: the eighth word of each is made of canaries.
    let message = panic_of(|| unsafe { copy_words(threads(8), &from, &mut to) });
    assert_eq!(message, "`copy_words` has overwritten the canaries 0 bytes past the end of `to`");
    assert_eq!(to.to_vec()?, values);
    Ok(())
}

#[test]
fn an_overrun_through_a_borrowed_address_is_caught_when_its_owner_is_dropped() -> Result<()> {
    let device = Device::auto()?;
    let from = filled(&device, shape![8], 1)?;
    let owner = filled(&device, shape![7], POISON)?;
    // SAFETY: the eighth word of `owner` is made of canaries, and nothing else uses it meanwhile.
    unsafe {
        let mut to = TensorMut::<i32, _>::from_raw(&device, shape![7], owner.address())?;
        copy_words(threads(8), &from, &mut to)?;
    }
    assert!(panic_of(|| drop(owner)).contains("0 bytes past the end"));
    Ok(())
}
