//! Compiles kernels with NVRTC for every architecture that they support. It needs no GPU.
//!
//! It takes the examples' kernels, and all those in the `CROQ_DUMP` folder. So after the other tests
//! have run with that set, it covers every kernel that they ran. Without NVRTC, all are ignored.

use std::path::Path;

use croq_core::plan::Plan;
use croq_core::{Headers, Options, Source};
use croqtile::__private::{Arch, Nvrtc};
use libtest_mimic::{Arguments, Failed, Trial};

const CAPABILITIES: [u32; 7] = [75, 80, 86, 89, 90, 100, 120];

const EXAMPLES: [&str; 2] =
    [include_str!("../examples/matmul/hopper.co"), include_str!("../examples/matmul/ampere.co")];

struct Kernel {
    name: String,
    cuda: String,
    plan: Plan,
    /// It is held to no spills and no serialised WGMMA.
    must_be_fast: bool,
}

struct NoHeaders;

impl Headers for NoHeaders {
    fn read(&mut self, name: &str, _: &str) -> Result<Source, String> {
        Err(format!("no header `{name}`"))
    }
}

fn examples() -> Vec<Kernel> {
    let compile = |text: &&str| -> Vec<croq_core::Function> {
        let compilation =
            croq_core::compile(Source::new("example", *text), &Options::default(), &mut NoHeaders);
        assert_eq!(compilation.errors, []);
        compilation.functions
    };
    let functions = EXAMPLES.iter().flat_map(compile);
    functions
        .map(|function| Kernel {
            name: function.plan.name.clone(),
            cuda: function.cuda,
            plan: function.plan,
            must_be_fast: true,
        })
        .collect()
}

fn dumped(folder: &Path) -> Result<Vec<Kernel>, Box<dyn std::error::Error>> {
    let mut kernels = Vec::new();
    for entry in std::fs::read_dir(folder).into_iter().flatten() {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "plan") {
            let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            let (cuda, plan) = (
                std::fs::read_to_string(path.with_extension("cu"))?,
                Plan::from_bytes(&std::fs::read(&path)?)
                    .ok_or("CROQ_DUMP has a plan from another version")?,
            );
            kernels.push(Kernel { name, cuda, plan, must_be_fast: false });
        }
    }
    kernels.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(kernels)
}

fn compile(kernel: &Kernel) -> Result<(), Failed> {
    let supported: Vec<u32> =
        CAPABILITIES.into_iter().filter(|&capability| kernel.plan.target.accepts(capability)).collect();
    // 64-bit indices change no instruction's availability, so one architecture is enough for them.
    for (capability, is_wide) in
        supported.iter().map(|&capability| (capability, false)).chain([(supported[0], true)])
    {
        let arch = Arch { capability, is_virtual: false };
        let compiled = Nvrtc::find()?.compile(&kernel.cuda, arch, is_wide)?;
        let log = &compiled.log;
        let is_slow = log.contains("serialized") || !log.contains(" 0 bytes spill stores");
        if !compiled.code.starts_with(b"\x7fELF")
            || // ptxas advises against multicast on GPUs newer than Hopper, which run it all the same.
log.lines().any(|line| line.contains("warning") && !line.contains("Advisory"))
            || (kernel.must_be_fast && !is_wide && is_slow)
        {
            return Err(format!("for {arch}:\n{log}").into());
        }
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut kernels = examples();
    if let Some(folder) = std::env::var_os("CROQ_DUMP") {
        kernels.extend(dumped(Path::new(&folder))?);
    }
    let is_missing = Nvrtc::find().inspect_err(|error| eprintln!("{error}")).is_err();
    let trial = |kernel: Kernel| -> Trial {
        Trial::test(kernel.name.clone(), move || compile(&kernel)).with_ignored_flag(is_missing)
    };
    libtest_mimic::run(&Arguments::from_args(), kernels.into_iter().map(trial).collect()).exit()
}
