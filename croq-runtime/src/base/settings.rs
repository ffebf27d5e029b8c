//! The environment variables that steer the runtime. An empty one counts as unset.

use std::path::PathBuf;

use once_cell::sync::Lazy;

use super::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Choice {
    Cuda(usize),
    Cpu,
    Checked,
}

pub(crate) fn path(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

pub(crate) fn text(name: &str) -> Option<String> {
    path(name).map(|value| value.to_string_lossy().trim().to_string()).filter(|value| !value.is_empty())
}

/// A switch, which is off if it is unset.
pub(crate) fn is_on(name: &str) -> Result<bool> {
    match text(name).map(|value| value.to_ascii_lowercase()).as_deref() {
        None | Some("0" | "false" | "off" | "no") => Ok(false),
        Some("1" | "true" | "on" | "yes") => Ok(true),
        Some(value) => Err(Error::setup(format!("{name} is `{value}`; set it to `1` or `0`"))),
    }
}

/// `CROQ_SYNC`, which is read once, since every launch asks.
pub(crate) fn waits_for_each_launch() -> Result<bool> {
    static WAITS: Lazy<Result<bool>> = Lazy::new(|| is_on("CROQ_SYNC"));
    WAITS.clone()
}

/// `CROQ_CACHE_MB`.
pub(crate) fn cache_bytes() -> Result<u64> {
    let value = text("CROQ_CACHE_MB").unwrap_or("1000".to_string());
    let megabytes = value.parse().ok().filter(|megabytes: &f64| *megabytes >= 0.0);
    megabytes
        .map(|megabytes| (megabytes * 1e6) as u64)
        .ok_or_else(|| Error::setup(format!("CROQ_CACHE_MB is `{value}`; set it to a number of megabytes")))
}

/// `CROQ_DEVICE`.
pub(crate) fn device() -> Result<Option<Choice>> {
    let parse = |value: String| -> Result<Choice> {
        let choice = match value.to_ascii_lowercase().as_str() {
            "cuda" => Some(Choice::Cuda(0)),
            "cpu" => Some(Choice::Cpu),
            "check" => Some(Choice::Checked),
            other => other.strip_prefix("cuda:").and_then(|ordinal| ordinal.parse().ok()).map(Choice::Cuda),
        };
        choice.ok_or_else(|| {
            Error::setup(format!("CROQ_DEVICE is `{value}`; set it to `cuda`, `cuda:N`, `cpu` or `check`"))
        })
    };
    text("CROQ_DEVICE").map(parse).transpose()
}

/// The compute capability, such as 90, of an architecture that `source` names.
pub fn capability(source: &str, arch: &str) -> Result<u32> {
    let lower = arch.to_ascii_lowercase();
    let digits = lower.strip_prefix("sm_").map(|digits| digits.strip_suffix('a').unwrap_or(digits));
    let capability =
        digits.and_then(|digits| digits.parse().ok()).filter(|capability| (10..1000).contains(capability));
    capability.ok_or_else(|| {
        Error::setup(format!("{source} is `{arch}`; set it to an architecture such as `sm_80` or `sm_90a`"))
    })
}

/// `CROQ_ARCH`.
pub(crate) fn arch() -> Result<Option<u32>> {
    text("CROQ_ARCH").map(|arch| capability("CROQ_ARCH", &arch)).transpose()
}

/// Writes a file into the `CROQ_DUMP` folder, if one is set.
pub(crate) fn dump(file: &str, contents: impl AsRef<[u8]>) -> Result<()> {
    let Some(folder) = path("CROQ_DUMP") else { return Ok(()) };
    std::fs::create_dir_all(&folder).and_then(|()| std::fs::write(folder.join(file), contents)).map_err(
        |error| {
            Error::setup(format!(
                "cannot write to CROQ_DUMP, `{}`: {error}; name a writable folder, or unset it",
                folder.display()
            ))
        },
    )
}
