//! Copies between memory and a `local` buffer, in accesses of up to 16 bytes.
//!
//! The data passes through whole words, which keeps it packed in registers. One test decides for the
//! whole copy whether it is aligned and inside its edges, so that nothing stands between its loads.

use super::copy::{MAX_UNROLLED_OWN_STEPS, VECTOR_BYTES};
use super::{Entity, Lowerer};
use crate::base::diagnostic::Result;
use crate::base::sym::Sym;
use crate::codegen::cuda::tree::{CExpr, CStmt, Section};
use crate::codegen::plan::Param;
use crate::ir::{BinaryOp, Expr, MayExceed, Space, View};

impl Lowerer<'_> {
    /// How many elements one access can move, if this is such a copy and that is more than one.
    pub(super) fn register_run(&self, source: &View, destination: &View) -> Option<u32> {
        let (own, other) =
            if self.space(source) == Space::Local { (source, destination) } else { (destination, source) };
        let (ranges, last, bytes) = (&self.tables.ranges, own.axes.last()?, self.element_bytes(source));
        let count = Sym::product(&own.shape()).constant()?;
        let suits = |length: &u32| -> bool {
            *length > 1
                && ranges.proves_multiple(&last.extent, *length)
                && self.has_runs(other, *length)
                && (1..=MAX_UNROLLED_OWN_STEPS).contains(&(count / i128::from(*length)))
        };
        let is_simple = self.space(own) == Space::Local
            && own.is_inside(ranges)
            && last.stride.is(1)
            && own.shape().iter().all(|extent| extent.constant() > Some(0));
        [1, 2, 4]
            .into_iter()
            .map(|part| VECTOR_BYTES / part / bytes)
            .find(|length| is_simple && suits(length))
    }

    pub(super) fn copy_registers(&mut self, [source, destination]: [&View; 2], length: u32) -> Result<()> {
        let is_load = self.space(destination) == Space::Local;
        let (own, other) = if is_load { (destination, source) } else { (source, destination) };
        let mut grid: Vec<u32> =
            own.shape().iter().map(|extent| extent.constant().unwrap_or(1) as u32).collect();
        grid[own.axes.len() - 1] /= length;
        self.require(Section::Copies);
        let body = self.scoped(|this| {
            let (name, count) = (this.names.local("runs"), grid.iter().product::<u32>());
            let ty = format!("croq::Run<{}>", length * this.element_bytes(own));
            this.lines.push(CStmt::Define {
                ty,
                name: name.clone(),
                suffix: format!("[{count}]"),
                value: None,
            });
            let each_run = |this: &mut Self, function: &str, view: &View, is_clipped: bool| -> Result<()> {
                this.repeat("run", count, |this, number| {
                    let (mut point, mut rest) = (vec![Sym::default(); grid.len()], number.clone());
                    for (at, extent) in point.iter_mut().zip(&grid).rev() {
                        (rest, *at) = this.tables.ranges.divide(&rest, &(*extent).into());
                    }
                    point[grid.len() - 1] = &point[grid.len() - 1] * length;
                    let run = this.run(view, &point, length);
                    let mut args =
                        vec![CExpr::Name(name.clone()).at(this.index(&number)), this.pointer(&run)];
                    args.extend(is_clipped.then(|| this.run_room(&run)));
                    this.call(function, args);
                    Ok(())
                })
            };
            if !is_load {
                each_run(this, "pack_run", own, false)?;
            }
            let (function, tests) =
                (if is_load { "load_run" } else { "store_run" }, this.is_whole_and_aligned(other, length));
            let is_argument = this.output.tensors.get(&other.buffer).is_some_and(|index| {
                this.output
                    .signature
                    .params
                    .iter()
                    .any(|param| matches!(param, Param::Tensor(own) if own == index))
            });
            let start = is_argument
                .then(|| CExpr::prelude("starts_aligned", [this.name(Entity::Buffer(other.buffer))]));
            match CExpr::chain(
                BinaryOp::And,
                start.into_iter().chain(tests.iter().map(|test| this.expr(test))),
            ) {
                Some(test) => {
                    let [whole, ragged] = [false, true]
                        .map(|is_clipped| this.scoped(|this| each_run(this, function, other, is_clipped)));
                    this.lines.push(CStmt::If(test, whole?, ragged?));
                }
                None => each_run(this, function, other, false)?,
            }
            if is_load { each_run(this, "unpack_run", own, false) } else { Ok(()) }
        })?;
        self.lines.push(CStmt::Block(body));
        Ok(())
    }

    /// The parts of that which are not proved, for a buffer that starts on 16 bytes.
    fn is_whole_and_aligned(&self, view: &View, length: u32) -> Vec<Expr> {
        let (ranges, mut tests) = (&self.tables.ranges, Vec::new());
        for axis in view.all_axes() {
            for MayExceed { bound: [low, high], may_start_before, may_end_after } in axis.may_exceed(ranges) {
                tests.extend(
                    may_start_before
                        .then(|| Expr::test(low.clone(), BinaryOp::LessEqual, axis.start.clone())),
                );
                tests.extend(
                    may_end_after
                        .then(|| Expr::test(&axis.start + &axis.extent, BinaryOp::LessEqual, high.clone())),
                );
            }
        }
        let strides =
            view.axes.iter().rev().skip(1).filter(|axis| !axis.extent.is(1)).map(|axis| axis.stride.clone());
        let steps = strides
            .chain([self.unswizzled_offset(view)])
            .filter(|step| self.swizzle(view) == 0 && !ranges.proves_multiple(step, length));
        let mask = Sym::from(length - 1);
        let low_bits = |step: Sym| -> Expr {
            Expr { ty: crate::base::types::Type::S32, ..Expr::test(step, BinaryOp::BitAnd, mask.clone()) }
        };
        tests.extend(steps.map(|step| Expr::test(low_bits(step), BinaryOp::Equal, Sym::default())));
        tests
    }
}
