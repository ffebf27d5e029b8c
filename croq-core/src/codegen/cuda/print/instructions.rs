//! The function around each MMA instruction, printed from its shape and types.

use crate::base::types::Type;
use crate::codegen::cuda::tree::Instruction;
use crate::ir::Level;

/// `items` with commas between them, in rows that keep the lines short.
fn rows(items: impl Iterator<Item = String>, per_row: usize, between_rows: &str) -> String {
    let items: Vec<String> = items.collect();
    items.chunks(per_row).map(|row| row.join(", ")).collect::<Vec<String>>().join(between_rows)
}

pub(super) fn wrapper(instruction: &Instruction) -> String {
    let Instruction { holder, columns, sum, operand, transposed, is_a_held, is_sparse } = *instruction;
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
    let inputs_in =
        |range: std::ops::Range<u32>| -> String { format!("{{{}}}", rows(range.map(input), 4, "")) };
    let (mut params, mut model, mut inputs, a_and_b) = match (holder, is_a_held) {
        (Level::Warp, _) => {
            let b: Vec<String> =
                (0..2 << u32::from(is_sparse)).map(|index| format!(r#""r"(b[{index}])"#)).collect();
            (
                "const u32* a_upper, const u32* a_lower, const u32* b".to_string(),
                format!("mma<{sum}, {operand}>(d, a_upper, a_lower, b"),
                format!(
                    r#""r"(a_upper[0]), "r"(a_lower[0]), "r"(a_upper[1]), "r"(a_lower[1]), {}"#,
                    b.join(", ")
                ),
                format!("{}, {}", inputs_in(0..4), inputs_in(4..4 + b.len() as u32)),
            )
        }
        (_, is_a_held) => {
            let [a, b] = transposed.map(u8::from);
            let (params, inputs, a_and_b) = match is_a_held {
                true => (
                    "const u32* a, u64 b",
                    r#""r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b)"#,
                    format!("{}, {}", inputs_in(0..4), input(4)),
                ),
                false => ("u64 a, u64 b", r#""l"(a), "l"(b)"#, format!("{}, {}", input(0), input(1))),
            };
            (
                params.to_string(),
                format!("wgmma<{sum}, {operand}, {columns}, {a}, {b}>(d, a, b"),
                inputs.to_string(),
                a_and_b,
            )
        }
    };
    // The positions, and which lanes of each four supply them.
    let (family, mut positions) = (if is_sparse { ".sp" } else { "" }, String::new());
    if is_sparse {
        positions = format!(", {}, 0", input(inputs.split(", ").count() as u32));
        params += ", u32 positions";
        model += ", positions";
        inputs += r#", "r"(positions)"#;
    }
    let mut clear = String::new();
    let ptx = if holder == Level::Warp {
        format!(
            "mma{family}.sync.aligned.{shape}.row.col.{sum}.{ptx_operand}.{ptx_operand}.{sum} \"\n               \"{{{sums}}}, {a_and_b}, {{{sums}}}{positions};"
        )
    } else {
        // Whether to add to the sums, then the signs of floats, then what is transposed in memory.
        let [a, b] = transposed.map(u8::from);
        let flags = match operand.bytes() {
            _ if !operand.is_float() => String::new(),
            2 if is_a_held => format!(", 1, 1, {b}"),
            2 => format!(", 1, 1, {a}, {b}"),
            _ => ", 1, 1".to_string(),
        };
        let adds = input(inputs.split(", ").count() as u32);
        params += ", bool adds = true";
        inputs += r#", "r"(u32(adds))"#;
        clear = format!("if (!adds) model::clear_sums(d, {});\n  ", 4 * count);
        format!(
            "{{ .reg .pred adds; setp.ne.u32 adds, {adds}, 0; \"\n               \"wgmma.mma_async{family}.sync.aligned.{shape}.{sum}.{ptx_operand}.{ptx_operand} \"\n               \"{{{sums}}}, \"\n               \"{a_and_b}{positions}, adds{flags}; }}"
        )
    };
    format!(
        "namespace croq {{
CROQ_INLINE void {name}({register}* d, {params}) {{
#ifdef CROQ_CPU
  {clear}model::{model});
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
