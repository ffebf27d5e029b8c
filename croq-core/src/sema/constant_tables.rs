//! Constant tables, such as `const f32 [4] levels = {-1, -0.5, 0.5, 1}`.
//!
//! A table is a global buffer whose contents are part of the kernel's text, so all that reads a view reads it too.

use super::Checker;
use super::errors::{Error, Result};
use super::value::Value;
use crate::base::diagnostic::counted;
use crate::base::source::Span;
use crate::base::sym::Sym;
use crate::base::types::Type;
use crate::ir::{BinaryOp, Buffer, Expr, ExprKind, Space, UnaryOp, View};
use crate::syntax::ast::{self, Declarator, ExprKind as Syntax, TypeSpec};

/// The value of `expr`, if it is arithmetic on literals.
fn float_constant(expr: &Expr) -> Option<f64> {
    if let Some(integer) = expr.integer() {
        return Some(integer as f64);
    }
    let exact = match &expr.kind {
        _ if expr.ty < Type::F32 => return None,
        ExprKind::Float(value) => *value,
        ExprKind::Convert(operand) => float_constant(operand)?,
        ExprKind::Unary(UnaryOp::Negate, operand) => -float_constant(operand)?,
        ExprKind::Binary(op, operands) => {
            let left = float_constant(&operands[0])?;
            let right = float_constant(&operands[1])?;
            match op {
                BinaryOp::Add => left + right,
                BinaryOp::Subtract => left - right,
                BinaryOp::Multiply => left * right,
                BinaryOp::Divide => left / right,
                _ => return None,
            }
        }
        _ => return None,
    };
    Some(if expr.ty == Type::F32 { f64::from(exact as f32) } else { exact })
}

impl Checker<'_> {
    pub(super) fn declare_table(
        &mut self,
        ty: &TypeSpec,
        shape: &[ast::Expr],
        item: &Declarator,
    ) -> Result<Value> {
        let name = &item.name;
        let mut extents = Vec::new();
        for extent in self.syms(shape)? {
            extents.push(self.fixed(&extent, "the extent of a `const` table", ty.span)?);
        }
        if extents.is_empty() {
            return Err(Error::new(ty.span, "a shape needs at least one extent")
                .help("write `[1]` for a single element"));
        }
        let mut contents = Vec::new();
        let list = item.value.as_ref().expect("the parser requires a table's elements");
        self.add_elements(list, &extents, ty.element, &mut contents)?;
        let shape = extents.into_iter().map(Sym::from).collect();
        let buffer = Buffer::new(&name.text, ty.element, shape, Space::Global, name.span);
        let buffer = Buffer { contents: Some(contents.into()), ..buffer };
        // Each call of an inline function declares its tables again.
        let is_same = |known: &Buffer| -> bool {
            known.span.is_same_text(name.span)
                && known.shape == buffer.shape
                && known.contents == buffer.contents
        };
        let known = self.tables.buffers.iter().find(|(_, known)| is_same(known)).map(|(id, _)| id);
        let id = known.unwrap_or_else(|| self.tables.buffers.alloc(buffer));
        Ok(Value::View(self.whole(id, name.span)))
    }

    /// Adds the elements of `list`, which has either a list for each row or all of its elements in one.
    fn add_elements(
        &mut self,
        list: &ast::Expr,
        extents: &[u32],
        element: Type,
        contents: &mut Vec<Expr>,
    ) -> Result<()> {
        let items = match &list.kind {
            Syntax::Tuple(items) => items,
            _ => return Err(Error::new(list.span, "expected a list in braces, like the other rows")),
        };
        let has_rows = extents.len() > 1 && items.iter().any(|item| matches!(item.kind, Syntax::Tuple(_)));
        let (wanted, what) = if has_rows {
            (extents[0] as usize, counted(items.len(), "row", "rows"))
        } else {
            let count = extents.iter().fold(1_usize, |count, &extent| count.saturating_mul(extent as usize));
            (count, counted(items.len(), "element", "elements"))
        };
        if items.len() != wanted {
            let message = format!("this list has {what}, but the table's shape asks for {wanted}");
            return Err(Error::new(list.span, message).help("list them all, or correct the shape"));
        }
        for item in items {
            if has_rows {
                self.add_elements(item, &extents[1..], element, contents)?;
            } else {
                contents.push(self.table_element(item, element)?);
            }
        }
        Ok(())
    }

    /// The value of `item` as a constant of type `element`. Code generation rounds a narrow float.
    fn table_element(&mut self, item: &ast::Expr, element: Type) -> Result<Expr> {
        let mut value = self.scalar(item)?;
        if let Some(index) = value.as_index().cloned() {
            value = Sym::from(self.known(&index, "an element of a `const` table", item.span)?).into();
        }
        let Some(number) = float_constant(&value) else {
            let message =
                format!("an element of a `const` table is a constant, but {} is not", self.quote(item.span));
            return Err(Error::new(item.span, message).help(
                "use literals and `+`, `-`, `*` and `/`; for other values, assign to a `local` buffer",
            ));
        };
        if element.is_float() {
            let number = if element == Type::F32 { f64::from(number as f32) } else { number };
            return Ok(Expr { kind: ExprKind::Float(number), ty: element });
        }
        let (least, greatest) = element.limits();
        match value.integer().filter(|integer| (least..=greatest).contains(integer)) {
            Some(integer) => Ok(Expr::int(integer, element)),
            None => {
                Err(Error::new(item.span, format!("{} is no value of `{element}`", self.quote(item.span)))
                    .help(format!(
                        "use an integer from {least} to {greatest}, or give the table another type"
                    )))
            }
        }
    }

    /// Refuses to let `view` be written, if it is part of a table.
    pub(super) fn check_writable(&self, view: &View) -> Result<()> {
        let buffer = &self.tables.buffers[view.buffer];
        if !buffer.is_table() {
            return Ok(());
        }
        Err(Error::new(
            view.span,
            format!("`{}` is a `const` table, so nothing can write to it", buffer.name),
        )
        .note(buffer.span, "it is defined")
        .help("copy it to a `shared` or `local` buffer, and write to that"))
    }
}

/// The error for a list of elements at `span`, which starts a buffer that is not a table.
pub(super) fn list_needs_const(span: Span, ty: &str, name: &str) -> Error {
    Error::new(
        span,
        "a buffer starts with one value for all its elements, and only a `const` table takes a list",
    )
    .help(format!("write `const {ty} {name} = {{..}}`, and `dma.copy` it if the elements are to change"))
}
