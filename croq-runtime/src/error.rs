//! Run-time errors.

use std::fmt;

/// The result of anything that can fail at run time.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, with a message that names the cause and, where there is one, the fix.
#[derive(Clone, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    is_context_lost: bool,
}

/// The broad cause of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The arguments of a call do not suit it. Nothing has run.
    Argument,
    /// The machine lacks something, such as a driver or a compiler, or a setting is wrong.
    Setup,
    /// The device lacks an instruction or the resources that a kernel needs.
    Unsupported,
    /// An allocation failed.
    OutOfMemory,
    /// NVRTC or the host C++ compiler rejected the generated text.
    Compile,
    /// A kernel went wrong while it ran: an index out of bounds, say, or a deadlock.
    Fault,
    /// A call to the CUDA driver failed.
    Driver,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Error {
        Error { kind, message: message.into(), is_context_lost: false }
    }

    pub(crate) fn argument(message: impl Into<String>) -> Error {
        Error::new(ErrorKind::Argument, message)
    }

    pub(crate) fn setup(message: impl Into<String>) -> Error {
        Error::new(ErrorKind::Setup, message)
    }

    /// Says which `__co__` function it is about.
    pub(crate) fn in_function(self, name: &str) -> Error {
        let start = format!("`{name}`: ");
        if self.message.starts_with(&start) { self } else { Error { message: start + &self.message, ..self } }
    }

    /// Adds to the end of its message.
    pub(crate) fn and(self, more: &str) -> Error {
        Error { message: self.message + more, ..self }
    }

    pub(crate) fn losing_the_context(self) -> Error {
        let advice = "\nThe CUDA context is lost for good, with all its memory: only a new process can use the GPU again.";
        Error { is_context_lost: true, ..self.and(advice) }
    }

    /// Whether a kernel has crashed the GPU's context. Every later call on it fails too, so a server should exit.
    pub fn is_context_lost(&self) -> bool {
        self.is_context_lost
    }

    /// Its broad cause.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// The same as `Display`, because this is what `main` and `unwrap` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

/// Why a library or a symbol did not load, in the system's words where it gave any.
pub(crate) fn load_failure(error: libloading::Error) -> String {
    std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string)
}
