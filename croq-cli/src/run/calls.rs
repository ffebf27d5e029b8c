//! A call of a `__co__` function from C++: it brings the host's tensors to the device, and the results back.

use croq_core::plan::Param;
use croq_runtime::__private::{Argument, Buffer, Function};
use croq_runtime::Device;

use super::heap::Heap;
use super::services::{Refusal, Served};

const MAX_RANK: usize = 8;

/// `Argument` in `tensors.hpp`.
#[repr(C)]
pub struct Passed {
    /// An address, or the bytes of a number.
    word: u64,
    dims: [usize; MAX_RANK],
    /// It is declared `&` or `global`. What a kernel writes to any other tensor of the host's is lost.
    keeps_writes: bool,
}

/// `Returned` there.
#[repr(C)]
pub struct Returned {
    /// Makes room for this many bytes.
    allocate: extern "C" fn(*mut Returned, usize) -> *mut u8,
    data: *mut u8,
    dims: [usize; MAX_RANK],
}

/// # Safety
///
/// There is an argument of the right kind for each parameter, and the host's tensors have their sizes.
pub unsafe fn call(
    function: &'static Function,
    device: &Device,
    heap: &Heap,
    passed: *const Passed,
    returned: &mut Returned,
) -> Served<()> {
    let plan = function.plan()?;
    // SAFETY: by the caller's promise.
    let passed: Vec<&Passed> = (0..plan.params.len()).map(|at| unsafe { &*passed.add(at) }).collect();
    // Each tensor, with its place on the host if it goes back there.
    let mut tensors: Vec<(Buffer, Option<*mut u8>)> = Vec::new();
    for (param, own) in plan.params.iter().zip(&passed) {
        let Param::Tensor(index) = param else { continue };
        let tensor = &plan.tensors[*index];
        let (dims, named) = (own.dims[..tensor.shape.len()].to_vec(), |refusal: Refusal| -> Refusal {
            refusal.about(&format!("`{}`: `{}`", plan.name, tensor.name))
        });
        if let Some(there) = heap.find(device, tensor.element, dims.clone(), own.word).map_err(named)? {
            tensors.push((there, None));
            continue;
        }
        let mut copy = Buffer::zeroed(device, tensor.element, dims)?;
        match (copy.bytes(), own.word) {
            (0, _) => {}
            (_, 0) => return Err(named(Refusal::invalid("its pointer is null".to_string()))),
            (bytes, address) => {
                // SAFETY: by the caller's promise.
                copy.write(unsafe { std::slice::from_raw_parts(address as *const u8, bytes) })?
            }
        }
        let place =
            (own.keeps_writes && tensor.is_mutable && copy.bytes() > 0).then_some(own.word as *mut u8);
        tensors.push((copy, place));
    }
    let mut buffers = tensors.iter_mut().map(|(buffer, _)| buffer);
    let arguments: Vec<Argument<'_>> = (plan.params.iter().zip(&passed))
        .filter_map(|(param, own)| match param {
            Param::Tensor(index) => {
                buffers.next().map(|buffer| buffer.argument(plan.tensors[*index].is_mutable))
            }
            Param::Scalar(_, ty) => Some(Argument::bits(*ty, own.word.to_ne_bytes())),
            Param::Stream(_) => Some(Argument::stream(device)),
        })
        .collect();
    if let Some(result) = function.call_untyped(&arguments)? {
        returned.dims[..result.dims().len()].copy_from_slice(result.dims());
        let place = (returned.allocate)(returned, result.bytes());
        tensors.push((result, Some(place)));
    }
    for (buffer, place) in tensors.iter().filter_map(|(buffer, place)| Some((buffer, (*place)?))) {
        // SAFETY: the host has this many bytes there, by the caller's promise or from `allocate`.
        buffer.read(unsafe { std::slice::from_raw_parts_mut(place, buffer.bytes()) })?;
    }
    Ok(())
}
