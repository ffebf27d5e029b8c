//! The builtins by which the threads of a level combine or exchange their own values.
//!
//! Each is a statement that declares its result. The pass `thread_assignment` checks that all the threads reach it.

use crate::base::source::Span;
use crate::base::types::Type;
use crate::ir::{Branch, Collective, Combiner, Expr, Level, Scalar, StmtKind};
use crate::sema::Checker;
use crate::sema::errors::{Error, Result};
use crate::syntax::ast;

/// The builtins that work within a warp.
pub(super) const WITHIN_A_WARP: [&str; 3] = ["__shuffle", "__shuffle_xor", "__ballot"];

/// The way to write what CUDA's warp function `name` does, if it is one.
pub(super) fn instead_of_cuda(name: &str) -> Option<&'static str> {
    Some(match name.strip_suffix("_sync").unwrap_or(name) {
        "__shfl" => "write `__shuffle(v, lane)`",
        "__shfl_xor" => "write `__shuffle_xor(v, mask)`, or for a whole sum `reduce_sum<group>(v)`",
        "__shfl_up" => "write `__shuffle(v, lane - n)`, or for a prefix sum `scan_sum<group>(v)`",
        "__shfl_down" => "write `__shuffle(v, lane + n)`, or for a whole sum `reduce_sum<group>(v)`",
        "__ballot" => "write `__ballot(c)`",
        "__any" => "write `__ballot(c) != 0`",
        "__all" => "write `__ballot(!c) == 0`",
        "__reduce_add" => "write `reduce_sum<group>(v)`",
        "__reduce_max" => "write `reduce_max<group>(v)`",
        "__reduce_min" => "write `reduce_min<group>(v)`",
        _ => return None,
    })
}

impl Checker<'_> {
    /// Checks `reduce_sum<level>(operand)`, or another of [`ast::LEVEL_COLLECTIVES`].
    pub(in crate::sema) fn level_collective(
        &mut self,
        name: &ast::Name,
        level: Level,
        operand: &ast::Expr,
        span: Span,
    ) -> Result<Expr> {
        let combiner = match name.text.as_str() {
            "reduce_max" => Combiner::Max,
            "reduce_min" => Combiner::Min,
            _ => Combiner::Sum,
        };
        let op = if name.text == "scan_sum" { Collective::Scan } else { Collective::Reduce(combiner) };
        let value = self.own_value(operand)?;
        let own_type = value.ty;
        let wide = own_type.max(if own_type.is_float() { Type::F32 } else { Type::S32 });
        let result = self.collective(op, level, vec![value.to(wide)], span)?;
        // A maximum or a minimum is one of the values, so it fits their type.
        Ok(if combiner == Combiner::Sum { result } else { result.to(own_type) })
    }

    /// Checks a call of one of [`WITHIN_A_WARP`].
    pub(super) fn warp_collective(&mut self, name: &str, args: &[ast::Expr], span: Span) -> Result<Expr> {
        if name == "__ballot" {
            let [test] = self.exactly(args, span)?;
            let test = self.condition(test)?;
            return self.collective(Collective::Ballot, Level::Warp, vec![test], span);
        }
        let [value, lane] = self.exactly(args, span)?;
        let value = self.own_value(value)?;
        let number = self.scalar(lane)?;
        if number.ty.is_float() {
            return Err(Error::new(lane.span, format!("a lane is an integer, not `{}`", number.ty))
                .help("the value comes first; or convert with `__to<s32>(..)`"));
        }
        let op = if name == "__shuffle" { Collective::Shuffle } else { Collective::ShuffleXor };
        self.collective(op, Level::Warp, vec![value, number.to(Type::U32)], span)
    }

    fn own_value(&mut self, operand: &ast::Expr) -> Result<Expr> {
        let value = self.scalar(operand)?;
        self.as_data(value, operand.span)
    }

    /// Emits a collective, and returns its result.
    fn collective(&mut self, op: Collective, level: Level, operands: Vec<Expr>, span: Span) -> Result<Expr> {
        if !self.nest().is_some_and(|nest| nest.level < Level::Block || nest.threads > 1) {
            let message = format!("`{}` works across threads, and no level here has any", op.name());
            return Err(Error::new(span, message).help("move it into a `thread` or `group` level"));
        }
        let ty = if op == Collective::Ballot { Type::U32 } else { operands[0].ty };
        let name = op.result_name();
        let result = self.tables.scalars.alloc(Scalar { name: name.to_string(), ty, is_mutable: false });
        let collective = StmtKind::Collective { result, op, level, operands };
        let Some(test) = self.path.short_circuit.clone() else {
            self.emit(collective, span);
            return Ok(self.read(result));
        };
        // It is an operand of `&&`, `||` or `?:`, so it runs only where that is evaluated.
        let kept = self.tables.scalars.alloc(Scalar { name: name.to_string(), ty, is_mutable: true });
        self.emit(StmtKind::Declare(kept, Expr::int(0, Type::S32).to(ty)), span);
        let then = self.scoped(|checker| {
            checker.emit(collective, span);
            checker.emit(StmtKind::Assign(kept, checker.read(result)), span);
            Ok(())
        });
        self.emit(StmtKind::If { test, kind: Branch::If, then, otherwise: Vec::new() }, span);
        Ok(self.read(kept))
    }
}
