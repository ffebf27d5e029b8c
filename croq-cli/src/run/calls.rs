//! A call of a `__co__` function from C++: it brings the host's tensors to the device, and the results back.

use std::sync::Arc;

use croq_core::plan::{Param, Tensor};
use croq_runtime::__command::{Argument, Buffer, Function, call_untyped, scalar_argument};
use croq_runtime::Device;

use super::capture::Step;
use super::heap::Heap;
use super::refusal::{Refusal, Served};
use super::staging::{HostBytes, Staging};

const MAX_RANK: usize = 8;

/// `Argument` in `tensors.hpp`.
#[derive(Clone)]
#[repr(C)]
pub struct Passed {
    /// An address, a stream, or the bytes of a number.
    pub word: u64,
    dims: [usize; MAX_RANK],
    /// It is declared `&` or `global`. What a kernel writes to any other tensor of the host's is lost.
    keeps_writes: bool,
}

/// `Returned` in `tensors.hpp`.
#[repr(C)]
pub struct Returned {
    /// Makes room for this many bytes.
    allocate: extern "C" fn(*mut Returned, usize) -> *mut u8,
    data: *mut u8,
    dims: [usize; MAX_RANK],
}

/// How a tensor comes to the device.
enum Placed<'a> {
    /// It is there already, or has been copied there and is not copied back.
    OnDevice(Box<Buffer>),
    /// It is the host's, and keeps what is written.
    Staged { tensor: &'a Tensor, dims: Vec<usize>, host: HostBytes },
}

/// # Safety
///
/// If the tensor is the host's, it has its size.
unsafe fn place<'a>(tensor: &'a Tensor, passed: &Passed, device: &Device, heap: &Heap) -> Served<Placed<'a>> {
    let dims = passed.dims[..tensor.shape.len()].to_vec();
    if dims.contains(&0) {
        return Ok(Placed::OnDevice(Box::new(Buffer::zeroed(device, tensor.element, dims)?)));
    }
    if passed.word == 0 {
        return Err(Refusal::invalid("its pointer is null".to_string()));
    }
    if let Some(there) = heap.find(device, tensor.element, dims.clone(), passed.word)? {
        return Ok(Placed::OnDevice(Box::new(there)));
    }
    let bytes = Buffer::size_of(tensor.element, &dims)?;
    if passed.keeps_writes {
        let range = passed.word..passed.word.saturating_add(bytes as u64);
        return Ok(Placed::Staged { tensor, dims, host: HostBytes { range, is_mutable: tensor.is_mutable } });
    }
    let mut copy = Buffer::zeroed(device, tensor.element, dims)?;
    // SAFETY: by the caller's promise.
    copy.write(unsafe { std::slice::from_raw_parts(passed.word as *const u8, bytes) })?;
    Ok(Placed::OnDevice(Box::new(copy)))
}

/// A call as a part of a graph, all of whose launches are on the graph's stream.
///
/// # Safety
///
/// There is an argument of the right kind for each parameter.
pub unsafe fn step(function: &'static Function, heap: &'static Heap, passed: &[Passed]) -> Served<Step> {
    let signature = &function.plan()?.signature;
    if !signature.results.is_empty() {
        return Err(Refusal::fatal(
            "a graph cannot return a result to the host; take it as a `global` parameter",
        ));
    }
    let mut allocations = Vec::new();
    for (param, passed) in signature.params.iter().zip(passed) {
        let Param::Tensor(index) = param else { continue };
        let Tensor { name, shape, .. } = &signature.tensors[*index];
        if passed.dims[..shape.len()].contains(&0) {
            continue;
        }
        let on_the_host = || -> Refusal {
            Refusal::fatal("a graph cannot use a tensor of the host's; copy it to memory from cudaMalloc")
        };
        let holder = heap.holder(passed.word).and_then(|holder| holder.ok_or_else(on_the_host));
        allocations.push(holder.map_err(|refusal| refusal.about(&format!("`{name}`")))?);
    }
    let passed = passed.to_vec();
    let queue = move |device: &Device| -> Served<()> {
        // SAFETY: by the caller's promise, and it has neither results nor tensors of the host's.
        unsafe { call(function, device, &[], heap, &passed, std::ptr::null_mut()) }
    };
    Ok(Step { queue: Arc::new(queue), allocations, uses_the_host: false })
}

/// `streams` has the devices of its `stream` parameters in order. For any that it lacks, `device` stands in.
///
/// # Safety
///
/// There is an argument of the right kind for each parameter, the host's tensors have their sizes, and
/// `returned` has an entry for each result.
pub unsafe fn call(
    function: &Function,
    device: &Device,
    streams: &[Device],
    heap: &Heap,
    passed: &[Passed],
    returned: *mut Returned,
) -> Served<()> {
    let signature = &function.plan()?.signature;
    let mut placed = Vec::new();
    for (param, passed) in signature.params.iter().zip(passed) {
        let Param::Tensor(index) = param else { continue };
        let tensor = &signature.tensors[*index];
        // SAFETY: by the caller's promise.
        let outcome = unsafe { place(tensor, passed, device, heap) };
        placed.push(
            outcome.map_err(|refusal| refusal.about(&format!("`{}`: `{}`", signature.name, tensor.name)))?,
        );
    }
    let on_host = placed.iter().filter_map(|placed| match placed {
        Placed::Staged { host, .. } => Some(host.clone()),
        Placed::OnDevice(_) => None,
    });
    // SAFETY: by the caller's promise.
    let staging = unsafe { Staging::upload(device, on_host.collect())? };
    let mut tensors = Vec::new();
    for each in placed {
        tensors.push(match each {
            Placed::OnDevice(buffer) => *buffer,
            // SAFETY: it lies inside its copy, which is dropped later.
            Placed::Staged { tensor, dims, host } => unsafe {
                Buffer::at(device, tensor.element, dims, staging.address_of(host.range.start))?
            },
        });
    }

    let mut buffers = tensors.iter_mut();
    let mut streams = streams.iter();
    let arguments: Vec<Argument<'_>> = (signature.params.iter().zip(passed))
        .filter_map(|(param, passed)| match param {
            Param::Tensor(index) => {
                buffers.next().map(|buffer| buffer.argument(signature.tensors[*index].is_mutable))
            }
            Param::Scalar(_, ty) => Some(scalar_argument(*ty, passed.word.to_ne_bytes())),
            Param::Stream(_) => Some(Argument::stream(streams.next().unwrap_or(device))),
        })
        .collect();
    for (at, result) in call_untyped(function, &arguments)?.iter().enumerate() {
        // SAFETY: by the caller's promise.
        let returned = unsafe { &mut *returned.add(at) };
        returned.dims[..result.dims().len()].copy_from_slice(result.dims());
        let place = (returned.allocate)(returned, result.bytes());
        // SAFETY: `allocate` has made room for this many bytes.
        result.read(unsafe { std::slice::from_raw_parts_mut(place, result.bytes()) })?;
    }
    // SAFETY: by the caller's promise.
    unsafe { staging.download(device) }
}
