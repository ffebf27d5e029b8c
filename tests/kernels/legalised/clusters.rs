//! Clusters on a target that has none.

use croqtile::__private::Argument;
use croqtile::Result;
use croqtile::prelude::*;

use super::{assert_refused_for, compiled_with, options_for};
use crate::support::{POISON, filled, gpu_or_checker, integers, matrix};

#[test]
fn separate_blocks_keep_their_ranks_and_load_what_the_first_names() -> Result<()> {
    let ring = |row: usize, event: &str| -> String {
        format!(
            "parallel by 2 : cluster, b by 4 : block, role by 2 : group-4, t by 128 : thread {{
                shared s32 [1, 128] stages[2];
                shared event full[2];
                shared {event} empty[2] = ready;
                inthreads.async (role == 0) foreach turn in M {{
                    wait empty.at(turn);
                    load = tma.load.async.multicast x.subspan(1, 128).at(turn, 0) => stages[turn % 2];
                    trigger full.at(turn) after load;
                }}
                inthreads.async (role == 1) foreach turn in M {{
                    wait full.at(turn);
                    y.at({row}, b, t) += (b + 1) * stages[turn % 2].at(0, t);
                    trigger.cluster empty.at(turn);
                }}
            }}\n"
        )
    };
    let text = format!(
        "__co__ void separate(s32 [M, 128] x, s32 [4, 4, 128]& y) {{
            {} {}
            parallel rank by 2 : cluster, {{b, half}} by [4, 2] : block, t by 64 : thread {{
                tile = tma.copy.multicast x.subspan(1, 64).at(b, half) => shared;
                y.at(2, b, half # t) += tile.at(0, t) + 1000 * rank;
            }}
            parallel by 1 : cluster, b by 4 : block, t by 128 : thread {{
                sync.barrier : cluster;
                y.at(3, b, t) += b;
            }}
        }}",
        ring(0, "event"),
        ring(1, "event<2>")
    );
    let (function, kernels) = compiled_with(&text, &options_for(80, &[]));
    assert!(!kernels.contains("cluster"), "{kernels}");
    let device = gpu_or_checker(function)?;
    let (x, xs) = integers(&device, shape![5, 128], 1)?;
    let mut y = filled(&device, shape![4, 4, 128], POISON)?;
    function.call(&[Argument::tensor(&x), Argument::tensor_mut(&mut y)])?;
    let added = |launch: usize, b: usize, t: usize| -> i32 {
        match launch {
            0 | 1 => (b as i32 + 1) * xs[t..].iter().step_by(128).sum::<i32>(),
            2 => xs[b / 2 * 256 + t] + 1000 * (b as i32 % 2),
            _ => b as i32,
        }
    };
    assert_eq!(y.to_vec()?, matrix(16, 128, |row, t| POISON + added(row / 4, row % 4, t)));
    Ok(())
}

#[test]
fn what_joins_the_blocks_is_an_error_that_names_it() {
    let cases = [
        ("sync.barrier : cluster;", "`sync.barrier : cluster`"),
        (
            "y.at(b, t) = t; trigger.cluster e; wait e; z.at(b, t) = y.at(1 - b, t);",
            "a `trigger.cluster` that may hand data to another block",
        ),
        (
            "y.at(b, t) = 0; trigger.cluster e; wait e; __atomic_add(y.at(1 - b, t), 1);",
            "a `trigger.cluster` that may hand data to another block",
        ),
        (
            "y.at(b, t) = 0; trigger.cluster e; wait e; y.at(1 - b, t) = 1;",
            "a `trigger.cluster` that may hand data to another block",
        ),
        (
            "s = tma.copy.multicast y.chunkat(b, _) => shared; y.at(b, t) = s.at(0, t) + 1;",
            "a `.multicast` in a launch that may hand data to another block",
        ),
        (
            "if (rank == 0) trigger.cluster once; wait once;",
            "a `trigger.cluster` that may differ between the blocks",
        ),
        (
            "tile = tma.copy.multicast y.subspan(1, 128).at(z.at(b, 0) & 1, 0) => shared;",
            "a `.multicast` that may differ between the blocks",
        ),
    ];
    for (body, construct) in cases {
        let text = format!(
            "__co__ void joined(s32 [2, 128] y, s32 [2, 128] z) {{
                parallel rank by 2 : cluster, b by 2 : block, t by 128 : thread {{
                    shared event e; shared event<1> once;
                    {body}
                }}
            }}"
        );
        assert_refused_for(
            89,
            &text,
            &[construct, "needs sm_90 or newer", "is sm_89", "Blackwell", "test.co:4"],
        );
    }
}
