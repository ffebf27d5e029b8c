//! The `croqtile` command. It builds a `.co` file, host C++ and all, into a program.
//!
//! That program is a copy of this executable with a payload at its end: the host code as a library, and the compiled
//! functions. So it runs its kernels through the same runtime as the macros do.

mod arguments;
mod build;
mod doctor;
mod host_code;
mod output;
mod payload;
mod report;
mod run;
mod sources;

use std::process::ExitCode;

use arguments::Request;
use payload::Payload;
use report::{Failure, Format, Result};

fn main() -> ExitCode {
    let mut format = Format::Human;
    let outcome = Payload::of_this_program().and_then(|payload| match payload {
        Some(payload) => run::main(payload),
        None => command(&mut format),
    });
    outcome.map_or_else(|failure: Failure| failure.report(format), |()| ExitCode::SUCCESS)
}

fn command(format: &mut Format) -> Result<()> {
    match arguments::parse(std::env::args_os(), format)? {
        Request::Build(job) => build::run(&job),
        Request::Doctor => doctor::examine(),
        Request::ShowCache => doctor::show_cache(),
        Request::ClearCache => doctor::clear_cache(),
        Request::Print(text) => output::print(&text),
    }
}
