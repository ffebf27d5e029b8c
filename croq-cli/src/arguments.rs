//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use croq_core::{IrDump, pass_names};

use crate::report::{Failure, Format, Result};

/// Windows runs a program only by the ending of its name.
const DEFAULT_PROGRAM: &str = if cfg!(windows) { "a.exe" } else { "a.out" };

pub enum Request {
    Build(Job),
    Doctor,
    ShowCache,
    ClearCache,
    Print(String),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Product {
    Program,
    Source,
    Preprocessed,
    Ir,
}

pub struct Job {
    pub input: PathBuf,
    /// `None` is the standard output.
    pub output: Option<PathBuf>,
    pub product: Product,
    /// When to print the IR, if that is the product.
    pub ir_dump: Option<IrDump>,
    pub is_for_cpu: bool,
    pub arch: Option<String>,
    pub defines: Vec<(String, String)>,
    pub includes: Vec<PathBuf>,
    pub has_guards: bool,
    pub has_debug_info: bool,
    pub is_verbose: bool,
    pub format: Format,
}

/// Long options that Croqtile's users write with one dash.
const ONE_DASH: [&str; 3] = ["es", "arch", "rtc"];

fn define(text: &str) -> std::result::Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').unwrap_or((text, "1"));
    let is_name = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    (is_name && !value.contains('\n'))
        .then(|| (name.to_string(), value.to_string()))
        .ok_or("write NAME or NAME=value")
}

fn ir_dump(text: &str) -> std::result::Result<IrDump, String> {
    match text.strip_prefix("ir:") {
        None if text == "ir" => Ok(IrDump::Final),
        Some(pass) if pass_names().any(|name| name == pass) => Ok(IrDump::After(pass.to_string())),
        _ => Err(format!(
            "write ir, or ir:PASS with one of {}",
            pass_names().collect::<Vec<&str>>().join(", ")
        )),
    }
}

fn interface() -> Command {
    let flag = |name: &'static str, help: &'static str| -> Arg {
        Arg::new(name).action(ArgAction::SetTrue).help(help)
    };
    let path = |name: &'static str, help: &'static str| -> Arg {
        Arg::new(name).value_parser(value_parser!(PathBuf)).help(help)
    };
    let cache = Command::new("cache").about("Shows the cache of compiled kernels, or clears it");
    Command::new("croqtile")
        .version(env!("CARGO_PKG_VERSION"))
        .about("Builds a Croqtile program, with its C++ host code. It then runs on a GPU, or where CROQ_DEVICE says.")
        .args_override_self(true)
        .args_conflicts_with_subcommands(true)
        .disable_help_subcommand(true)
        .subcommand(Command::new("doctor").about("Reports what this machine has, and what to do about what it lacks"))
        .subcommand(cache.subcommand(Command::new("show").about("Shows its folder and size")).subcommand(Command::new("clear").about("Removes every entry")))
        .args([
            path("FILE.co", "The source"),
            path("OUTPUT", "Where to write [default: a.out, or for -es, -E and --emit the standard output]").short('o'),
            flag("es", "Writes the kernels' source instead of a program").long("es").alias("emit-source"),
            flag("preprocess", "Writes the preprocessed source instead of a program").short('E').conflicts_with("es"),
            Arg::new("ir[:PASS]").long("emit").value_parser(ir_dump).conflicts_with_all(["es", "preprocess"]).help("Writes the IR instead of a program: after the last pass, or after PASS"),
            Arg::new("TARGET").short('t').long("target").value_parser(["cuda", "cute", "cpu"]).help("With cpu, the program uses no GPU unless CROQ_DEVICE asks"),
            Arg::new("ARCH").long("arch").help("Compiles for this architecture, such as sm_80 or native"),
            Arg::new("NAME=value").short('D').action(ArgAction::Append).value_parser(define).help("Defines a macro, over any #define of it"),
            path("FOLDER", "Looks for headers here too").short('I').action(ArgAction::Append),
            Arg::new("LEVEL")
                .long("rtc")
                .alias("runtime-check")
                .value_parser(["none", "entry", "low", "medium", "high", "all"])
                .help("With none or entry, indices from data are not guarded on the device"),
            flag("debug", "Builds the host code for a debugger").short('g'),
            flag("verbose", "Shows each step, and the optimisations that did not apply").short('v').long("verbose"),
            Arg::new("FORMAT").long("error-format").value_parser(["human", "json"]).help("How to print diagnostics"),
        ])
}

/// Gives a long option its second dash. Short ones are never run together, so that `-gs` is unknown as a whole.
fn spelled_long(word: OsString) -> OsString {
    let name = word
        .to_str()
        .and_then(|text| text.strip_prefix('-'))
        .filter(|name| name.chars().count() > 1 && !name.starts_with(['-', 'o', 't', 'D', 'I']));
    name.map_or_else(|| word.clone(), |name| format!("--{name}").into())
}

/// `gap` stands for each dash that goes.
fn one_dash(text: &str, gap: &str) -> String {
    ONE_DASH
        .iter()
        .fold(text.to_string(), |text, name| text.replace(&format!("--{name}"), &format!("{gap}-{name}")))
}

fn complaint(error: &clap::Error, words: &[OsString]) -> Failure {
    let context = |kind: ContextKind| -> Option<String> {
        error.get(kind).map(ToString::to_string).filter(|text| !text.is_empty())
    };
    let mut cause =
        error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: ").to_string();
    if let Some(unknown) =
        context(ContextKind::InvalidArg).filter(|_| error.kind() == ErrorKind::UnknownArgument)
    {
        let typed = words
            .iter()
            .find(|word| spelled_long((*word).clone()).to_string_lossy().split('=').next() == Some(&unknown));
        let typed = typed.map_or(unknown.into(), |word| word.to_string_lossy());
        cause = if typed.starts_with('-') {
            format!("there is no option `{typed}`")
        } else {
            format!("`{typed}` is one argument too many")
        };
    }
    if let Some(extra) = context(ContextKind::InvalidSubcommand) {
        cause = format!("`{extra}` is one argument too many");
    }
    let fix = context(ContextKind::ValidValue).map(|values| format!("it takes {values}"));
    let fix = fix.or(context(ContextKind::SuggestedArg).map(|meant| format!("did you mean `{meant}`?")));
    Failure::Usage(one_dash(&format!("{cause}; {}", fix.as_deref().unwrap_or("see `croqtile --help`")), ""))
}

/// Sets `format` even if the rest is wrong.
pub fn parse(words: impl Iterator<Item = OsString>, format: &mut Format) -> Result<Request> {
    let words: Vec<OsString> = words.collect();
    if words.windows(2).any(|pair| pair[1] == "--error-format=json" || pair == ["--error-format", "json"]) {
        *format = Format::Json;
    }
    let options = words.iter().position(|word| word == "--").unwrap_or(words.len());
    let matches = match interface().try_get_matches_from(
        words[..options].iter().cloned().map(spelled_long).chain(words[options..].iter().cloned()),
    ) {
        Ok(matches) => matches,
        Err(error) if !error.use_stderr() => return Ok(Request::Print(one_dash(&error.to_string(), " "))),
        Err(error) => return Err(complaint(&error, &words)),
    };
    Ok(match matches.subcommand() {
        Some(("doctor", _)) => Request::Doctor,
        Some((_, cache)) if cache.subcommand_name() == Some("clear") => Request::ClearCache,
        Some(_) => Request::ShowCache,
        None => Request::Build(job(&matches, *format)?),
    })
}

fn job(matches: &ArgMatches, format: Format) -> Result<Job> {
    let text = |name: &str| -> Option<&str> { matches.get_one::<String>(name).map(String::as_str) };
    let input = matches.get_one::<PathBuf>("FILE.co").ok_or_else(|| {
        Failure::Usage("no source is named; run `croqtile FILE.co`, or see `croqtile --help`".to_string())
    })?;
    let product = [("es", Product::Source), ("preprocess", Product::Preprocessed)]
        .into_iter()
        .find(|(flag, _)| matches.get_flag(flag))
        .map(|(_, product)| product);
    let ir_dump = matches.get_one::<IrDump>("ir[:PASS]").cloned();
    let product = product.or(ir_dump.as_ref().map(|_| Product::Ir));
    let output =
        matches.get_one::<PathBuf>("OUTPUT").cloned().or(product.is_none().then(|| DEFAULT_PROGRAM.into()));
    Ok(Job {
        input: input.clone(),
        output: output.filter(|path| path.as_os_str() != "-"),
        product: product.unwrap_or(Product::Program),
        ir_dump,
        is_for_cpu: text("TARGET") == Some("cpu"),
        arch: text("ARCH").map(String::from),
        defines: matches.get_many("NAME=value").into_iter().flatten().cloned().collect(),
        includes: matches.get_many("FOLDER").into_iter().flatten().cloned().collect(),
        has_guards: !matches!(text("LEVEL"), Some("none" | "entry")),
        has_debug_info: matches.get_flag("debug"),
        is_verbose: matches.get_flag("verbose"),
        format,
    })
}
