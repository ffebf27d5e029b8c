//! NVRTC. cudarc supplies its types, but finds the library by bare name only, so it is loaded here.

use std::ffi::{CStr, CString, c_char, c_int};
use std::fmt;
use std::path::{Path, PathBuf};

use croq_core::{CudaVersion, Target};
use cudarc::nvrtc::sys::nvrtcProgram as Program;
use libloading::Library;

use super::{negated_extremes, search};
use crate::base::cache::{self, Compiled, Key};
use crate::base::error::{Error, ErrorKind, Result, load_failure};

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
        let capability = self.capability;
        if self.is_virtual {
            return write!(f, "compute_{capability}");
        }
        let is_specific =
            Target::of(capability).is_some_and(|target: Target| target.has_specific_instructions());
        write!(f, "sm_{capability}{}", if is_specific { "a" } else { "" })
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

/// All that tells one installation of NVRTC from another. It is known without loading the library.
#[derive(Clone)]
pub(super) struct Identity {
    /// Tells the library from any other build.
    pub release: String,
    /// The folders of the toolkit's headers.
    pub headers: Vec<PathBuf>,
}

impl Identity {
    /// The key of `text` in the cache.
    pub fn key(&self, text: &str, arch: Arch, is_wide: bool) -> Key {
        let headers =
            if text.contains("include") { search::headers_release(&self.headers) } else { String::new() };
        let options = options(arch, is_wide).join(" ");
        Key::new(&["nvrtc", &self.release, &headers, &options, &cache::without_paths(text)])
    }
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
    /// Its release of CUDA.
    pub version: CudaVersion,
    /// The compute capabilities that it compiles for.
    pub capabilities: Vec<u32>,
    /// Its file, or its name for the loader.
    pub path: PathBuf,
    pub(super) identity: Identity,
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
    _libraries: Vec<Library>,
}

impl Nvrtc {
    /// Loads the library, or says why that fails.
    pub(super) fn load(path: &Path) -> std::result::Result<Nvrtc, String> {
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
            type Query = unsafe extern "C" fn(*mut u32) -> Status;
            let mut version = CudaVersion::new(0, 0);
            let get_version: unsafe extern "C" fn(*mut u32, *mut u32) -> Status = symbol!("nvrtcVersion");
            if get_version(&mut version.major, &mut version.minor) != SUCCESS || version < CudaVersion::OLDEST
            {
                return Err(format!(
                    "it is version {version}, and {} is the oldest that works",
                    CudaVersion::OLDEST
                ));
            }
            let count_capabilities: Query = symbol!("nvrtcGetNumSupportedArchs");
            let list_capabilities: Query = symbol!("nvrtcGetSupportedArchs");
            let mut count = 0;
            let counted = count_capabilities(&mut count);
            let mut capabilities = vec![0; count as usize];
            if counted != SUCCESS || list_capabilities(capabilities.as_mut_ptr()) != SUCCESS {
                return Err("it does not list its architectures".to_string());
            }
            Ok(Nvrtc {
                version,
                capabilities,
                path: path.to_path_buf(),
                identity: Identity {
                    release: search::release(path).unwrap_or(version.to_string()),
                    headers: search::headers(path),
                },
                create: symbol!("nvrtcCreateProgram"),
                compile: symbol!("nvrtcCompileProgram"),
                destroy: symbol!("nvrtcDestroyProgram"),
                add_name: symbol!("nvrtcAddNameExpression"),
                lowered_name: symbol!("nvrtcGetLoweredName"),
                error_name: symbol!("nvrtcGetErrorString"),
                log: (symbol!("nvrtcGetProgramLogSize"), symbol!("nvrtcGetProgramLog")),
                cubin: (symbol!("nvrtcGetCUBINSize"), symbol!("nvrtcGetCUBIN")),
                ptx: (symbol!("nvrtcGetPTXSize"), symbol!("nvrtcGetPTX")),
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
    pub(super) fn compile_naming(
        &self,
        text: &str,
        names: &[String],
        arch: Arch,
        is_wide: bool,
    ) -> Result<Compiled> {
        cache::cached(self.identity.key(text, arch, is_wide), || self.run(text, names, arch, is_wide))
    }

    /// The folder of the toolkit's headers, if there is one.
    pub fn headers(&self) -> Option<&Path> {
        self.identity.headers.last().map(PathBuf::as_path)
    }

    /// Compiles `text`, whatever the cache holds.
    pub(super) fn run(&self, text: &str, names: &[String], arch: Arch, is_wide: bool) -> Result<Compiled> {
        let mut options = options(arch, is_wide);
        for remedy in [negated_extremes::MASKED, negated_extremes::UNOPTIMISED] {
            let (compiled, ptx) = self.run_with(text, names, arch, &options)?;
            if !negated_extremes::concerns(arch) || !negated_extremes::are_in(&ptx) {
                return Ok(compiled);
            }
            options.push(remedy.to_string());
        }
        let cause = "ptxas would lose a negation in a chain of conditions that pick the least or the greatest of some \
                     integers; write those with `__min` and `__max`";
        if arch.is_virtual {
            return Err(Error::new(ErrorKind::Unsupported, cause));
        }
        tracing::warn!("a kernel is not optimised, because {cause}");
        self.run_with(text, names, arch, &options).map(|(compiled, _)| compiled)
    }

    /// The code that these options give, with the PTX that it comes from. The log lists the options.
    fn run_with(
        &self,
        text: &str,
        names: &[String],
        arch: Arch,
        chosen: &[String],
    ) -> Result<(Compiled, String)> {
        let mut options = chosen.to_vec();
        options
            .extend(self.identity.headers.iter().map(|folder: &PathBuf| format!("-I{}", folder.display())));
        // Its own cache would give an entry an empty log.
        if self.version >= CudaVersion::new(12, 9) {
            options.push("--no-cache".to_string());
        }
        let c_string = |text: &str| -> CString { CString::new(text.replace('\0', " ")).unwrap_or_default() };
        let text = c_string(text);
        let options: Vec<CString> = options.iter().map(|option| c_string(option)).collect();
        let pointers: Vec<*const c_char> = options.iter().map(|option| option.as_ptr()).collect();
        let mut program: Program = std::ptr::null_mut();
        let none: *const *const c_char = std::ptr::null();
        // SAFETY: the strings outlive the calls, and the program is used only until it is destroyed.
        let (status, log, code, ptx, symbols) = unsafe {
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
            let ptx = self.fetch(program, self.ptx);
            self.check((self.destroy)(&mut program))?;
            (status, log?, code, ptx, symbols)
        };
        let log = String::from_utf8_lossy(&log).trim_end_matches('\0').to_string();
        let version = self.version;
        match status {
            SUCCESS => {
                let log = format!("options: {}\n{log}{symbols}", chosen.join(" "));
                Ok((Compiled { code: code?, log }, String::from_utf8_lossy(&ptx?).into_owned()))
            }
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
