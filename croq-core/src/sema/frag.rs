//! Register tiles: `frag`, row reductions and block scaling.
//!
//! A tile has an accumulator's layout, and a vector has one value for each row of a tile, which the
//! four lanes that share the row all hold.

use super::Checker;
use super::errors::{Error, Result};
use super::value::Value;
use crate::base::operators::Relation;
use crate::base::source::Span;
use crate::base::sym::Sym;
use crate::base::types::Type;
use crate::ir::{Accumulator, BinaryOp, Expr, ExprKind, Id, Level, MmaTile, ReduceOp, StmtKind, View};
use crate::syntax::ast;
use crate::syntax::ast::{Declarator, ExprKind as Syntax, TypeSpec};
use crate::target::mma::check_registers;

/// The name and arguments of `call`, if it is one for [`Checker::frag_command`].
pub(super) fn command_of(call: &ast::Expr) -> Option<(&str, &[ast::Expr])> {
    let Syntax::Call(callee, args) = &call.kind else { return None };
    let name = &callee.as_name()?.text;
    ["copy", "reduce_max", "reduce_sum", "all_reduce_sum"].contains(&name.as_str()).then_some((name, args))
}

/// Each of an array's accumulators takes registers of its own.
const MAX_SLOTS: u32 = 128;

impl Checker<'_> {
    pub(super) fn declare_frag(
        &mut self,
        ty: Option<&TypeSpec>,
        item: &Declarator,
        span: Span,
    ) -> Result<Value> {
        if let Some(start) =
            item.value.as_ref().filter(|start| item.slots.is_empty() && self.mentions_tile_values(start))
        {
            let frag = self.declare_frag(ty, &Declarator { value: None, ..item.clone() }, span)?;
            return self.assign_tile_value((frag.clone(), item.name.span), None, start, span).map(|()| frag);
        }
        if let Some(value) = self.declare_tile_value(ty, item, span)? {
            return Ok(value);
        }
        let tile =
            ty.filter(|ty| ty.shape.is_some()).map(|ty| self.frag_tile(ty, &item.name, span)).transpose()?;
        if let Some(ty) = ty.filter(|ty| {
            !matches!(ty.element.bytes(), 1 | 4) && !ty.element.is_narrow_float() || ty.element == Type::Bool
        }) {
            return Err(Error::new(ty.span, format!("a `frag` cannot hold `{}`", ty.element))
                .help("use a float of up to 32 bits, or an integer of 8 or 32"));
        }
        let value = item.value.as_ref().map_or(Ok(Sym::default().into()), |value| self.scalar(value))?;
        let element = ty.map(|ty| ty.element);
        let (lengths, slots) = self.array_lengths(&item.slots)?;
        if lengths.is_empty() {
            return self.new_accumulator(&item.name, element, tile, value, span).map(Value::Accumulator);
        }
        if slots > MAX_SLOTS {
            return Err(Error::new(
                item.name.span,
                format!("an array has at most {MAX_SLOTS} accumulators, not {slots}"),
            ));
        }
        let array = self.declare_accumulator(&item.name, element, tile, slots, span);
        self.check_value_fits(array, &value, span)?;
        self.unrolled("slot", slots, span, &mut |checker, slot| {
            let part = checker.part(array, slot);
            checker.emit(StmtKind::MmaFill(part, value.clone()), span);
            Ok(())
        });
        Ok(Value::Accumulators(array, lengths, 0.into()))
    }

    /// A `frag` of the block level is held by the first `group` or `group-4` level after it.
    fn frag_tile(&mut self, ty: &TypeSpec, name: &ast::Name, span: Span) -> Result<MmaTile> {
        let warps = match self
            .definition(name)
            .uses
            .inner_group
            .filter(|_| self.nest().is_some_and(|nest| nest.level == Level::Block))
        {
            Some(level) => level.threads() / 32,
            None => self.holding_warps(span)?,
        };
        let shape = self.syms(ty.shape.as_deref().unwrap_or_default())?;
        let shape: Vec<u32> = shape
            .iter()
            .map(|extent| self.fixed(extent, "the extent of a `frag`", ty.span))
            .collect::<Result<_>>()?;
        let tile = match shape[..] {
            [rows] => MmaTile { rows, columns: 0, warps },
            [rows, columns] if columns % 8 == 0 => MmaTile { rows, columns, warps },
            _ => {
                return Err(Error::new(ty.span, "a `frag` has one axis, or two and a multiple of 8 columns")
                    .help("round the columns up"));
            }
        };
        check_registers([tile.rows, tile.columns.max(8)], warps, ty.span)?;
        Ok(tile)
    }

    /// The member of an array of accumulators in `slot`.
    pub(super) fn part(&mut self, array: Id<Accumulator>, slot: Sym) -> Id<Accumulator> {
        let part_of = Some((array, slot));
        if let Some(known) =
            self.launch().tiles.parts.iter().find(|part| self.tables.accumulators[**part].part_of == part_of)
        {
            return *known;
        }
        let part = Accumulator { slots: 0, part_of, ..self.tables.accumulators[array].clone() };
        let part = self.tables.accumulators.alloc(part);
        self.launch_mut().tiles.parts.push(part);
        part
    }

    /// Declares `name` as a new tile that holds what `source` holds now.
    pub(super) fn copy_of_tile(
        &mut self,
        name: &ast::Name,
        source: Id<Accumulator>,
        span: Span,
    ) -> Result<Id<Accumulator>> {
        let tile = self.tile_shape(source, span)?;
        let element = self.tables.accumulators[source].element;
        let copy = self.new_accumulator(name, element, Some(tile), Sym::default().into(), span)?;
        self.emit(StmtKind::OnTile(copy), span);
        self.unrolled("element", tile.per_thread(), span, &mut |checker, register| {
            checker.set_register(copy, register.clone(), checker.register(source, &register), span)
        });
        Ok(copy)
    }

    pub(super) fn tile_of(&mut self, expr: &ast::Expr) -> Result<(Id<Accumulator>, MmaTile)> {
        match self.value(expr)? {
            Value::Accumulator(id) => self.tile_shape(id, expr.span).map(|tile| (id, tile)),
            other => Err(self.mismatch("a `frag` or an accumulator", &other, expr.span)),
        }
    }

    /// Only the layout of an accumulator has chunks of columns.
    fn refuse_chunks_of_tiles(&self, args: &[ast::Expr]) -> Result<()> {
        let is_chunk_of_tile = |arg: &&ast::Expr| -> bool {
            let whole = arg.as_method_call("chunkat").and_then(|(whole, _)| whole.as_name());
            matches!(
                whole.and_then(|name| self.bindings.find(name)),
                Some(Value::Accumulator(_) | Value::Tile(_))
            )
        };
        let Some(chunk) = args.iter().find(is_chunk_of_tile) else { return Ok(()) };
        let message = "a chunk of columns is copied only between accumulators and `frag`s that a warp or a warpgroup holds";
        let help = "inside a `group` or `group-4` level, declare each side, as in `frag f32 [16, 8] part = x.load();`";
        Err(Error::new(chunk.span, message).help(help))
    }

    /// Checks a call of `copy`, `reduce_max`, `reduce_sum` or `all_reduce_sum`.
    pub(super) fn frag_command(&mut self, name: &str, args: &[ast::Expr], span: Span) -> Result<()> {
        let count = match name {
            "all_reduce_sum" => 1,
            "copy" => 2,
            _ => 3,
        };
        self.check_argument_count(args, count, span)?;
        let is_along_rows = args.get(2).map_or(Ok(true), |axis| self.int(axis).map(|axis| axis.sym.is(1)))?;
        if !is_along_rows || args.iter().take(2).any(|arg| self.mentions_tile_values(arg)) {
            self.refuse_chunks_of_tiles(args)?;
            return self.tile_command(name, args, span);
        }
        let mut operand = |arg: &ast::Expr| -> Result<(Id<Accumulator>, MmaTile, Sym)> {
            match name {
                "copy" => self.columns_of(arg),
                _ => self.tile_of(arg).map(|(id, tile)| (id, tile, 0.into())),
            }
        };
        let (to, target, target_column) = operand(&args[0])?;
        let (from, source, source_column) = operand(&args[1.min(args.len() - 1)])?;
        let wanted = MmaTile { columns: if name == "copy" { source.columns } else { 0 }, ..source };
        if target != wanted || (args.len() == 3 && source.columns == 0) {
            let shapes = [target, source].map(|tile| self.tables.ranges.show_shape(&tile.shape()));
            let message = format!(
                "`{name}` cannot fill a `frag` of shape {} from one of shape {}",
                shapes[0], shapes[1]
            );
            let help = "a reduction fills a vector with one value for each row, and `copy` a `frag` of \
                        the same shape";
            return Err(Error::new(span, message).help(help));
        }
        // A vector has its true value wherever a program can look, so there is nothing left to add up.
        if name == "all_reduce_sum" {
            return Ok(());
        }
        self.check_value_fits(to, &self.register(from, &0.into()), span)?;
        if name != "copy" {
            let op = if name == "reduce_max" { ReduceOp::Max } else { ReduceOp::Sum };
            self.emit(StmtKind::Reduce { op, vector: to, source: from }, span);
            return Ok(());
        }
        let count = target.per_thread();
        let ty = self.register(to, &0.into()).ty;
        let whole_target = self.tile_shape(to, span)?;
        let whole_source = self.tile_shape(from, span)?;
        let per_band = count / target.bands();
        if whole_target == whole_source
            && whole_source == source
            && matches!(ty, Type::F16 | Type::Bf16)
            && self.register(from, &0.into()).ty == Type::F32
        {
            self.emit(StmtKind::ConvertTile([to, from]), span);
            return Ok(());
        }
        self.emit(StmtKind::OnTile(to), span);
        self.unrolled("element", count, span, &mut |checker, index| {
            let ranges = &checker.tables.ranges;
            let register_in = |whole: MmaTile, first_column: &Sym| -> Sym {
                let skipped = ranges.div(&index, &per_band.into()) * ((whole.columns - source.columns) / 2);
                &index + skipped + ranges.div(first_column, &2.into())
            };
            let value = checker.register(from, &register_in(whole_source, &source_column));
            checker.set_register(to, register_in(whole_target, &target_column), value, span)
        });
        Ok(())
    }

    /// Emits `accumulator += products * rows[i] * factor`.
    pub(super) fn add_scaled(
        &mut self,
        [accumulator, products]: [Id<Accumulator>; 2],
        [rows, factor]: &[ast::Expr; 2],
        span: Span,
    ) -> Result<()> {
        let tile = self.tile_shape(products, span)?;
        let rows = self.view(rows)?;
        let message =
            format!("{}, but the accumulator has {} rows to scale", self.with_shape(&rows), tile.rows);
        let rows = self.guard_picks(rows).squeeze();
        self.require_shapes(&rows.shape(), Relation::Equal, &[tile.rows.into()], &message, rows.span)?;
        let factor = self.scalar(factor)?;
        let sum_type = self.register(accumulator, &0.into()).ty;
        let has_fractions = factor.ty.is_float() || self.tables.buffers[rows.buffer].element.is_float();
        if has_fractions && !sum_type.is_float() {
            let name = &self.tables.accumulators[accumulator].name;
            let message = format!(
                "`{name}` sums in `{sum_type}`, which would drop the fraction of each scaled product"
            );
            return Err(Error::new(span, message)
                .about_name(name)
                .help("scale into an accumulator of its own, from `mma.fill.f32`"));
        }
        let ty = if sum_type.is_float() { Type::F32 } else { sum_type };
        let factor = self.snapshot("factor", factor.to(ty), span);
        let mut scale = None;
        self.each_position(accumulator, span, &mut |checker, position| {
            let (Some(register), Some(scale)) = (position.registers.get(1), scale.clone()) else {
                let row_scale =
                    checker.load_or_zero(rows.element(&position.indices, &checker.tables.ranges)).to(ty);
                let product = checker.binary(BinaryOp::Multiply, [row_scale, factor.clone()], span, span)?;
                scale = Some(checker.snapshot("scale", product, span));
                return Ok(());
            };
            let old = checker.register(accumulator, register);
            let product = checker.register(products, register);
            let scaled = checker.binary(BinaryOp::Multiply, [product, scale], span, span)?;
            let sum = checker.binary(BinaryOp::Add, [old, scaled], span, span)?;
            checker.set_register(accumulator, register.clone(), sum, span)
        })
    }

    pub(super) fn load_into(&mut self, view: View, id: Id<Accumulator>, span: Span) -> Result<()> {
        let view = self.guard_picks(view);
        let view = if view.axes.len() > 2 { view.squeeze() } else { view };
        let tile = self.tile_shape(id, span)?;
        let message = format!(
            "{}, but the `frag` has shape {}",
            self.with_shape(&view),
            self.tables.ranges.show_shape(&tile.shape())
        );
        self.require_shapes(&view.shape(), Relation::Equal, &tile.shape(), &message, view.span)?;
        self.each_position(id, span, &mut |checker, position| {
            let Some(register) =
                position.registers.last().filter(|_| position.indices.len() == view.axes.len())
            else {
                return Ok(());
            };
            let value = checker.load_or_zero(view.element(&position.indices, &checker.tables.ranges));
            checker.set_register(id, register.clone(), value, span)
        })
    }

    fn load_or_zero(&self, element: View) -> Expr {
        let ty = self.tables.buffers[element.buffer].element;
        let tests = element.all_axes().flat_map(|axis| {
            axis.bounds.iter().flat_map(|[low, high]| {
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
        self.tile_shape(id, span).map(MmaTile::shape)
    }
}
