//! One launch: its grid and its parameters, worked out for a call.

use croq_core::plan::{Arg, Launch, TensorMap};
use cudarc::driver::LaunchConfig;

use crate::binding::Binding;
use crate::cuda::Gpu;
use crate::error::{Error, Result};
use crate::tensor_map::Tiling;

/// CUDA's limits on a grid: along its first axis, and along the others.
pub(crate) const MAX_BLOCKS: i64 = i32::MAX as i64;
pub(crate) const MAX_BLOCKS_ACROSS: i64 = 65_535;

pub(crate) type Pointers = smallvec::SmallVec<[*mut std::ffi::c_void; 16]>;

/// The bytes of one kernel parameter, with room and alignment for a tensor map.
#[derive(Clone, Copy)]
#[repr(C, align(128))]
pub(crate) struct Parameter(pub [u8; 128]);

impl Parameter {
    pub fn new<T: Copy>(value: T) -> Parameter {
        let mut parameter = Parameter([0; 128]);
        const { assert!(size_of::<T>() <= 128 && align_of::<T>() <= 128) };
        // SAFETY: it fits, as just asserted. Only kernels read the bytes, and only as a `T`.
        unsafe { parameter.0.as_mut_ptr().cast::<T>().write(value) };
        parameter
    }
}

/// A launch with its sizes worked out and its checks passed.
pub(crate) struct Ready<'a> {
    /// Its position in the plan.
    pub index: usize,
    pub launch: &'a Launch,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub is_wide: bool,
    parameters: Vec<Parameter>,
    /// One for each tensor map among them.
    tilings: Vec<Tiling>,
}

impl<'a> Ready<'a> {
    /// A launch whose sizes and parameters are the caller's own.
    pub fn raw(
        index: usize,
        launch: &'a Launch,
        config: LaunchConfig,
        parameters: Vec<Parameter>,
    ) -> Ready<'a> {
        let (grid, block) = (config.grid_dim.into(), config.block_dim.into());
        Ready {
            index,
            launch,
            grid,
            block,
            shared_bytes: config.shared_mem_bytes,
            is_wide: false,
            parameters,
            tilings: Vec::new(),
        }
    }

    pub fn threads(&self) -> u32 {
        self.block.iter().product()
    }

    pub fn blocks(&self) -> u64 {
        self.grid.iter().map(|&bound| u64::from(bound)).product()
    }

    pub fn too_large_to_cooperate(&self) -> Error {
        Error::argument(format!(
            "a cooperative launch runs all its blocks at once, and {} of {} threads do not fit; use `Device::multiprocessors` blocks, and loop in each",
            self.blocks(),
            self.launch.threads
        ))
    }

    /// The array of pointers that a launch takes.
    pub fn pointers(&self) -> Pointers {
        self.parameters.iter().map(|parameter| std::ptr::from_ref(parameter).cast_mut().cast()).collect()
    }

    /// Puts in the tensors and the numbers of a call with the values that it was prepared for.
    pub fn rebind(&mut self, binding: &Binding<'_>) -> Result<()> {
        let mut tilings = self.tilings.iter_mut();
        // The driver wants a current context for its tensor maps.
        binding.device.gpu().filter(|_| tilings.len() > 0).map(Gpu::enter).transpose()?;
        for (arg, parameter) in self.launch.args.iter().zip(&mut self.parameters) {
            let word = match arg {
                Arg::Tensor(tensor) => binding.tensor(*tensor).memory.address().to_ne_bytes(),
                Arg::Scalar(param) => binding.scalar(*param),
                Arg::TensorMap(map) => {
                    let storage = binding.tensor(map.tensor);
                    match tilings.next() {
                        // The stand-in for an empty tensor is not the same on every GPU.
                        Some(tiling) if tiling.extents.contains(&0) => {
                            *parameter = encode(*tiling, map, binding)?
                        }
                        Some(tiling) if tiling.address != storage.memory.address() => {
                            let moved = tiling.moved_to(map, binding)?;
                            crate::cuda::replace_address(parameter, moved.address)?;
                            *tiling = moved;
                        }
                        _ => {}
                    }
                    continue;
                }
                Arg::Value(_) | Arg::Faults => continue,
            };
            parameter.0[..8].copy_from_slice(&word);
        }
        Ok(())
    }

    /// The parameter for the kernel's guards, if it has any.
    pub fn faults_parameter(&mut self) -> Option<&mut Parameter> {
        let at = self.launch.args.iter().position(|arg| *arg == Arg::Faults)?;
        Some(&mut self.parameters[at])
    }
}

/// `None` if the launch has no blocks. One that has nothing to write still runs, for its checks and its prints.
pub(crate) fn prepare<'a>(index: usize, binding: &Binding<'_>) -> Result<Option<Ready<'a>>> {
    let launch = &binding.plan.launches[index];
    let mut bounds = [1; 3];
    for (bound, formula) in bounds.iter_mut().zip(&launch.grid) {
        *bound = binding.evaluate(formula)?;
    }
    bounds[0] = bounds[0].saturating_mul(launch.cluster.into());
    if bounds.iter().any(|&bound| bound <= 0) {
        return Ok(None);
    }
    binding.check(&launch.requirements)?;
    binding.overlaps.iter().try_for_each(|overlap| overlap.check(launch, binding.plan))?;
    let blocks = bounds.iter().fold(1_i64, |blocks, &bound| blocks.saturating_mul(bound));
    if blocks > MAX_BLOCKS {
        let message = format!(
            "its grid of {:?} has over {MAX_BLOCKS} blocks; give each block more of the work",
            &bounds[..launch.grid.len()]
        );
        return Err(Error::argument(message));
    }
    // A grid whose axes CUDA cannot hold is laid out flat, which only the wide build can take apart again.
    let is_flat = bounds[1].max(bounds[2]) > MAX_BLOCKS_ACROSS;
    if is_flat && launch.sees_grid {
        return Err(Error::argument(format!(
            "its grid is {:?} and its C++ reads `blockIdx` or `gridDim`, whose `y` and `z` stop at {MAX_BLOCKS_ACROSS}; make the long axis the first, or pass the indices to the C++",
            &bounds[..launch.grid.len()]
        )));
    }
    let is_wide = binding.is_misaligned() || binding.evaluate(&launch.peak)? > i32::MAX.into() || is_flat;
    let mut tilings = Vec::new();
    let parameter = |arg: &Arg| -> Result<Parameter> {
        Ok(match arg {
            Arg::Tensor(tensor) => Parameter::new(binding.tensor(*tensor).memory.address()),
            Arg::Value(value) if is_wide => Parameter::new(binding.values[*value]),
            Arg::Value(value) => Parameter::new(binding.values[*value] as i32),
            Arg::Scalar(param) => Parameter::new(binding.scalar(*param)),
            Arg::TensorMap(map) => Tiling::new(map, binding)
                .inspect(|tiling| tilings.push(*tiling))
                .and_then(|tiling| encode(tiling, map, binding))?,
            Arg::Faults => Parameter::new(()),
        })
    };
    let grid = if is_flat { [blocks, 1, 1] } else { bounds }.map(|bound| bound as u32);
    let parameters = launch.args.iter().map(parameter).collect::<Result<_>>()?;
    Ok(Some(Ready {
        index,
        launch,
        grid,
        block: [launch.threads, 1, 1],
        shared_bytes: launch.shared_bytes,
        is_wide,
        parameters,
        tilings,
    }))
}

fn encode(tiling: Tiling, map: &TensorMap, binding: &Binding<'_>) -> Result<Parameter> {
    binding.device.gpu().map_or(Ok(Parameter::new(tiling)), |gpu| gpu.encode(tiling, map.is_store))
}
