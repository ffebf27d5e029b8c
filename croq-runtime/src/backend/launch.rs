//! The description of one launch, which both back ends take.

use std::ffi::c_void;
use std::sync::Arc;

use bytemuck::NoUninit;
use croq_core::plan::{Arg, Launch};
use smallvec::SmallVec;

use super::source::Code;
use super::tensor_map::TensorMapDesc;
use crate::base::error::Error;

/// CUDA's limit on the blocks along the first axis of a grid.
pub(crate) const MAX_BLOCKS: i64 = i32::MAX as i64;
/// CUDA's limit on the blocks along each of the other two axes.
pub(crate) const MAX_BLOCKS_ACROSS: i64 = 65_535;

/// The bytes of one kernel parameter, with room and alignment for a tensor map.
#[derive(Clone, Copy)]
#[repr(C, align(128))]
pub(crate) struct Parameter(pub [u8; 128]);

impl Parameter {
    pub fn new<T: NoUninit>(value: T) -> Parameter {
        let mut parameter = Parameter([0; 128]);
        parameter.set(value);
        parameter
    }

    /// Replaces the value with another of the same type.
    pub fn set<T: NoUninit>(&mut self, value: T) {
        const { assert!(size_of::<T>() <= size_of::<Parameter>()) };
        self.0[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
    }
}

/// A launch with its sizes and parameters worked out, and its checks passed.
#[derive(Clone)]
pub(crate) struct PreparedLaunch {
    pub code: Arc<Code>,
    /// Its position among the launches of its executable.
    pub index: usize,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    /// It needs the build with 64-bit indices, which also assumes no alignment.
    pub is_wide: bool,
    pub parameters: Vec<Parameter>,
    /// What each tensor map among the parameters was encoded from.
    pub tensor_maps: Vec<TensorMapDesc>,
    /// The positions of these two among the parameters.
    pub faults_at: Option<usize>,
    pub skip_flag_at: Option<usize>,
}

impl PreparedLaunch {
    /// The launch of `code` with this index, with no blocks and blank parameters.
    pub fn blank(code: &Arc<Code>, index: usize) -> PreparedLaunch {
        let launch = &code.executable.launches[index];
        PreparedLaunch {
            code: code.clone(),
            index,
            grid: [0; 3],
            block: [launch.threads, 1, 1],
            shared_bytes: launch.shared_bytes,
            is_wide: false,
            parameters: vec![Parameter::new(()); launch.args.len()],
            tensor_maps: Vec::new(),
            faults_at: launch.args.iter().position(|arg| *arg == Arg::Faults),
            skip_flag_at: launch.args.iter().position(|arg| *arg == Arg::SkipFlag),
        }
    }

    pub fn launch(&self) -> &Launch {
        &self.code.executable.launches[self.index]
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
            self.launch().threads
        ))
    }

    /// The array of pointers that a launch takes.
    pub fn pointers(&self) -> SmallVec<[*mut c_void; 16]> {
        self.parameters.iter().map(|parameter| std::ptr::from_ref(parameter).cast_mut().cast()).collect()
    }

    /// The parameter for the record of its faults, if the kernel has one.
    pub fn faults(&mut self) -> Option<&mut Parameter> {
        self.parameters.get_mut(self.faults_at?)
    }

    /// The parameter for the flag that keeps it from running, if the kernel has one.
    pub fn skip_flag(&mut self) -> Option<&mut Parameter> {
        self.parameters.get_mut(self.skip_flag_at?)
    }
}
