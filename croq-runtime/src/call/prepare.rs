//! Works out the grid and the parameters of a launch for one call, in the same way for both back ends.

use croq_core::plan::{Arg, Reciprocal, TensorMap};

use super::binding::Binding;
use crate::backend::cuda::driver;
use crate::backend::launch::{MAX_BLOCKS, MAX_BLOCKS_ACROSS, Parameter, PreparedLaunch};
use crate::backend::tensor_map::{ALIGNMENT, MAX_EXTENT, MAX_RANK, STRIDE_LIMIT, TensorMapDesc};
use crate::base::error::{Error, Result};

/// Sets up `prepared`, which is blank or was prepared for another call on the same kind of GPU, and returns whether it has
/// any blocks. A launch that has nothing to write still runs, for its checks and its prints.
pub(super) fn prepare(prepared: &mut PreparedLaunch, binding: &Binding<'_>) -> Result<bool> {
    let launch = &binding.executable.launches[prepared.index];
    let mut bounds = [1; 3];
    for (bound, formula) in bounds.iter_mut().zip(&launch.grid) {
        *bound = binding.values.evaluate(formula)?;
    }
    bounds[0] = bounds[0].saturating_mul(launch.cluster.into());
    if bounds.iter().any(|&bound| bound <= 0) {
        return Ok(false);
    }
    binding.values.check(&launch.requirements)?;
    for overlap in &binding.call.overlaps {
        overlap.check(launch, binding.call.signature, binding.executable)?;
    }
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
    let mut is_misaligned = binding.call.is_misaligned();
    for remainder in &launch.remainders {
        is_misaligned |= binding.values.evaluate(remainder)? != 0;
    }
    let is_wide = is_misaligned || binding.values.evaluate(&launch.index_bound)? > i32::MAX.into() || is_flat;
    prepared.grid = if is_flat { [blocks, 1, 1] } else { bounds }.map(|bound| bound as u32);
    prepared.is_wide = is_wide;
    let mut maps = 0;
    for (arg, parameter) in launch.args.iter().zip(&mut prepared.parameters) {
        match arg {
            Arg::Tensor(tensor) => parameter.set(binding.tensor(*tensor).address()),
            Arg::Value(value) if is_wide => parameter.set(binding.values.numbers[*value]),
            Arg::Value(value) => parameter.set(binding.values.numbers[*value] as i32),
            Arg::Reciprocal(divisor) => {
                let Reciprocal { multiplier, shift } = Reciprocal::of(binding.values.evaluate(divisor)?);
                parameter.set([multiplier, shift]);
            }
            Arg::Scalar(param) => parameter.set(binding.call.scalar(*param)),
            Arg::TensorMap(map) => {
                let desc = describe(map, binding)?;
                if desc.is_empty() || prepared.tensor_maps.get(maps) != Some(&desc) {
                    *parameter = encode(desc, map, binding)?;
                }
                match prepared.tensor_maps.get_mut(maps) {
                    Some(earlier) => *earlier = desc,
                    None => prepared.tensor_maps.push(desc),
                }
                maps += 1;
            }
            Arg::Faults | Arg::SkipFlag => {}
        }
    }
    Ok(true)
}

/// Puts the tensors and the scalars of a call into a launch that was prepared on a GPU for the same values.
pub(super) fn rebind(prepared: &mut PreparedLaunch, binding: &Binding<'_>) -> Result<()> {
    // The driver wants a current context for its tensor maps.
    if !prepared.tensor_maps.is_empty()
        && let Some(gpu) = binding.call.device.gpu()
    {
        gpu.enter()?;
    }
    let mut descs = prepared.tensor_maps.iter_mut();
    for (arg, parameter) in
        binding.executable.launches[prepared.index].args.iter().zip(&mut prepared.parameters)
    {
        match arg {
            Arg::Tensor(tensor) => parameter.set(binding.tensor(*tensor).address()),
            Arg::Scalar(param) => parameter.set(binding.call.scalar(*param)),
            Arg::TensorMap(map) => {
                let desc = descs.next().expect("each tensor map has a description");
                if desc.is_empty() {
                    // The stand-in for an empty tensor is not the same on every GPU.
                    *parameter = encode(*desc, map, binding)?;
                    continue;
                }
                let address = aligned_address(map, binding)?;
                if desc.address != address {
                    driver::replace_address(parameter, address)?;
                    desc.address = address;
                }
            }
            Arg::Value(_) | Arg::Reciprocal(_) | Arg::Faults | Arg::SkipFlag => {}
        }
    }
    Ok(())
}

/// Evaluates a tensor map, and checks it against TMA's rules. [`crate::jit::optional_maps`] applies the same rules
/// earlier to the maps that a function can do without.
fn describe(map: &TensorMap, binding: &Binding<'_>) -> Result<TensorMapDesc> {
    let part = binding.tensor(map.tensor);
    let rank = map.tile.len();
    let element_bytes = part.storage.element.bytes();
    let has_elements = part.len() > 0;
    let broken = |rule: &str| -> Error {
        let name = binding.tensor_name(map.tensor);
        let strides =
            if part.is_dense() { String::new() } else { format!(" with strides {:?}", part.strides()) };
        Error::argument(format!("`{name}` has shape {:?}{strides}, but TMA needs {rule}", part.dims()))
    };
    let mut extents = [1; MAX_RANK];
    let mut strides = [16; MAX_RANK];
    let mut tile = [1; MAX_RANK];
    for (tma_axis, axis) in (0..rank).rev().enumerate() {
        let extent = binding.values.evaluate(&map.extents[axis])?;
        let stride =
            (binding.values.evaluate(&map.strides[axis])? as u64).saturating_mul(element_bytes.into());
        if extent > MAX_EXTENT {
            return Err(broken(&format!("extents of at most {MAX_EXTENT}; use `dma.copy`")));
        }
        if has_elements && stride >= STRIDE_LIMIT {
            return Err(broken("strides that are not negative, and below 2^40 bytes; use `dma.copy`"));
        }
        if has_elements && tma_axis > 0 && !stride.is_multiple_of(ALIGNMENT) {
            let padded = if part.is_dense() { "its last extent" } else { "the last extent of its tensor" };
            let fix = format!("pad {padded} to a multiple of {}", 16 / element_bytes);
            return Err(broken(&format!("rows of a multiple of 16 bytes, not {stride}; {fix}")));
        }
        extents[tma_axis] = extent.max(0) as u64;
        strides[tma_axis] = stride;
        tile[tma_axis] = map.tile[axis];
    }
    let address = aligned_address(map, binding)?;
    Ok(TensorMapDesc {
        address,
        extents,
        strides,
        tile,
        rank: rank as u32,
        element_bytes,
        swizzle: map.swizzle,
    })
}

/// The address of the map's tensor, if TMA can use it.
fn aligned_address(map: &TensorMap, binding: &Binding<'_>) -> Result<u64> {
    let address = binding.tensor(map.tensor).address();
    if address.is_multiple_of(ALIGNMENT) { Ok(address) } else { Err(misaligned(map, address, binding)) }
}

#[cold]
fn misaligned(map: &TensorMap, address: u64, binding: &Binding<'_>) -> Error {
    let past = address % ALIGNMENT;
    let rule = format!("TMA needs `{}` to start on a multiple of 16 bytes", binding.tensor_name(map.tensor));
    Error::argument(format!("{rule}, not {past} past one; copy it to a tensor of its own"))
}

/// The parameter for a tensor map. The CPU takes the description as it is.
fn encode(desc: TensorMapDesc, map: &TensorMap, binding: &Binding<'_>) -> Result<Parameter> {
    match binding.call.device.gpu() {
        Some(gpu) => gpu.encode(desc, map.is_store),
        None => Ok(Parameter::new(desc)),
    }
}
