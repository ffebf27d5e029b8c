//! Run-time errors.

use std::fmt;

/// The result of anything that can fail at run time.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, with a message that names the cause and, where there is one, the fix.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Box<Details>);

/// These are boxed, so that a `Result` which is `Ok` costs little.
#[derive(Clone, PartialEq, Eq)]
struct Details {
    kind: ErrorKind,
    message: String,
    /// The function whose name the message starts with.
    function: Option<String>,
    is_context_lost: bool,
    is_deadlock: bool,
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
    /// An error of your own, such as one from a function that checks its arguments before it calls a kernel.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Error {
        let message = message.into();
        Error(Box::new(Details { kind, message, function: None, is_context_lost: false, is_deadlock: false }))
    }

    pub(crate) fn argument(message: impl Into<String>) -> Error {
        Error::new(ErrorKind::Argument, message)
    }

    pub(crate) fn setup(message: impl Into<String>) -> Error {
        Error::new(ErrorKind::Setup, message)
    }

    /// The fault of a kernel whose threads all wait for each other.
    pub(crate) fn deadlock(message: String) -> Error {
        let mut error = Error::new(ErrorKind::Fault, message);
        error.0.is_deadlock = true;
        error
    }

    pub(crate) fn is_deadlock(&self) -> bool {
        self.0.is_deadlock
    }

    /// Starts the message with the name of the function that it is about, unless that has been done.
    pub(crate) fn in_function(mut self, name: &str) -> Error {
        if self.0.function.as_deref() != Some(name) {
            self.0.message.insert_str(0, &format!("`{name}`: "));
            self.0.function = Some(name.to_string());
        }
        self
    }

    /// Adds to the end of the message.
    pub(crate) fn and(mut self, more: &str) -> Error {
        self.0.message += more;
        self
    }

    pub(crate) fn losing_the_context(mut self) -> Error {
        const ADVICE: &str = "\nThe CUDA context is lost for good, with all its memory: only a new process can use the GPU again.";
        self.0.is_context_lost = true;
        self.and(ADVICE)
    }

    /// Whether a kernel has crashed the GPU's context. Every later call on it fails too, so a server should exit.
    pub fn is_context_lost(&self) -> bool {
        self.0.is_context_lost
    }

    /// Its broad cause.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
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

pub(crate) fn out_of_memory(bytes: usize, place: &str) -> Error {
    Error::new(ErrorKind::OutOfMemory, format!("out of memory: cannot allocate {bytes} bytes on {place}"))
}
