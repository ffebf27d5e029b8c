//! Programs that order their threads themselves, which no inserted barrier may hold up.

use croqtile::Result;

use super::{data, expected, run};

#[test]
fn a_flag_between_two_warps_gets_no_barrier_in_its_way() -> Result<()> {
    let body = "parallel b by 1 : block {
        shared s32 [1] flag{0}, box{0};
        parallel t by 64 : thread {
            if (t == 0) {
                while (__atomic_add(flag.at(0), 0) == 0) {}
                sync.fence : block;
                y.at(0) = box.at(0);
            }
            if (t == 32) { box.at(0) = n; sync.fence : block; __atomic_exch(flag.at(0), 1); }
        }
    }";
    assert_eq!(run(body, &data(1), 41)?, [41]);
    Ok(())
}

#[test]
fn warps_take_turns_by_a_lock() -> Result<()> {
    let body = "parallel b by 1 : block {
        shared s32 [1] lock{0}, total{0};
        parallel t by 128 : thread if (t % 32 == 0) {
            while (__atomic_cas(lock.at(0), 0, 1) != 0) {}
            sync.fence : block;
            total.at(0) += x.at(t);
            sync.fence : block;
            __atomic_exch(lock.at(0), 0);
        }
        y.at(0) = total.at(0);
    }";
    let x = data(128);
    assert_eq!(run(body, &x, 0)?, expected(128, |t| (t == 0).then(|| x.iter().step_by(32).sum())));
    Ok(())
}

#[test]
fn the_compiler_keeps_clear_of_named_barrier_zero() -> Result<()> {
    let body = "parallel b by 1 : block, w by 4 : group, t by 32 : thread {
        shared s32 [128] s;
        inthreads (w >= 2) __bar_sync(0, 64);
        s.at(w # t) = x.at(w # t);
        y.at(w # t) = s.at(127 - w # t);
    }";
    let x = data(128);
    assert_eq!(run(body, &x, 0)?, expected(128, |t| Some(x[127 - t])));
    Ok(())
}

#[test]
fn an_event_that_is_declared_in_a_loop_is_new_in_each_iteration() -> Result<()> {
    // One loop leaves `room` without a signal, and the other with one that nobody takes.
    for leftover in ["if (pass < 0) trigger room;", "trigger room;"] {
        let body = format!(
            "parallel b by 1 : block foreach pass in N {{
                shared event room = ready;
                shared event filled;
                shared s32 [1] box;
                parallel w by 2 : group, t by 32 : thread {{
                    inthreads.async (w == 0 && t == 0) {{ wait room; box.at(0) = x.at(pass); trigger filled; }}
                    inthreads.async (w == 1 && t == 0) {{ wait filled; y.at(pass) = box.at(0); {leftover} }}
                }}
            }}"
        );
        assert_eq!(run(&body, &data(5), 0)?, data(5), "{leftover}");
    }
    Ok(())
}
