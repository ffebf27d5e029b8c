//! What a back end builds a module from.

use croq_core::plan::{Dialect, Executable, Signature};

/// A text, with the signature and the executable that the compiler produced together with it.
#[derive(Clone, Copy)]
pub(crate) struct ModuleSource {
    pub text: &'static str,
    pub signature: &'static Signature,
    pub executable: &'static Executable,
}

impl ModuleSource {
    /// Whether the text is plain CUDA or plain C++, rather than generated from Croqtile.
    pub fn is_raw(&self) -> bool {
        self.signature.dialect != Dialect::Croqtile
    }

    /// The name by which C++ at the end of the text can refer to the kernel of this launch.
    pub fn entry(&self, launch: usize) -> String {
        if self.is_raw() {
            format!("CROQ_KERNEL_{launch}")
        } else {
            self.executable.launches[launch].entry.clone()
        }
    }

    /// The name of the function that the user calls for this launch.
    pub fn function_name(&self, launch: usize) -> &'static str {
        if self.is_raw() { self.executable.launches[launch].name() } else { &self.signature.name }
    }
}
