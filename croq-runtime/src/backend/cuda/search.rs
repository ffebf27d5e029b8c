//! The places where people have NVRTC.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::base::settings;

/// Names for the system's loader to look up.
const BARE_NAMES: [&str; 5] =
    ["libnvrtc.so", "libnvrtc.so.13", "libnvrtc.so.12", "nvrtc64_130_0.dll", "nvrtc64_120_0.dll"];

const USUAL_ROOTS: [&str; 2] = ["/usr/local/cuda", "/opt/cuda"];

/// The entries of `folder` whose names start with one of `starts`, the newest version first.
fn entries(folder: &Path, starts: &[&str]) -> Vec<PathBuf> {
    let all = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let matching =
        all.filter(|entry| starts.iter().any(|start| entry.file_name().to_string_lossy().starts_with(start)));
    let mut paths: Vec<PathBuf> = matching.map(|entry| entry.path()).collect();
    paths.sort_by(|a, b| b.cmp(a));
    paths
}

/// In a folder of libraries, or under a toolkit, a conda environment or a `pip --target` folder.
fn under(root: &Path) -> Vec<PathBuf> {
    let folders = ["", "lib64", "lib", "bin", "bin/x64", "nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib"];
    folders.iter().flat_map(|folder| entries(&root.join(folder), &["libnvrtc.so", "nvrtc64_"])).collect()
}

/// In NVIDIA's wheel, among the packages of the Python installed at `prefix`.
fn in_wheel(prefix: &Path) -> Vec<PathBuf> {
    let versions = entries(&prefix.join("lib"), &["python3"]);
    versions
        .iter()
        .flat_map(|version| entries(version, &["site-packages", "dist-packages"]))
        .flat_map(|packages| under(&packages))
        .collect()
}

/// The files that the loader would find by name, so that they can be told apart without loading them.
fn known_to_the_loader() -> Vec<PathBuf> {
    let folders = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let named = std::env::split_paths(&folders).flat_map(|folder| entries(&folder, &["libnvrtc.so"]));
    let listed = std::fs::read("/etc/ld.so.cache").unwrap_or_default();
    let listed = String::from_utf8_lossy(&listed);
    let whole = |(at, _): (usize, &str)| -> Option<PathBuf> {
        listed[listed[..at].rfind('\0')? + 1..].split('\0').next().map(PathBuf::from)
    };
    named.chain(listed.match_indices("/libnvrtc.so").filter_map(whole)).collect()
}

/// Everything to try, in order. `CROQ_NVRTC` names the library itself, or a folder that has it.
pub(super) fn candidates() -> Box<dyn Iterator<Item = PathBuf>> {
    if let Some(named) = settings::path("CROQ_NVRTC") {
        return Box::new(if named.is_dir() { under(&named) } else { vec![named] }.into_iter().take(1));
    }
    let programs = std::env::var_os("PATH").unwrap_or_default();
    let on_path: Vec<PathBuf> = std::env::split_paths(&programs)
        .filter(|bin| bin.is_absolute())
        .filter_map(|bin| Some(bin.parent()?.into()))
        .collect();
    let pythons = settings::path("VIRTUAL_ENV")
        .into_iter()
        .chain(on_path)
        .chain(std::env::home_dir().map(|home| home.join(".local")));
    let all = toolkits()
        .flat_map(|root| under(&root))
        .chain(std::iter::once_with(known_to_the_loader).flatten())
        .chain(BARE_NAMES.map(PathBuf::from))
        .chain(USUAL_ROOTS.into_iter().flat_map(|root| under(Path::new(root))))
        .chain(pythons.flat_map(|prefix| in_wheel(&prefix)));
    Box::new(all)
}

/// Tells one build of a library from another by its size and its first page, which has its build id.
pub(super) fn release(library: &Path) -> Option<String> {
    let mut file = library.is_file().then(|| File::open(library))?.ok()?;
    let mut page = [0; 4096];
    file.read_exact(&mut page).ok()?;
    Some(format!("{} {:x}", file.metadata().ok()?.len(), xxhash_rust::xxh3::xxh3_64(&page)))
}

/// NVRTC opens these by bare name, which works outside the loader's path only once they are loaded.
pub(super) fn builtins_beside(library: &Path) -> Vec<PathBuf> {
    entries(library.parent().unwrap_or(Path::new("")), &["libnvrtc-builtins.so", "nvrtc-builtins64_"])
}

/// The folders of the toolkit's headers: beside the library, or else in a toolkit that the environment names.
pub(super) fn headers(library: &Path) -> Vec<PathBuf> {
    let beside =
        library.ancestors().skip(2).take(2).flat_map(|root| [root.to_path_buf(), root.join("cuda_runtime")]);
    let mut folders =
        beside.chain(toolkits()).chain(USUAL_ROOTS.map(PathBuf::from)).map(|root| root.join("include"));
    let found = folders.find(|folder| folder.is_absolute() && folder.join("cooperative_groups.h").is_file());
    found.into_iter().flat_map(|folder| [folder.join("cccl"), folder]).collect()
}

fn toolkits() -> impl Iterator<Item = PathBuf> {
    ["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CONDA_PREFIX"].into_iter().filter_map(settings::path)
}
