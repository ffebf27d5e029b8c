//! The places where people have NVRTC.

use std::path::{Path, PathBuf};

use crate::settings;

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

/// What `CROQ_NVRTC` names: the library itself, or a folder that has it.
pub(super) fn named(path: PathBuf) -> Vec<PathBuf> {
    if path.is_dir() { under(&path) } else { vec![path] }
}

/// Everything to try without `CROQ_NVRTC`, in order.
pub(super) fn candidates() -> impl Iterator<Item = PathBuf> {
    let programs = std::env::var_os("PATH").unwrap_or_default();
    let on_path: Vec<PathBuf> = std::env::split_paths(&programs)
        .filter(|bin| bin.is_absolute())
        .filter_map(|bin| Some(bin.parent()?.into()))
        .collect();
    let pythons = settings::path("VIRTUAL_ENV")
        .into_iter()
        .chain(on_path)
        .chain(std::env::home_dir().map(|home| home.join(".local")));
    toolkits()
        .flat_map(|root| under(&root))
        .chain(BARE_NAMES.map(PathBuf::from))
        .chain(USUAL_ROOTS.into_iter().flat_map(|root| under(Path::new(root))))
        .chain(pythons.flat_map(|prefix| in_wheel(&prefix)))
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
