//! Where tensors live and kernels run: devices, their memory, and the faults of their calls.

pub(crate) mod canaries;
pub(crate) mod faults;
pub(crate) mod lender;
pub(crate) mod memory;
pub(crate) mod recorder;
pub(crate) mod rows;

use std::fmt;
use std::sync::{Arc, Weak};

use croq_core::{Features, Target};
use cudarc::driver::CudaStream;
use parking_lot::Mutex;

use crate::backend::cuda::gpu::Gpu;
use crate::backend::cuda::nvrtc::Arch;
use crate::backend::cuda::stream::{PER_THREAD, Stream};
use crate::backend::cuda::trial::Trial;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::settings;
use crate::base::settings::Choice;
use faults::fault::Recipient;
use faults::ledger::Ledger;

pub(crate) enum Backend {
    Cuda(Stream),
    Cpu { is_checked: bool },
}

/// A GPU, or the CPU standing in for one. Clones are cheap.
///
/// Work runs in the order that it is asked for. On a GPU, a device is one stream.
#[derive(Clone)]
pub struct Device(Arc<State>);

struct State {
    backend: Backend,
    /// `CROQ_ARCH`. A bad value is reported by the first call that can fail.
    arch: Result<Option<u32>>,
    target: Option<Target>,
    ledger: Ledger,
    /// Nobody may be left to wait for it, so each call reports its own fault.
    is_temporary: bool,
}

/// The devices of callers' streams. A fault must outlast the `Device` of its call, so each stays while its stream is in use.
static ADOPTED: Mutex<Vec<Adopted>> = Mutex::new(Vec::new());

struct Adopted {
    device: Device,
    thread: Weak<()>,
}

/// Lasts as long as the thread.
fn this_thread() -> Weak<()> {
    thread_local!(static TOKEN: Arc<()> = Arc::new(()));
    TOKEN.try_with(Arc::downgrade).unwrap_or_default()
}

impl Adopted {
    fn is_for(&self, stream: &CudaStream) -> bool {
        let is_same = |adopted: &Arc<CudaStream>| -> bool {
            adopted.cu_stream() == stream.cu_stream() && Arc::ptr_eq(adopted.context(), stream.context())
        };
        self.device.cuda_stream().is_some_and(is_same)
            && (stream.cu_stream().addr() != PER_THREAD || self.thread.ptr_eq(&this_thread()))
    }

    /// Whether nobody can ask for it again.
    fn is_abandoned(&self) -> bool {
        let is_gone = |stream: &Arc<CudaStream>| -> bool {
            match stream.cu_stream().addr() {
                PER_THREAD if self.thread.strong_count() == 0 => true,
                0..=PER_THREAD => Arc::strong_count(stream.context()) == 1,
                // The device and its ledger each hold it once.
                _ => Arc::strong_count(stream) <= 2,
            }
        };
        Arc::strong_count(&self.device.0) == 1 && self.device.cuda_stream().is_some_and(is_gone)
    }
}

impl State {
    fn new(backend: Backend) -> State {
        let ledger = Ledger::new(if let Backend::Cuda(stream) = &backend { Some(stream) } else { None });
        let arch = settings::arch();
        let target = arch.as_ref().ok().and_then(|wanted| target_of(&backend, *wanted));
        State { backend, arch, target, ledger, is_temporary: false }
    }
}

/// What code can use on `backend` when it acts as the `wanted` compute capability.
fn target_of(backend: &Backend, wanted: Option<u32>) -> Option<Target> {
    let Backend::Cuda(Stream { gpu, .. }) = backend else { return Target::of(wanted?) };
    let own = Target::of(gpu.capability)?;
    let acted = wanted.map_or(Some(own), Target::of)?;
    Some(Target {
        capability: acted.capability,
        features: acted.features.iter().filter(|feature| own.has(*feature)).collect(),
        shared_bytes: acted.shared_bytes.min(gpu.max_shared_bytes),
    })
}

impl Device {
    fn new(backend: Backend) -> Device {
        Device(Arc::new(State::new(backend)))
    }

    /// Whether a launch is to wait, and return its own fault.
    pub(crate) fn waits_for_each_launch(&self) -> Result<bool> {
        Ok(self.0.is_temporary || settings::waits_for_each_launch()?)
    }

    /// The device that `CROQ_DEVICE` names, or else the first GPU, or the CPU if there is no GPU.
    ///
    /// A GPU that is there but cannot be used is an error, never a silent slowdown.
    pub fn auto() -> Result<Device> {
        let device = match settings::device()? {
            Some(Choice::Cuda(ordinal)) => Device::cuda(ordinal)?,
            Some(Choice::Checked) => Device::cpu_checked(),
            None if crate::backend::cuda::driver::is_present()? => Device::cuda(0)?,
            Some(Choice::Cpu) | None => Device::cpu(),
        };
        device.capability().map(|_| device)
    }

    /// The GPU with this ordinal. All such devices of one GPU share its primary context and one stream.
    pub fn cuda(ordinal: usize) -> Result<Device> {
        let device = Device::new(Backend::Cuda(Stream::primary(ordinal)?));
        device.capability().map(|_| device)
    }

    /// The caller's own stream, in its own context. That context then stays open, since its kernels stay loaded.
    ///
    /// It is cheap enough to call for each launch, and every call with one stream gives the same device.
    pub fn from_stream(stream: &Arc<CudaStream>) -> Result<Device> {
        let mut known = ADOPTED.lock();
        if let Some(adopted) = known.iter().find(|adopted| adopted.is_for(stream)) {
            return Ok(adopted.device.clone());
        }
        known.retain(|adopted| !adopted.is_abandoned());
        let device = Device::new(Backend::Cuda(Stream::adopt(stream.clone())?));
        device.capability()?;
        known.push(Adopted { device: device.clone(), thread: this_thread() });
        Ok(device)
    }

    /// The CPU for a tensor that names no device, checked if `CROQ_DEVICE` says so.
    #[cfg(any(feature = "candle", feature = "ndarray"))]
    pub(crate) fn host() -> Result<Device> {
        let backend = Backend::Cpu { is_checked: settings::device()? == Some(Choice::Checked) };
        Ok(Device(Arc::new(State { is_temporary: true, ..State::new(backend) })))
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

    /// Waits for all the work so far, and returns the faults in it that no read of a tensor has reported.
    ///
    /// Each goes to the first thread that asks, and also to the thread that made the call. That thread can then read
    /// what its call has left. For any other, the tensors stay spoiled.
    pub fn sync(&self) -> Result<()> {
        self.refuse_in_a_recording("wait for the device")?;
        self.ledger().wait_for_all()?.deliver(Recipient::Waiter)
    }

    /// Waits, and gives the memory of dropped tensors back to the system. A GPU otherwise keeps it for new ones.
    pub fn release_memory(&self) -> Result<()> {
        let Some(stream) = self.stream() else { return Ok(()) };
        crate::backend::cuda::allocation::free_postponed();
        stream.sync()?;
        stream.gpu.trim_pool()
    }

    /// A GPU's multiprocessors, or the CPU's cores: the block count for a persistent kernel.
    pub fn multiprocessors(&self) -> usize {
        self.gpu().map_or_else(crate::base::parallel::cores, |gpu| gpu.multiprocessors)
    }

    /// The stream that its work runs on, if it is a GPU, for handing to another library.
    pub fn cuda_stream(&self) -> Option<&Arc<CudaStream>> {
        self.stream().map(|stream| &stream.inner)
    }

    /// A GPU's architecture, such as `sm_90a`, as [`Kernel::precompile`](crate::Kernel::precompile) takes it.
    pub fn arch(&self) -> Option<String> {
        self.gpu().map(|gpu| Arch { capability: gpu.capability, is_virtual: false }.to_string())
    }

    /// Whether it is [the checked device](Device::cpu_checked).
    pub fn is_checked(&self) -> bool {
        matches!(self.0.backend, Backend::Cpu { is_checked: true })
    }

    pub(crate) fn backend(&self) -> &Backend {
        &self.0.backend
    }

    pub(crate) fn stream(&self) -> Option<&Stream> {
        if let Backend::Cuda(stream) = &self.0.backend { Some(stream) } else { None }
    }

    pub(crate) fn gpu(&self) -> Option<&'static Gpu> {
        self.stream().map(|stream| stream.gpu)
    }

    pub(crate) fn ledger(&self) -> &Ledger {
        &self.0.ledger
    }

    /// Whether the two are clones, and so share a ledger.
    pub(crate) fn is(&self, other: &Device) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn is_capturing(&self) -> Result<bool> {
        self.stream().map_or(Ok(false), Stream::is_capturing)
    }

    /// A number that is the same for devices that can use each other's memory.
    fn address_space(&self) -> usize {
        self.gpu().map_or(0, |gpu| std::ptr::from_ref(gpu).addr())
    }

    pub(crate) fn shares_memory_with(&self, other: &Device) -> bool {
        self.address_space() == other.address_space()
    }

    /// Requires that two arguments, each with its name, can meet in one call.
    pub(crate) fn require_together(
        [(name, device), (other_name, other)]: [(&str, &Device); 2],
    ) -> Result<()> {
        if device.shares_memory_with(other) {
            return Ok(());
        }
        let context = if device.gpu().map(|gpu| gpu.ordinal) == other.gpu().map(|gpu| gpu.ordinal) {
            " in another context"
        } else {
            ""
        };
        Err(Error::argument(format!(
            "`{name}` is on {device}, but `{other_name}` is on {other}{context}; put all its tensors on one device"
        )))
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

    /// The features and the shared memory that code can use here. The CPU has no limits unless `CROQ_ARCH` gives it
    /// some, and a GPU that is too old for any kernel has no target.
    pub(crate) fn target(&self) -> Option<Target> {
        self.0.target
    }

    pub(crate) fn check_features(&self, features: Features) -> Result<()> {
        let actual = self.gpu().map(|gpu| gpu.capability);
        let Some(refused) =
            self.capability()?.into_iter().chain(actual).find(|&capability| !features.run_on(capability))
        else {
            return Ok(());
        };

        let (cause, fix) = if Some(refused) == actual {
            (format!("the device is {self}"), "use such a GPU, or set CROQ_DEVICE=cpu")
        } else {
            (format!("CROQ_ARCH asks for sm_{refused}"), "unset it")
        };
        Err(unsupported(features, &format!("{cause}; {fix}")))
    }
}

/// Compiles and loads a small kernel as a first call on `device` would, unless that is the CPU.
pub fn try_compiling(device: &Device) -> Result<Option<Trial>> {
    let Some(gpu) = device.gpu() else { return Ok(None) };
    device.check_features(Features::NONE)?;
    Trial::run(gpu, gpu.arch_as(device.capability()?)).map(Some)
}

pub(crate) fn unsupported(features: Features, obstacle: &str) -> Error {
    Error::new(ErrorKind::Unsupported, format!("it needs {features}, but {obstacle}"))
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.backend {
            Backend::Cuda(Stream { gpu, .. }) => {
                write!(f, "cuda:{} ({}, sm_{})", gpu.ordinal, gpu.name, gpu.capability)
            }
            Backend::Cpu { is_checked } => f.write_str(if is_checked { "cpu (checked)" } else { "cpu" }),
        }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
