//! The peers that only Python has. `peers.py` runs beside this program, and times a round when asked.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use crate::Result;

/// It starts on first use, and ends when its input does.
#[derive(Default)]
pub struct Python(Option<Child>);

impl Python {
    pub fn prepare(&mut self, peer: &str, sizes: &[usize]) -> Result<()> {
        let sizes: Vec<String> = sizes.iter().map(usize::to_string).collect();
        self.ask(&format!("{peer} {}", sizes.join(" "))).map(drop)
    }

    /// The mean seconds of `calls` calls of the peer that was prepared last.
    pub fn time(&mut self, calls: u32) -> Result<f64> {
        self.ask(&format!("time {calls}"))
    }

    fn ask(&mut self, request: &str) -> Result<f64> {
        let start = || -> Result<Child> {
            let mut command = Command::new("python3");
            command.args(["-u", "-c", include_str!("peers.py")]).stdin(Stdio::piped()).stdout(Stdio::piped());
            command.spawn().map_err(|error| format!("cannot run `python3`: {error}").into())
        };
        let child = self.0.take().map_or_else(start, Ok)?;
        let (Child { stdin: Some(input), stdout: Some(output), .. }, mut answer) =
            (self.0.insert(child), String::new())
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
        if let Some(child) = &mut self.0 {
            _ = child.wait();
        }
    }
}
