//! Why a request of host code has failed.

use croq_runtime::ErrorKind;

/// A `cudaError_t`.
pub type Status = i32;
pub type Served<T> = Result<T, Refusal>;

pub struct Refusal {
    pub status: Status,
    pub message: String,
}

pub const INVALID_VALUE: Status = 1;
pub const OUT_OF_MEMORY: Status = 2;
pub const INVALID_HANDLE: Status = 400;
/// Host code never sees this one, since it ends the program.
pub const FATAL: Status = -1;

impl Refusal {
    pub fn invalid(message: String) -> Refusal {
        Refusal { status: INVALID_VALUE, message }
    }

    pub fn fatal(message: &str) -> Refusal {
        Refusal { status: FATAL, message: message.to_string() }
    }

    pub fn into_fatal(self) -> Refusal {
        Refusal { status: FATAL, ..self }
    }

    pub fn about(self, what: &str) -> Refusal {
        Refusal { message: format!("{what}: {}", self.message), ..self }
    }
}

impl From<croq_runtime::Error> for Refusal {
    /// Programs seldom check a status, so they are left only those that they may expect.
    fn from(error: croq_runtime::Error) -> Refusal {
        let status = match error.kind() {
            ErrorKind::Argument => INVALID_VALUE,
            ErrorKind::OutOfMemory => OUT_OF_MEMORY,
            _ => FATAL,
        };
        Refusal { status, message: error.to_string() }
    }
}
