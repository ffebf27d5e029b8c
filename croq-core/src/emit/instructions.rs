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
    let Instruction { holder, columns, sum, operand, transposed, is_a_held } = *instruction;
    // Two `f16` sums share a register.
    let (register, constraint, count) = match sum {
        Type::F16 => ("u32", 'r', columns / 4),
        Type::S32 => ("s32", 'r', columns / 2),
        _ => ("f32", 'f', columns / 2),
    };
    let ptx_operand = if operand == Type::F32 { "tf32" } else { operand.name().trim_start_matches("f8_") };
    let sums = rows((0..count).map(|index| format!("%{index}")), 16, ", \"\n               \"");
    let outputs =
        rows((0..count).map(|index| format!("\"+{constraint}\"(d[{index}])")), 7, ",\n                 ");
    let shape = format!("m{}n{columns}k{}", instruction.rows(), instruction.depth());
    let input = |index: u32| -> String { format!("%{}", count + index) };
    let (params, model, ptx, inputs) = if holder == Level::Warp {
        let [a, b] = [0..4, 4..6].map(|range| rows(range.map(input), 4, ""));
        (
            "const u32* a_upper, const u32* a_lower, const u32* b",
            format!("mma<{sum}, {operand}>(d, a_upper, a_lower, b)"),
            format!(
                "mma.sync.aligned.{shape}.row.col.{sum}.{ptx_operand}.{ptx_operand}.{sum} \"\n               \"{{{sums}}}, {{{a}}}, {{{b}}}, {{{sums}}};"
            ),
            r#""r"(a_upper[0]), "r"(a_lower[0]), "r"(a_upper[1]), "r"(a_lower[1]), "r"(b[0]), "r"(b[1])"#,
        )
    } else {
        let [a, b] = transposed.map(u8::from);
        let (params, sources, inputs) = match is_a_held {
            true => (
                "const u32* a, u64 b",
                format!("{{{}}}, {}", rows((0..4).map(input), 4, ""), input(4)),
                r#""r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b)"#,
            ),
            false => ("u64 a, u64 b", format!("{}, {}", input(0), input(1)), r#""l"(a), "l"(b)"#),
        };
        // Whether to add to the sums, then the signs of floats, then what is transposed in memory.
        let flags = match operand.bytes() {
            _ if !operand.is_float() => "1".to_string(),
            2 if is_a_held => format!("1, 1, 1, {b}"),
            2 => format!("1, 1, 1, {a}, {b}"),
            _ => "1, 1, 1".to_string(),
        };
        let ptx = format!(
            "wgmma.mma_async.sync.aligned.{shape}.{sum}.{ptx_operand}.{ptx_operand} \"\n               \"{{{sums}}}, \"\n               \"{sources}, {flags};"
        );
        (params, format!("wgmma<{sum}, {operand}, {columns}, {a}, {b}>(d, a, b)"), ptx, inputs)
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
