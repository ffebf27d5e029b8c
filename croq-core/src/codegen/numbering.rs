//! The numbers by which the plan and the kernels' arguments refer to the host's values and to the tensors.

use std::collections::{BTreeMap, BTreeSet};

use super::plan::{Formula, Step};
use crate::base::sym::{Atom, Ranges, Sym, Term, Var};
use crate::ir::{Buffer, Function, HostStmt, Id, Param, Scalar, Supplier, suppliers};

pub(crate) struct Numbering {
    /// The values that the arguments supply, in order. The indices of the host's loops are numbered after them.
    pub suppliers: Vec<Supplier>,
    values: BTreeMap<Var, usize>,
    /// The global buffers. Parameters are declared first, so they have the first numbers.
    pub tensors: BTreeMap<Id<Buffer>, usize>,
    /// The tensors that the caller passes.
    pub arguments: BTreeSet<Id<Buffer>>,
    /// The scalar parameters, each after its position.
    pub scalars: Vec<(usize, Id<Scalar>)>,
    /// For each launch, the indices of the host's counted loops around it.
    enclosing_loops: Vec<Vec<Var>>,
}

impl Numbering {
    pub fn of(function: &Function) -> Numbering {
        let tables = &function.tables;
        let suppliers = suppliers(&function.params, tables);
        let vars = suppliers.iter().map(|supplier| supplier.var).chain(tables.counters.iter().copied());
        let values = vars.zip(0..).collect();
        let globals = tables.buffers.iter().filter(|(_, buffer)| buffer.is_tensor());
        let tensors = globals.map(|(id, _)| id).zip(0..).collect();
        let mut arguments = BTreeSet::new();
        let mut scalars = Vec::new();
        for (position, param) in function.params.iter().enumerate() {
            match *param {
                Param::Tensor(id) => _ = arguments.insert(id),
                Param::Scalar(id) => scalars.push((position, id)),
                Param::Index(_) | Param::Stream(_) => {}
            }
        }
        let mut enclosing_loops = vec![Vec::new(); function.launches.len()];
        note_enclosing_loops(&function.program, &mut Vec::new(), &mut enclosing_loops);
        Numbering { suppliers, values, tensors, arguments, scalars, enclosing_loops }
    }

    pub fn tensor(&self, id: Id<Buffer>) -> usize {
        self.tensors[&id]
    }

    pub fn value(&self, var: Var) -> usize {
        self.values[&var]
    }

    /// The host's variables that launch number `launch` can use.
    pub fn values_in_scope(&self, launch: usize) -> BTreeSet<Var> {
        let supplied = self.suppliers.iter().map(|supplier| supplier.var);
        supplied.chain(self.enclosing_loops[launch].iter().copied()).collect()
    }

    /// How the host computes `sym`, all of whose variables must be its own.
    pub fn formula(&self, sym: &Sym, ranges: &Ranges) -> Formula {
        let mut steps = Vec::new();
        self.push_sum(&ranges.expand(sym), &mut steps);
        Formula(steps)
    }

    fn push_sum(&self, sym: &Sym, steps: &mut Vec<Step>) {
        if sym.is(0) {
            steps.push(Step::Constant(0));
        }
        for (position, term) in sym.terms().iter().enumerate() {
            self.push_product(term, steps);
            if position > 0 {
                steps.push(Step::Add);
            }
        }
    }

    fn push_product(&self, term: &Term, steps: &mut Vec<Step>) {
        let is_scaled = term.coefficient != 1 || term.factors.is_empty();
        if is_scaled {
            match i64::try_from(term.coefficient) {
                Ok(coefficient) => steps.push(Step::Constant(coefficient)),
                // This overflows when it is evaluated, as it should.
                Err(_) => steps.extend([Step::Constant(i64::MAX), Step::Constant(2), Step::Multiply]),
            }
        }
        for (position, atom) in term.factors.iter().enumerate() {
            match atom {
                Atom::Var(var) => steps.push(Step::Value(self.value(*var))),
                Atom::Op(op, operands) => {
                    for operand in operands.iter() {
                        self.push_sum(operand, steps);
                    }
                    steps.push(Step::from(*op));
                }
            }
            if is_scaled || position > 0 {
                steps.push(Step::Multiply);
            }
        }
    }
}

/// Records `loops`, the indices that are in scope, for each launch in `body`.
fn note_enclosing_loops(body: &[HostStmt], loops: &mut Vec<Var>, by_launch: &mut [Vec<Var>]) {
    for stmt in body {
        match stmt {
            HostStmt::Launch(index) => by_launch[*index] = loops.clone(),
            HostStmt::Loop { var, bound: Some(_), body } => {
                loops.push(*var);
                note_enclosing_loops(body, loops, by_launch);
                loops.pop();
            }
            HostStmt::Loop { body, .. } => note_enclosing_loops(body, loops, by_launch),
            HostStmt::If { then, otherwise, .. } => {
                note_enclosing_loops(then, loops, by_launch);
                note_enclosing_loops(otherwise, loops, by_launch);
            }
            HostStmt::Require(_) | HostStmt::Jump(_) => {}
        }
    }
}
