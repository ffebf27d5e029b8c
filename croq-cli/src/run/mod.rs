//! Runs a built program: it loads the host code, and serves that code's calls.

mod calls;
mod capture;
mod events;
mod graphs;
mod heap;
pub mod launches;
mod refusal;
mod services;
mod session;
mod staging;
mod streams;

use std::ffi::{CString, c_char, c_int};

use croq_runtime::__command::{Function, load_library};

use crate::payload::Payload;
use crate::report::{Failure, Result};

/// The compiler has produced the text and the plan together.
fn function(text: String, plan: Vec<u8>) -> &'static Function {
    // SAFETY: they belong together, and all of a C++ program is unsafe.
    Box::leak(Box::new(unsafe { Function::new(text.leak(), plan.leak()) }))
}

pub fn functions(payload: &Payload) -> Vec<&'static Function> {
    payload.functions.iter().map(|(text, plan)| function(text.clone(), plan.clone())).collect()
}

/// It returns only if the program cannot start.
pub fn main(payload: Payload) -> Result<()> {
    type Main = unsafe extern "C" fn(c_int, *const *mut c_char, *const *mut c_char) -> c_int;
    // SAFETY: no other thread has started.
    unsafe {
        if payload.is_for_cpu && std::env::var_os("CROQ_DEVICE").is_none_or(|value| value.is_empty()) {
            std::env::set_var("CROQ_DEVICE", "cpu");
        }
        // The library's initialisers may need them already, so this cannot wait for a call into it.
        std::env::set_var("CROQ_HOST_SERVICES", format!("{:p}", &services::TABLE));
        #[cfg(unix)]
        libc::signal(libc::SIGPIPE, libc::SIG_DFL);
    }
    services::start(
        functions(&payload),
        launches::Kernels::new(payload.global_functions.clone().unwrap_or_default()),
    );
    let strings = |all: &mut dyn Iterator<Item = Vec<u8>>| -> Vec<*mut c_char> {
        all.map(|bytes| CString::new(bytes).unwrap_or_default().into_raw())
            .chain([std::ptr::null_mut()])
            .collect()
    };
    let arguments = strings(&mut std::env::args_os().map(|argument| argument.into_encoded_bytes()));
    let environment = strings(
        &mut std::env::vars_os()
            .map(|(name, value)| [name.as_encoded_bytes(), b"=", value.as_encoded_bytes()].concat()),
    );
    // SAFETY: it is the user's own program, whose `main` may take fewer of these arguments. The library is never unloaded.
    let status = unsafe {
        let library = Box::leak(Box::new(load_library(&payload.library)?));
        let main = library
            .get::<Main>("main")
            .map_err(|_| Failure::Other("the program has no `main`".to_string()))?;
        main(arguments.len() as c_int - 1, arguments.as_ptr(), environment.as_ptr())
    };

    std::process::exit(status)
}
