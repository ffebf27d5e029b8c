//! What a back end builds a module from.

use std::borrow::Cow;

use croq_core::plan::{Dialect, Executable, Signature};

/// A text, with the signature and the executable that the compiler produced together with it. It borrows what a macro has
/// embedded, and owns what has been compiled at run time.
pub(crate) struct Code {
    pub text: Cow<'static, str>,
    pub signature: &'static Signature,
    pub executable: Cow<'static, Executable>,
    /// It comes from a specialisation, which the cache may drop.
    pub is_evictable: bool,
    /// The formulas of the executable read just the values of the signature, as most do.
    pub has_values_of_signature: bool,
}

impl Code {
    pub fn new(
        text: Cow<'static, str>,
        signature: &'static Signature,
        executable: Cow<'static, Executable>,
        is_evictable: bool,
    ) -> Code {
        let has_values_of_signature = executable.values == signature.values && executable.counters == 0;
        Code { text, signature, executable, is_evictable, has_values_of_signature }
    }

    pub fn source(&self) -> ModuleSource<'_> {
        ModuleSource { text: &self.text, signature: self.signature, executable: &self.executable }
    }
}

/// A borrow of some [`Code`].
#[derive(Clone, Copy)]
pub(crate) struct ModuleSource<'a> {
    pub text: &'a str,
    pub signature: &'static Signature,
    pub executable: &'a Executable,
}

impl<'a> ModuleSource<'a> {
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
    pub fn function_name(&self, launch: usize) -> &'a str {
        if self.is_raw() { self.executable.launches[launch].name() } else { &self.signature.name }
    }
}
