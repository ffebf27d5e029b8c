//! Register tiles: `frag`, `apply`, row reductions and block scaling.
//!
//! A tile has an accumulator's layout, and a vector has one value for each row of a tile, which the
//! four lanes that share the row all hold. `apply` becomes unrolled loops over a thread's own
//! registers, with the indices worked out from its lane.

use super::Checker;
use super::value::Value;
use crate::diagnostic::{Diagnostic, Result};
use crate::ir::{
    Accumulator, BinaryOp, Branch, Expr, ExprKind, Id, Level, MmaTile, Space, Stmt, StmtKind, View,
};
use crate::plan::Relation;
use crate::source::Span;
use crate::sym::{Origin, Sym, Var};
use crate::syntax::ast::{self, Declarator, ExprKind as Syntax, Indices, StmtKind as Form, TypeSpec};
use crate::types::Type;

/// The element that an `apply` has reached.
#[derive(Clone)]
pub(super) struct Position {
    tile: MmaTile,
    /// Its row, and its column unless this is the once-a-row part.
    indices: Vec<Sym>,
    /// Its register in a vector, and in a tile.
    registers: Vec<Sym>,
    /// Which of the four lanes of its row this is.
    pair: Sym,
}

/// The name and arguments of `call`, if it is one for [`Checker::frag_command`].
pub(super) fn command_of(call: &ast::Expr) -> Option<(&str, &[ast::Expr])> {
    let Syntax::Call(callee, args) = &call.kind else { return None };
    let Syntax::Name(name) = &callee.kind else { return None };
    ["copy", "reduce_max", "reduce_sum", "all_reduce_sum"].contains(&name.as_str()).then_some((name, args))
}

impl Checker<'_> {
    pub(super) fn declare_frag(&mut self, ty: &TypeSpec, item: &Declarator, span: Span) -> Result<Value> {
        let (holder, shape) = (self.holder(span)?, self.syms(ty.shape.as_deref().unwrap_or_default())?);
        let shape: Vec<u32> = shape
            .iter()
            .map(|extent| self.fixed(extent, "the extent of a `frag`", ty.span))
            .collect::<Result<_>>()?;
        let height = holder.threads() / 2;
        let tile = match shape[..] {
            [rows] if rows % height == 0 => MmaTile { rows, columns: 0, holder },
            [rows, columns] if rows % height == 0 && columns % 8 == 0 => MmaTile { rows, columns, holder },
            _ => {
                return Err(Diagnostic::new(
                    ty.span,
                    format!(
                        "in a `{}`, a `frag` has a multiple of {height} rows, and of 8 columns if any",
                        holder.name()
                    ),
                ));
            }
        };
        if !matches!(ty.element, Type::F32 | Type::F16 | Type::Bf16 | Type::S32) || !item.slots.is_empty() {
            return Err(Diagnostic::unsupported(
                ty.span,
                "an array of `frag`s, or one of anything but `f32`, `f16`, `bf16` and `s32`,",
            ));
        }
        self.check_registers([tile.rows, tile.columns.max(8)], holder, ty.span)?;
        let value = item.value.as_ref().map_or(Ok(Sym::default().into()), |value| self.scalar(value))?;
        Ok(Value::Accumulator(self.new_accumulator(&item.name, Some(ty.element), Some(tile), value, span)))
    }

    fn tile_of(&mut self, expr: &ast::Expr) -> Result<(Id<Accumulator>, MmaTile)> {
        match self.value(expr)? {
            Value::Accumulator(id) => self.shaped(id, expr.span).map(|tile| (id, tile)),
            other => Err(self.mismatch("a `frag` or an accumulator", &other, expr.span)),
        }
    }

    fn unrolled(
        &mut self,
        name: &str,
        times: u32,
        span: Span,
        body: &mut dyn FnMut(&mut Self, Sym) -> Result<()>,
    ) {
        let var = self.tables.ranges.counter(name, Origin::Loop, &times.into());
        let body = self.scoped(|checker| body(checker, if times == 1 { Sym::default() } else { var.into() }));
        if times == 1 {
            return self.emit(StmtKind::Block(body), span);
        }
        self.emit(StmtKind::Loop { var, bound: Some(times.into()), unroll: Some(None), body }, span);
    }

    /// Runs `visit` for each of this thread's rows of `tile`, and then for each element of that row.
    fn each_position(
        &mut self,
        tile: MmaTile,
        names: [&str; 2],
        span: Span,
        visit: &mut dyn FnMut(&mut Self, &Position) -> Result<()>,
    ) -> Result<()> {
        let Some((_, threads)) = self
            .nest
            .and_then(|nest| nest.group)
            .filter(|(level, _)| *level == tile.holder && self.position.is_none())
        else {
            return Err(Diagnostic::new(
                span,
                format!(
                    "this must be inside the `{}` level that holds the tile, and outside any `apply`",
                    tile.holder.name()
                ),
            ));
        };
        let mut lane_part = |name: &str, stride: u32, count: u32| -> Var {
            self.tables.ranges.counter(name, Origin::Thread { stride, count }, &count.into())
        };
        let vars = vec![lane_part("quarter", 32, 4), lane_part("quad", 4, 8), lane_part("pair", 1, 4)];
        let (height, pair) = (tile.holder.threads() / 2, Sym::from(vars[2]));
        let first_row = Sym::from(vars[0]) * if tile.holder == Level::Warp { 0 } else { 16 } + vars[1];
        let mut visit_at = |checker: &mut Self, position: Position| -> Result<()> {
            checker.position = Some(position.clone());
            let visited = visit(checker, &position);
            checker.position = None;
            visited
        };
        let body = self.scoped(|checker| {
            checker.path.loop_depth = None;
            checker.unrolled("m", tile.rows / height, span, &mut |checker, m| {
                checker.unrolled("lower", 2, span, &mut |checker, lower| {
                    let row = checker.named_index(names[0], &m * height + &lower * 8 + &first_row, span);
                    let at_row = Position {
                        tile,
                        indices: vec![row.clone()],
                        registers: vec![&m * 2 + &lower],
                        pair: pair.clone(),
                    };
                    visit_at(checker, at_row.clone())?;
                    if tile.columns > 0 {
                        checker.unrolled("n", tile.columns / 4, span, &mut |checker, n| {
                            let (piece, odd) = checker.tables.ranges.divide(&n, &2.into());
                            let column = checker.named_index(names[1], &piece * 8 + &pair * 2 + &odd, span);
                            let register = &m * (tile.columns / 2) + piece * 4 + &lower * 2 + odd;
                            let registers = vec![at_row.registers[0].clone(), register];
                            visit_at(
                                checker,
                                Position { indices: vec![row.clone(), column], registers, ..at_row.clone() },
                            )
                        });
                    }
                    Ok(())
                });
                Ok(())
            });
            Ok(())
        });
        self.emit(StmtKind::Parallel { level: Level::Thread, vars, threads, body }, span);
        Ok(())
    }

    fn named_index(&mut self, name: &str, value: Sym, span: Span) -> Sym {
        let var = self.tables.ranges.define(name, &value);
        self.emit(StmtKind::Let(var, value.into()), span);
        var.into()
    }

    pub(super) fn apply(&mut self, indices: &Indices, body: &[ast::Stmt], span: Span) -> Result<()> {
        let tile = match &indices.bounds.kind {
            Syntax::Member(tile, member) if member.text == "span" => self.tile_of(tile)?.1,
            _ => {
                return Err(Diagnostic::new(
                    indices.bounds.span,
                    "`apply` runs over the `.span` of a `frag` or an accumulator",
                ));
            }
        };
        let bounds = self.bounds(indices)?;
        let name = |axis: usize| -> &str {
            indices.parts.get(axis).map_or(["row", "column"][axis], |part| &part.text)
        };
        let (by_row, per_element) = self.rows_of(indices, body, tile);
        self.each_position(tile, [name(0), name(1)], span, &mut |checker, position| {
            checker.block(span, |checker| {
                let axes = checker.bind_indices(indices, &bounds)?;
                axes.iter()
                    .zip(&position.indices)
                    .for_each(|(axis, at)| checker.indices[*axis].1.sym = at.clone());
                let is_row = position.indices.len() == 1;
                if let Some(scope) = checker.scopes.last_mut().filter(|_| is_row) {
                    scope.extend(per_element.iter().map(|name| (name.to_string(), Value::PerElement)));
                }
                for (stmt, _) in body.iter().zip(&by_row).filter(|(_, by_row)| **by_row == is_row) {
                    checker.stmts(std::slice::from_ref(stmt))?;
                }
                Ok(())
            });
            Ok(())
        })
    }

    /// Which statements of an `apply` run once for each row, and the names that differ along a row.
    /// Those are the assignments to a vector, and the stores that read one and no such name.
    fn rows_of(&self, indices: &Indices, body: &[ast::Stmt], tile: MmaTile) -> (Vec<bool>, Vec<String>) {
        if tile.columns == 0 {
            return (vec![true; body.len()], Vec::new());
        }
        let mut varying: Vec<String> =
            indices.parts.get(1).into_iter().chain(&indices.whole).map(|name| name.text.clone()).collect();
        for stmt in body {
            stmt.any(&mut |inner| {
                match &inner.kind {
                    Form::Assign { target: ast::Expr { kind: Syntax::Name(name), .. }, .. } => {
                        varying.push(name.clone())
                    }
                    Form::Declare(declaration) => {
                        varying.extend(declaration.items.iter().map(|item| item.name.text.clone()))
                    }
                    _ => {}
                }
                false
            });
        }
        let mut is_vector = |expr: &ast::Expr| -> bool {
            let Syntax::Name(name) = &expr.kind else { return false };
            matches!(self.find(name), Some(Value::Accumulator(id)) if self.tables.accumulators[*id].tile.is_some_and(|tile| tile.columns == 0))
        };
        let is_by_row = |stmt: &ast::Stmt| -> bool {
            let Form::Assign { target, value, .. } = &stmt.kind else { return false };
            let varies = |expr: &ast::Expr| -> bool {
                expr.any(&mut |part| matches!(&part.kind, Syntax::Name(name) if varying.contains(name)))
            };
            super::views::method_call(target, "at").is_some_and(|(receiver, _)| {
                is_vector(receiver) || (value.any(&mut is_vector) && !varies(target) && !varies(value))
            })
        };
        (body.iter().map(is_by_row).collect(), varying)
    }

    fn register(&self, id: Id<Accumulator>, index: &Sym) -> Expr {
        Expr {
            kind: ExprKind::Register(id, index.clone()),
            ty: self.tables.accumulators[id].element.unwrap_or(Type::F32),
        }
    }

    /// `tile.at(i, j)`, which must be the element that an `apply` has reached.
    pub(super) fn frag_element(
        &mut self,
        id: Id<Accumulator>,
        args: &[ast::Expr],
        span: Span,
    ) -> Result<Value> {
        let (tile, at) = (self.shaped(id, span)?, self.syms(args)?);
        let reached = self.position.as_ref().filter(|position| {
            let is_alike = MmaTile {
                columns: if tile.columns == 0 { 0 } else { position.tile.columns },
                ..position.tile
            } == tile;
            is_alike && position.indices.get(..tile.shape().len()) == Some(&at[..])
        });
        reached.map(|position| Value::Scalar(self.register(id, &position.registers[at.len() - 1]))).ok_or_else(|| {
            Diagnostic::new(span, "a thread holds only some elements of a tile, so only `apply` reaches them, by its own indices and over the same shape")
        })
    }

    pub(super) fn set_register(
        &mut self,
        id: Id<Accumulator>,
        register: Sym,
        value: Expr,
        span: Span,
    ) -> Result<()> {
        let is_vector = self.tables.accumulators[id].tile.is_some_and(|tile| tile.columns == 0);
        if is_vector && self.position.as_ref().is_some_and(|position| position.indices.len() > 1) {
            return Err(Diagnostic::new(
                span,
                "a vector is assigned once for each row, so not under a condition of a two-axis `apply`",
            ));
        }
        self.emit(StmtKind::SetRegister(id, register, value), span);
        Ok(())
    }

    /// Emits a write that other threads can see. Of the four lanes that hold a row of a vector, one makes it.
    pub(super) fn emit_store(&mut self, store: StmtKind, span: Span) {
        let is_local = matches!(&store, StmtKind::Store(view, _) if self.tables.buffers[view.buffer].space == Space::Local);
        let Some(position) =
            self.position.as_ref().filter(|position| position.indices.len() == 1 && !is_local)
        else {
            return self.emit(store, span);
        };
        let test = Expr::test(position.pair.clone(), BinaryOp::Equal, Sym::default());
        self.emit(
            StmtKind::If {
                test,
                kind: Branch::If,
                then: vec![Stmt::new(store, span)],
                otherwise: Vec::new(),
            },
            span,
        );
    }

    /// `copy`, `reduce_max`, `reduce_sum` and `all_reduce_sum`.
    pub(super) fn frag_command(&mut self, name: &str, args: &[ast::Expr], span: Span) -> Result<()> {
        self.check_argument_count(
            args,
            if name == "copy" {
                2
            } else if name == "all_reduce_sum" {
                1
            } else {
                3
            },
            span,
        )?;
        let ((to, target), (from, source)) =
            (self.tile_of(&args[0])?, self.tile_of(&args[1.min(args.len() - 1)])?);
        let wanted = MmaTile { columns: if name == "copy" { source.columns } else { 0 }, ..source };
        if target != wanted || (args.len() == 3 && source.columns == 0) {
            let shapes = [target, source].map(|tile| self.tables.ranges.show_shape(&tile.shape()));
            return Err(Diagnostic::new(
                span,
                format!(
                    "`{name}` cannot fill a `frag` of shape {} from one of shape {}",
                    shapes[0], shapes[1]
                ),
            ));
        }
        if let [_, _, axis] = args
            && !self.int(axis)?.sym.is(1)
        {
            return Err(Diagnostic::unsupported(axis.span, "a reduction along any axis but 1"));
        }
        if name != "copy" {
            self.emit(StmtKind::Reduce { is_max: name == "reduce_max", vector: to, source: from }, span);
            return Ok(());
        }
        let (count, ty) = (target.per_thread(), self.register(to, &0.into()).ty);
        self.unrolled("element", count, span, &mut |checker, index| {
            checker.set_register(to, index.clone(), checker.register(from, &index).to(ty), span)
        });
        Ok(())
    }

    /// `sums += products * rows[i] * factor`.
    pub(super) fn add_scaled(
        &mut self,
        [sums, products]: [Id<Accumulator>; 2],
        [rows, factor]: &[ast::Expr; 2],
        span: Span,
    ) -> Result<()> {
        let (tile, rows) = (self.shaped(products, span)?, self.view(rows)?);
        let message =
            format!("{}, but the accumulator has {} rows to scale", self.with_shape(&rows), tile.rows);
        let rows = rows.squeeze();
        self.require_shapes(&rows.shape(), Relation::Equal, &[tile.rows.into()], &message, rows.span)?;
        let factor = self.scalar(factor)?.to(Type::F32);
        let (factor, mut scale) = (self.snapshot("factor", factor, span), None);
        self.each_position(tile, ["row", "column"], span, &mut |checker, position| {
            let (Some(register), Some(scale)) = (position.registers.get(1), scale.clone()) else {
                let own = checker
                    .load_or_zero(rows.element(&position.indices, &checker.tables.ranges))
                    .to(Type::F32);
                let product = checker.binary(BinaryOp::Multiply, [own, factor.clone()], span, span)?;
                scale = Some(checker.snapshot("scale", product, span));
                return Ok(());
            };
            let (old, product) = (checker.register(sums, register), checker.register(products, register));
            let scaled = checker.binary(BinaryOp::Multiply, [product, scale], span, span)?;
            let sum = checker.binary(BinaryOp::Add, [old.clone(), scaled], span, span)?;
            checker.set_register(sums, register.clone(), sum.to(old.ty), span)
        })
    }

    pub(super) fn load_into(&mut self, view: &ast::Expr, tile: &ast::Expr, span: Span) -> Result<()> {
        let (view, (id, tile)) = (self.view(view)?, self.tile_of(tile)?);
        let message = format!(
            "{}, but the `frag` has shape {}",
            self.with_shape(&view),
            self.tables.ranges.show_shape(&tile.shape())
        );
        self.require_shapes(&view.shape(), Relation::Equal, &tile.shape(), &message, view.span)?;
        self.each_position(tile, ["row", "column"], span, &mut |checker, position| {
            let Some(register) =
                position.registers.last().filter(|_| position.indices.len() == view.axes.len())
            else {
                return Ok(());
            };
            let value = checker
                .load_or_zero(view.element(&position.indices, &checker.tables.ranges))
                .to(checker.register(id, register).ty);
            checker.set_register(id, register.clone(), value, span)
        })
    }

    fn load_or_zero(&self, element: View) -> Expr {
        let ty = self.tables.buffers[element.buffer].element;
        let tests = element.all_axes().flat_map(|axis| {
            axis.edges.iter().flat_map(|[low, high]| {
                [
                    Expr::test(low.clone(), BinaryOp::LessEqual, axis.start.clone()),
                    Expr::test(axis.start.clone(), BinaryOp::Less, high.clone()),
                ]
            })
        });
        let exists = tests.reduce(|all, test| Expr::test(all, BinaryOp::And, test)).unwrap_or(true.into());
        Expr::select(
            exists,
            Expr { kind: ExprKind::Load(element.into()), ty },
            Expr::from(Sym::default()).to(ty),
        )
    }

    pub(super) fn frag_span(&mut self, id: Id<Accumulator>, span: Span) -> Result<Vec<Sym>> {
        self.shaped(id, span).map(MmaTile::shape)
    }
}
