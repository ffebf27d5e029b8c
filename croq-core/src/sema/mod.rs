//! Resolved syntax to IR: infers shapes and types, and reports what is wrong.
//!
//! The checker runs the program symbolically, and checks each statement once. Views, tuples and static futures exist
//! only here, as [`value::Value`]s; statements come out with them replaced by what they stand for.
//!
//! Its state is divided by how long it lives: [`FunctionContext`] and [`HostContext`] last for the function,
//! [`LaunchContext`] exists only inside a launch, and [`Path`] is restored at the end of each scope.

mod apply;
mod asm;
mod barriers;
mod blocks;
mod bounds;
mod builtins;
mod callees;
mod calls;
mod constant_tables;
mod copy;
mod cpp_calls;
mod declare;
mod errors;
mod events;
mod expr;
mod frag;
mod function;
mod futures;
mod host;
mod inline_cpp;
mod joined_buffers;
mod launch;
mod loops;
mod mma;
mod multiply;
mod names;
mod operands;
mod operators;
mod parallel;
mod pending_copies;
mod preview;
mod recovery;
mod require;
mod reshape;
mod result;
mod select;
mod specialisation;
mod stmt;
mod tiles;
mod value;
mod views;

use std::collections::HashSet;

use blocks::Path;
pub(crate) use callees::Callees;
use errors::{Diagnostics, Error, Result};
use function::FunctionContext;
pub(crate) use function::{check, outline};
use host::HostContext;
use launch::LaunchContext;
use names::Bindings;

use crate::base::source::Sources;
use crate::ir::Tables;
use crate::resolve::Resolved;

/// What a function sees of the text around it.
#[derive(Clone, Copy)]
pub(crate) struct SourceContext<'a> {
    pub sources: &'a Sources,
    pub callees: &'a Callees<'a>,
    pub macros: &'a HashSet<String>,
    /// The numbers of the tensor parameters whose outer strides are run-time values.
    pub strided_tensors: &'a [usize],
}

/// Extents and `int` arguments, by name, that this compilation takes as constants.
#[derive(Clone, Copy)]
pub(crate) struct Constants<'a> {
    pub values: &'a [(String, i64)],
    /// The values of the parameters of `#[tune]`.
    pub settings: &'a [(String, i64)],
    /// The values are stand-ins, so a rule that they break is no error.
    pub is_probe: bool,
}

struct Checker<'a> {
    context: SourceContext<'a>,
    resolved: &'a Resolved,
    constants: Constants<'a>,
    tables: Tables,
    diagnostics: Diagnostics,
    bindings: Bindings,
    calls: calls::Calls,
    path: Path,
    function: FunctionContext,
    host: HostContext,
    /// `None` while the host runs the current statement.
    launch: Option<LaunchContext>,
}

impl<'a> Checker<'a> {
    fn new(resolved: &'a Resolved, context: SourceContext<'a>, constants: Constants<'a>) -> Checker<'a> {
        Checker {
            context,
            resolved,
            constants,
            tables: Tables::default(),
            diagnostics: Diagnostics::default(),
            bindings: Bindings::new(resolved.definitions.count()),
            calls: calls::Calls::default(),
            path: Path::default(),
            function: FunctionContext::default(),
            host: HostContext::default(),
            launch: None,
        }
    }

    /// Records how a statement, or a part of one, has ended.
    fn report(&mut self, result: Result<()>) {
        match result {
            Ok(()) | Err(Error::NeedsConstants) => {}
            Err(Error::Reported) => self.diagnostics.has_abandoned = true,
            Err(Error::Invalid(error, subjects)) => {
                let error = self.with_origins(*error, &subjects);
                self.diagnostics.errors.push(error);
            }
        }
    }
}
