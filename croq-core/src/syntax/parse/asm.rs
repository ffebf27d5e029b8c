//! GNU's extended `asm` statement.

use super::Parser;
use crate::base::diagnostic::{Diagnostic, Result};
use crate::syntax::ast::{Asm, AsmOperand};

impl Parser {
    /// What follows the word `asm`, up to the semicolon.
    pub(super) fn asm(&mut self) -> Result<Asm> {
        let is_volatile = self.eat("volatile") || self.eat("__volatile__");
        self.expect("(")?;
        let mut asm = Asm { is_volatile, template: self.text()?, operands: None, clobbers: Vec::new() };
        let mut section = 0;
        while !self.eat(")") {
            let colons = self.peek().span;
            section += if self.eat("::") { 2 } else { self.expect(":").map(|()| 1)? };
            if section > 3 {
                return Err(Diagnostic::new(colons, "`asm` has only outputs, inputs and clobbers"));
            }
            let operands = asm.operands.get_or_insert_default();
            if [":", "::", ")"].iter().any(|end| self.peek().is(end)) {
                continue;
            }
            match operands.get_mut(section - 1) {
                Some(list) => *list = self.separated(Parser::asm_operand)?,
                None => asm.clobbers = self.separated(Parser::text)?,
            }
        }
        Ok(asm)
    }

    fn asm_operand(&mut self) -> Result<AsmOperand> {
        let name = self.eat("[").then(|| self.name().and_then(|name| self.expect("]").map(|()| name)));
        let name = name.transpose()?;
        let constraint = self.text()?;
        self.expect("(")?;
        Ok(AsmOperand { name, constraint, value: self.expr_until(")")? })
    }
}
