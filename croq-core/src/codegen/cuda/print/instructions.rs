//! The function around each MMA instruction, printed from its shape and types.
//!
//! On a GPU the function is one `asm` statement, and on the CPU it is a call of the model.

use crate::base::types::Type;
use crate::codegen::cuda::tree::Instruction;
use crate::target::mma::MmaFamily;

/// Ends one string of PTX, and starts the next on a new line.
const PTX_BREAK: &str = "\"\n               \"";

/// The function of one instruction, while its parts are gathered.
struct Wrapper {
    /// The parameters after the accumulator.
    params: Vec<&'static str>,
    /// What the model is called with after the accumulator.
    model_args: Vec<&'static str>,
    /// The number of the `asm` statement's outputs, which are the registers of the accumulator.
    outputs: u32,
    /// Its inputs, with their constraints.
    inputs: Vec<String>,
}

impl Wrapper {
    /// Adds a parameter that the model takes too.
    fn param(&mut self, declaration: &'static str) {
        self.params.push(declaration);
        self.model_args.push(declaration.rsplit(' ').next().unwrap_or(declaration));
    }

    /// Adds an input, and returns how the PTX names it.
    fn input(&mut self, constraint: char, value: &str) -> String {
        let number = self.outputs as usize + self.inputs.len();
        self.inputs.push(format!("\"{constraint}\"({value})"));
        format!("%{number}")
    }

    /// Adds these registers as inputs, and returns the PTX vector of them.
    fn vector(&mut self, registers: &[&str]) -> String {
        let names: Vec<String> = registers.iter().map(|register| self.input('r', register)).collect();
        format!("{{{}}}", names.join(", "))
    }

    /// Adds A, B and any metadata, and returns how the PTX names the first two and what it has for the third.
    fn operands(&mut self, instruction: &Instruction) -> (String, String) {
        let (a, b) = match instruction.family {
            MmaFamily::Sync => {
                self.param("const u32* a_upper");
                self.param("const u32* a_lower");
                self.param("const u32* b");
                let b_registers = if instruction.is_sparse { 4 } else { 2 };
                let a = self.vector(&["a_upper[0]", "a_lower[0]", "a_upper[1]", "a_lower[1]"]);
                (a, self.vector(&["b[0]", "b[1]", "b[2]", "b[3]"][..b_registers]))
            }
            MmaFamily::Wgmma => {
                let a = if instruction.has_a_in_registers {
                    self.param("const u32* a");
                    self.vector(&["a[0]", "a[1]", "a[2]", "a[3]"])
                } else {
                    self.param("u64 a");
                    self.input('l', "a")
                };
                self.param("u64 b");
                (a, self.input('l', "b"))
            }
        };
        let mut metadata = String::new();
        if instruction.is_sparse {
            self.param("u32 metadata");
            // The 0 selects the lanes of each four that supply the metadata.
            metadata = format!(", {}, 0", self.input('r', "metadata"));
        }
        (format!("{a}, {b}"), metadata)
    }
}

pub(super) fn wrapper(instruction: &Instruction) -> String {
    let Instruction { family, n, accumulator, operand, transposed, is_sparse, .. } = *instruction;
    // Two `f16` sums share a register.
    let (register, constraint, count) = match accumulator {
        Type::F16 => ("u32", 'r', n / 4),
        Type::S32 => ("s32", 'r', n / 2),
        _ => ("f32", 'f', n / 2),
    };
    let mut wrapper =
        Wrapper { params: Vec::new(), model_args: Vec::new(), outputs: count, inputs: Vec::new() };
    let (a_and_b, metadata) = wrapper.operands(instruction);
    let model_args = wrapper.model_args.join(", ");
    let d = rows((0..count).map(|index| format!("%{index}")), 16, &format!(", {PTX_BREAK}"));
    let shape = format!("m{}n{n}k{}", family.m(), instruction.k());
    let ptx_operand = if operand == Type::F32 { "tf32" } else { operand.name().trim_start_matches("f8_") };
    let types = format!("{accumulator}.{ptx_operand}.{ptx_operand}");

    let model;
    let ptx;
    match family {
        MmaFamily::Sync => {
            model = format!("model::mma<{accumulator}, {operand}>(d, {model_args});");
            // The macro stands between two strings.
            let opcode = if is_sparse { "\" CROQ_MMA_SP \"" } else { "mma" };
            ptx = format!(
                "{opcode}.sync.aligned.{shape}.row.col.{types}.{accumulator} {PTX_BREAK}\
                 {{{d}}}, {a_and_b}, {{{d}}}{metadata};"
            );
        }
        MmaFamily::Wgmma => {
            let [a, b] = transposed.map(u8::from);
            model = format!(
                "if (!adds) model::clear_sums(d, {});\n  \
                 model::wgmma<{accumulator}, {operand}, {n}, {a}, {b}>(d, {model_args});",
                4 * count
            );
            wrapper.params.push("bool adds = true");
            let adds = wrapper.input('r', "u32(adds)");
            let flags = wgmma_flags(instruction);
            let sparse = if is_sparse { ".sp" } else { "" };
            ptx = format!(
                "{{ .reg .pred adds; setp.ne.u32 adds, {adds}, 0; {PTX_BREAK}\
                 wgmma.mma_async{sparse}.sync.aligned.{shape}.{types} {PTX_BREAK}\
                 {{{d}}}, {PTX_BREAK}\
                 {a_and_b}{metadata}, adds{flags}; }}"
            );
        }
    }
    let name = instruction.name();
    let params = wrapper.params.join(", ");
    let inputs = wrapper.inputs.join(", ");
    let outputs =
        rows((0..count).map(|index| format!("\"+{constraint}\"(d[{index}])")), 7, ",\n                 ");
    format!(
        "namespace croq {{
CROQ_INLINE void {name}({register}* d, {params}) {{
#ifdef CROQ_CPU
  {model}
#else
  asm volatile(\"{ptx}\"
               : {outputs}
               : {inputs});
#endif
}}
}}  // namespace croq
"
    )
}

/// The last operands of a WGMMA: the signs of floats, and then whether each 16-bit operand in memory is transposed.
fn wgmma_flags(instruction: &Instruction) -> String {
    let [a, b] = instruction.transposed.map(u8::from);
    match instruction.operand.bytes() {
        _ if !instruction.operand.is_float() => String::new(),
        2 if instruction.has_a_in_registers => format!(", 1, 1, {b}"),
        2 => format!(", 1, 1, {a}, {b}"),
        _ => ", 1, 1".to_string(),
    }
}

/// Joins `items` with commas, in rows that keep the lines short.
fn rows(items: impl Iterator<Item = String>, per_row: usize, between_rows: &str) -> String {
    let items: Vec<String> = items.collect();
    items.chunks(per_row).map(|row| row.join(", ")).collect::<Vec<String>>().join(between_rows)
}
