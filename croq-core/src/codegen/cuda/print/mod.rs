//! Prints a [`Unit`] as CUDA C++ that includes nothing.

mod instructions;

use super::tree::{CExpr, CStmt, Kernel, Needs, Section, Unit};
use crate::codegen::plan::Plan;
use crate::ir::Limits;

/// Lines longer than this are broken where that is easy.
const WIDTH: usize = 110;
/// Binds tighter than any binary operator.
const UNARY: u8 = 11;
const POSTFIX: u8 = 12;

/// Stands on both sides of what only the checked device gets.
const MARK: char = '\0';
/// Starts a line that holds only the site of those after it, or nothing if they mark their own.
const SITE: char = '\x01';
/// Stops a compiler from blaming the user's file for what follows.
const GENERATED_LINE: &str = "#line 1 \"generated\"";

/// The line that ends the prelude.
pub const KERNELS_MARKER: &str = "// Kernels\n";

fn section(section: Section) -> &'static str {
    match section {
        Section::NarrowFloats => include_str!("../prelude/narrow_floats.cuh"),
        Section::Maths => include_str!("../prelude/maths.cuh"),
        Section::Atomics => include_str!("../prelude/atomics.cuh"),
        Section::Registers => include_str!("../prelude/registers.cuh"),
        Section::DeviceCode => {
            concat!(
                include_str!("../prelude/standard_names.cuh"),
                "\n",
                include_str!("../prelude/device_code.cuh")
            )
        }
        Section::HalfTypes => include_str!("../prelude/half_types.cuh"),
        Section::Guards => include_str!("../prelude/guards.cuh"),
        Section::Copies => include_str!("../prelude/copies.cuh"),
        Section::Events => include_str!("../prelude/events.cuh"),
        Section::Tma => include_str!("../prelude/tma.cuh"),
        Section::Cluster => include_str!("../prelude/cluster.cuh"),
        Section::Grid => include_str!("../prelude/grid.cuh"),
        Section::Cancellation => include_str!("../prelude/cancellation.cuh"),
        Section::Mma => include_str!("../prelude/mma.cuh"),
        Section::Wgmma => include_str!("../prelude/wgmma.cuh"),
    }
}

/// The whole text. The plan gets its kernels again as the checked device needs them, and the sites of its lines.
pub(crate) fn emit(unit: &Unit, plan: &mut Plan) -> String {
    let (mut text, kernels): (String, Vec<String>) =
        (head(&unit.needs, &unit.device_code), unit.kernels.iter().map(kernel).collect());
    for line in unchecked(&kernels.join("\n")).split_inclusive('\n') {
        match line.strip_prefix(SITE) {
            Some(site) => plan.line_sites.push((text.len(), site.trim().parse().ok())),
            None => text += line,
        }
    }
    let checked = kernels.concat().replace(MARK, "");
    plan.checked_kernels = checked.split_inclusive('\n').filter(|line| !line.starts_with(SITE)).collect();
    text
}

/// All that stands before the kernels.
pub(crate) fn head(needs: &Needs, device_code: &str) -> String {
    let mut parts = vec![prelude(needs.sections.iter().copied())];
    parts.extend(needs.instructions.iter().map(instructions::wrapper));
    parts.extend((!device_code.is_empty()).then(|| format!("{device_code}\n{GENERATED_LINE}\n")));
    parts.push(KERNELS_MARKER.to_string());
    parts.join("\n") + "\n"
}

pub(crate) fn prelude(sections: impl Iterator<Item = Section>) -> String {
    std::iter::once(include_str!("../prelude/core.cuh"))
        .chain(sections.map(section))
        .collect::<Vec<&str>>()
        .join("\n")
}

fn unchecked(text: &str) -> String {
    text.split(MARK).step_by(2).collect()
}

fn kernel(kernel: &Kernel) -> String {
    let params: Vec<String> = kernel.params.iter().map(|(ty, name)| format!("{ty} {name}")).collect();
    let Limits { most_threads, blocks_per_multiprocessor: blocks, registers, registers_on_entry } =
        kernel.limits;
    let blocks = blocks.map(|blocks| format!(", {blocks}")).unwrap_or_default();
    let limit = match registers {
        Some(registers) => format!("__maxnreg__({registers})"),
        None => format!("__launch_bounds__({}{blocks})", most_threads.unwrap_or(kernel.threads)),
    };
    let cluster = kernel.cluster.map(|size| format!(" __cluster_dims__({size}, 1, 1)")).unwrap_or_default();
    let mut out = format!("extern \"C\" __global__ void {limit}{cluster}\n");
    out += &wrapped("", &kernel.name, &params, " {");
    if let Some(count) = registers_on_entry {
        out += &format!("  croq::cuda::starts_with_registers<{count}>();\n");
    }
    lines(&kernel.body, "  ", &mut out);
    out + "}\n"
}

/// `head(items)tail`, with an item to a line if it is too long for one.
fn wrapped(indent: &str, head: &str, items: &[String], tail: &str) -> String {
    let line = format!("{indent}{head}({}){tail}\n", items.join(", "));
    if unchecked(&line).len() <= WIDTH {
        return line;
    }
    format!("{indent}{head}(\n{indent}    {}){tail}\n", items.join(&format!(",\n{indent}    ")))
}

fn lines(body: &[CStmt], indent: &str, out: &mut String) {
    let inner = format!("{indent}  ");
    let block = |header: String, body: &[CStmt], out: &mut String| {
        *out += &format!("{indent}{header}{{\n");
        lines(body, &inner, out);
    };
    for line in body {
        match line {
            CStmt::Define { ty, name, suffix, value } => {
                let value = value.as_ref().map(|value| format!(" = {}", code(value, 0))).unwrap_or_default();
                *out += &format!("{indent}{ty} {name}{suffix}{value};\n");
            }
            CStmt::Assign(target, value) => {
                *out += &format!("{indent}{} = {};\n", code(target, 0), code(value, 0))
            }
            CStmt::Do(CExpr::Call(function, args)) => {
                *out += &wrapped(indent, function, &arguments(args), ";")
            }
            CStmt::Raw(parts) => {
                let text: String = parts
                    .iter()
                    .map(|(text, value)| {
                        text.replace([MARK, SITE], " ")
                            + &value.as_ref().map(|value| code(value, POSTFIX)).unwrap_or_default()
                    })
                    .collect();
                let ending =
                    if text.contains("\n#line") { format!("\n{GENERATED_LINE}") } else { String::new() };
                *out += &format!("{SITE}\n{indent}{text}{ending}\n");
            }
            CStmt::Do(other) => *out += &format!("{indent}{};\n", code(other, 0)),
            CStmt::If(test, then, otherwise) => {
                block(format!("if ({}) ", code(test, 0)), then, out);
                if !otherwise.is_empty() {
                    block("} else ".to_string(), otherwise, out);
                }
            }
            CStmt::For { counter, unroll, body } => {
                if let Some(factor) = unroll {
                    *out += &format!(
                        "{indent}#pragma unroll{}\n",
                        factor.map(|factor| format!(" {factor}")).unwrap_or_default()
                    );
                }
                let header = counter.as_ref().map(|(name, bound)| {
                    format!("index_t {name} = 0; {name} < {}; ++{name}", code(bound, 8))
                });
                block(format!("for ({}) ", header.as_deref().unwrap_or(";;")), body, out);
            }
            CStmt::Site(site) => *out += &format!("{SITE}{site}\n"),
            CStmt::Checked(name, call) => {
                let target = name.as_ref().map(|name| format!("auto {name} = ")).unwrap_or_default();
                *out += &format!("{MARK}{indent}{target}{};\n{MARK}", code(call, 0))
            }
            CStmt::Block(body) => block(String::new(), body, out),
        }
        if matches!(line, CStmt::If(..) | CStmt::For { .. } | CStmt::Block(_)) {
            *out += &format!("{indent}}}\n");
        }
    }
}

fn arguments(args: &[CExpr]) -> Vec<String> {
    args.iter().map(|arg| code(arg, 0)).collect()
}

/// In parentheses if it binds less tightly than `least`.
fn code(expr: &CExpr, least: u8) -> String {
    let (precedence, text) = match expr {
        CExpr::Name(text) | CExpr::Literal(text) => (POSTFIX, text.clone()),
        CExpr::Call(function, args) => (POSTFIX, format!("{function}({})", arguments(args).join(", "))),
        CExpr::Method(receiver, method, args) => {
            (POSTFIX, format!("{}.{method}({})", code(receiver, POSTFIX), arguments(args).join(", ")))
        }
        CExpr::Field(object, field) => (POSTFIX, format!("{}.{field}", code(object, POSTFIX))),
        CExpr::Subscript(operands) => {
            (POSTFIX, format!("{}[{}]", code(&operands[0], POSTFIX), code(&operands[1], 0)))
        }
        CExpr::Watched(function, element) => {
            (POSTFIX, format!("{MARK}croq::model::{function}({MARK}{}{MARK}){MARK}", code(element, POSTFIX)))
        }
        CExpr::Unary(op, operand) => (UNARY, format!("{}{}", op.symbol(), code(operand, POSTFIX))),
        CExpr::Binary(op, operands) => {
            // Few readers know how the operators on bits rank, so their operands say it outright.
            let own = op.c_precedence();
            let [left, right] = if op.is_bitwise() || op.is_shift() { [UNARY; 2] } else { [own, own + 1] };
            (own, format!("{} {} {}", code(&operands[0], left), op.symbol(), code(&operands[1], right)))
        }
        CExpr::Select(operands) => {
            (0, format!("{} ? {} : {}", code(&operands[0], 1), code(&operands[1], 1), code(&operands[2], 0)))
        }
    };
    if precedence < least { format!("({text})") } else { text }
}
