//! Gets the machine code for one architecture and index width, which needs no GPU.

use std::path::Path;
use std::sync::Once;

use croq_core::CudaVersion;
use croq_core::plan::Dialect;

use super::choice::Request;
use super::nvrtc::{self, Arch};
use crate::backend::source::ModuleSource;
use crate::base::cache::{self, Compiled};
use crate::base::error::Result;
use crate::base::settings;

/// One build of a text for a GPU.
#[derive(Clone, Copy)]
pub(crate) struct Build<'a> {
    pub source: ModuleSource<'a>,
    pub arch: Arch,
    pub is_wide: bool,
}

impl Build<'_> {
    /// Neither the compiler nor the lines of the source count, so that a deployment need match only the code.
    fn precompiled_key(self) -> cache::Key {
        let lines = self.source.text.split_inclusive('\n');
        let code: String = lines.filter(|line| !line.starts_with("#line ")).collect();
        cache::Key::new(&[&self.arch.to_string(), if self.is_wide { "wide" } else { "" }, &code])
    }

    fn precompiled(self) -> Option<Compiled> {
        let folder = settings::path("CROQ_PRECOMPILED")?;
        cache::precompiled(&folder, &self.source.signature.name, self.precompiled_key())
    }

    /// Takes the code from `CROQ_PRECOMPILED`, the cache or NVRTC, and logs the compiler's warnings.
    /// With the version of a `driver`, NVRTC's code is such that this driver can load it.
    pub fn compiled(self, driver: Option<CudaVersion>) -> Result<Compiled> {
        let compiled = self.precompiled().map_or_else(|| self.compile(driver), Ok)?;
        for line in nvrtc::warnings(&compiled.log) {
            tracing::warn!("{line}");
        }
        Ok(compiled)
    }

    fn compile(self, driver: Option<CudaVersion>) -> Result<Compiled> {
        let ModuleSource { text, signature, executable } = self.source;
        let mangled: Vec<String> = match signature.dialect {
            Dialect::RawCuda => {
                (0..executable.launches.len()).map(|launch| self.source.entry(launch)).collect()
            }
            Dialect::Croqtile | Dialect::RawCpp => Vec::new(),
        };
        let choice = Request { arch: self.arch, driver, feature: executable.toolkit_feature }.choose()?;
        if let Some(drawback) = choice.drawback() {
            static WARNING: Once = Once::new();
            WARNING.call_once(|| tracing::warn!("{drawback}"));
        }
        choice.compile(&executable.with_lines(text), &mangled, self.is_wide)
    }

    /// Writes the code into a folder that `CROQ_PRECOMPILED` can name.
    pub fn precompile(self, folder: &Path) -> Result<()> {
        cache::write_precompiled(
            folder,
            &self.source.signature.name,
            self.precompiled_key(),
            &self.compile(None)?,
        )
    }
}
