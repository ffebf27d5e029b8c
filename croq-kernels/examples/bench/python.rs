//! The peers that only Python has. The script in `peers` runs beside this program, and times a round when asked.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use tempfile::{NamedTempFile, TempPath};

use crate::Result;

const SCRIPT: &[&str] = &[
    include_str!("peers/common.py"),
    include_str!("peers/language.py"),
    include_str!("peers/gemm.py"),
    include_str!("peers/rows.py"),
    include_str!("peers/attention.py"),
    include_str!("peers/quantised.py"),
    // It must come last.
    include_str!("peers/serve.py"),
];

/// It starts on first use, and ends when its input does.
#[derive(Default)]
pub struct Python(Option<Running>);

struct Running {
    child: Child,
    /// Triton reads the text of its kernels from their file.
    _script: TempPath,
}

impl Python {
    /// Makes a peer the one to time. Its `form` is `call`, or `graph` with the numbers of copies and of calls.
    pub fn prepare(&mut self, form: &str, peer: &str, sizes: &[usize]) -> Result<()> {
        let sizes: Vec<String> = sizes.iter().map(usize::to_string).collect();
        self.ask(&format!("{form} {peer} {}", sizes.join(" "))).map(drop)
    }

    /// The mean seconds of `calls` calls of the peer that was prepared last.
    pub fn time(&mut self, calls: u32) -> Result<f64> {
        self.ask(&format!("time {calls}"))
    }

    fn ask(&mut self, request: &str) -> Result<f64> {
        let start = || -> Result<Running> {
            let script = NamedTempFile::with_suffix(".py")?.into_temp_path();
            std::fs::write(&script, SCRIPT.join("\n\n"))?;
            let mut command = Command::new("python3");
            command.arg("-u").arg(&script).stdin(Stdio::piped()).stdout(Stdio::piped());
            let child = command.spawn().map_err(|error| format!("cannot run `python3`: {error}"))?;
            Ok(Running { child, _script: script })
        };
        let running = self.0.take().map_or_else(start, Ok)?;
        let (Child { stdin: Some(input), stdout: Some(output), .. }, mut answer) =
            (&mut self.0.insert(running).child, String::new())
        else {
            return Err("Python has no pipes".into());
        };
        writeln!(input, "{request}")?;
        BufReader::new(output).read_line(&mut answer)?;
        answer
            .trim()
            .parse()
            .map_err(|_| format!("it needs PyTorch with CUDA; Python says: {}", answer.trim()).into())
    }
}

impl Drop for Python {
    fn drop(&mut self) {
        if let Some(running) = &mut self.0 {
            _ = running.child.wait();
        }
    }
}
