//! The functions that a source defines, and which of them device code may call.

use std::collections::HashMap;

use crate::base::diagnostic::Diagnostic;
use crate::base::source::Span;
use crate::syntax::ast::{Name, Program};
use crate::syntax::cpp::items::{Item, Signature};

/// The functions that CUDA has on the device, whatever the host declares. It also has each with an `f` after it.
const ON_BOTH_SIDES: &str = "abs min max printf memcpy memset malloc free clock acos asin atan atan2 cbrt ceil copysign \
    cos cosh erf erfc exp exp2 exp10 expm1 fabs floor fma fmax fmin fmod frexp hypot isfinite isinf isnan ldexp log \
    log2 log10 log1p nearbyint pow rint round rsqrt sin sinh sqrt tan tanh trunc";

pub(crate) struct Callees<'a> {
    /// The items of device code that hold each name.
    device: HashMap<&'a str, Vec<&'a Item>>,
    /// Where each other function is, and whether it is `__co__`.
    host: HashMap<&'a str, (Span, bool)>,
    inline: &'a [Name],
}

impl<'a> Callees<'a> {
    pub fn new(program: &'a Program) -> Callees<'a> {
        let mut device: HashMap<&str, Vec<&Item>> = HashMap::new();
        for item in &program.items {
            for name in item.names() {
                let holders = device.entry(name).or_default();
                if holders.last().is_none_or(|last| !std::ptr::eq(*last, item)) {
                    holders.push(item);
                }
            }
        }
        let kernels = program.functions.iter().map(|instances| (&instances[0].name, true));
        let host = program.host_functions.iter().map(|name| (name, false)).chain(kernels);
        Callees {
            device,
            inline: &program.inline_names,
            host: host.map(|(name, is_co)| (&*name.text, (name.span, is_co))).collect(),
        }
    }

    /// The signatures of the `__device__` functions called `name`.
    pub(super) fn signatures(&self, name: &str) -> impl Iterator<Item = Signature> {
        self.device.get(name).into_iter().flatten().filter_map(move |item| item.signature(name))
    }

    pub(super) fn inline_names(&self) -> impl Iterator<Item = &str> {
        self.inline.iter().map(|name| &*name.text)
    }

    pub(super) fn is_on_device(&self, name: &str) -> bool {
        self.signatures(name).next().is_some()
    }

    /// The error for calling `name` from device code, if only the host has it.
    pub(super) fn refusal(&self, Name { text, span, .. }: &Name) -> Option<Diagnostic> {
        let &(defined, is_co) = self.host.get(text.as_str())?;
        let is_cudas = ON_BOTH_SIDES
            .split_whitespace()
            .any(|known| text.strip_prefix(known).is_some_and(|rest| matches!(rest, "" | "f")));
        let is_declared = |item: &&Item| -> bool { item.calls().iter().all(|call| call.text != *text) };
        if is_cudas
            || text.starts_with("atomic")
            || self.device.get(text.as_str()).into_iter().flatten().any(is_declared)
        {
            return None;
        }
        let (message, help) = match is_co {
            true => (
                "is a `__co__` function, which only the host can call",
                "write `__co__ inline` before a function that kernels call, or else call the two in turn from Rust",
            ),
            false => (
                "is a host function, which device code cannot call",
                "put `__device__` or `__host__ __device__` before it",
            ),
        };
        Some(
            Diagnostic::new(*span, format!("`{text}` {message}"))
                .note(defined, format!("`{text}` is defined"))
                .help(help),
        )
    }

    /// The errors for the calls of host functions from the device code in `items`.
    pub fn refusals(&self, items: &[Item]) -> Vec<Diagnostic> {
        items
            .iter()
            .filter(|item| item.is_device_code())
            .flat_map(Item::calls)
            .filter_map(|call| self.refusal(&call))
            .collect()
    }
}
