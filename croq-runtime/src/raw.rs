//! Calls of plain CUDA and plain C++, whose arguments go to the function as they are.

use croq_core::plan::MAX_SHARED_BYTES;
use cudarc::driver::LaunchConfig;

use crate::binding::{Argument, Kind, device_of, operands};
use crate::builds::Setting;
use crate::error::{Error, Result};
use crate::faults::Call;
use crate::function::{Function, check_device};
use crate::launch::{MAX_BLOCKS, MAX_BLOCKS_ACROSS, Parameter, Ready};

/// `Tensor` in `native.hpp`. Since its address comes first, it also serves for a pointer.
#[derive(Clone, Copy)]
#[repr(C)]
struct Descriptor {
    address: u64,
    dims: [i64; 8],
    rank: u32,
    element: u32,
    element_bytes: u64,
}

fn parameter(arg: &Argument<'_>) -> Option<Parameter> {
    match arg.0 {
        Kind::Tensor { storage, .. } => {
            let dims = std::array::from_fn(|axis| storage.dims.get(axis).map_or(1, |&extent| extent as i64));
            let (address, rank) = (storage.memory.address(), storage.dims.len() as u32);
            Some(Parameter::new(Descriptor {
                address,
                dims,
                rank,
                element: storage.element as u32,
                element_bytes: storage.element.bytes().into(),
            }))
        }
        Kind::Scalar(_, bytes) => Some(Parameter::new(bytes)),
        Kind::Stream(_) => None,
    }
}

fn check(config: LaunchConfig, max_shared_bytes: u32) -> Result<()> {
    let LaunchConfig {
        grid_dim: grid @ (across, down, deep),
        block_dim: block @ (x, y, z),
        shared_mem_bytes,
    } = config;
    let broken = if !(1..=1024).contains(&x.saturating_mul(y).saturating_mul(z)) || z > 64 {
        format!("its block is {block:?}, and must have 1 to 1024 threads, at most 64 of them along z")
    } else if i64::from(across) > MAX_BLOCKS || i64::from(down.max(deep)) > MAX_BLOCKS_ACROSS {
        format!(
            "its grid is {grid:?}, and may be at most ({MAX_BLOCKS}, {MAX_BLOCKS_ACROSS}, {MAX_BLOCKS_ACROSS})"
        )
    } else if shared_mem_bytes > max_shared_bytes {
        format!(
            "it asks for {shared_mem_bytes} bytes of shared memory, and a block has at most {max_shared_bytes}"
        )
    } else {
        return Ok(());
    };
    Err(Error::argument(broken))
}

impl Function {
    /// Calls function `index` of a raw source, whose parameters have these `names`. C++ has no `config`.
    ///
    /// # Safety
    ///
    /// The arguments have the types of its parameters, and it is sound to run with them.
    pub unsafe fn call_raw(
        &'static self,
        index: usize,
        config: Option<LaunchConfig>,
        args: &[Argument<'_>],
        names: &[&str],
    ) -> Result<()> {
        const ONCE: LaunchConfig =
            LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };
        let (builds, config) = (self.builds()?, config.unwrap_or(ONCE));
        let run = || -> Result<()> {
            let device = &device_of(args, |index| names[index])?;
            check_device(&builds.plan, device)?;
            check(config, device.gpu().map_or(MAX_SHARED_BYTES, |gpu| gpu.max_shared_bytes))?;
            let mut ready = Ready::raw(
                index,
                &builds.plan.launches[index],
                config,
                args.iter().filter_map(parameter).collect(),
            );
            if ready.blocks() == 0 {
                return Ok(());
            }
            let mut call = Call::default();
            let setting = Setting { device, runs_on: device, operands: operands(args), binding: None };
            // SAFETY: by the caller's promise.
            let outcome = unsafe { builds.launch(&mut ready, setting, &mut call) };
            let outcome = call.finish(device, operands(args), outcome);
            for (arg, name) in args.iter().zip(names) {
                if let Some(storage) = arg.storage() {
                    storage.check_canaries(builds.name_of(index), name)?;
                }
            }
            outcome?;
            // With no tensor, the caller has no device to wait on for its faults.
            if operands(args).next().is_none() { device.sync() } else { Ok(()) }
        };
        run().map_err(|error| error.in_function(builds.name_of(index)))
    }
}
