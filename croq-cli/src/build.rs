//! From a source to the product that is asked for.

use std::path::PathBuf;

use croq_core::plan::{Body, Plan};
use croq_core::{Compilation, Options, Program, Severity, Stage, Target};
use croq_runtime::__command::{Arch, Function, Nvrtc, capability, cpu_source};
use croq_runtime::{Device, ErrorKind};

use crate::arguments::{Job, Product};
use crate::output::Output;
use crate::payload::Payload;
use crate::report::{Failure, Result};
use crate::sources::Files;
use crate::{host_code, run};

const SOURCE_ENDINGS: [&str; 8] = ["co", "h", "hpp", "cuh", "c", "cc", "cpp", "cu"];

impl Job {
    pub fn step(&self, text: &str) {
        if self.is_verbose {
            self.format.message(Severity::Note, text);
        }
    }

    /// The compute capability that `-arch` names.
    fn capability(&self) -> Result<Option<u32>> {
        let arch = match self.arch.as_deref() {
            Some("native") => Device::cuda(0)
                .map_err(|error| Failure::Other(format!("`-arch=native` needs a GPU, but {error}")))?
                .arch(),
            other => other.map(String::from),
        };
        arch.map(|arch| capability("`-arch`", &arch).map_err(|error| Failure::Usage(error.to_string())))
            .transpose()
    }
}

fn target(capability: u32) -> Result<Target> {
    Target::of(capability).ok_or_else(|| {
        Failure::Usage(format!(
            "`-arch` asks for sm_{capability}, but kernels need {} or newer",
            Target::OLDEST
        ))
    })
}

pub fn run(job: &Job) -> Result<()> {
    let capability = job.capability()?;
    let mut files = Files::new(&job.includes);
    let source = files.open(&job.input).map_err(Failure::Other)?;
    let output = Output::new(job.output.as_deref())?;
    let options = Options {
        target: capability.map(target).transpose()?.unwrap_or_default(),
        ir_dump: job.ir_dump.clone(),
        defines: job.defines.clone(),
        is_program: true,
        omits_guards: !job.has_guards,
        last_stage: if job.product == Product::Preprocessed {
            Stage::Preprocessing
        } else {
            Stage::Generation
        },
        ..Options::default()
    };
    let compilation = croq_core::compile(source, &options, &mut files);
    let is_source = |path: &&PathBuf| -> bool {
        let is_named_so =
            path.extension().is_some_and(|ending| SOURCE_ENDINGS.iter().any(|known| ending == *known));
        files.has(path) || (job.product == Product::Program && is_named_so && path.exists())
    };
    if let Some(path) = job.output.as_ref().filter(is_source) {
        return Err(Failure::Other(format!(
            "`{}` is a source, and would be lost; name another output with `-o`",
            path.display()
        )));
    }
    // The IR after one pass is of use even if a later one fails.
    if job.product == Product::Ir && !compilation.ir.is_empty() {
        output.text(&compilation.ir)?;
        return diagnosed(job, &compilation).map(drop);
    }
    let program = diagnosed(job, &compilation)?;
    match job.product {
        Product::Preprocessed => output.text(program.preprocessed.as_deref().unwrap_or_default()),
        Product::Ir => output.text(""),
        Product::Source => output.text(&kernels_source(job, &compilation, program, capability)?),
        Product::Program if !program.has_main => Err(Failure::Other(format!(
            "`{}` has no `main`; add one, or write only its kernels with `-es`",
            job.input.display()
        ))),
        Product::Program => {
            let functions = compilation
                .functions
                .iter()
                .map(|function| (function.cuda.clone(), function.plan.to_bytes()))
                .collect();
            let global_functions = program.global_functions.clone();
            let payload =
                Payload { functions, global_functions, is_for_cpu: job.is_for_cpu, library: Vec::new() };
            let (library, checked) = std::thread::scope(|scope| {
                let check = scope.spawn(|| check_device_code(job, &compilation, &payload, capability));
                (
                    host_code::build(job, &program.host),
                    check.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
                )
            });
            let payload = Payload { library: checked.and(library)?, ..payload };
            output.write(true, |file| payload.write_program(file))
        }
    }
}

/// Prints what the compiler has to say.
fn diagnosed<'a>(job: &Job, compilation: &'a Compilation) -> Result<&'a Program> {
    if !compilation.printed.is_empty() {
        job.format.message(Severity::Note, compilation.printed.trim_end());
    }
    for (level, all) in [(Severity::Warning, &compilation.warnings), (Severity::Error, &compilation.errors)] {
        for diagnostic in all.iter() {
            job.format.diagnostic(level, diagnostic, &compilation.sources);
        }
    }
    for remark in compilation.remarks.iter().filter(|_| job.is_verbose) {
        job.format.diagnostic(Severity::Note, remark, &compilation.sources);
    }
    for plan in compilation.functions.iter().map(|function| &function.plan) {
        let needs = plan.body.features();
        let otherwise = if plan.body.is_portable() { ", or else is compiled again for the GPU" } else { "" };
        job.step(&format!("compiled `{}`, which needs {needs}{otherwise}", plan.signature.name));
    }
    compilation.program.as_ref().filter(|_| compilation.errors.is_empty()).ok_or(Failure::Reported)
}

/// The oldest architecture that can run them all, unless one is asked for.
fn architecture(compilation: &Compilation, asked: Option<u32>) -> Arch {
    let needed =
        compilation.functions.iter().map(|function| function.plan.body.features().oldest().capability).max();
    Arch { capability: asked.or(needed).unwrap_or(Target::OLDEST.capability), is_virtual: false }
}

fn kernels_source(
    job: &Job,
    compilation: &Compilation,
    program: &Program,
    capability: Option<u32>,
) -> Result<String> {
    if job.is_for_cpu {
        let plans: Vec<&Plan> = compilation.functions.iter().map(|function| &function.plan).collect();
        return Ok(cpu_source(&program.kernels, &plans));
    }
    let arch = architecture(compilation, capability).to_string();
    // The two diagnostics are about variables that are never read.
    Ok(format!(
        "// nvcc -c -gencode arch={},code={arch}\n#pragma nv_diag_suppress 177, 550\n{}",
        arch.replace("sm_", "compute_"),
        program.kernels
    ))
}

/// Compiles the functions that reach C++ now, so that an error in that fails the build rather than the run.
fn check_device_code(
    job: &Job,
    compilation: &Compilation,
    payload: &Payload,
    capability: Option<u32>,
) -> Result<()> {
    let has_cpp = |function: &&'static Function| -> bool {
        function.cuda_source().contains("\n#line ")
            && function.plan().is_ok_and(|plan| !matches!(plan.body, Body::Source(_)))
    };
    // Only the host's compiler knows the instances of templates, so an error in one of those waits for the run.
    let global_functions = payload.global_functions.as_ref().map(|text| run::launches::module(text, &[]));
    for function in run::functions(payload).into_iter().filter(has_cpp).chain(global_functions) {
        let has_nvrtc = !job.is_for_cpu && Nvrtc::find().is_ok();
        job.step(&format!(
            "checking the C++ of `{}` {}",
            function.plan()?.signature.name,
            if has_nvrtc { "with NVRTC" } else { "for the CPU" }
        ));
        let outcome = match has_nvrtc {
            // The user's own instructions may need more than the kernel does.
            true => function
                .kernel()
                .resources(&architecture(compilation, capability.or(Some(90))).to_string())
                .map(drop),
            false => function.kernel().warm_up(&Device::cpu()),
        };
        match outcome {
            Err(error) if error.kind() == ErrorKind::Compile && (has_nvrtc || job.is_for_cpu) => {
                return Err(error.into());
            }
            Err(error) if error.kind() == ErrorKind::Compile => job
                .format
                .message(Severity::Warning, &format!("the program cannot run without a GPU: {error}")),
            _ => {}
        }
    }
    Ok(())
}
