//! The spellings of `setmaxnreg`: `setreg`, which is a `call` by then, and a whole `asm` or `__cpp__` statement.

use crate::base::source::Span;
use crate::ir::{MAX_REGISTERS, MIN_REGISTERS, REGISTER_STEP, RegisterChange, StmtKind};
use crate::sema::Checker;
use crate::sema::errors::{Error, Result};
use crate::syntax::ast;
use crate::syntax::ast::{Asm, RawCall, TemplateArg};
use crate::syntax::cpp::items::words;

impl RegisterChange {
    pub fn of_function(name: &str) -> Option<RegisterChange> {
        RegisterChange::of_suffix(name.strip_prefix("croq::cuda::setreg_")?)
    }

    fn of_suffix(suffix: &str) -> Option<RegisterChange> {
        match suffix {
            "inc" => Some(RegisterChange::Increase),
            "dec" => Some(RegisterChange::Decrease),
            _ => None,
        }
    }
}

fn words_of(text: &str) -> Vec<&str> {
    words(text).filter(|word| !word.is_empty()).collect()
}

/// The direction and the operand, if these are the words of one `setmaxnreg`.
fn instruction<'a>(words: &[&'a str]) -> Option<(RegisterChange, &'a str)> {
    match words {
        // The second form ends in `\n`.
        ["setmaxnreg", suffix, "sync", "aligned", "u32", operand]
        | ["setmaxnreg", suffix, "sync", "aligned", "u32", operand, "n"] => {
            Some((RegisterChange::of_suffix(suffix)?, operand))
        }
        _ => None,
    }
}

impl Checker<'_> {
    pub(super) fn setreg_call(
        &mut self,
        direction: RegisterChange,
        call: &RawCall,
        span: Span,
    ) -> Result<()> {
        let count = match (&call.template_args[..], &call.args[..]) {
            ([], [count]) | ([TemplateArg::Value(count)], []) => count,
            _ => {
                return Err(Error::new(call.name.span, format!("`{}` takes one count", call.name.text))
                    .help(format!("write `call {}(40)`", call.name.text)));
            }
        };
        self.setreg_to(direction, count, span)
    }

    /// Checks `asm` as a `setreg` if its `template` is one `setmaxnreg`, and otherwise returns `None`.
    pub(in crate::sema) fn setreg_in_asm(
        &mut self,
        template: &str,
        asm: &Asm,
        span: Span,
    ) -> Option<Result<()>> {
        let (direction, operand) = instruction(&words_of(template))?;
        let outcome = match asm.operands.iter().flatten().flatten().collect::<Vec<&ast::AsmOperand>>()[..] {
            [] => self.setreg(direction, Some(operand.parse().ok()?), span, span),
            [input] if template.contains("%0") && input.constraint == "n" => {
                self.setreg_to(direction, &input.value, span)
            }
            _ => return None,
        };
        self.function.is_unsafe = true;
        Some(outcome)
    }

    /// Checks `text` as a `setreg` if it is one `setmaxnreg` with a literal count, or one call of the prelude's
    /// function for that. Otherwise it returns `None`.
    pub(in crate::sema) fn setreg_in_cpp(&mut self, text: &str, span: Span) -> Option<Result<()>> {
        let all = words_of(text);
        let (direction, count) = match all.strip_suffix(&["memory"]).unwrap_or(&all) {
            ["croq", "cuda", name, count] => {
                (RegisterChange::of_suffix(name.strip_prefix("setreg_")?)?, *count)
            }
            ["asm", "volatile", rest @ ..] | ["asm", rest @ ..] => instruction(rest)?,
            _ => return None,
        };
        let count = count.parse().ok()?;
        let is_whole_statement = text.trim_end().ends_with(';') && !text.contains(['{', '}', '/', '#']);
        self.function.is_unsafe |= is_whole_statement;
        is_whole_statement.then(|| self.setreg(direction, Some(count), span, span))
    }

    fn setreg_to(&mut self, direction: RegisterChange, count: &ast::Expr, span: Span) -> Result<()> {
        let value = self.int(count)?.sym.constant();
        self.setreg(direction, value, count.span, span)
    }

    fn setreg(
        &mut self,
        direction: RegisterChange,
        count: Option<i128>,
        of_count: Span,
        span: Span,
    ) -> Result<()> {
        let most = MAX_REGISTERS.next_multiple_of(REGISTER_STEP);
        let count = count
            .and_then(|count| u32::try_from(count).ok())
            .filter(|count| (MIN_REGISTERS..=most).contains(count) && count.is_multiple_of(REGISTER_STEP));
        let Some(count) = count else {
            return Err(Error::new(
                of_count,
                format!(
                    "a register count is a constant multiple of {REGISTER_STEP}, from {MIN_REGISTERS} to \
                     {most}"
                ),
            ));
        };
        if self.is_on_host() {
            return Err(Error::new(span, "`setreg` moves registers between the warpgroups of a launch")
                .help("move it into a `group-4` level"));
        }
        self.emit(StmtKind::SetRegisterCount(direction, count), span);
        Ok(())
    }
}
