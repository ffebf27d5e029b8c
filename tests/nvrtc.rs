//! Compiles kernels with NVRTC for the architectures that they support. It needs no GPU.
//!
//! It takes the examples' kernels, and all those in the `CROQ_DUMPED` folder. So after the other tests
//! have filled that through `CROQ_DUMP`, it covers every kernel that they ran. Without NVRTC, all are ignored.
//!
//! It skips the architectures that NVRTC does not know. With `CROQ_ARCH`, it compiles for that one alone,
//! and only with 32-bit indices.

use std::path::Path;

use croq_core::plan::{Body, Candidate, Executable, Plan, Signature};
use croq_core::{Headers, Options, Source, Target};
use croq_files::Loader;
use croq_runtime::__command::capability;
use croq_runtime::__testing::{Arch, Nvrtc};
use libtest_mimic::{Arguments, Failed, Trial};

const CAPABILITIES: [u32; 8] = [75, 80, 86, 89, 90, 100, 120, 121];

/// A file under `examples`, with its `-D` values.
type Example = (&'static str, &'static [(&'static str, &'static str)]);

const EXAMPLES: [Example; 16] = [
    ("matmul/hopper.co", &[]),
    ("kernels/gemm.co", &[]),
    ("kernels/gemm.co", &[("OPERAND", "f8_e4m3"), ("TILE_K", "128"), ("CLUSTER", "2")]),
    ("kernels/gemm.co", &[("FUSED", "1"), ("CLUSTER", "2")]),
    ("kernels/attention.co", &[]),
    ("kernels/attention.co", &[("CAUSAL", "1")]),
    ("kernels/tile_gemm.co", &[]),
    ("kernels/tile_attention.co", &[]),
    ("kernels/add.co", &[]),
    ("kernels/column_sums.co", &[]),
    ("kernels/gemv.co", &[]),
    ("kernels/layer_norm.co", &[]),
    ("kernels/swiglu.co", &[]),
    ("kernels/rms_norm.co", &[]),
    ("kernels/softmax.co", &[]),
    ("kernels/transpose.co", &[]),
];

/// The examples that use WGMMA on Hopper, and get other instructions on each of [`WITHOUT_WGMMA`].
const RETARGETED: [Example; 6] = [
    ("matmul/hopper.co", &[]),
    ("kernels/gemm.co", &[("TILE_M", "128"), ("CLUSTER", "2")]),
    ("kernels/attention.co", &[]),
    ("kernels/attention.co", &[("CAUSAL", "1")]),
    ("kernels/tile_gemm.co", &[]),
    ("kernels/tile_attention.co", &[]),
];
const WITHOUT_WGMMA: [u32; 6] = [80, 86, 89, 100, 120, 121];

/// The row length of the benchmark, for kernels that are compiled for each.
const SPECIALISED_FOR: i64 = 8192;

struct Kernel {
    name: String,
    cuda: String,
    executable: Executable,
    /// It is held to no spills and no serialised WGMMA.
    must_be_fast: bool,
}

/// Reads an example, and the headers beside it.
#[derive(Default)]
struct Examples(Loader);

impl Headers for Examples {
    fn read(&mut self, name: &str, from: &str) -> Result<Source, String> {
        let name = Path::new(from).with_file_name(name);
        self.0.open(&Path::new(env!("CARGO_MANIFEST_DIR")).join("examples").join(&name), &name)
    }
}

/// Every form in which a function can run.
fn forms(name: String, cuda: String, signature: &Signature, body: Body) -> Vec<Kernel> {
    let (cuda, executable) = match body {
        Body::Executable(executable) => (cuda, executable),
        Body::Source(source) => {
            let values = vec![SPECIALISED_FOR; source.values.len()];
            croq_core::specialise(signature, &source, &values).expect("the size suits it")
        }
        Body::Candidates(tuning) => {
            let form = |each: Candidate| {
                forms(format!("{name}, {}", each.settings), each.cuda, signature, each.body)
            };
            return tuning.candidates.into_iter().flat_map(form).collect();
        }
    };
    vec![Kernel { name, cuda, executable, must_be_fast: true }]
}

fn example(file: &str, defines: &[(&str, &str)], target: Target) -> Vec<Kernel> {
    let options = Options {
        defines: defines.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
        target,
        ..Options::default()
    };
    let mut examples = Examples::default();
    let source = examples.read(file, "").expect("the example exists");
    let compilation = croq_core::compile(source, &options, &mut examples);
    assert_eq!(compilation.errors, []);
    compilation
        .functions
        .into_iter()
        .flat_map(|function| {
            forms(format!("{file} {defines:?}"), function.cuda, &function.plan.signature, function.plan.body)
        })
        .collect()
}

fn dumped(folder: &Path) -> Result<Vec<Kernel>, Box<dyn std::error::Error>> {
    let mut kernels = Vec::new();
    for entry in std::fs::read_dir(folder).into_iter().flatten() {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "plan") {
            let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            let cuda = std::fs::read_to_string(path.with_extension("cu"))?;
            let Some(Plan { body: Body::Executable(executable), .. }) =
                Plan::from_bytes(&std::fs::read(&path)?)
            else {
                return Err("CROQ_DUMPED has a plan from another version".into());
            };
            kernels.push(Kernel { name, cuda, executable, must_be_fast: false });
        }
    }
    kernels.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(kernels)
}

impl Kernel {
    fn compile(&self, capability: u32, is_wide: bool) -> Result<(), Failed> {
        let arch = Arch { capability, is_virtual: false };
        let compiled = Nvrtc::find()?.compile(&self.executable.with_lines(&self.cuda), arch, is_wide)?;
        let log = &compiled.log;
        let is_slow = log.contains("serialized")
            || log.contains("MASKED_EXTREMES")
            || !log.contains(" 0 bytes spill stores");
        // ptxas advises against multicast on GPUs newer than Hopper, which run it all the same.
        let is_advice = |line: &str| line.contains("Advisory");
        // The tests of numbers have constants that only the 64-bit variant holds, which is then the only one that runs.
        // Random programs also have statements after their last `return`.
        let is_intended =
            |line: &str| !self.must_be_fast && (line.contains("#69-D") || line.contains("#128-D"));
        let warns = log.lines().any(|line| {
            line.contains("warning") && !line.starts_with("Remark") && !is_advice(line) && !is_intended(line)
        });
        if !compiled.code.starts_with(b"\x7fELF") || warns || (self.must_be_fast && !is_wide && is_slow) {
            return Err(format!("for {arch}:\n{log}").into());
        }
        Ok(())
    }
}

/// Compiles `kernel` for those of the `capabilities` that can run it.
fn compile(kernel: &Kernel, capabilities: &[u32], has_wide_build: bool) -> Result<(), Failed> {
    let mut supported = capabilities.to_vec();
    supported.retain(|&capability| kernel.executable.features.run_on(capability));
    // The tests have hundreds of kernels, so each gets only the newest architecture that can run it, beside the wide build.
    let first = if kernel.must_be_fast { 0 } else { supported.len() - 1 };
    for &capability in &supported[first..] {
        kernel.compile(capability, false)?;
    }
    // 64-bit indices change no instruction's availability, so the oldest architecture is enough for them.
    if has_wide_build { kernel.compile(supported[0], true) } else { Ok(()) }
}

/// Compiles the first candidate of an example that fits the architecture.
fn compile_retargeted((file, defines): Example, capability: u32) -> Result<(), Failed> {
    let target = Target::of(capability).ok_or("the architecture is too old")?;
    example(file, defines, target).first().ok_or("it has no kernel")?.compile(capability, false)
}

/// This architecture widens them before it multiplies, so it has room for the fewest sums.
fn no_candidate_with_8_bit_operands_spills_on_sm_100() -> Result<(), Failed> {
    let (file, defines) = EXAMPLES[2];
    let candidates = example(file, defines, Target::of(100).ok_or("the architecture is unknown")?);
    assert!(!candidates.is_empty());
    candidates.iter().try_for_each(|candidate| candidate.compile(100, false))
}

/// ptxas gets such chains wrong for Hopper, so each must get the cheapest option that keeps it from seeing one.
fn negated_extremes_are_kept_from_ptxas() -> Result<(), Failed> {
    let cases = [
        ("__max(__max(a, b), c)", [false, false]),
        ("__max(-a, b)", [false, false]),
        ("__min(__min(-a, b), c)", [true, false]),
        ("(-a > b ? -a : b) > c ? (-a > b ? -a : b) : c", [true, true]),
    ];
    for (value, expected) in cases {
        let text = format!(
            "__co__ void k(s32 [3, 32] x) {{
               parallel t by 32 {{ s32 a = x.at(0, t), b = x.at(1, t), c = x.at(2, t); x.at(0, t) = {value}; }}
             }}"
        );
        let compilation =
            croq_core::compile(Source::new("k.co", text), &Options::default(), &mut Examples::default());
        let arch = Arch { capability: 90, is_virtual: false };
        let log = Nvrtc::find()?.compile(&compilation.functions[0].cuda, arch, false)?.log;
        assert_eq!(["MASKED_EXTREMES", "-O0"].map(|option| log.contains(option)), expected, "{value}: {log}");
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut kernels: Vec<Kernel> =
        EXAMPLES.into_iter().flat_map(|(file, defines)| example(file, defines, Target::default())).collect();
    if let Some(folder) = std::env::var_os("CROQ_DUMPED") {
        kernels.extend(dumped(Path::new(&folder))?);
    }
    let only = std::env::var("CROQ_ARCH").ok().filter(|arch| !arch.is_empty());
    let only = only.map(|arch| capability("CROQ_ARCH", &arch)).transpose()?;
    let nvrtc = Nvrtc::find().inspect_err(|error| eprintln!("{error}")).ok();
    let is_wanted = |capability: &u32| match only {
        Some(only) => only == *capability,
        None => nvrtc.is_none_or(|nvrtc| nvrtc.capabilities.contains(capability)),
    };
    let capabilities: Vec<u32> = CAPABILITIES.into_iter().filter(is_wanted).collect();
    if capabilities.is_empty() {
        return Err(format!("CROQ_ARCH must name one of {CAPABILITIES:?}").into());
    }
    let mut trials =
        vec![Trial::test("negated_extremes_are_kept_from_ptxas", negated_extremes_are_kept_from_ptxas)];
    if is_wanted(&100) {
        let name = "no_candidate_with_8_bit_operands_spills_on_sm_100";
        trials.push(Trial::test(name, no_candidate_with_8_bit_operands_spills_on_sm_100));
    }
    for kernel in kernels {
        let capabilities = capabilities.clone();
        trials
            .push(Trial::test(kernel.name.clone(), move || compile(&kernel, &capabilities, only.is_none())));
    }
    for example @ (file, defines) in RETARGETED {
        for capability in WITHOUT_WGMMA.into_iter().filter(is_wanted) {
            let name = format!("{file} {defines:?} for sm_{capability}");
            trials.push(Trial::test(name, move || compile_retargeted(example, capability)));
        }
    }
    let trials = trials.into_iter().map(|trial| trial.with_ignored_flag(nvrtc.is_none())).collect();
    libtest_mimic::run(&Arguments::from_args(), trials).exit()
}
