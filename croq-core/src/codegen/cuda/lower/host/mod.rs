//! The host's part of a function, as a plan.

mod in_place;

use std::collections::BTreeMap;

use super::{Lowered, Output, kernel};
use crate::base::diagnostic::Diagnostic;
use crate::base::source::Sources;
use crate::base::sym::{Atom, Ranges, Sym, Var};
use crate::base::types::Type;
use crate::codegen::cuda::tree::{Section, Unit};
use crate::codegen::plan;
use crate::codegen::plan::{Action, Executable, Formula, Returned, Signature, Step, Test};
use crate::ir::{
    Buffer, Function, HostStmt, HostTest, Id, Jump, Param, Requirement, Space, Stmt, StmtKind, Tables,
    flatten,
};
use crate::options::Options;
use crate::syntax::cpp::items::{Item, device_code, needs_half_types, words};
use in_place::Accesses;

/// The names by which C++ and PTX ask for a block's place in the grid, or for the size of that.
const GRID_NAMES: [&str; 9] = [
    "blockIdx",
    "gridDim",
    "ctaid",
    "nctaid",
    "clusterid",
    "nclusterid",
    "__clusterIdx",
    "__clusterGridDimInClusters",
    "cooperative_groups",
];

pub(super) fn lower(
    function: &mut Function,
    items: &[Item],
    sources: &Sources,
    options: &Options,
    may_fault: bool,
) -> Result<Lowered, Vec<Diagnostic>> {
    let Function {
        name,
        params,
        result,
        returns_scalar,
        requirements,
        launches,
        program,
        is_unsafe,
        hints,
        tables,
    } = function;
    let signature = Signature {
        name: name.clone(),
        is_unsafe: *is_unsafe || options.omits_guards,
        ..Signature::default()
    };
    let executable = Executable {
        counters: tables.counters.len(),
        reads_back: launches.iter().any(|launch| reads_back(&launch.body, tables)),
        hints: hints.clone(),
        ..Executable::default()
    };
    let mut output = Output {
        signature,
        executable,
        unit: Unit::default(),
        values: BTreeMap::new(),
        tensors: BTreeMap::new(),
        omits_guards: options.omits_guards,
        omits_store_tails: options.omits_store_tails,
        may_fault,
        errors: Vec::new(),
    };
    output.bind_values(params, tables);
    output.describe_arguments(params, tables);
    if let Some(id) = result {
        let index = output.tensors[id] - output.signature.tensors.len();
        let tensor = output.executable.scratch[index].clone();
        output.signature.result = Some(Returned { tensor, is_scalar: *returns_scalar });
        output.executable.result = Some(index);
    }
    output.executable.requirements = output.requirements(requirements, &tables.ranges, sources);
    for launch in &*launches {
        let mark = launch.assume_facts(&mut tables.ranges);
        let accesses = Accesses::of(&launch.body, &output.tensors);
        let inputs = accesses.inputs();
        let in_place = accesses.in_place(&tables.ranges);
        let has_cpp = flatten(&launch.body).iter().any(|stmt| matches!(stmt.kind, StmtKind::Raw(_)));
        let lowered = kernel::lower(launch, params, tables, &mut output, sources);
        if let (Ok(()), Some(planned)) = (&lowered, output.executable.launches.last_mut()) {
            planned.inputs = inputs;
            planned.in_place = in_place;
            planned.sees_grid = has_cpp;
        }
        output.errors.extend(lowered.err());
        tables.ranges.forget(mark);
    }
    if !output.errors.is_empty() {
        return Err(output.errors);
    }
    output.executable.program = output.actions(program, tables, sources);
    if *is_unsafe {
        output.unit.device_code = device_code(items, &mut output.unit.needs.raw_names, sources);
        output
            .unit
            .needs
            .sections
            .extend(needs_half_types(items, &output.unit.needs.raw_names).then_some(Section::HalfTypes));
    }
    if !names_the_grid(&output.unit) {
        output.executable.launches.iter_mut().for_each(|launch| launch.sees_grid = false);
    }
    Ok(Lowered { signature: output.signature, executable: output.executable, unit: output.unit })
}

fn names_the_grid(unit: &Unit) -> bool {
    let inline = unit.needs.raw_names.iter().map(String::as_str);
    inline.chain(words(&unit.device_code)).any(|word| GRID_NAMES.contains(&word))
}

fn reads_back(body: &[Stmt], tables: &Tables) -> bool {
    let is_output = |id: Id<Buffer>| -> bool {
        tables.buffers[id].space == Space::Global && tables.buffers[id].is_written
    };
    flatten(body).iter().any(|stmt| {
        matches!(stmt.kind, StmtKind::Atomic { .. }) || stmt.reads().iter().any(|view| is_output(view.buffer))
    })
}

impl Output {
    /// An `int` argument supplies itself, and the first axis that has an extent's name supplies that.
    fn bind_values(&mut self, params: &[Param], tables: &Tables) {
        let mut suppliers: Vec<(Var, usize, Option<usize>)> = Vec::new();
        for (index, param) in params.iter().enumerate() {
            match *param {
                Param::Index(var) => suppliers.push((var, index, None)),
                Param::Tensor(id) => {
                    for (axis, extent) in tables.buffers[id].shape.iter().enumerate() {
                        if let Some(Atom::Var(var)) = extent.as_atom() {
                            suppliers.push((*var, index, Some(axis)));
                        }
                    }
                }
                Param::Scalar(id) => {
                    suppliers.extend(tables.host_vars.get(&id).map(|var| (*var, index, None)))
                }
                Param::Stream(_) => {}
            }
        }
        suppliers.sort_by_key(|(var, _, axis)| (*var, axis.is_some()));
        suppliers.dedup_by_key(|(var, _, _)| *var);
        for (var, param, axis) in suppliers {
            self.values.insert(var, self.executable.values.len());
            self.executable.values.push(plan::Value {
                name: tables.ranges.name(var).to_string(),
                param,
                axis,
            });
        }
        self.values.extend(tables.counters.iter().copied().zip(self.executable.values.len()..));
        self.signature.values = self.executable.values.clone();
    }

    fn describe_arguments(&mut self, params: &[Param], tables: &Tables) {
        // Parameters are declared first, so they come first here too.
        for (id, buffer) in tables.buffers.iter().filter(|(_, buffer)| buffer.space == Space::Global) {
            self.tensors.insert(id, self.tensors.len());
            let slots = (buffer.slots > 1).then(|| Sym::from(buffer.slots));
            let shape = slots
                .iter()
                .chain(&buffer.shape)
                .map(|extent| self.formula(extent, &tables.ranges))
                .collect();
            let shape_text = tables.ranges.show_shape(&buffer.shape);
            let is_param = params.iter().any(|param| matches!(param, Param::Tensor(tensor) if *tensor == id));
            let tensors = if is_param { &mut self.signature.tensors } else { &mut self.executable.scratch };
            tensors.push(plan::Tensor {
                name: buffer.name.clone(),
                element: buffer.element,
                shape,
                shape_text,
                is_mutable: buffer.is_written,
            });
        }
        let describe = |param: &Param| -> plan::Param {
            match *param {
                Param::Stream(ref name) => plan::Param::Stream(name.clone()),
                Param::Tensor(id) => plan::Param::Tensor(self.tensors[&id]),
                Param::Index(var) => plan::Param::Scalar(tables.ranges.name(var).to_string(), Type::S32),
                Param::Scalar(id) => {
                    plan::Param::Scalar(tables.scalars[id].name.clone(), tables.scalars[id].ty)
                }
            }
        };
        self.signature.params = params.iter().map(describe).collect();
    }

    fn actions(&self, body: &[HostStmt], tables: &Tables, sources: &Sources) -> Vec<Action> {
        let nested = |body: &[HostStmt]| -> Vec<Action> { self.actions(body, tables, sources) };
        let formula = |sym: &Sym| -> Formula { self.formula(sym, &tables.ranges) };
        let action = |stmt: &HostStmt| -> Action {
            match stmt {
                HostStmt::Launch(index) => Action::Launch(*index),
                HostStmt::Require(rule) => Action::Require(self.requirement(rule, &tables.ranges, sources)),
                HostStmt::Loop { var, bound, body } => Action::Repeat(
                    bound.as_ref().map(|bound| (self.values[var], formula(bound))),
                    nested(body),
                ),
                HostStmt::If { test, then, otherwise } => {
                    let test = match test {
                        HostTest::Known(value) => Test::Known(formula(value)),
                        HostTest::Fetched { cell, truth } => Test::Fetched(self.tensors[cell], *truth),
                    };
                    Action::If(test, [nested(then), nested(otherwise)])
                }
                HostStmt::Jump(Jump::Break) => Action::Break,
                HostStmt::Jump(Jump::Continue) => Action::Continue,
                HostStmt::Jump(Jump::Exit) => Action::Return,
            }
        };
        body.iter().map(action).collect()
    }

    fn requirement(
        &self,
        requirement: &Requirement,
        ranges: &Ranges,
        sources: &Sources,
    ) -> plan::Requirement {
        plan::Requirement {
            sides: [&requirement.left, &requirement.right].map(|side| self.formula(side, ranges)),
            relation: requirement.relation,
            message: format!("{}: {}", sources.place(requirement.span), requirement.message),
        }
    }

    pub(super) fn requirements(
        &self,
        requirements: &[Requirement],
        ranges: &Ranges,
        sources: &Sources,
    ) -> Vec<plan::Requirement> {
        requirements.iter().map(|requirement| self.requirement(requirement, ranges, sources)).collect()
    }

    /// `sym` must be one that the host knows.
    pub(super) fn formula(&self, sym: &Sym, ranges: &Ranges) -> Formula {
        let mut steps = Vec::new();
        self.push_steps(&ranges.expand(sym), &mut steps);
        Formula(steps)
    }

    fn push_steps(&self, sym: &Sym, steps: &mut Vec<Step>) {
        if sym.is(0) {
            steps.push(Step::Constant(0));
        }
        for (position, term) in sym.terms().iter().enumerate() {
            let is_scaled = term.coefficient != 1 || term.factors.is_empty();
            match i64::try_from(term.coefficient) {
                Ok(coefficient) => steps.extend(is_scaled.then_some(Step::Constant(coefficient))),
                // This overflows when it is evaluated, as it should.
                Err(_) => steps.extend([Step::Constant(i64::MAX), Step::Constant(2), Step::Multiply]),
            }
            for (position, atom) in term.factors.iter().enumerate() {
                match atom {
                    Atom::Var(var) => steps.push(Step::Value(self.values[var])),
                    Atom::Op(op, operands) => {
                        operands.iter().for_each(|operand| self.push_steps(operand, steps));
                        steps.push(Step::from(*op));
                    }
                }
                steps.extend((is_scaled || position > 0).then_some(Step::Multiply));
            }
            steps.extend((position > 0).then_some(Step::Add));
        }
    }
}
