//! Where tensors live and kernels run.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use croq_core::plan::Target;
use cudarc::driver::CudaStream;

use crate::cuda::Gpu;
use crate::error::{Error, ErrorKind, Result};
use crate::faults::Faults;
use crate::settings::{self, Choice};

#[derive(Clone, Copy)]
pub(crate) enum Backend {
    Cuda(&'static Gpu),
    Cpu { is_checked: bool },
}

/// A GPU, or the CPU standing in for one. Clones are cheap.
///
/// Work runs in the order that it is asked for. All the `Device`s of one GPU share one stream.
#[derive(Clone)]
pub struct Device(Arc<State>);

struct State {
    backend: Backend,
    /// `CROQ_ARCH`. A bad value is reported by the first call that can fail.
    arch: Result<Option<u32>>,
    faults: Mutex<Faults>,
}

/// No lock here guards anything that a panic could leave half done.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Device {
    fn new(backend: Backend) -> Device {
        Device(Arc::new(State { backend, arch: settings::arch(), faults: Mutex::default() }))
    }

    /// The device that `CROQ_DEVICE` names, or else the first GPU, or the CPU if there is no GPU.
    ///
    /// A GPU that is there but cannot be used is an error, never a silent slowdown.
    pub fn auto() -> Result<Device> {
        let device = match settings::device()? {
            Some(Choice::Cuda(ordinal)) => Device::cuda(ordinal)?,
            Some(Choice::Checked) => Device::cpu_checked(),
            None if crate::cuda::is_present()? => Device::cuda(0)?,
            Some(Choice::Cpu) | None => Device::cpu(),
        };
        device.capability().map(|_| device)
    }

    /// The GPU with this ordinal.
    pub fn cuda(ordinal: usize) -> Result<Device> {
        let device = Device::new(Backend::Cuda(Gpu::open(ordinal)?));
        device.capability().map(|_| device)
    }

    /// The CPU. It runs the same generated text as a GPU, built by the host's C++ compiler.
    pub fn cpu() -> Device {
        Device::new(Backend::Cpu { is_checked: false })
    }

    /// The CPU, reporting races, reads of uninitialised shared memory and loads left in flight as faults.
    /// It finds a race by the ordering that is missing, whatever values this run gives.
    pub fn cpu_checked() -> Device {
        Device::new(Backend::Cpu { is_checked: true })
    }

    /// Waits for all the work so far, and returns the first fault in it, if any.
    pub fn sync(&self) -> Result<()> {
        self.gpu().map_or(Ok(()), Gpu::sync)?;
        self.faults().take()
    }

    /// A GPU's multiprocessors, or the CPU's cores: the block count for a persistent kernel.
    pub fn multiprocessors(&self) -> usize {
        self.gpu().map_or_else(crate::cpu::cores, |gpu| gpu.multiprocessors)
    }

    /// The stream that its work runs on, if it is a GPU, for handing to another library.
    #[doc(hidden)]
    pub fn cuda_stream(&self) -> Option<&Arc<CudaStream>> {
        self.gpu().map(|gpu| &gpu.stream)
    }

    pub(crate) fn backend(&self) -> Backend {
        self.0.backend
    }

    pub(crate) fn gpu(&self) -> Option<&'static Gpu> {
        if let Backend::Cuda(gpu) = self.0.backend { Some(gpu) } else { None }
    }

    pub(crate) fn faults(&self) -> MutexGuard<'_, Faults> {
        lock(&self.0.faults)
    }

    pub(crate) fn shares_memory_with(&self, other: &Device) -> bool {
        self.gpu().map(|gpu| gpu.ordinal) == other.gpu().map(|gpu| gpu.ordinal)
    }

    /// The compute capability to compile for. The CPU has none unless `CROQ_ARCH` gives it one.
    pub(crate) fn capability(&self) -> Result<Option<u32>> {
        match (self.0.arch.clone()?, self.gpu()) {
            (Some(wanted), Some(gpu)) if wanted > gpu.capability => {
                Err(Error::setup(format!("CROQ_ARCH asks for sm_{wanted}, but {self} is older; unset it")))
            }
            (wanted, gpu) => Ok(wanted.or(gpu.map(|gpu| gpu.capability))),
        }
    }

    pub(crate) fn check_target(&self, target: &Target) -> Result<()> {
        let own = self.gpu().map(|gpu| gpu.capability);
        let Some(refused) =
            self.capability()?.into_iter().chain(own).find(|&capability| !target.accepts(capability))
        else {
            return Ok(());
        };
        let needed = if target.is_exact {
            format!("sm_{}a", target.least)
        } else {
            format!("sm_{} or newer", target.least)
        };
        let (cause, fix) = if Some(refused) == own {
            (format!("the device is {self}"), "use such a GPU, or set CROQ_DEVICE=cpu")
        } else {
            (format!("CROQ_ARCH asks for sm_{refused}"), "unset it")
        };
        Err(Error::new(
            ErrorKind::Unsupported,
            format!("it needs {needed} for {}, but {cause}; {fix}", target.reason),
        ))
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.backend {
            Backend::Cuda(gpu) => write!(f, "cuda:{} ({}, sm_{})", gpu.ordinal, gpu.name, gpu.capability),
            Backend::Cpu { is_checked } => f.write_str(if is_checked { "cpu (checked)" } else { "cpu" }),
        }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
