//! Checks the kernels of the library and those of the examples, and on a GPU times each beside its peer.
//!
//! `cargo run --release --example bench -- --help` lists its options.

mod attention;
mod calls;
#[path = "../../../examples/matmul/cublas.rs"]
mod cublas;
mod gemm;
mod library_attention;
mod library_gemm;
mod library_quantised;
mod library_rows;
mod overheads;
mod python;
mod report;
mod rows;
mod sweep;
mod timing;

use std::process::ExitCode;
use std::sync::atomic::Ordering;

use clap::{Arg, ArgAction, Command};
use croqtile::prelude::*;
use croqtile::{Element, Shape};
use python::Python;
use report::{Figure, Rate};

type Matrix = Tensor<bf16, (usize, usize)>;
type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// At most this many elements of a result are compared with sums in f64.
const SAMPLES: usize = 2000;
/// A large input repeats after this many values, which is quicker than drawing them all. It is a prime, so no two rows or
/// tiles are alike.
const PERIOD: usize = 4_194_301;

croq! {
    /// The answer follows `CROQ_ARCH`, as well as the card.
    __co__ void ask_for_wgmma(s32 [1]& answer) { answer.at(0) = TARGET_HAS_WGMMA; }
}

struct Bench {
    device: Device,
    /// Small and ragged sizes, which are only checked.
    is_small: bool,
    /// Without WGMMA, the kernels are timed beside peers that use `mma.sync`, as they then do.
    has_wgmma: bool,
    words: Vec<String>,
    skipped: Vec<String>,
    python: Python,
    figures: Vec<Figure>,
}

fn main() -> ExitCode {
    run().inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn interface() -> Command {
    let flag = |name: &'static str, help: &'static str| -> Arg {
        Arg::new(name).long(name).action(ArgAction::SetTrue).help(help)
    };
    Command::new("bench").about("Checks each kernel, and on a GPU times it beside its peer").args([
        Arg::new("WORD").action(ArgAction::Append).help("Runs only the work whose name holds one of these"),
        Arg::new("skip")
            .long("skip")
            .value_name("WORD")
            .action(ArgAction::Append)
            .help("Leaves out the work whose name holds this"),
        flag("json", "Prints JSON instead of the table"),
        Arg::new("chart").long("chart").value_name("FILE.svg").help("Also writes the chart"),
        Arg::new("rounds")
            .long("rounds")
            .value_parser(clap::value_parser!(u16).range(1..))
            .help("Times each contender in this many rounds, instead of 31"),
        flag("verbose", "Shows the tuning"),
        flag(overheads::FIRST_CALL, "Times one first call, in a process of its own").hide(true),
    ])
}

fn run() -> Result<()> {
    let arguments = interface().get_matches();
    if arguments.get_flag(overheads::FIRST_CALL) {
        return overheads::time_first_call();
    }
    if arguments.get_flag("verbose") {
        tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
    }
    if let Some(&rounds) = arguments.get_one::<u16>("rounds") {
        timing::ROUNDS.store(rounds.into(), Ordering::Relaxed);
    }
    let words = arguments.get_many::<String>("WORD").into_iter().flatten().cloned().collect();
    let show = if arguments.get_flag("json") { report::json } else { report::table };
    let device = Device::auto()?;
    eprintln!("device: {device}");
    let is_small = device.cuda_stream().is_none();
    let skipped = arguments.get_many::<String>("skip").into_iter().flatten().cloned().collect();
    let mut bench = Bench { words, skipped, ..Bench::new(device, is_small)? };
    bench.run()?;
    match bench.is_small {
        true => eprintln!("with no GPU, nothing is timed"),
        false => println!("{}", show(&bench.figures)),
    }
    if let Some(path) = arguments.get_one::<String>("chart") {
        std::fs::write(path, report::chart(&bench.figures) + "\n")?;
    }
    Ok(())
}

impl Bench {
    fn new(device: Device, is_small: bool) -> Result<Bench> {
        let mut answer = Tensor::zeros(&device, shape![1])?;
        ask_for_wgmma(&mut answer)?;
        let has_wgmma = answer.to_vec()? == [1];
        Ok(Bench {
            device,
            is_small,
            has_wgmma,
            words: Vec::new(),
            skipped: Vec::new(),
            python: Python::default(),
            figures: Vec::new(),
        })
    }

    fn run(&mut self) -> Result<()> {
        [
            gemm::run,
            library_gemm::run,
            attention::run,
            library_attention::run,
            rows::run,
            library_rows::run,
            library_quantised::run,
            calls::run,
            overheads::run,
        ]
        .into_iter()
        .try_for_each(|part| part(self))
    }

    /// Keeps a figure, and shows it at once, since a whole run takes minutes.
    fn record(&mut self, figure: Figure) {
        eprintln!("{}", report::row(&figure).join("  "));
        self.figures.push(figure);
    }

    fn wants(&self, work: &str) -> bool {
        let holds = |word: &String| -> bool { work.to_lowercase().contains(&word.to_lowercase()) };
        let is_wanted =
            (self.words.is_empty() || self.words.iter().any(holds)) && !self.skipped.iter().any(holds);
        if is_wanted {
            eprintln!("running: {work}");
        }
        is_wanted
    }

    /// Random values below 1 in size, with a copy on the host.
    fn input<T: Element, S: Shape>(&self, shape: S, seed: u64) -> Result<(Tensor<T, S>, Vec<T>)> {
        let mut tensor = Tensor::zeros(&self.device, shape)?;
        let count: usize = tensor.dims().iter().product();
        let period = Tensor::<T, _>::random(&Device::cpu(), shape![count.min(PERIOD)], -1.0..1.0, seed)?;
        let mut values = period.into_vec()?.repeat(count.div_ceil(PERIOD));
        values.truncate(count);
        tensor.copy_from_slice(&values)?;
        Ok((tensor, values))
    }

    /// No kernel here computes such values.
    fn poisoned<S: Shape>(&self, shape: S) -> Result<Tensor<bf16, S>> {
        let mut tensor = Tensor::zeros(&self.device, shape)?;
        tensor.fill(bf16::from_f32(1e30))?;
        Ok(tensor)
    }

    /// Times `ours` beside the peers that `python` names, each given as its label and its name in `peers`.
    fn beside_python(
        &mut self,
        work: &str,
        rate: Rate,
        sizes: &[usize],
        peers: &[(&str, &str)],
        ours: &mut dyn FnMut() -> Result<()>,
    ) -> Result<()> {
        let Some(stream) = self.device.cuda_stream().filter(|_| !self.is_small).cloned() else {
            return Ok(());
        };
        let calls = timing::calls_per_round(&stream, ours)?;
        for (label, name) in peers {
            let is_ready = self
                .python
                .prepare("call", name, sizes)
                .inspect_err(|error| eprintln!("note: {label} is left out: {error}"))
                .is_ok();
            let mut own = || -> Result<f64> { timing::on_device(&stream, calls, ours) };
            let mut theirs = || -> Result<f64> { self.python.time(calls) };
            let (ours, peer) = timing::in_turns(&mut own, is_ready.then_some(&mut theirs))?;
            let peer_rate =
                if *name == "add" { Rate::Bytes(3 * 2 * sizes.iter().product::<usize>()) } else { rate };
            self.record(Figure {
                work: work.to_string(),
                ours: (rate, ours),
                peer: peer.map(|times| (label.to_string(), peer_rate, times)),
            });
        }
        Ok(())
    }
}

/// Requires that every element was written, and that a sample is within `tolerance` of what `exact`
/// gives, beyond the rounding to bf16.
fn check<S: Shape>(result: &Tensor<bf16, S>, tolerance: f64, exact: impl Fn(usize) -> f64) -> Result<()> {
    let values = result.to_vec()?;
    if let Some(index) = values.iter().position(|value| value.is_nan() || value.to_f32().abs() > 1e20) {
        return Err(format!("element {index} of {result:?} is {}", values[index]).into());
    }
    let count = values.len().min(SAMPLES);
    for sample in 0..count {
        let start = sample * values.len() / count;
        let end = (sample + 1) * values.len() / count;
        let index = end - 1 - (count - 1 - sample) * 7919 % (end - start);
        let actual = values[index].to_f64();
        let expected = exact(index);
        if (actual - expected).abs() > expected.abs() / 256.0 + tolerance {
            return Err(format!("element {index} of {result:?} is {actual}, not {expected}").into());
        }
    }
    Ok(())
}

#[test]
fn every_kernel_is_right_on_ragged_sizes() -> Result<()> {
    let device = Device::auto()?;
    let device = if gemm::runs_on(&device) { device } else { Device::cpu() };
    Bench::new(device, true)?.run()
}
