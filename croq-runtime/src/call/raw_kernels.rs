//! Calls of plain CUDA and plain C++, whose arguments go to the function as they are.

use bytemuck::NoUninit;
use croq_core::plan::MAX_SHARED_BYTES;
use cudarc::driver::LaunchConfig;

use super::arguments::{Argument, Kind, device_of, operands};
use super::faults::CallFaults;
use super::function::Function;
use super::submit::Submission;
use crate::backend::launch::{MAX_BLOCKS, MAX_BLOCKS_ACROSS, Parameter, PreparedLaunch};
use crate::base::error::{Error, Result};
use crate::device::Device;
use crate::jit::embedded::unreadable;
use crate::jit::variant::Variant;

/// `Tensor` in `native.hpp`. Since its address comes first, it also serves for a pointer.
#[derive(Clone, Copy, NoUninit)]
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
        Kind::Tensor { part, .. } => {
            let dims = std::array::from_fn(|axis| part.dims().get(axis).map_or(1, |&extent| extent as i64));
            Some(Parameter::new(Descriptor {
                address: part.address(),
                dims,
                rank: part.dims().len() as u32,
                element: part.storage.element as u32,
                element_bytes: part.storage.element.bytes().into(),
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
        &self,
        index: usize,
        config: Option<LaunchConfig>,
        args: &[Argument<'_>],
        names: &[&str],
    ) -> Result<()> {
        const ONCE: LaunchConfig =
            LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };
        let parameters = args.iter().filter_map(parameter).collect();
        // SAFETY: by the caller's promise.
        unsafe { self.submit_raw(index, config.unwrap_or(ONCE), parameters, args, names) }
    }

    /// Launches function `index` of a CUDA source on `device`, with the bytes of each parameter.
    ///
    /// # Safety
    ///
    /// As for [`Function::call_raw`], and the memory that the kernel uses outlives it, and any graph that captures it.
    pub unsafe fn launch_untyped(
        &self,
        index: usize,
        config: LaunchConfig,
        device: &Device,
        values: &[&[u8]],
    ) -> Result<()> {
        let mut parameters = vec![Parameter::new(()); values.len()];
        for (Parameter(room), value) in parameters.iter_mut().zip(values) {
            let too_large = || -> Error { Error::argument("a parameter of a kernel has over 128 bytes") };
            room.get_mut(..value.len()).ok_or_else(too_large)?.copy_from_slice(value);
        }
        // SAFETY: by the caller's promise.
        unsafe { self.submit_raw(index, config, parameters, &[Argument::stream(device)], &["stream"]) }
    }

    /// # Safety
    ///
    /// It is sound to run the function with these `parameters`, and the tensors among `args` are those that it can use.
    unsafe fn submit_raw(
        &self,
        index: usize,
        config: LaunchConfig,
        parameters: Vec<Parameter>,
        args: &[Argument<'_>],
        names: &[&str],
    ) -> Result<()> {
        let [Variant::Fixed(runnable)] = self.0.decoded()?.variants() else { return Err(unreadable()) };
        let function_name = runnable.source().function_name(index);
        let run = || -> Result<()> {
            let device = &*device_of(args, |index| names[index])?;
            for (arg, name) in args.iter().zip(names) {
                if let Some(part) = arg.part().filter(|part| !part.is_dense()) {
                    return Err(part.not_dense(&format!("`{name}`"), "a raw kernel gets only its address"));
                }
            }
            runnable.check_device(device)?;
            check(config, device.gpu().map_or(MAX_SHARED_BYTES, |gpu| gpu.max_shared_bytes))?;
            let mut prepared = PreparedLaunch {
                grid: config.grid_dim.into(),
                block: config.block_dim.into(),
                shared_bytes: config.shared_mem_bytes,
                parameters,
                ..PreparedLaunch::blank(&runnable.modules.code, index)
            };
            if prepared.blocks() == 0 {
                return Ok(());
            }
            let mut faults = CallFaults::default();
            let modules = &runnable.modules;
            let submission =
                Submission { modules, device, runs_on: device, operands: operands(args), subject: None };
            // SAFETY: by the caller's promise.
            let outcome = unsafe { submission.launch(&mut prepared, &mut faults) };
            let outcome = faults.finish(device, operands(args), outcome);
            for (arg, name) in args.iter().zip(names) {
                if let Some(part) = arg.part() {
                    part.storage.check_canaries(function_name, name)?;
                }
            }
            outcome?;
            // With neither a tensor nor a stream, the caller has no device to wait on for its faults.
            let has_only_numbers = args.iter().all(|arg| matches!(arg.0, Kind::Scalar(..)));
            if has_only_numbers && !device.is_recording() { device.sync() } else { Ok(()) }
        };
        run().map_err(|error| error.in_function(function_name))
    }
}
