//! What statements define, and what they use.

use super::{Buffer, Expr, ExprKind, Id, RawPart, Scalar, Stmt, StmtKind, Tables};
use crate::base::sym::{Sym, Var};

/// Anything but a tile that holds a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Variable {
    Index(Var),
    Scalar(Id<Scalar>),
    Buffer(Id<Buffer>),
}

fn add_indices(sym: &Sym, used: &mut Vec<Variable>) {
    sym.each_var(|var| used.push(Variable::Index(var)));
}

impl Expr {
    /// The variables that its value depends on.
    pub fn variables(&self, tables: &Tables) -> Vec<Variable> {
        let mut used = Vec::new();
        self.walk(&mut |part| match &part.kind {
            ExprKind::Index(sym) => add_indices(sym, &mut used),
            ExprKind::Scalar(id) => used.push(Variable::Scalar(*id)),
            ExprKind::Register(id, register) => {
                add_indices(register, &mut used);
                if let Some((_, slot)) = &tables.accumulators[*id].part_of {
                    add_indices(slot, &mut used);
                }
            }
            ExprKind::Load(view) => {
                used.push(Variable::Buffer(view.buffer));
                view.syms().for_each(|sym| add_indices(sym, &mut used));
            }
            _ => {}
        });
        used
    }
}

impl Stmt {
    /// The variables that it brings into scope, not counting its bodies. Of buffers, these are the `local` ones.
    pub fn definitions(&self) -> Vec<Variable> {
        match &self.kind {
            StmtKind::Let(var, _) | StmtKind::Loop { var, .. } => vec![Variable::Index(*var)],
            StmtKind::Parallel { vars, .. } => vars.iter().copied().map(Variable::Index).collect(),
            StmtKind::Declare(id, _) | StmtKind::Atomic { old: id, .. } => vec![Variable::Scalar(*id)],
            StmtKind::Raw(raw) => raw.result.into_iter().map(Variable::Scalar).collect(),
            StmtKind::DeclareLocal(id) => vec![Variable::Buffer(*id)],
            _ => Vec::new(),
        }
    }

    /// The scalar or the buffer that it assigns to.
    pub fn target(&self) -> Option<Variable> {
        match self.kind {
            StmtKind::Assign(id, _) => Some(Variable::Scalar(id)),
            _ => self.written_buffer().map(Variable::Buffer),
        }
    }

    /// The variables that decide what it computes and where it puts that, not counting its bodies.
    pub fn inputs(&self, tables: &Tables) -> Vec<Variable> {
        let mut used = self.expr().map(|expr| expr.variables(tables)).unwrap_or_default();
        used.extend(self.reads().iter().map(|view| Variable::Buffer(view.buffer)));
        for view in self.reads().into_iter().chain(self.write()) {
            view.syms().for_each(|sym| add_indices(sym, &mut used));
        }
        match &self.kind {
            StmtKind::Loop { bound: Some(bound), .. } => add_indices(bound, &mut used),
            StmtKind::SetRegister(id, ..) => {
                if let Some((_, slot)) = &tables.accumulators[*id].part_of {
                    add_indices(slot, &mut used);
                }
            }
            StmtKind::Raw(raw) => {
                for part in &raw.parts {
                    if let RawPart::Value(value) = part {
                        used.extend(value.variables(tables));
                    }
                }
            }
            _ => {}
        }
        used
    }
}
