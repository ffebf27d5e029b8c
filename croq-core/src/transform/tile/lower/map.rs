//! A map becomes an unrolled loop over each thread's registers.

use std::collections::{BTreeMap, BTreeSet};

use super::{Held, Lowering, all_of};
use crate::base::sym::Sym;
use crate::base::types::Type;
use crate::ir::{
    BinaryOp, Branch, Effect, Expr, ExprKind, Id, Level, Map, Space, Stmt, StmtKind, Substitution, Tables,
    Tile, Variable, flatten, walk_mut,
};
use crate::transform::tile::layouts::stretched_axes;

/// Whether other threads can tell how often `stmt` runs.
fn is_observable(stmt: &Stmt, tables: &Tables) -> bool {
    stmt.write().is_some_and(|view| tables.buffers[view.buffer].space != Space::Local)
        || matches!(stmt.kind, StmtKind::Print(..))
}

/// Whether `stmt` must not run on padding, whose values are arbitrary.
fn minds_padding(stmt: &Stmt) -> bool {
    stmt.buffers().next().is_some()
        || stmt.has_effect(|effect| matches!(effect, Effect::Reports))
        || matches!(stmt.kind, StmtKind::Loop { .. })
}

/// The `f32` that a 16-bit float is rounded from, if it is.
fn before_rounding(value: &Expr) -> Option<Expr> {
    match &value.kind {
        _ if !matches!(value.ty, Type::F16 | Type::Bf16) => None,
        ExprKind::Convert(operand) if operand.ty == Type::F32 => Some((**operand).clone()),
        ExprKind::Binary(op, operands) => Some(Expr {
            kind: ExprKind::Binary(*op, operands.clone().map(|operand| operand.to(Type::F32)).into()),
            ty: Type::F32,
        }),
        _ => None,
    }
}

impl Lowering<'_> {
    pub(super) fn map(&mut self, mut map: Map) {
        if map.is_new {
            let held = self.declare_tile(map.over);
            self.held.insert(map.over, held);
        }
        let over = self.held[&map.over].clone();
        self.gather_runs(&mut map, &over);
        let Some(StmtKind::SetElement(target, value)) = map.body.last().map(|last| &last.kind) else {
            return self.run_map(&map, &over, None);
        };
        let is_only_result = *target == map.over && set_tiles(&map.body).len() == 1;
        if is_only_result
            && map.body.len() == 1
            && matches!(value.kind, ExprKind::Int(_) | ExprKind::Float(_))
        {
            return self.emit(StmtKind::MmaFill(over.registers, value.clone()));
        }
        // One instruction rounds two neighbouring registers.
        let Some(wide) =
            before_rounding(value).filter(|_| is_only_result && over.layout.registers().is_multiple_of(2))
        else {
            return self.run_map(&map, &over, None);
        };
        let unrounded = match wide.kind {
            ExprKind::Element(id)
                if map.body.len() == 1
                    && (&self.held[&id].layout, &self.held[&id].shape) == (&over.layout, &over.shape) =>
            {
                self.held[&id].clone()
            }
            _ => {
                let unrounded = self.declare("unrounded", Type::F32, &over.shape, over.layout.clone());
                map.body.last_mut().expect("it sets the element").kind = StmtKind::SetElement(map.over, wide);
                self.run_map(&map, &over, Some(&unrounded));
                unrounded
            }
        };
        self.emit(StmtKind::ConvertTile([over.registers, unrounded.registers]));
    }

    /// The tiles that a map uses, each in the layout that goes with that of `over`.
    pub(super) fn operands_of(&mut self, map: &Map, over: &Held) -> BTreeMap<Id<Tile>, Held> {
        let used: BTreeSet<Id<Tile>> = flatten(&map.body).into_iter().flat_map(Stmt::tile_values).collect();
        let mut operands = BTreeMap::new();
        for id in used {
            let held = self.held[&id].clone();
            let wanted = over.layout.without(&stretched_axes(&held.shape, &over.shape));
            operands.insert(id, self.in_layout(&held, &wanted));
        }
        operands
    }

    /// Runs the body for each register of `over`. What it assigns goes to `diverted` instead, if there is such a tile.
    fn run_map(&mut self, map: &Map, over: &Held, diverted: Option<&Held>) {
        let stmts = flatten(&map.body);
        let operands = self.operands_of(map, over);
        let is_observable = stmts.iter().any(|stmt| is_observable(stmt, self.tables));
        let replicas = over.layout.first_replica(self.threads(), &self.thread, &self.tables.ranges);
        let is_first_replica = all_of(replicas.into_iter().map(|[a, b]| Expr::test(a, BinaryOp::Equal, b)))
            .filter(|_| is_observable);
        let each = self.captured(|this| {
            this.each_register(over, |this, register| {
                let body = this.body_at(map, over, &operands, diverted, &register);
                let axes: Vec<usize> = (0..over.shape.len()).collect();
                let is_inside = this
                    .is_inside(over, &axes, &register)
                    .filter(|_| stmts.iter().any(|stmt| minds_padding(stmt)));
                match all_of(is_first_replica.clone().into_iter().chain(is_inside)) {
                    Some(test) => {
                        this.emit(StmtKind::If { test, kind: Branch::If, then: body, otherwise: Vec::new() })
                    }
                    None => this.body.extend(body),
                }
            });
        });
        if is_observable {
            self.emit(StmtKind::Parallel {
                level: Level::Thread,
                vars: Vec::new(),
                threads: self.block_threads,
                body: each,
            });
        } else {
            self.body.extend(each);
        }
        for id in set_tiles(&map.body) {
            let written = diverted.unwrap_or(&operands[&id]);
            let home = diverted.unwrap_or(&self.held[&id]).clone();
            if is_first_replica.is_some() || written.registers != home.registers {
                self.move_through_shared(written, &home);
            }
        }
    }

    /// The body of a map for one register.
    pub(super) fn body_at(
        &mut self,
        map: &Map,
        over: &Held,
        operands: &BTreeMap<Id<Tile>, Held>,
        diverted: Option<&Held>,
        register: &Sym,
    ) -> Vec<Stmt> {
        let ranges = &self.tables.ranges;
        let register_of = |held: &Held| -> Sym {
            let is_shared = |position: usize| -> bool {
                let axis = over.layout.digits[position].axis;
                held.shape[axis] == over.shape[axis]
            };
            over.layout.register_in(&held.layout, is_shared, register, ranges)
        };
        let element = |part: &Expr| -> Option<Expr> {
            let ExprKind::Element(id) = part.kind else { return None };
            Some(self.get(&operands[&id], register_of(&operands[&id])))
        };
        let mut body = map.body.clone();
        walk_mut(&mut body, &mut |stmt| {
            Substitution { index: &|_| None, part: &element }.stmt(stmt);
            if let StmtKind::SetElement(id, value) = &stmt.kind {
                let target = diverted.unwrap_or(&operands[id]);
                stmt.kind = StmtKind::SetRegister(target.registers, register_of(target), value.clone());
            }
        });
        let used: BTreeSet<Variable> =
            flatten(&body).into_iter().flat_map(|stmt| stmt.inputs(self.tables)).collect();
        let position = over.layout.coordinates(register, &self.thread, ranges);
        let coordinates = map.coordinates.iter().filter(|(var, _)| used.contains(&Variable::Index(*var)));
        let definitions = coordinates
            .map(|(var, axis)| Stmt::new(StmtKind::Let(*var, position[*axis].clone().into()), self.span));
        definitions.chain(body).collect()
    }
}

/// The tiles whose elements `body` assigns to.
fn set_tiles(body: &[Stmt]) -> Vec<Id<Tile>> {
    let stmts = flatten(body).into_iter();
    stmts
        .filter_map(|stmt| if let StmtKind::SetElement(id, _) = stmt.kind { Some(id) } else { None })
        .collect()
}
