//! `asm`: inline PTX whose operands are Croqtile expressions.

use super::Checker;
use super::cpp_calls::passed;
use super::errors::{Error, Result};
use super::value::Value;
use crate::base::source::Span;
use crate::ir::{Expr, ExprKind, Raw, RawPart};
use crate::syntax::ast::{Asm, AsmOperand};
use crate::syntax::cpp::items::inline_pieces;

/// Stands for each operand's value in the C++.
const OPERAND: &str = "operand";

/// The template with a position for each `%[name]`, since CUDA knows no other form.
fn numbered(asm: &Asm, span: Span) -> Result<String> {
    let mut template = asm.template.clone();
    let operands: Vec<&AsmOperand> = asm.operands.iter().flatten().flatten().collect();
    for (position, operand) in operands.iter().enumerate() {
        let Some(name) = &operand.name else { continue };
        if operands[..position].iter().flat_map(|other| &other.name).any(|other| other.text == name.text) {
            return Err(
                Error::new(name.span, format!("`{}` names two operands", name.text)).help("rename one")
            );
        }
        template = template.replace(&format!("%[{}]", name.text), &format!("%{position}"));
    }
    match template.split_once("%[").and_then(|(_, rest)| rest.split(']').next()) {
        Some(name) => Err(Error::new(span, format!("this `asm` has no operand named `{name}`"))
            .help("name one, as in `[name] \"r\"(value)`")),
        None => Ok(template),
    }
}

impl Checker<'_> {
    pub(super) fn asm(&mut self, asm: &Asm, span: Span) -> Result<()> {
        if let Some(outcome) = self.setreg_in_asm(&numbered(asm, span)?, asm, span) {
            return outcome;
        }
        let volatile = if asm.is_volatile { " volatile" } else { "" };
        let mut text = format!("asm{volatile}({:?}", numbered(asm, span)?);
        let mut values = Vec::new();
        for (list, is_output) in asm.operands.iter().flatten().zip([true, false]) {
            let mut spelled = Vec::new();
            for operand in list {
                let value = self.asm_operand(operand, is_output)?;
                let star = if matches!(value, RawPart::Pointer { .. }) { "*" } else { "" };
                spelled.push(format!("{:?}({star}{OPERAND})", operand.constraint));
                values.push(value);
            }
            text += &format!(" : {}", spelled.join(", "));
        }
        for (position, clobber) in asm.clobbers.iter().enumerate() {
            text += &format!("{} {clobber:?}", if position == 0 { " :" } else { "," });
        }
        let mut values = values.into_iter();
        let parts = inline_pieces(&(text + ");"), span, self.context.sources)
            .into_iter()
            .filter_map(
                |piece| if piece.text == OPERAND { values.next() } else { Some(RawPart::Text(piece.text)) },
            )
            .collect();
        self.emit_raw(Raw { parts, result: None }, span)
    }

    fn asm_operand(&mut self, operand: &AsmOperand, is_output: bool) -> Result<RawPart> {
        let span = operand.value.span;
        if operand.constraint.starts_with(['=', '+']) != is_output {
            let message = "the constraint of an output starts with `=` or `+`, and that of an input does not";
            return Err(Error::new(span, message));
        }
        match self.value(&operand.value)? {
            value if !is_output => Ok(passed(self.scalar_of(value, span)?.narrowed(), false)),
            Value::Mutable(id) => self.check_assignable(&operand.value).map(|()| passed(self.read(id), true)),
            Value::Scalar(Expr { kind: ExprKind::Load(element), .. }) => Ok(self.pointer_to(*element, true)),
            other => Err(self.mismatch("an element or a mutable scalar", &other, span)),
        }
    }
}
