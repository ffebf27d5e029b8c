//! Builds the plan of a function: its signature, and what the host does in a call.

mod in_place;
mod launch;

pub(super) use launch::launches;

use super::numbering::Numbering;
use super::plan::{self, Action, Executable, Formula, Returned, Signature, Test};
use crate::base::diagnostic::with_help;
use crate::base::source::Sources;
use crate::base::sym::Sym;
use crate::base::types::Type;
use crate::ir::{
    self, Buffer, DenseUse, Function, HostStmt, HostTest, Id, Jump, Launch, Param, Requirement, Space,
    StmtKind, Supplier, flatten,
};
use crate::options::Options;

/// Describes the parts of one function in the plan's terms.
pub(super) struct Planner<'a> {
    pub function: &'a Function,
    pub numbering: &'a Numbering,
    pub sources: &'a Sources,
}

impl Planner<'_> {
    pub fn signature(&self, options: &Options) -> Signature {
        let function = self.function;
        let returned = |result: &ir::Returned| -> Returned {
            Returned { tensor: self.tensor(result.buffer), is_scalar: result.is_scalar }
        };
        Signature {
            name: function.name.clone(),
            params: function.params.iter().map(|param| self.param(param)).collect(),
            tensors: self.numbering.arguments.iter().map(|id| self.tensor(*id)).collect(),
            values: self.values(),
            results: function.results.iter().map(returned).collect(),
            is_unsafe: function.is_unsafe || options.omits_guards,
            ..Signature::default()
        }
    }

    /// The executable that makes `launches`, without the parts that belong to the text of their kernels.
    pub fn executable(&self, launches: Vec<plan::Launch>) -> Executable {
        let function = self.function;
        let arguments = &self.numbering.arguments;
        let scratch = self.numbering.tensors.keys().filter(|id| !arguments.contains(id));
        Executable {
            values: self.values(),
            counters: function.tables.counters.len(),
            scratch: scratch.clone().map(|id| self.tensor(*id)).collect(),
            overwritten_if: scratch.map(|id| self.overwritten_if(*id, &launches)).collect(),
            results: function
                .results
                .iter()
                .map(|result| self.numbering.tensor(result.buffer) - arguments.len())
                .collect(),
            requirements: self.requirements(&function.requirements),
            launches,
            program: self.actions(&function.program),
            reads_back: function.launches.iter().any(|launch| self.reads_back(launch)),
            hints: function.hints.clone(),
            dense_tensors: arguments.iter().filter_map(|id| self.dense_tensor(*id)).collect(),
            ..Executable::default()
        }
    }

    fn formula(&self, sym: &Sym) -> Formula {
        self.numbering.formula(sym, &self.function.tables.ranges)
    }

    fn values(&self) -> Vec<plan::Value> {
        let value = |supplier: &Supplier| -> plan::Value {
            plan::Value {
                name: self.function.tables.ranges.name(supplier.var).to_string(),
                param: supplier.param,
                axis: supplier.axis,
                is_stride: supplier.is_stride,
                solution: supplier.solution.as_ref().map(|solution| plan::Solution {
                    factor: self.formula(&solution.factor),
                    offset: self.formula(&solution.offset),
                }),
            }
        };
        self.numbering.suppliers.iter().map(value).collect()
    }

    /// The slots of an array of buffers are the first axis of its tensor.
    fn tensor(&self, id: Id<Buffer>) -> plan::Tensor {
        let tables = &self.function.tables;
        let buffer = &tables.buffers[id];
        let slots = (buffer.slots > 1).then(|| Sym::from(buffer.slots));
        plan::Tensor {
            name: buffer.name.clone(),
            element: buffer.element,
            shape: slots.iter().chain(&buffer.shape).map(|extent| self.formula(extent)).collect(),
            shape_text: tables.ranges.show_shape(&buffer.shape),
            is_mutable: buffer.is_written,
        }
    }

    fn overwritten_if(&self, id: Id<Buffer>, launches: &[plan::Launch]) -> Option<Vec<Formula>> {
        let overwrite = self.function.tables.buffers[id].overwrite.as_ref()?;
        let may_be_skipped = launches[overwrite.launch].args.contains(&plan::Arg::SkipFlag);
        (!may_be_skipped)
            .then(|| overwrite.conditions.iter().map(|condition| self.formula(condition)).collect())
    }

    fn dense_tensor(&self, id: Id<Buffer>) -> Option<plan::DenseTensor> {
        let (span, action) = match self.function.tables.buffers[id].dense_use? {
            DenseUse::PointerInCpp(span) => (span, "gives C++ a pointer into it"),
            DenseUse::OwnStrides(span) => (span, "takes a view of it with strides of its own"),
        };
        let reason = format!("{} {action}", self.sources.place(span));
        Some(plan::DenseTensor { tensor: self.numbering.tensor(id), reason })
    }

    fn param(&self, param: &Param) -> plan::Param {
        let tables = &self.function.tables;
        match param {
            Param::Stream(name) => plan::Param::Stream(name.clone()),
            Param::Tensor(id) => plan::Param::Tensor(self.numbering.tensor(*id)),
            Param::Index(var) => plan::Param::Scalar(tables.ranges.name(*var).to_string(), Type::S32),
            Param::Scalar(id) => {
                plan::Param::Scalar(tables.scalars[*id].name.clone(), tables.scalars[*id].ty)
            }
        }
    }

    /// Whether `launch` can read a tensor that the function writes.
    fn reads_back(&self, launch: &Launch) -> bool {
        let is_output = |id: Id<Buffer>| -> bool {
            let buffer = &self.function.tables.buffers[id];
            buffer.space == Space::Global && buffer.is_written
        };
        flatten(&launch.body).iter().any(|stmt| {
            matches!(stmt.kind, StmtKind::Atomic { .. })
                || stmt.reads().iter().any(|view| is_output(view.buffer))
        })
    }

    fn actions(&self, body: &[HostStmt]) -> Vec<Action> {
        body.iter().map(|stmt| self.action(stmt)).collect()
    }

    fn action(&self, stmt: &HostStmt) -> Action {
        match stmt {
            HostStmt::Launch(index) => Action::Launch(*index),
            HostStmt::Require(requirement) => Action::Require(self.requirement(requirement)),
            HostStmt::Loop { var, bound, body } => {
                let counter = bound.as_ref().map(|bound| (self.numbering.value(*var), self.formula(bound)));
                Action::Repeat(counter, self.actions(body))
            }
            HostStmt::If { test, then, otherwise } => {
                let test = match test {
                    HostTest::Known(value) => Test::Known(self.formula(value)),
                    HostTest::Fetched { cell, truth } => Test::Fetched(self.numbering.tensor(*cell), *truth),
                };
                Action::If(test, [self.actions(then), self.actions(otherwise)])
            }
            HostStmt::Jump(Jump::Break) => Action::Break,
            HostStmt::Jump(Jump::Continue) => Action::Continue,
            HostStmt::Jump(Jump::Exit) => Action::Return,
        }
    }

    fn requirements(&self, requirements: &[Requirement]) -> Vec<plan::Requirement> {
        requirements.iter().map(|requirement| self.requirement(requirement)).collect()
    }

    fn requirement(&self, requirement: &Requirement) -> plan::Requirement {
        let message = with_help(&requirement.message, requirement.help);
        plan::Requirement {
            sides: [self.formula(&requirement.left), self.formula(&requirement.right)],
            relation: requirement.relation,
            message: format!("{}: {message}", self.sources.place(requirement.span)),
        }
    }
}
