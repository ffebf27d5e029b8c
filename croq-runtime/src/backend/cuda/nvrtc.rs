//! NVRTC. cudarc supplies its types, but finds the library by bare name only, so it is loaded here.

use std::ffi::{CStr, CString, c_char, c_int};
use std::fmt;
use std::path::{Path, PathBuf};

use cudarc::nvrtc::sys::nvrtcProgram as Program;
use libloading::Library;
use once_cell::sync::{Lazy, OnceCell};

use super::search;
use crate::base::cache::{Compiled, Key};
use crate::base::error::{Error, ErrorKind, Result, load_failure};
use crate::base::{cache, settings};

/// What to compile for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Arch {
    /// 90 for 9.0.
    pub capability: u32,
    /// PTX, for a newer GPU to finish, instead of a cubin. A cubin is the rule, because a driver
    /// refuses PTX from an NVRTC that is newer than itself.
    pub is_virtual: bool,
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.is_virtual, self.capability) {
            (true, capability) => write!(f, "compute_{capability}"),
            (false, 90) => f.write_str("sm_90a"),
            (false, capability) => write!(f, "sm_{capability}"),
        }
    }
}

/// An `nvrtcResult`, as a number so that one newer than cudarc's list is still valid.
type Status = c_int;
const SUCCESS: Status = 0;
const INVALID_OPTION: Status = 5;

/// The two calls that fetch one output of a program: its size, then its bytes.
type Output = (
    unsafe extern "C" fn(Program, *mut usize) -> Status,
    unsafe extern "C" fn(Program, *mut c_char) -> Status,
);

fn options(arch: Arch, is_wide: bool) -> Vec<String> {
    // The two diagnostics are about variables that are never read.
    let fixed =
        ["--std=c++17", "-default-device", "--ptxas-options=-v", "-lineinfo", "--diag-suppress=177,550"];
    fixed
        .into_iter()
        .chain(is_wide.then_some("-DCROQ_WIDE"))
        .map(String::from)
        .chain([format!("--gpu-architecture={arch}")])
        .collect()
}

fn key(release: &str, text: &str, arch: Arch, is_wide: bool) -> Key {
    Key::new(&["nvrtc", release, &options(arch, is_wide).join(" "), &cache::without_paths(text)])
}

/// As [`Nvrtc::compile`], but a hit does not load the library, which takes longer than all the rest.
pub(crate) fn compile(text: &str, names: &[String], arch: Arch, is_wide: bool) -> Result<Compiled> {
    static RELEASE: Lazy<Option<String>> =
        Lazy::new(|| search::candidates().find_map(|path| search::release(&path)));
    let hit = RELEASE.as_ref().and_then(|release| cache::lookup(key(release, text, arch, is_wide)));
    hit.map_or_else(|| Nvrtc::find()?.compile_naming(text, names, arch, is_wide), Ok)
}

const SYMBOL_LINE: &str = "symbol of ";

/// What the kernel `name` is called in the code whose log this is, unless its source has left it out.
pub(crate) fn symbol(log: &str, name: &str) -> Option<String> {
    let symbol = log
        .lines()
        .find_map(|line| line.strip_prefix(SYMBOL_LINE)?.strip_prefix(name)?.strip_prefix(' '))
        .unwrap_or(name);
    (symbol != "croq_absent").then(|| symbol.to_string())
}

/// The lines of a log that say that a kernel is slower than it could be, or may be wrong.
pub(crate) fn warnings(log: &str) -> impl Iterator<Item = &str> {
    let spills =
        |line: &str| -> bool { line.contains("spill stores") && !line.contains(" 0 bytes spill stores") };
    log.lines()
        .filter(move |line| {
            spills(line)
                || line.contains("warning ")
                || line.contains("warning:")
                || line.contains("serialized")
        })
        .map(str::trim)
}

/// The loaded library.
pub struct Nvrtc {
    /// As `13.0`.
    pub version: String,
    /// Its file, or its name for the loader.
    pub path: PathBuf,
    /// Tells it from any other build.
    release: String,
    /// Its own cache would give an entry an empty log.
    has_cache: bool,
    create: unsafe extern "C" fn(
        *mut Program,
        *const c_char,
        *const c_char,
        c_int,
        *const *const c_char,
        *const *const c_char,
    ) -> Status,
    compile: unsafe extern "C" fn(Program, c_int, *const *const c_char) -> Status,
    destroy: unsafe extern "C" fn(*mut Program) -> Status,
    add_name: unsafe extern "C" fn(Program, *const c_char) -> Status,
    lowered_name: unsafe extern "C" fn(Program, *const c_char, *mut *const c_char) -> Status,
    error_name: unsafe extern "C" fn(Status) -> *const c_char,
    log: Output,
    cubin: Output,
    ptx: Output,
    /// The options that give it the toolkit's headers.
    includes: Vec<String>,
    _libraries: Vec<Library>,
}

impl Nvrtc {
    /// Loads it on first use.
    pub fn find() -> Result<&'static Nvrtc> {
        static FOUND: OnceCell<Nvrtc> = OnceCell::new();
        const FIX: &str = "install the CUDA toolkit or `pip install nvidia-cuda-nvrtc`, and if need be set CROQ_NVRTC to libnvrtc or its folder";
        FOUND.get_or_try_init(|| match settings::path("CROQ_NVRTC") {
            None => search::candidates().find_map(|path| Nvrtc::load(&path).ok()).ok_or_else(|| {
                Error::setup(format!("NVRTC, which compiles kernels for a GPU, was not found; {FIX}"))
            }),
            Some(named) => {
                let loaded = search::candidates().next().map(|path| Nvrtc::load(&path));
                loaded.unwrap_or(Err("it is not in that folder".to_string())).map_err(|reason| {
                    Error::setup(format!(
                        "cannot load NVRTC from CROQ_NVRTC, `{}`: {reason}; {FIX}",
                        named.display()
                    ))
                })
            }
        })
    }

    fn load(path: &Path) -> std::result::Result<Nvrtc, String> {
        // SAFETY: NVRTC's initialisers have no preconditions, each symbol has the type that `nvrtc.h`
        // gives it, and the libraries stay loaded as long as the pointers live.
        unsafe {
            let mut libraries: Vec<Library> =
                search::builtins_beside(path).iter().filter_map(|path| Library::new(path).ok()).collect();
            let library = Library::new(path).map_err(load_failure)?;
            macro_rules! symbol {
                ($name:expr) => {
                    *library.get($name).map_err(load_failure)?
                };
            }
            let mut major = 0;
            let mut minor = 0;
            let version: unsafe extern "C" fn(*mut c_int, *mut c_int) -> Status = symbol!("nvrtcVersion");
            if version(&mut major, &mut minor) != SUCCESS || major < 12 {
                return Err(format!("it is version {major}.{minor}, and 12.0 is the oldest that works"));
            }
            Ok(Nvrtc {
                version: format!("{major}.{minor}"),
                path: path.to_path_buf(),
                release: search::release(path).unwrap_or(format!("{major}.{minor}")),
                has_cache: (major, minor) >= (12, 9),
                create: symbol!("nvrtcCreateProgram"),
                compile: symbol!("nvrtcCompileProgram"),
                destroy: symbol!("nvrtcDestroyProgram"),
                add_name: symbol!("nvrtcAddNameExpression"),
                lowered_name: symbol!("nvrtcGetLoweredName"),
                error_name: symbol!("nvrtcGetErrorString"),
                log: (symbol!("nvrtcGetProgramLogSize"), symbol!("nvrtcGetProgramLog")),
                cubin: (symbol!("nvrtcGetCUBINSize"), symbol!("nvrtcGetCUBIN")),
                ptx: (symbol!("nvrtcGetPTXSize"), symbol!("nvrtcGetPTX")),
                includes: search::headers(path)
                    .iter()
                    .map(|folder| format!("-I{}", folder.display()))
                    .collect(),
                _libraries: {
                    libraries.push(library);
                    libraries
                },
            })
        }
    }

    /// Compiles generated text, or finds it in the cache. The log has ptxas's count of registers
    /// and spills, and says if it had to serialise WGMMA.
    pub fn compile(&self, text: &str, arch: Arch, is_wide: bool) -> Result<Compiled> {
        self.compile_naming(text, &[], arch, is_wide)
    }

    /// The log then also says what these kernels, which follow from the text, are called in the code.
    fn compile_naming(&self, text: &str, names: &[String], arch: Arch, is_wide: bool) -> Result<Compiled> {
        let mut options = options(arch, is_wide);
        options.extend(self.includes.iter().cloned().chain(self.has_cache.then(|| "--no-cache".to_string())));
        cache::cached(key(&self.release, text, arch, is_wide), || self.run(text, names, &options, arch))
    }

    /// The folder of the toolkit's headers, if there is one.
    pub fn headers(&self) -> Option<&str> {
        self.includes.last().and_then(|option| option.strip_prefix("-I"))
    }

    fn run(&self, text: &str, names: &[String], options: &[String], arch: Arch) -> Result<Compiled> {
        let c_string = |text: &str| -> CString { CString::new(text.replace('\0', " ")).unwrap_or_default() };
        let text = c_string(text);
        let options: Vec<CString> = options.iter().map(|option| c_string(option)).collect();
        let pointers: Vec<*const c_char> = options.iter().map(|option| option.as_ptr()).collect();
        let mut program: Program = std::ptr::null_mut();
        let none: *const *const c_char = std::ptr::null();
        // SAFETY: the strings outlive the calls, and the program is used only until it is destroyed.
        let (status, log, code, symbols) = unsafe {
            self.check((self.create)(&mut program, text.as_ptr(), c"kernel.cu".as_ptr(), 0, none, none))?;
            // A name that cannot be added has no symbol below, and its kernel is then reported as missing.
            for name in names {
                _ = (self.add_name)(program, c_string(name).as_ptr());
            }
            let status = (self.compile)(program, pointers.len() as c_int, pointers.as_ptr());
            let symbol = |name: &String| -> Option<String> {
                let mut symbol = std::ptr::null();
                let is_found = (self.lowered_name)(program, c_string(name).as_ptr(), &mut symbol) == SUCCESS;
                is_found
                    .then(|| format!("\n{SYMBOL_LINE}{name} {}", CStr::from_ptr(symbol).to_string_lossy()))
            };
            let symbols: String = names.iter().filter_map(symbol).collect();
            let log = self.fetch(program, self.log);
            let code = self.fetch(program, if arch.is_virtual { self.ptx } else { self.cubin });
            self.check((self.destroy)(&mut program))?;
            (status, log?, code, symbols)
        };
        let log = String::from_utf8_lossy(&log).trim_end_matches('\0').to_string();
        let version = &self.version;
        match status {
            SUCCESS => Ok(Compiled { code: code?, log: log + &symbols }),
            INVALID_OPTION => Err(Error::setup(format!(
                "NVRTC {version} cannot compile for {arch}; set CROQ_NVRTC to a release that can\n{log}"
            ))),
            _ if log.contains("open source file") => Err(Error::new(
                ErrorKind::Compile,
                format!(
                    "NVRTC {version} cannot find a header; install the CUDA toolkit, and set CUDA_HOME to it\n{log}"
                ),
            )),
            _ if log.contains("parameter space") => Err(Error::new(
                ErrorKind::Compile,
                format!(
                    "NVRTC {version} passes at most 4,096 bytes of arguments to a kernel; use 12.1 or newer\n{log}"
                ),
            )),
            _ => {
                let cause = users_error(&log).map_or(
                    format!("failed for {arch}; set CROQ_DUMP to a folder to see the text"),
                    |error| format!("rejects {error}"),
                );
                Err(Error::new(ErrorKind::Compile, format!("NVRTC {version} {cause}\n{log}")))
            }
        }
    }

    /// # Safety
    ///
    /// `program` is live.
    unsafe fn fetch(&self, program: Program, (size_of, bytes_of): Output) -> Result<Vec<u8>> {
        let mut size = 0;
        // SAFETY: by the caller's promise, and the buffer has the size that NVRTC asks for.
        unsafe {
            self.check(size_of(program, &mut size))?;
            let mut bytes = vec![0_u8; size.max(1)];
            self.check(bytes_of(program, bytes.as_mut_ptr().cast())).map(|()| bytes)
        }
    }

    fn check(&self, status: Status) -> Result<()> {
        if status == SUCCESS {
            return Ok(());
        }
        // SAFETY: NVRTC returns a static string for any number.
        let name = unsafe { CStr::from_ptr((self.error_name)(status)) }.to_string_lossy();
        Err(Error::new(ErrorKind::Compile, format!("NVRTC failed with {name}")))
    }
}

/// The first error in `log` as `file:line: error: ..`, if it is in the user's own text.
fn users_error(log: &str) -> Option<String> {
    let (place, error) = log.lines().find_map(|line| line.split_once("): error"))?;
    let (file, line) =
        place.rsplit_once('(').filter(|(file, _)| !["kernel.cu", "generated"].contains(file))?;
    Some(format!("{file}:{line}: error{error}"))
}
