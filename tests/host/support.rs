//! The compiler, without a macro around it.

use croq_core::{Compilation, Headers, Options, Source};

/// The only header is `loop.h`, which includes itself.
struct Recursive;

impl Headers for Recursive {
    fn read(&mut self, name: &str, _: &str) -> Result<Source, String> {
        if name == "loop.h" {
            Ok(Source::new(name, "#include \"loop.h\""))
        } else {
            Err(format!("no `{name}`"))
        }
    }
}

/// Compiles `text` as `include_croq!("k.co")` would.
pub fn compile(text: &str) -> Compilation {
    compile_with(text, &Options { skips_host_code: true, validates_ir: true, ..Options::default() })
}

pub fn compile_with(text: &str, options: &Options) -> Compilation {
    croq_core::compile(Source::new("k.co", text), options, &mut Recursive)
}
