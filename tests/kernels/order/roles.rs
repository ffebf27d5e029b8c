//! The order between roles and the statements after them, and what a signal from some of a role's threads stands for.

use croqtile::Result;

use super::{data, expected, run};

#[test]
fn a_statement_in_no_role_sees_what_the_roles_before_it_wrote() -> Result<()> {
    let body = "
        parallel by 1 : block {
            parallel w by 2 : group, t by 32 : thread inthreads.async (w == 1) y.at(t) = x.at(t);
            parallel t by 32 : thread y.at(32 + t) = y.at(31 - t);
        }
        // The first role waits for the second, so the barrier cannot stand between them.
        parallel w by 3 : group, t by 32 : thread {
            shared s32 [32] box;
            shared event go;
            inthreads.async (w == 1) { wait go; box.at(t) = x.at(64 + t); }
            inthreads.async (w == 2) trigger go;
            if (w == 0) y.at(64 + t) = box.at(31 - t);
        }
        parallel w by 2 : group, t by 32 : thread {
            shared s32 [32] box;
            shared event go;
            inthreads.async (w == 0) { wait go; box.at(t) = x.at(96 + t); }
            inthreads.async (w == 1) trigger go;
            if (t < 16) y.at(96 + 16 * w + t) = box.at(31 - 16 * w - t);
        }";
    let x = data(128);
    let source = |at: usize| -> usize {
        if at < 32 {
            at
        } else if at < 64 {
            63 - at
        } else {
            at ^ 31
        }
    };
    assert_eq!(run(body, &x, 0)?, expected(128, |at| Some(x[source(at)])));
    Ok(())
}

#[test]
fn a_role_may_exchange_signals_with_statements_in_no_role() -> Result<()> {
    let body = "parallel w by 2 : group, t by 32 : thread {
        shared s32 [32] box;
        shared event full, empty = ready;
        inthreads.async (w == 0) foreach i in 3 { wait empty; box.at(t) = x.at(i # t); trigger full; }
        if (w == 1) foreach i in 3 { wait full; y.at(i # t) = box.at(31 - t); trigger empty; }
    }";
    let x = data(96);
    assert_eq!(run(body, &x, 0)?, expected(96, |at| Some(x[at ^ 31])));
    Ok(())
}

#[test]
fn one_thread_may_signal_for_a_whole_copy() -> Result<()> {
    let pipeline = |part: usize, count: &str, picks: &str| -> String {
        format!(
            "parallel g by 2 : group-4 {{
                shared s32 [512] box;
                shared event{count} full, empty = ready;
                inthreads.async (g == 0) foreach i in 2 {{
                    wait empty;
                    dma.copy x.subspan(512).at(2 * {part} + i) => box;
                    parallel t by 128 : thread if ({picks}) trigger full;
                }}
                inthreads.async (g == 1) foreach i in 2 {{
                    wait full;
                    dma.copy box => y.subspan(512).at(2 * {part} + i);
                    parallel t by 128 : thread if ({picks}) trigger empty;
                }}
            }}"
        )
    };
    let body = pipeline(0, "", "t == 0") + &pipeline(1, "", "t % 32 == 0") + &pipeline(2, "<1>", "t == n");
    let x = data(6 * 512);
    assert_eq!(run(&body, &x, 77)?, x);
    Ok(())
}
