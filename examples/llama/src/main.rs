//! Runs a Llama-family language model on Croqtile kernels alone. `README.md` beside the manifest is a tour of the code.

mod checkpoint;
mod config;
mod forward;
mod hub;
mod model;
mod text;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use checkpoint::Checkpoint;
use clap::{Parser, value_parser};
use config::Config;
use croq_kernels::Sampling;
use croqtile::Device;
use forward::{Generator, Request};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use model::Model;
use safetensors::tensor::{Dtype, TensorView};
use text::Text;

/// Reading tokens leaves a GPU idle for a moment, so it is given this many steps between two reads.
const STEPS_BETWEEN_READS: usize = 32;

/// Answers a prompt with a Llama-family model, on a GPU if there is one.
#[derive(Parser)]
#[command(allow_negative_numbers = true)]
struct Arguments {
    /// A folder, or the name of a model on the Hugging Face hub
    #[arg(long)]
    model: String,
    /// A message for a chat model, or the start of a text for a base model
    #[arg(long, allow_hyphen_values = true)]
    prompt: String,
    /// The most tokens to generate
    #[arg(long, default_value_t = 256, value_parser = value_parser!(u32).range(1..))]
    max_tokens: u32,
    /// Divides the logits; at 0, the likeliest token is always chosen
    #[arg(long, default_value_t = 0.0)]
    temperature: f32,
    /// Draws only from the likeliest tokens that together have this probability
    #[arg(long, default_value_t = 1.0, requires = "temperature")]
    top_p: f32,
    /// Starts the random numbers
    #[arg(long, default_value_t = 0, requires = "temperature")]
    seed: u64,
    /// Answers this many times
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    repeat: u32,
    /// Saves all the tokens, and the logits of each new one, as safetensors
    #[arg(long, value_name = "FILE")]
    logits: Option<PathBuf>,
}

fn main() {
    if let Err(error) = run(&Arguments::parse()) {
        eprintln!("error: {error:#}");
        std::process::exit(1);
    }
}

fn run(arguments: &Arguments) -> Result<()> {
    let &Arguments { temperature, top_p, seed, .. } = arguments;
    ensure!((0.0..f32::INFINITY).contains(&temperature), "--temperature must be finite and not negative");
    ensure!((0.0..=1.0).contains(&top_p), "--top-p must be from 0 to 1");
    let device = Device::auto()?;
    let checkpoint = Checkpoint(&arguments.model);
    checkpoint.require("config.json")?;
    let config = Config::parse(&checkpoint.json("config.json")?).context("config.json")?;

    let text = Text::new(&checkpoint, &arguments.prompt)?;
    let Config { context, vocabulary, .. } = config;
    let count = text.prompt.len();
    ensure!(count > 0, "the prompt is empty");
    ensure!(count < context, "the prompt has {count} tokens, and fills the model's context of {context}");
    let has_embeddings = text.prompt.iter().all(|&token| (token as usize) < vocabulary);
    ensure!(has_embeddings, "tokenizer.json gives a token beyond the model's vocabulary of {vocabulary}");
    let capacity = context.min(count + arguments.max_tokens as usize);
    if device.arch().is_none() {
        require_host_memory(config.bytes(capacity))?;
    }

    let weights = checkpoint.weights()?;
    let progress = show(&format!("Loading the weights onto {device}"), "{bar:30} {pos}/{len} layers")?;
    let model = Model::load(&device, config, &weights, &progress).context("cannot load the weights")?;
    drop((progress, weights));
    let mut since = Instant::now();

    let batch = if device.arch().is_some() && arguments.logits.is_none() { STEPS_BETWEEN_READS } else { 1 };
    let sampling = Sampling { temperature, top_p, top_k: 0 };
    let request = Request { prompt: &text.prompt, capacity, batch, sampling, seed };
    let progress = show("Compiling the kernels that are not in the cache", "{spinner} {elapsed}")?;
    let generator = Generator::new(&model, request).context("cannot prepare for the text")?;
    drop(progress);

    for _ in 0..arguments.repeat {
        answer(&generator, &text, since, arguments.logits.as_deref())?;
        since = Instant::now();
    }
    Ok(())
}

/// Streams one answer, and reports its speed. The time to the first token counts from `since`.
fn answer(generator: &Generator<'_>, text: &Text, since: Instant, logits_file: Option<&Path>) -> Result<()> {
    let Request { capacity, batch, .. } = generator.request;
    let mut decode = text.decoder();
    let mut tokens = text.prompt.clone();
    let mut logits = Vec::new();
    let started = Instant::now();
    generator.start()?;
    let count = tokens.len();
    let mut length = count + 1;
    let mut fresh = generator.tokens(count, length)?;
    let first = Instant::now();
    loop {
        if logits_file.is_some() {
            logits.extend(generator.logits()?);
        }
        let end = fresh.iter().position(|token| text.ends.contains(token));
        let next_length = if end.is_some() { length } else { (length + batch).min(capacity) };
        // The device works on these while the host prints.
        (length..next_length).try_for_each(|length| generator.extend(length))?;
        let piece: String = fresh[..end.unwrap_or(fresh.len())].iter().map(|&token| decode(token)).collect();
        io::stdout().write_all(piece.as_bytes()).and_then(|()| io::stdout().flush())?;
        tokens.extend(&fresh[..end.map_or(fresh.len(), |end| end + 1)]);
        if next_length == length {
            break;
        }
        fresh = generator.tokens(length, next_length)?;
        length = next_length;
    }

    let speed = (length - count - 1) as f64 / first.elapsed().as_secs_f64();
    let [wait, prefill] = [since, started].map(|from| (first - from).as_secs_f64());
    let generated = tokens.len() - count;
    writeln!(io::stdout())?;
    eprintln!("First token after {wait:.3} s; the prompt's {count} tokens took {:.2} ms.", prefill * 1e3);
    eprintln!("Generated {generated} tokens, at {speed:.1} tokens/s.");
    logits_file.map_or(Ok(()), |path| save(path, &tokens, &logits, generated))
}

/// Says what is being done. On a terminal, an animation follows that for as long as the result is kept.
fn show(activity: &str, template: &str) -> Result<ProgressBar> {
    eprintln!("{activity}");
    let progress = ProgressBar::no_length().with_style(ProgressStyle::with_template(template)?);
    progress.enable_steady_tick(Duration::from_millis(100));
    Ok(progress.with_finish(ProgressFinish::AndClear))
}

/// Linux grants more memory than it has, and ends the process that then uses it. Elsewhere, an allocation is an `Err`.
fn require_host_memory(bytes: f64) -> Result<()> {
    let table = std::fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let kibibytes =
        |key: &str| -> Option<f64> { table.split_once(key)?.1.split_whitespace().next()?.parse().ok() };
    let Some(available) = kibibytes("MemAvailable:") else { return Ok(()) };
    let free = (available + kibibytes("SwapFree:").unwrap_or(0.0)) * 1024.0;
    let [need, free] = [bytes / 1e9, free / 1e9];
    ensure!(need <= free, "out of memory: the model and its cache need {need:.1} GB; {free:.1} GB are free");
    Ok(())
}

fn save(path: &Path, tokens: &[u32], logits: &[f32], rows: usize) -> Result<()> {
    let tokens = TensorView::new(Dtype::I32, vec![tokens.len()], bytemuck::cast_slice(tokens))?;
    let logits = TensorView::new(Dtype::F32, vec![rows, logits.len() / rows], bytemuck::cast_slice(logits))?;
    safetensors::serialize_to_file([("tokens", tokens), ("logits", logits)], None, path)
        .with_context(|| format!("cannot write {}", path.display()))
}
