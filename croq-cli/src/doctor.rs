//! What this machine has.

use std::path::Path;

use croq_runtime::__command::{
    Compiler, Nvrtc, Trial, Usage, cache_usage, clear_cache as clear, device_count, driver_version, has_gpu,
    try_compiling,
};
use croq_runtime::Device;

use crate::output::print;
use crate::report::{Failure, Result};

/// What was found, or what is wrong and what to do.
type Finding = std::result::Result<String, String>;

fn text(error: croq_runtime::Error) -> String {
    error.to_string()
}

fn described(Usage { folder, entries, bytes, limit }: &Usage) -> String {
    format!(
        "{}: {entries} {}, {:.1} of {:.0} MB",
        folder.display(),
        if *entries == 1 { "entry" } else { "entries" },
        *bytes as f64 / 1e6,
        *limit as f64 / 1e6
    )
}

pub fn show_cache() -> Result<()> {
    print(&format!("{}\n", described(&cache_usage()?)))
}

pub fn clear_cache() -> Result<()> {
    print(&format!("cleared {}\n", described(&clear()?)))
}

fn driver() -> Finding {
    // With no GPU that is where kernels run already.
    device_count().map_err(|error| {
        error.to_string().replace(", or set CROQ_DEVICE=cpu to run without a GPU", " to use a GPU")
    })?;
    let banner = std::fs::read_to_string("/proc/driver/nvidia/version").unwrap_or_default();
    let release = banner
        .split_whitespace()
        .find(|word| word.contains('.') && word.starts_with(|c: char| c.is_ascii_digit()));
    let release = release.map(|release: &str| format!("release {release}, ")).unwrap_or_default();
    Ok(format!("{release}for CUDA {}", driver_version().map_err(text)?))
}

fn gpus() -> Finding {
    has_gpu().map_err(|error| error.to_string())?;
    let each: croq_runtime::Result<Vec<String>> =
        (0..device_count().unwrap_or(0)).map(|ordinal| Ok(Device::cuda(ordinal)?.to_string())).collect();
    let names = each.map_err(|error| error.to_string())?.join(", ");
    if names.is_empty() {
        Err("none is visible, so kernels run on the CPU; if there is one, check `nvidia-smi` and CUDA_VISIBLE_DEVICES".to_string())
    } else {
        Ok(names)
    }
}

/// A finding about NVRTC, with the library that it is about.
struct Compilation {
    finding: Finding,
    nvrtc: Option<&'static Nvrtc>,
}

/// Compiles and loads a kernel on `device`. For the CPU, it only looks for NVRTC.
fn compilation(device: croq_runtime::Result<Device>) -> Compilation {
    let name = |nvrtc: &Nvrtc| -> String { format!("{}, {}", nvrtc.version, nvrtc.path.display()) };
    match device.and_then(|device: Device| try_compiling(&device)) {
        Ok(Some(Trial { nvrtc, arch, drawback })) => {
            let drawback = drawback.map(|drawback: String| format!(". {drawback}")).unwrap_or_default();
            let finding = format!("{}: a kernel for {arch} compiles and loads{drawback}", name(nvrtc));
            Compilation { finding: Ok(finding), nvrtc: Some(nvrtc) }
        }
        Ok(None) => {
            let found = Nvrtc::find();
            Compilation { finding: found.clone().map(name).map_err(text), nvrtc: found.ok() }
        }
        Err(error) => Compilation { finding: Err(text(error)), nvrtc: Nvrtc::find().ok() },
    }
}

/// Reports on this machine. It fails only if programs cannot be built or run here.
pub fn examine() -> Result<()> {
    const HEADERS_FIX: &str = "only device code that includes the toolkit's headers needs them; install the CUDA toolkit and NVRTC, and set CUDA_HOME";
    let compilations: Vec<Compilation> = match device_count().unwrap_or(0) {
        0 => vec![compilation(Ok(Device::cpu()))],
        count => (0..count).map(Device::cuda).map(compilation).collect(),
    };
    let headers = compilations[0].nvrtc.and_then(Nvrtc::headers);
    let compiler = Compiler::find().map_err(text);
    let device = Device::auto().map_err(text);
    let gets_kernels = |device: &Device| -> bool {
        std::env::var_os("CROQ_PRECOMPILED").is_some() || try_compiling(device).is_ok()
    };
    let is_usable = compiler.is_ok() && device.as_ref().is_ok_and(gets_kernels);

    let mut findings: Vec<(&str, Finding)> = vec![("driver", driver()), ("GPUs", gpus())];
    findings.extend(compilations.into_iter().map(|compilation: Compilation| ("NVRTC", compilation.finding)));
    // GPUs of one kind give the same finding.
    findings.dedup();
    findings.extend([
        ("headers", headers.map(|folder: &Path| folder.display().to_string()).ok_or(HEADERS_FIX.to_string())),
        (
            "C++ compiler",
            compiler
                .map(|compiler| compiler.version.lines().next().unwrap_or(&compiler.words[0]).to_string()),
        ),
        ("cache", cache_usage().map(|usage| described(&usage)).map_err(text)),
        ("kernels run on", device.map(|device| device.to_string())),
    ]);
    let line = |(what, finding): &(&str, Finding)| -> String {
        match finding {
            Ok(found) => format!("ok       {what:<15} {found}\n"),
            Err(fix) => format!("missing  {what:<15} {fix}\n"),
        }
    };
    print(&findings.iter().map(line).collect::<String>())?;
    if is_usable {
        Ok(())
    } else {
        Err(Failure::Other("programs cannot be built and run here until that is mended".to_string()))
    }
}
