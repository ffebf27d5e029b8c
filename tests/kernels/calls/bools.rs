//! Whatever a kernel does, a tensor of `bool` holds only 0 and 1 afterwards.

use croqtile::prelude::*;
use croqtile::{ErrorKind, LaunchConfig, Result, TensorMut, TensorRef, raw_cuda};

use crate::support::{assert_fails, filled};

croq! {
    // Nothing writes the buffer, so it holds whatever the block's shared memory did.
    __co__ void leak(bool [32] flags, s32 [1] pick, s32 [1] other) {
        parallel by 1 : block {
            shared bool [32] unwritten;
            dma.copy unwritten => flags;
            other.at(pick.at(0)) = 1;
        }
    }

    __device__ void set_byte(void* flags, int at, int byte) { ((u8*)flags)[at] = byte; }
    __co__ bool [N] by_cpp(u8 [N] bytes) {
        bool [N] flags;
        parallel i by N : block call set_byte(flags, i, bytes.at(i));
        return flags;
    }
}

raw_cuda! {
    __global__ void count_up(bool* flags) { ((unsigned char*)flags)[threadIdx.x] = threadIdx.x; }
}

/// The bytes of a tensor as they lie in memory.
fn bytes_of(flags: &Tensor<bool, (usize,)>) -> Result<Vec<u8>> {
    // SAFETY: `flags` has this many bytes, and nothing writes it meanwhile.
    unsafe { TensorRef::<u8, _>::from_raw(flags.device(), flags.shape(), flags.address())? }.to_vec()
}

#[test]
fn unwritten_shared_memory_leaves_valid_bools_in_a_borrowed_slice_even_after_a_fault() -> Result<()> {
    let device = Device::cpu();
    let mut other = filled(&device, shape![1], 0)?;
    for pick in [0, 5] {
        let mut flags = [false; 34];
        let mut inner = TensorMut::from_host(&device, shape![32], &mut flags[1..33])?;
        let outcome = leak(&mut inner, &filled(&device, shape![1], pick)?, &mut other);
        match pick {
            0 => outcome?,
            _ => assert_fails(outcome, ErrorKind::Fault, &["index 5"]),
        }
        drop(inner);
        // SAFETY: the bytes are initialised, and are read as bytes.
        let bytes = unsafe { (&raw const flags).cast::<[u8; 34]>().read_volatile() };
        assert!(bytes.iter().all(|&byte| byte <= 1) && bytes[0] == 0 && bytes[33] == 0, "{bytes:?}");
    }
    Ok(())
}

#[test]
fn any_byte_that_cpp_writes_becomes_0_or_1() -> Result<()> {
    let device = Device::auto()?;
    let bytes = Tensor::<u8, _>::random(&device, (1001,), 0..256, 1)?;
    // SAFETY: each call writes one byte of the result.
    let flags = unsafe { by_cpp(&bytes)? };
    let expected: Vec<u8> = bytes.to_vec()?.into_iter().map(|byte| u8::from(byte != 0)).collect();
    assert_eq!(bytes_of(&flags)?, expected);

    let mut flags = filled(&device, (256,), true)?;
    let config = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (256, 1, 1), shared_mem_bytes: 0 };
    // SAFETY: each thread writes its own byte.
    unsafe { count_up(config, &mut flags)? };
    assert_eq!(bytes_of(&flags)?, [&[0][..], &[1; 255]].concat());
    Ok(())
}

#[test]
fn an_unwritten_bool_is_0_or_1_as_an_index_wherever_it_has_been_copied() -> Result<()> {
    croq! {
        __co__ void tally(s32 [2] counts, bool [4] flags) {
            parallel by 1 : block {
                shared bool [4] unwritten;
                local bool [4] own;
                dma.copy unwritten => own;
                dma.copy unwritten => flags;
                counts.at(unwritten.at(0)) += 1;
                counts.at(__to<s32>(own.at(1))) += 1;
                counts.at(flags.at(2)) += 1;
            }
        }
    }
    // The checked device would report the read.
    let device = Some(Device::auto()?).filter(|device| device.arch().is_some()).unwrap_or_else(Device::cpu);
    let mut counts = filled(&device, shape![2], 0)?;
    tally(&mut counts, &mut filled(&device, shape![4], false)?)?;
    assert_eq!(counts.to_vec()?.iter().sum::<i32>(), 3);
    Ok(())
}

#[test]
fn cpp_can_take_an_element_by_reference() -> Result<()> {
    croq! {
        __device__ void flip(bool& flag) { flag = !flag; }
        __co__ void flip_all(bool [3]& flags) { parallel i by 3 { flags.at(i) = i == 1; call flip(flags.at(i)); } }
    }
    let mut flags = filled(&Device::auto()?, shape![3], false)?;
    // SAFETY: each thread writes its own element.
    unsafe { flip_all(&mut flags)? };
    assert_eq!(flags.to_vec()?, [true, false, true]);
    Ok(())
}
