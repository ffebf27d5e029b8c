//! Chooses the NVRTC that suits a GPU, its driver and a kernel.
//!
//! A driver runs a cubin from any NVRTC of its own major version or an older one, but PTX only from an NVRTC that is no
//! newer than itself. For an `sm_120` card, with NVRTC 12.4 and 13.0 installed:
//!
//! ```text
//! a driver for CUDA 13.0    13.0 compiles a cubin for sm_120a
//! a driver for CUDA 12.8    12.4 compiles PTX for compute_90, and the driver finishes it
//! ```

use std::cmp::Reverse;

use croq_core::{CudaVersion, Target, ToolkitFeature};

use super::installed::{self, Description, Installed};
use super::nvrtc::{Arch, Nvrtc};
use crate::base::cache::{self, Compiled};
use crate::base::error::{Error, Result};
use crate::base::settings;

/// What an NVRTC has to suit.
#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub arch: Arch,
    /// The version of the driver that will load the code. There is none if the code is only for a folder or a report.
    pub driver: Option<CudaVersion>,
    pub feature: Option<ToolkitFeature>,
}

/// An NVRTC that suits a request.
pub(crate) struct Choice {
    /// The architecture of the request, or a virtual older one if this NVRTC does not know that.
    pub arch: Arch,
    request: Request,
    installed: &'static Installed,
    description: &'static Description,
}

impl Request {
    /// Takes the first NVRTC that has no drawback, or else the one whose drawback is least.
    pub fn choose(self) -> Result<Choice> {
        if let Some(driver) = self.driver.filter(|driver: &CudaVersion| *driver < CudaVersion::OLDEST) {
            const FIX: &str = "update it to release 525 or newer, or set CROQ_DEVICE=cpu";
            return Err(Error::setup(format!(
                "the NVIDIA driver is too old: it is for CUDA {driver}; {FIX}"
            )));
        }
        let mut refusals = Vec::new();
        for group in [installed::files(), installed::bare_names()] {
            let mut choices = Vec::new();
            for installed in group {
                let Ok(description) = installed.description() else { continue };
                match self.arch_for(description) {
                    Ok(arch) => {
                        let choice = Choice { arch, request: self, installed, description };
                        if choice.drawback().is_none() {
                            return Ok(choice);
                        }
                        choices.push(choice);
                    }
                    Err(reason) => refusals.push(Refusal { installed, version: description.version, reason }),
                }
            }
            if let Some(best) = choices.into_iter().min_by_key(Choice::rank) {
                return Ok(best);
            }
        }
        Err(self.failure(refusals))
    }

    /// What this NVRTC can compile for, or the end of a sentence that says why it cannot serve.
    fn arch_for(self, description: &Description) -> std::result::Result<Arch, String> {
        let Description { version, capabilities, .. } = description;
        if let Some(feature) = self.feature.filter(|feature: &ToolkitFeature| *version < feature.since()) {
            return Err(format!(
                "cannot compile {}, which needs NVRTC {} or newer",
                feature.name(),
                feature.since()
            ));
        }
        let wanted = self.arch.capability;
        let arch = match capabilities.iter().copied().filter(|known: &u32| *known <= wanted).max() {
            Some(known) if known == wanted => self.arch,
            Some(older) if self.driver.is_some() => Arch { capability: older, is_virtual: true },
            _ => return Err(self.unknown_architecture()),
        };
        match self.driver {
            Some(driver) if driver.major < version.major => {
                Err(format!("needs a driver for CUDA {}, but the driver is for CUDA {driver}", version.major))
            }
            Some(driver) if arch.is_virtual && driver < *version => {
                Err(format!("writes PTX that is too new for the driver, which is for CUDA {driver}"))
            }
            _ => Ok(arch),
        }
    }

    fn unknown_architecture(self) -> String {
        let capability = self.arch.capability;
        match Target::of(capability).and_then(|target: Target| target.since()) {
            Some(since) => format!("does not know sm_{capability}, which needs NVRTC {since} or newer"),
            None => format!("does not know sm_{capability}"),
        }
    }

    fn failure(self, refusals: Vec<Refusal>) -> Error {
        if refusals.is_empty() {
            return not_found(&self.fix());
        }
        // A bare name is most often a file that has been listed already.
        let mut listed = Vec::new();
        let mut sentences = Vec::new();
        for Refusal { installed, version, reason } in refusals {
            if !listed.contains(&version) {
                listed.push(version);
                sentences.push(format!("NVRTC {version}, `{}`, {reason}", installed.path.display()));
            }
        }
        Error::setup(format!("{}; {}", sentences.join("; "), self.fix()))
    }

    /// How to get the newest NVRTC whose code the driver can load.
    fn fix(self) -> String {
        let Some(driver) = self.driver else { return install(NEWEST_PACKAGE) };
        let package = if driver.major == 12 { "nvidia-cuda-nvrtc-cu12" } else { NEWEST_PACKAGE };
        if !self.arch.is_virtual {
            return install(&format!("{package}~={}.0", driver.major));
        }
        if self.feature.is_some_and(|feature: ToolkitFeature| driver < feature.since()) {
            return "update the driver and NVRTC, or unset CROQ_ARCH".to_string();
        }
        // There are drivers for CUDA 12.7, but there is no such toolkit.
        let toolkit = if driver == CudaVersion::new(12, 7) { CudaVersion::new(12, 6) } else { driver };
        install(&format!("{package}~={toolkit}.0"))
    }
}

/// Why one NVRTC does not suit a request.
struct Refusal {
    installed: &'static Installed,
    version: CudaVersion,
    reason: String,
}

/// The Python package of NVRTC 13 and newer.
const NEWEST_PACKAGE: &str = "nvidia-cuda-nvrtc";

/// The advice to install a Python package, which may come with a range of versions.
fn install(package: &str) -> String {
    let when = if settings::path("CROQ_NVRTC").is_some() { "" } else { "if need be " };
    format!(
        "run `pip install {package} --upgrade` or install that CUDA toolkit, and {when}set CROQ_NVRTC to libnvrtc or its folder"
    )
}

/// The error for a machine on which no NVRTC loads.
fn not_found(fix: &str) -> Error {
    let failure =
        installed::files().first().and_then(|first: &Installed| Some((&first.path, first.load().err()?)));
    Error::setup(match (settings::path("CROQ_NVRTC"), failure) {
        (Some(named), _) => {
            let reason = failure.map_or("it is not in that folder", |(_, reason): (_, &str)| reason);
            format!("cannot load NVRTC from CROQ_NVRTC, `{}`: {reason}; {fix}", named.display())
        }
        (None, Some((path, reason))) => {
            format!("cannot load NVRTC from `{}`: {reason}; {fix}", path.display())
        }
        (None, None) => format!("NVRTC, which compiles kernels for a GPU, was not found; {fix}"),
    })
}

impl Choice {
    /// The lower, the better.
    fn rank(&self) -> (Reverse<u32>, Reverse<CudaVersion>) {
        (Reverse(self.arch.capability), Reverse(self.description.version))
    }

    /// What makes its kernels slower than they could be, with the fix.
    pub fn drawback(&self) -> Option<String> {
        let version = self.description.version;
        let cause = if self.arch != self.request.arch {
            format!(
                "{}, so kernels run as PTX for {}, which may be slower",
                self.request.unknown_architecture(),
                self.arch
            )
        } else if version < CudaVersion::RECOMMENDED {
            format!(
                "serialises WGMMAs and lacks some instructions, unlike {} and newer",
                CudaVersion::RECOMMENDED
            )
        } else {
            return None;
        };
        Some(format!("NVRTC {version} {cause}; {}", self.request.fix()))
    }

    pub fn load(&self) -> Result<&'static Nvrtc> {
        self.installed.load().map_err(|reason: &str| {
            let path = self.installed.path.display();
            Error::setup(format!("cannot load NVRTC from `{path}`: {reason}; {}", self.request.fix()))
        })
    }

    /// As [`Nvrtc::compile`], but a hit in the cache does not load the library. The log also says what the kernels with
    /// these `names` are called in the code.
    pub fn compile(&self, text: &str, names: &[String], is_wide: bool) -> Result<Compiled> {
        let hit = cache::lookup(self.description.identity.key(text, self.arch, is_wide));
        hit.map_or_else(|| self.load()?.compile_naming(text, names, self.arch, is_wide), Ok)
    }
}

impl Nvrtc {
    /// The first NVRTC that loads, whatever GPU there is.
    pub fn find() -> Result<&'static Nvrtc> {
        let mut all = installed::files().iter().chain(installed::bare_names());
        all.find_map(|installed: &Installed| installed.load().ok())
            .ok_or_else(|| not_found(&install(NEWEST_PACKAGE)))
    }
}
