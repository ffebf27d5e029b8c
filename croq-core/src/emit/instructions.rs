//! The function around each MMA instruction, printed from its shape and types.

use crate::code::Instruction;
use crate::ir::Level;
use crate::types::Type;

/// `items` with commas between them, in rows that keep the lines short.
fn rows(items: impl Iterator<Item = String>, per_row: usize, between_rows: &str) -> String {
    let items: Vec<String> = items.collect();
    items.chunks(per_row).map(|row| row.join(", ")).collect::<Vec<String>>().join(between_rows)
}

pub(super) fn wrapper(instruction: &Instruction) -> String {
    let Instruction { holder, columns, sum, operand, transposed } = *instruction;
    // Two `f16` sums share a register.
    let (register, constraint, count) =
        if sum == Type::F16 { ("u32", 'r', columns / 4) } else { ("f32", 'f', columns / 2) };
    let sums = rows((0..count).map(|index| format!("%{index}")), 16, ", \"\n               \"");
    let outputs =
        rows((0..count).map(|index| format!("\"+{constraint}\"(d[{index}])")), 7, ",\n                 ");
    let shape = format!("m{}n{columns}k16", instruction.rows());
    let input = |index: u32| -> String { format!("%{}", count + index) };
    let (params, model, ptx, inputs) = if holder == Level::Warp {
        let [a, b] = [0..4, 4..6].map(|range| rows(range.map(input), 4, ""));
        (
            "const u32* a_upper, const u32* a_lower, const u32* b",
            format!("mma<{sum}, {operand}>(d, a_upper, a_lower, b)"),
            format!(
                "mma.sync.aligned.{shape}.row.col.{sum}.{operand}.{operand}.{sum} \"\n               \"{{{sums}}}, {{{a}}}, {{{b}}}, {{{sums}}};"
            ),
            r#""r"(a_upper[0]), "r"(a_lower[0]), "r"(a_upper[1]), "r"(a_lower[1]), "r"(b[0]), "r"(b[1])"#,
        )
    } else {
        let [a, b] = transposed.map(u8::from);
        (
            "u64 a, u64 b",
            format!("wgmma<{sum}, {operand}, {columns}, {a}, {b}>(d, a, b)"),
            format!(
                "wgmma.mma_async.sync.aligned.{shape}.{sum}.{operand}.{operand} \"\n               \"{{{sums}}}, \"\n               \"{}, {}, 1, 1, 1, {a}, {b};",
                input(0),
                input(1)
            ),
            r#""l"(a), "l"(b)"#,
        )
    };
    format!(
        "namespace croq {{
CROQ_INLINE void {name}({register}* d, {params}) {{
#ifdef CROQ_CPU
  model::{model};
#else
  asm volatile(\"{ptx}\"
               : {outputs}
               : {inputs});
#endif
}}
}}  // namespace croq
",
        name = instruction.name()
    )
}
