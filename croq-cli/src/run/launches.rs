//! The `__global__` functions of a program, and their launches.

use std::sync::Arc;

use croq_runtime::__command::Function;
use croq_runtime::Device;
use croq_runtime::cudarc::driver::LaunchConfig;
use parking_lot::Mutex;

use super::capture::Step;
use super::heap::Heap;
use super::refusal::{Refusal, Served};
use super::streams::Handle;

/// `Configuration` in `launches.hpp`.
#[repr(C)]
pub struct Configuration {
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: usize,
    pub stream: Handle,
}

/// `Parameter` in `launches.hpp`.
#[repr(C)]
pub struct Parameter {
    value: *const u8,
    bytes: usize,
    is_pointer: bool,
}

/// Host code declares each kernel, and each instance of a template, before its global constructors run. So they are all
/// known by the first launch, and share one module with its `__device__` variables.
#[derive(Default)]
pub struct Kernels {
    text: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    names: Vec<String>,
    /// It is made on the first launch.
    module: Option<&'static Function>,
}

/// The module of the `kernels` with these names, from the `text` of a program's `__global__` functions.
pub fn module(text: &str, kernels: &[String]) -> &'static Function {
    let (text, plan) = croq_core::module_of_global_functions(text, kernels);
    super::function(text, plan.to_bytes())
}

impl Kernels {
    pub fn new(text: String) -> Kernels {
        Kernels { text, state: Mutex::default() }
    }

    /// Returns the number by which the kernel is launched.
    pub fn declare(&self, name: &str) -> Served<usize> {
        // These are how GCC and Clang spell a namespace with no name.
        let name = name.replace("{anonymous}::", "").replace("(anonymous namespace)::", "");
        let mut state = self.state.lock();
        if let Some(known) = state.names.iter().position(|known| *known == name) {
            return Ok(known);
        }
        // A second module would have `__device__` variables of its own.
        if state.module.is_some() {
            return Err(Refusal::fatal(&format!(
                "a `__global__` function was launched before the program had loaded `{name}`; move that launch into `main`"
            )));
        }
        state.names.push(name);
        Ok(state.names.len() - 1)
    }

    /// A launch, with copies of its parameters.
    ///
    /// # Safety
    ///
    /// The parameters are live and are those of the kernel, and it is sound to run with them.
    pub unsafe fn step(
        &self,
        kernel: usize,
        configuration: &Configuration,
        parameters: &[Parameter],
        heap: &Heap,
    ) -> Served<Step> {
        let mut values = Vec::new();
        let mut allocations = Vec::new();
        for (at, Parameter { value, bytes, is_pointer }) in parameters.iter().enumerate() {
            // SAFETY: by the caller's promise.
            let value = unsafe { std::slice::from_raw_parts(*value, *bytes) };
            let address =
                value.try_into().map(u64::from_ne_bytes).ok().filter(|address| *is_pointer && *address != 0);
            if let Some(address) = address {
                let not_there = || -> Refusal {
                    Refusal::invalid(
                        "it points to the host's memory; copy that to memory from cudaMalloc".to_string(),
                    )
                };
                let holder = heap.holder(address).and_then(|holder| holder.ok_or_else(not_there));
                let about = |refusal: Refusal| -> Refusal {
                    refusal.about(&format!("`{}`: argument {}", self.state.lock().names[kernel], at + 1))
                };
                allocations.push(holder.map_err(about)?);
            }
            values.push(value.to_vec());
        }
        let config = LaunchConfig {
            grid_dim: configuration.grid.into(),
            block_dim: configuration.block.into(),
            shared_mem_bytes: configuration.shared_bytes.try_into().unwrap_or(u32::MAX),
        };
        let State { names, module: built } = &mut *self.state.lock();
        let function = *built.get_or_insert_with(|| module(&self.text, names));
        let queue = move |device: &Device| -> Served<()> {
            let values: Vec<&[u8]> = values.iter().map(Vec::as_slice).collect();
            // SAFETY: by the caller's promise, and the step keeps the memory that its pointers lead to.
            unsafe { function.launch_untyped(kernel, config, device, &values) }.map_err(Refusal::from)
        };
        Ok(Step { queue: Arc::new(queue), allocations, uses_the_host: false })
    }
}
