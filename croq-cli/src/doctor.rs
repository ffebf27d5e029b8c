//! What this machine has.

use croq_runtime::__command::{
    Compiler, Nvrtc, Usage, cache_usage, clear_cache as clear, device_count, has_gpu,
};
use croq_runtime::Device;

use crate::output::print;
use crate::report::{Failure, Result};

/// What was found, or what is wrong and what to do.
type Finding = std::result::Result<String, String>;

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
    Ok(release.map_or("installed".to_string(), |release| format!("release {release}")))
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

/// Reports on this machine. It fails only if programs cannot be built or run here.
pub fn examine() -> Result<()> {
    const HEADERS_FIX: &str = "only device code that includes the toolkit's headers needs them; install the CUDA toolkit and NVRTC, and set CUDA_HOME";
    let text = |error: croq_runtime::Error| -> String { error.to_string() };
    let nvrtc = Nvrtc::find().map_err(text);
    let compiler = Compiler::find().map_err(text);
    let device = Device::auto().map_err(text);
    let needs_nvrtc = device.as_ref().is_ok_and(|device| device.arch().is_some())
        && std::env::var_os("CROQ_PRECOMPILED").is_none();
    let is_usable = compiler.is_ok() && device.is_ok() && (nvrtc.is_ok() || !needs_nvrtc);
    let findings: [(&str, Finding); 7] = [
        ("driver", driver()),
        ("GPUs", gpus()),
        ("NVRTC", nvrtc.clone().map(|nvrtc| format!("{}, {}", nvrtc.version, nvrtc.path.display()))),
        ("headers", nvrtc.ok().and_then(Nvrtc::headers).map(String::from).ok_or(HEADERS_FIX.to_string())),
        (
            "C++ compiler",
            compiler
                .map(|compiler| compiler.version.lines().next().unwrap_or(&compiler.words[0]).to_string()),
        ),
        ("cache", cache_usage().map(|usage| described(&usage)).map_err(text)),
        ("kernels run on", device.map(|device| device.to_string())),
    ];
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
