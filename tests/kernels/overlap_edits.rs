//! Edits to `hopper.co`. Those that nothing depends on keep its optimisations, and the others get a remark.

use croq_core::{Compilation, Options, Source};
use croq_runtime::__testing::{Arch, Nvrtc};
use croqtile::__private::Argument;
use croqtile::Result;
use croqtile::prelude::*;

use crate::sources::{NoHeaders, compiled, remarks};
use crate::support::{assert_close, filled, floats, gpu_or_checker, kernels, product, widened};

/// Some text of the example, and what replaces it. `@` stands for the text itself.
type Edit = (&'static str, &'static str);

const FUNCTIONS: &str = "
    __device__ void nop() {}
    __device__ int twice(int x) { return 2 * x; }
    __device__ void note(int* place, int x) { if (threadIdx.x == 128) *place = twice(x); }
    __device__ void fence() { __threadfence_block(); }
    __device__ void indirect() { nop(); fence(); }
    __device__ void peek(const bf16* tile) {}
    __device__ void large(int* place) { int all[64]; for (int i = 0; i < 64; i++) all[i] = place[i]; *place = all[*place]; }
";

const BEFORE_ROLES: &str = "parallel role by 3 : group-4 {";
const IN_WAVE: &str = "tile = wave # block;";
const REFILL_WAIT: &str = "wait empty.at(turn);";
const FILLED: &str = "trigger full.at(turn) after a_load, b_load;";
const STAGE_WAIT: &str = "wait full.at(turn);";
const MULTIPLY: &str = "mma.row.row sum, a_tiles[turn % STAGES].subspan(TILE_M / 2, TILE_K).at(part, 0), b_tiles[turn % STAGES];";
const RELEASE: &str = "trigger empty.at(turn);";

const UNUSED_SCALAR: Edit = (RELEASE, "@ unused = turn + 1;");
const NOT_READY: Edit = (" = ready", "");
const LATE_REFILL: Edit = (REFILL_WAIT, "if (turn >= STAGES) wait empty.at(turn - STAGES);");
const NOP_IN_PRODUCER: Edit = (FILLED, "@ call nop();");
const NOP_IN_CONSUMER: Edit = (RELEASE, "call nop(); @ call nop();");
const NOP_BEFORE_ROLES: Edit = (BEFORE_ROLES, "call nop(); @ call nop();");

fn edited(edits: &[Edit]) -> String {
    let mut text = include_str!("../../examples/matmul/hopper.co")
        .replace("int blocks)", "int blocks, s32 [4, 64] log)");
    for (old, new) in edits {
        assert_eq!(text.matches(old).count(), 1, "{old}");
        text = text.replace(old, &new.replace('@', old));
    }
    format!("{FUNCTIONS}{text}")
}

fn compile(text: &str) -> Compilation {
    let options = Options { validates_ir: true, ..Options::default() };
    let compilation = croq_core::compile(Source::new("edited.co", text), &options, &mut NoHeaders);
    assert_eq!(compilation.errors, [], "{text}");
    compilation
}

/// One block makes two tiles of five steps each, so that the second starts in the middle of the ring.
fn assert_multiplies(text: &str) -> Result<()> {
    let function = compiled(text);
    let device = gpu_or_checker(function)?;
    let [m, n, k] = [130, 136, 264];
    let (a, left) = floats::<bf16, _>(&device, shape![m, k], 1)?;
    let (b, right) = floats::<bf16, _>(&device, shape![n, k], 2)?;
    let mut c = filled(&device, shape![m, n], bf16::NAN)?;
    let mut log = filled(&device, shape![4, 64], 0)?;
    function.call(&[
        Argument::tensor(&a),
        Argument::tensor(&b),
        Argument::tensor_mut(&mut c),
        Argument::scalar(1),
        Argument::tensor_mut(&mut log),
    ])?;
    assert_close(&widened(&c)?, &product(&left, &right, [m, n, k]), 1.0 / 250.0);
    Ok(())
}

/// What ptxas says of the kernel, if NVRTC is there.
fn assembler_log(compilation: &Compilation) -> Result<Option<String>> {
    let Ok(nvrtc) = Nvrtc::find() else { return Ok(None) };
    let function = &compilation.functions[0];
    let arch = Arch { capability: 90, is_virtual: false };
    Ok(Some(
        nvrtc
            .compile(&function.plan.body.first_executable().unwrap().with_lines(&function.cuda), arch, false)?
            .log,
    ))
}

fn assert_stays_fast(edits: &[Edit]) -> Result<()> {
    let text = edited(edits);
    let compilation = compile(&text);
    assert_eq!(remarks(&text), "");
    let cuda = kernels(&compilation.functions[0].cuda);
    for part in ["wgmma_wait<1>", "setreg_dec<40>", "setreg_inc<232>"] {
        assert!(cuda.contains(part), "`{part}` is not in {cuda}");
    }
    if let Some(log) = assembler_log(&compilation)? {
        assert!(log.contains(" 0 bytes spill stores") && !log.contains("Performance Loss"), "{log}");
    }
    assert_multiplies(&text)
}

macro_rules! harmless {
    ($($name:ident: $edits:expr;)*) => {$(
        #[test]
        fn $name() -> Result<()> {
            assert_stays_fast(&$edits)
        }
    )*};
}

harmless! {
    an_unused_scalar_is_harmless: [UNUSED_SCALAR];
    a_producer_may_wait_only_once_the_ring_is_full: [NOT_READY, LATE_REFILL];
    a_producer_may_wait_by_slot: [NOT_READY, (REFILL_WAIT, "if (turn >= STAGES) wait empty[turn % STAGES];")];
    a_call_in_the_producer_is_harmless: [NOP_IN_PRODUCER];
    a_call_in_the_consumer_is_harmless: [NOP_IN_CONSUMER];
    a_call_before_the_roles_is_harmless: [NOP_BEFORE_ROLES];
    harmless_edits_add_up: [UNUSED_SCALAR, NOT_READY, LATE_REFILL, NOP_IN_PRODUCER, NOP_IN_CONSUMER, NOP_BEFORE_ROLES];
    scalars_and_guards_are_harmless: [
        ("sum = mma.fill.f32 0;", "@ mutable f32 total = 0;"),
        (STAGE_WAIT, "f32 scale = turn * 0.5f; @ assert(log.at(0, 0) == 0, \"clean\");"),
        (MULTIPLY, "if (k < steps) { @ } total += scale; s32 other = call twice(turn);"),
        (RELEASE, "{ @ } total += log.at(1, log.at(0, 1));"),
        (REFILL_WAIT, "assert(log.at(0, 0) == 0, \"clean\"); @ __cpp__(\"int unused = turn + 1;\");"),
    ];
    independent_stores_are_harmless: [
        (IN_WAVE, "@ log.at(3, 0) = wave;"),
        (FILLED, "@ log.at(0, k % 64) = turn;"),
        (STAGE_WAIT, "log.at(1, 0) = turn; @"),
        (RELEASE, "log.at(2, part) = turn; @ __atomic_add(log.at(2, 2), 1);"),
    ];
    a_call_may_write_its_own_argument: [(RELEASE, "call note(&log.at(0, 0), turn); @")];
    the_release_may_have_conditions: [
        (RELEASE, "if (turn + STAGES < waves * steps) { if (log.at(0, 0) == k) @ else @ }"),
    ];
    each_operand_may_have_its_own_ring: [
        ("shared event full", "shared event b_full[2], b_empty[2] = ready, full"),
        ("b_tiles[STAGES];", "b_tiles[2];"),
        ("b_load = ", "trigger full.at(turn) after a_load; wait b_empty.at(turn); @"),
        ("=> b_tiles[turn % STAGES]", "=> b_tiles[turn % 2]"),
        (FILLED, "trigger b_full.at(turn) after b_load;"),
        (STAGE_WAIT, "@ wait b_full.at(turn);"),
        (", b_tiles[turn % STAGES]", ", b_tiles[turn % 2]"),
        (RELEASE, "@ trigger b_empty.at(turn);"),
    ];
    rows_past_the_end_may_skip_the_multiply: [(MULTIPLY, "if ((2 * row + part) * 64 < M) @")];
    small_buffers_are_harmless: [
        (BEFORE_ROLES, "shared s32 [4] early{7}; log.at(0, 0) = early.at(3); local s32 [2] mine{1}; @"),
        (RELEASE, "@ log.at(1, part) = mine.at(k % 2);"),
    ];
    a_stage_may_feed_two_accumulators: [
        ("sum = mma.fill.f32 0;", "@ right = mma.fill.f32 0;"),
        (MULTIPLY, "mma.row.row sum, a_tiles[turn % STAGES].subspan(64, TILE_K).at(part, 0), b_tiles[turn % STAGES].subspan(128, TILE_K).at(0, 0);
            mma.row.row right, a_tiles[turn % STAGES].subspan(64, TILE_K).at(part, 0), b_tiles[turn % STAGES].subspan(128, TILE_K).at(1, 0);"),
        ("mma.store sum, c_tiles[part];", "mma.store sum, c_tiles[part].subspan(64, 128).at(0, 0);
            mma.store right, c_tiles[part].subspan(64, 128).at(0, 1);"),
    ];
    the_multiplies_may_have_a_barrier_between_them: [
        (MULTIPLY, "mma.row.row sum, a_tiles[turn % STAGES].subspan(64, 32).at(part, 0), b_tiles[turn % STAGES].subspan(TILE_N, 32).at(0, 0);
            sync.barrier : group-4;
            mma.row.row sum, a_tiles[turn % STAGES].subspan(64, 32).at(part, 1), b_tiles[turn % STAGES].subspan(TILE_N, 32).at(0, 1);"),
    ];
    a_stage_may_be_multiplied_in_pieces: [(MULTIPLY, "foreach piece in 2 {
        f32 unused = piece * 0.5f;
        mma.row.row sum, a_tiles[turn % STAGES].subspan(64, 32).at(part, piece), b_tiles[turn % STAGES].subspan(TILE_N, 32).at(0, piece);
        call nop();
    }")];
}

const OVERLAP: &str = "wgmma_wait<1>";
const REGISTERS: &str = "setreg_dec";

#[test]
fn prints_keep_both_optimisations_and_get_a_remark_about_ptxas() -> Result<()> {
    let text = edited(&[
        (FILLED, "@ if (turn > 99) println(\"filled \", turn);"),
        (RELEASE, "if (turn > 99) println(\"used \", turn); @"),
    ]);
    let compilation = compile(&text);
    let cuda = kernels(&compilation.functions[0].cuda);
    assert!(cuda.contains(OVERLAP) && cuda.contains(REGISTERS), "{cuda}");
    assert!(compilation.remarks.len() == 1 && remarks(&text).contains("ptxas may serialise"));
    if let Some(log) = assembler_log(&compilation)? {
        assert!(log.contains(" 0 bytes spill stores") && !log.contains("ignored"), "{log}");
    }
    assert_multiplies(&text)
}

#[test]
fn an_edit_that_ends_an_optimisation_gets_a_remark() {
    let cases: [(&[Edit], &str, &[&str]); 8] = [
        (
            &[(RELEASE, "@ call indirect();")],
            OVERLAP,
            &["do not overlap", "uses `__threadfence_block`", "call indirect"],
        ),
        (&[(FILLED, "@ call fence();")], OVERLAP, &["do not overlap", "call fence"]),
        (&[(RELEASE, "@ sum *= 1;")], OVERLAP, &["may use `sum`", "sum *= 1"]),
        (&[(RELEASE, "@ if (k > 99) break;")], OVERLAP, &["end an iteration early", "break"]),
        (&[(RELEASE, "call peek(a_tiles[0]); @")], OVERLAP, &["may write `a_tiles`", "call peek"]),
        (
            &[(MULTIPLY, "if (k < 99) { sync.barrier : group-4; @ }")],
            OVERLAP,
            &["complete by the end of this statement", "if (k < 99)"],
        ),
        (
            &[(FILLED, "@ call large(log);")],
            REGISTERS,
            &["may need many registers", "call large", "`setreg`"],
        ),
        (&[(BEFORE_ROLES, "local f32 [64] early; @")], REGISTERS, &["declared before the roles", "early"]),
    ];
    for (edits, lost, parts) in cases {
        let text = edited(edits);
        let compilation = compile(&text);
        assert!(!kernels(&compilation.functions[0].cuda).contains(lost), "{edits:?}");
        let remarks = remarks(&text);
        assert!(parts.iter().all(|part| remarks.contains(part)), "{edits:?}: {remarks}");
    }
}

/// With a late release, each of these producers would wait for ever.
#[test]
fn a_stage_that_the_next_load_waits_for_is_released_at_once() -> Result<()> {
    let cases: [&[Edit]; 2] = [
        &[NOT_READY, (REFILL_WAIT, "if (turn >= 1) wait empty.at(turn - 1);")],
        &[NOT_READY, (REFILL_WAIT, ""), (FILLED, "@ wait empty.at(turn);")],
    ];
    for edits in cases {
        let text = edited(edits);
        let compilation = compile(&text);
        assert!(!kernels(&compilation.functions[0].cuda).contains(OVERLAP));
        assert!(remarks(&text).contains("before the next stage is filled"), "{}", remarks(&text));
        assert_multiplies(&text)?;
    }
    Ok(())
}

#[test]
fn the_examples_get_no_remark() {
    let gemm = include_str!("../../examples/kernels/gemm.co");
    for text in [
        include_str!("../../examples/matmul/hopper.co"),
        include_str!("../../examples/kernels/attention.co"),
        gemm,
        &format!("#define FUSED\n{gemm}"),
    ] {
        assert_eq!(remarks(text), "");
    }
}
