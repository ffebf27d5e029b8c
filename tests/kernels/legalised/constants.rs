//! The macros that describe the target, and the limits that `CROQ_ARCH` gives the CPU.

use croqtile::__private::Argument;
use croqtile::prelude::*;
use croqtile::{ErrorKind, Result};

use crate::architectures::{acted_target, under_each};
use crate::sources::compiled;
use crate::support::{POISON, assert_fails, filled};

const DESCRIBED: &str = "
#if TARGET_SHARED_BYTES > 128 * 1024
#define IS_ROOMY 1
#else
#define IS_ROOMY 0
#endif
__co__ void described(s32 [7]& facts) {
    parallel by 1 {
        facts.at(0) = TARGET_CAPABILITY;
        facts.at(1) = TARGET_SHARED_BYTES / 1024;
        facts.at(2) = IS_ROOMY;
        facts.at(3) = TARGET_HAS_WGMMA;
        facts.at(4) = TARGET_HAS_TMA;
        facts.at(5) = TARGET_HAS_CLUSTERS;
        facts.at(6) = TARGET_HAS_FP8_MMA;
    }
}";

const TUNED: &str = "#[tune(KIB = [200, 120, 40])]
__co__ void tuned(s32 [1]& chosen) {
    parallel by 1 {
        shared s32 [KIB * 256] room;
        room.at(0) = KIB;
        chosen.at(0) = room.at(0);
    }
}";

/// Calls the function of `text` on the CPU with one tensor of this length, and returns what it leaves there.
fn results(text: &str, length: usize) -> Result<Vec<i32>> {
    let mut x = filled(&Device::cpu(), shape![length], POISON)?;
    compiled(text).call(&[Argument::tensor_mut(&mut x)])?;
    x.to_vec()
}

#[test]
fn each_architecture_gives_its_own_constants_and_limits() -> Result<()> {
    if under_each(["sm_80", "sm_89", "sm_90", "sm_120"], &Device::cpu()).is_some() {
        return Ok(());
    }
    let (facts, largest) = match acted_target().unwrap().capability {
        80 => ([80, 163, 1, 0, 0, 0, 0], 120),
        89 => ([89, 99, 0, 0, 0, 0, 1], 40),
        90 => ([90, 227, 1, 1, 1, 1, 1], 200),
        _ => ([120, 99, 0, 0, 1, 1, 1], 40),
    };
    assert_eq!(results(DESCRIBED, 7)?, facts);
    assert_eq!(results(TUNED, 1)?, [largest]);
    Ok(())
}

#[test]
fn what_does_not_suit_the_architecture_is_an_error() {
    if under_each(["sm_86"], &Device::cpu()).is_some() {
        return;
    }
    let fill = "{ parallel by 1 x.at(0) = 1; }";
    let cases = [
        (TUNED.replace("200, 120, 40", "120"), "122880 bytes of shared memory, but sm_86 has 101376"),
        (format!("__co__ void k(s32 [TARGET_HAS_TMA ? 1 : 900]& x) {fill}"), "changes what callers see"),
        (format!("#if TARGET_HAS_TMA\n__co__ void k(s32 [1]& x) {fill}\n#endif"), "leaves the function out"),
        (
            format!("#[tune(V = [TARGET_CAPABILITY])] __co__ void k(s32 [1]& x) {fill}"),
            "V = 90 is not one of these",
        ),
        (format!("#if !TARGET_HAS_TMA\n#error too old\n#endif\n__co__ void k(s32 [1]& x) {fill}"), "too old"),
    ];
    for (text, message) in cases {
        assert_fails(results(&text, 1), ErrorKind::Unsupported, &[message]);
    }
}
