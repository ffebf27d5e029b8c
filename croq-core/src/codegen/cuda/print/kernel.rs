//! Prints one kernel, either as it runs or as the checked device needs it.

use super::GENERATED_LINE;
use crate::codegen::cuda::tree::{CExpr, CStmt, Kernel};
use crate::ir::{Limits, Unroll};

/// Lines longer than this are broken where that is easy.
const WIDTH: usize = 110;
/// The precedence of `<`.
const COMPARISON: u8 = 7;
/// Unary and postfix operators bind tighter than any binary one.
const UNARY: u8 = 11;
const POSTFIX: u8 = 12;

#[derive(Default)]
pub(super) struct Printer {
    /// It also prints what only the checked device gets.
    pub is_checked: bool,
    pub text: String,
    /// As in [`super::Text`].
    pub line_sites: Vec<(usize, Option<usize>)>,
}

impl Printer {
    pub fn kernel(&mut self, kernel: &Kernel) {
        let Limits { most_threads, blocks_per_multiprocessor, registers, registers_on_entry } = kernel.limits;
        let blocks = blocks_per_multiprocessor.map(|blocks| format!(", {blocks}")).unwrap_or_default();
        let limit = match registers {
            Some(registers) => format!("__maxnreg__({registers})"),
            None => format!("__launch_bounds__({}{blocks})", most_threads.unwrap_or(kernel.threads)),
        };
        let cluster =
            kernel.cluster.map(|size| format!(" __cluster_dims__({size}, 1, 1)")).unwrap_or_default();
        let params: Vec<String> =
            kernel.params.iter().map(|param| format!("{} {}", param.ty, param.name)).collect();
        self.line("", &format!("extern \"C\" __global__ void {limit}{cluster}"));
        self.wrapped("", &kernel.name, &params, " {");
        if let Some(count) = registers_on_entry {
            self.line("  ", &format!("croq::cuda::starts_with_registers<{count}>();"));
        }
        self.block("", &kernel.body);
        self.line("", "}");
    }

    fn line(&mut self, indent: &str, line: &str) {
        self.text.extend([indent, line, "\n"]);
    }

    /// Prints `head(items)tail`, with an item to a line if it is too long for one.
    fn wrapped(&mut self, indent: &str, head: &str, items: &[String], tail: &str) {
        let line = format!("{head}({}){tail}", items.join(", "));
        if indent.len() + line.len() < WIDTH {
            self.line(indent, &line);
        } else {
            self.line(
                indent,
                &format!("{head}(\n{indent}    {}){tail}", items.join(&format!(",\n{indent}    "))),
            );
        }
    }

    /// Prints `body` one level further in than `indent`.
    fn block(&mut self, indent: &str, body: &[CStmt]) {
        let inner = format!("{indent}  ");
        for stmt in body {
            self.stmt(&inner, stmt);
        }
    }

    fn stmt(&mut self, indent: &str, stmt: &CStmt) {
        match stmt {
            CStmt::Define { ty, name, suffix, value } => {
                let value =
                    value.as_ref().map(|value| format!(" = {}", self.expr(value, 0))).unwrap_or_default();
                self.line(indent, &format!("{ty} {name}{suffix}{value};"));
            }
            CStmt::Assign(target, value) => {
                self.line(indent, &format!("{} = {};", self.expr(target, 0), self.expr(value, 0)))
            }
            CStmt::Do(CExpr::Call(function, args)) => {
                self.wrapped(indent, function, &self.arguments(args), ";")
            }
            CStmt::Do(other) => self.line(indent, &format!("{};", self.expr(other, 0))),
            CStmt::Raw(parts) => self.raw(indent, parts),
            CStmt::If(test, then, otherwise) => {
                self.line(indent, &format!("if ({}) {{", self.expr(test, 0)));
                self.block(indent, then);
                if !otherwise.is_empty() {
                    self.line(indent, "} else {");
                    self.block(indent, otherwise);
                }
                self.line(indent, "}");
            }
            CStmt::For { counter, unroll, body } => {
                match unroll {
                    Unroll::By(factor) => self.line(indent, &format!("#pragma unroll {factor}")),
                    Unroll::Fully => self.line(indent, "#pragma unroll"),
                    Unroll::Auto => {}
                }
                let header = counter.as_ref().map(|(name, bound)| {
                    format!("index_t {name} = 0; {name} < {}; ++{name}", self.expr(bound, COMPARISON + 1))
                });
                self.line(indent, &format!("for ({}) {{", header.as_deref().unwrap_or(";;")));
                self.block(indent, body);
                self.line(indent, "}");
            }
            CStmt::Block(body) => {
                self.line(indent, "{");
                self.block(indent, body);
                self.line(indent, "}");
            }
            CStmt::Site(site) => self.line_sites.push((self.text.len(), Some(*site))),
            CStmt::Checked(name, call) if self.is_checked => {
                let target = name.as_ref().map(|name| format!("auto {name} = ")).unwrap_or_default();
                self.line(indent, &format!("{target}{};", self.expr(call, 0)));
            }
            CStmt::Checked(..) => {}
        }
    }

    /// The user's C++ has `#line` directives of its own.
    fn raw(&mut self, indent: &str, parts: &[(String, Option<CExpr>)]) {
        let mut text = String::new();
        for (verbatim, value) in parts {
            text += verbatim;
            if let Some(value) = value {
                text += &self.expr(value, POSTFIX);
            }
        }
        self.line_sites.push((self.text.len(), None));
        self.line(indent, &text);
        if text.contains("\n#line") {
            self.line("", GENERATED_LINE);
        }
    }

    fn arguments(&self, args: &[CExpr]) -> Vec<String> {
        args.iter().map(|arg| self.expr(arg, 0)).collect()
    }

    /// Prints `expr`, in parentheses if it binds less tightly than `least`.
    fn expr(&self, expr: &CExpr, least: u8) -> String {
        let (precedence, text) = match expr {
            CExpr::Name(text) | CExpr::Literal(text) => (POSTFIX, text.clone()),
            CExpr::Call(function, args) => {
                (POSTFIX, format!("{function}({})", self.arguments(args).join(", ")))
            }
            CExpr::Method(receiver, method, args) => (
                POSTFIX,
                format!("{}.{method}({})", self.expr(receiver, POSTFIX), self.arguments(args).join(", ")),
            ),
            CExpr::Field(object, field) => (POSTFIX, format!("{}.{field}", self.expr(object, POSTFIX))),
            CExpr::Subscript(operands) => {
                (POSTFIX, format!("{}[{}]", self.expr(&operands[0], POSTFIX), self.expr(&operands[1], 0)))
            }
            CExpr::Watched(function, element) if self.is_checked => {
                (POSTFIX, format!("croq::model::{function}({})", self.expr(element, POSTFIX)))
            }
            CExpr::Watched(_, element) => (POSTFIX, self.expr(element, POSTFIX)),
            CExpr::Unary(op, operand) => (UNARY, format!("{}{}", op.symbol(), self.expr(operand, POSTFIX))),
            CExpr::Binary(op, operands) => {
                // Few readers know how the operators on bits rank, so their operands say it outright.
                let precedence = op.c_precedence();
                let is_on_bits = op.is_bitwise() || op.is_shift();
                let left = self.expr(&operands[0], if is_on_bits { UNARY } else { precedence });
                let right = self.expr(&operands[1], if is_on_bits { UNARY } else { precedence + 1 });
                (precedence, format!("{left} {} {right}", op.symbol()))
            }
            CExpr::Select(operands) => {
                let [test, yes, no] = &**operands;
                (0, format!("{} ? {} : {}", self.expr(test, 1), self.expr(yes, 1), self.expr(no, 0)))
            }
        };
        if precedence < least { format!("({text})") } else { text }
    }
}
