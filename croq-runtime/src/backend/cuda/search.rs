//! The places where people have NVRTC.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::base::settings;

/// Names for the system's loader to look up.
const BARE_NAMES: &[&str] = if cfg!(windows) {
    &["nvrtc64_130_0.dll", "nvrtc64_120_0.dll"]
} else {
    &["libnvrtc.so", "libnvrtc.so.13", "libnvrtc.so.12"]
};

/// How the name of the library starts, on Linux and on Windows.
const LIBRARY: [&str; 2] = ["libnvrtc.so", "nvrtc64_"];

/// The folders that can hold it under a toolkit, a conda environment or a folder of Python packages.
const FOLDERS: [&str; 11] = [
    "",
    "lib64",
    "lib",
    "bin",
    "bin/x64",
    "Library/bin",
    "Library/bin/x64",
    "nvidia/cu13/lib",
    "nvidia/cu13/bin/x86_64",
    "nvidia/cuda_nvrtc/lib",
    "nvidia/cuda_nvrtc/bin",
];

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
    FOLDERS.iter().flat_map(|folder| entries(&root.join(folder), &LIBRARY)).collect()
}

/// In NVIDIA's wheels, among the packages of the Python installed at `prefix`.
fn in_wheels(prefix: &Path) -> Vec<PathBuf> {
    let mut libraries = ["lib", "lib64"].map(|lib: &str| entries(&prefix.join(lib), &["python3"])).concat();
    // Windows has no folder for each version.
    libraries.extend([prefix.join("Lib"), prefix.to_path_buf()]);
    libraries
        .iter()
        .flat_map(|library: &PathBuf| ["site-packages", "dist-packages"].map(|name: &str| library.join(name)))
        .flat_map(|packages: PathBuf| under(&packages))
        .collect()
}

/// The absolute folders that a variable such as `PATH` lists.
fn listed_in(variable: &str) -> Vec<PathBuf> {
    let folders = std::env::var_os(variable).unwrap_or_default();
    std::env::split_paths(&folders).filter(|folder: &PathBuf| folder.is_absolute()).collect()
}

/// The prefixes of the active virtual environment, of each Python on `PATH`, and of the user's own packages.
fn pythons() -> Vec<PathBuf> {
    let mut prefixes = Vec::from_iter(settings::path("VIRTUAL_ENV"));
    for programs in listed_in("PATH") {
        prefixes.extend(programs.parent().map(Path::to_path_buf));
        // On Windows, the program lies in the prefix itself.
        prefixes.extend(cfg!(windows).then_some(programs));
    }
    prefixes.extend(std::env::home_dir().map(|home: PathBuf| home.join(".local")));
    if let Some(roaming) = settings::path("APPDATA") {
        prefixes.extend(entries(&roaming.join("Python"), &["Python3"]));
    }
    prefixes
}

/// The files that the loader would find by name, so that they can be told apart without loading them.
fn known_to_the_loader() -> Vec<PathBuf> {
    let folders = listed_in(if cfg!(windows) { "PATH" } else { "LD_LIBRARY_PATH" });
    let named = folders.iter().flat_map(|folder: &PathBuf| entries(folder, &LIBRARY));
    let listed = std::fs::read("/etc/ld.so.cache").unwrap_or_default();
    let listed = String::from_utf8_lossy(&listed);
    let whole = |(at, _): (usize, &str)| -> Option<PathBuf> {
        listed[listed[..at].rfind('\0')? + 1..].split('\0').next().map(PathBuf::from)
    };
    named.chain(listed.match_indices("/libnvrtc.so").filter_map(whole)).collect()
}

/// The files to try, in order. `CROQ_NVRTC` names the library itself, or the only folder to search.
pub(super) fn files() -> Vec<PathBuf> {
    if let Some(named) = settings::path("CROQ_NVRTC") {
        return if named.is_dir() { under(&named) } else { vec![named] };
    }
    toolkits()
        .flat_map(|root| under(&root))
        .chain(known_to_the_loader())
        .chain(USUAL_ROOTS.into_iter().flat_map(|root| under(Path::new(root))))
        .chain(pythons().iter().flat_map(|prefix| in_wheels(prefix)))
        .collect()
}

/// The names to try if none of [`files`] serves.
pub(super) fn bare_names() -> Vec<PathBuf> {
    if settings::path("CROQ_NVRTC").is_some() {
        Vec::new()
    } else {
        BARE_NAMES.iter().map(PathBuf::from).collect()
    }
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

/// Tells one set of [`headers`] from another by its folders, and by the header that has the toolkit's version.
pub(super) fn headers_release(folders: &[PathBuf]) -> String {
    let versioned =
        folders.last().and_then(|folder: &PathBuf| std::fs::read(folder.join("cuda_runtime_api.h")).ok());
    format!("{folders:?} {:x}", xxhash_rust::xxh3::xxh3_64(&versioned.unwrap_or_default()))
}

fn toolkits() -> impl Iterator<Item = PathBuf> {
    ["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CONDA_PREFIX"].into_iter().filter_map(settings::path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wheels_of_linux_and_of_windows_are_found() -> std::io::Result<()> {
        for file in [
            "lib/python3.12/site-packages/nvidia/cu13/lib/libnvrtc.so.13",
            "lib64/python3.9/site-packages/nvidia/cuda_nvrtc/lib/libnvrtc.so.12",
            "lib/python3/dist-packages/nvidia/cuda_nvrtc/lib/libnvrtc.so.12",
            "Lib/site-packages/nvidia/cu13/bin/x86_64/nvrtc64_130_0.dll",
            "Lib/site-packages/nvidia/cuda_nvrtc/bin/nvrtc64_120_0.dll",
            "site-packages/nvidia/cuda_nvrtc/bin/nvrtc64_120_0.dll",
        ] {
            let prefix = tempfile::tempdir()?;
            let library = prefix.path().join(file);
            std::fs::create_dir_all(library.parent().unwrap())?;
            std::fs::write(&library, "")?;
            assert_eq!(in_wheels(prefix.path()), [library]);
        }
        Ok(())
    }
}
