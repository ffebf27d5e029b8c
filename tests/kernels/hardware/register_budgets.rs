//! `maxnreg`, `launch_bounds` and `setreg`, against the registers that a block really has.

use croq_core::Feature;
use croqtile::__private::Argument;
use croqtile::prelude::*;
use croqtile::{ErrorKind, Result};

use super::gpu_or_checker;
use crate::architectures::has_passed_as_hopper;
use crate::sources::{assert_refused, compiled};
use crate::support::{POISON, assert_fails, device_for, filled, integers, kernels, matrix};

#[test]
fn warps_are_charged_in_fours() {
    for (threads, attributes, granted) in [
        (32, "[[maxnreg(300)]]", 255),
        (256, "[[maxnreg(255)]]", 255),
        (257, "[[maxnreg(255)]]", 168),
        (288, "[[maxnreg(100)]]", 100),
        (416, "[[maxnreg(255)]]", 128),
        (800, "[[maxnreg(255)]]", 72),
        (288, "[[launch_bounds(_, 2)]] [[maxnreg(255)]]", 96),
        (160, "[[launch_bounds(_, 3)]] [[maxnreg(255)]]", 128),
        (64, "[[launch_bounds(544)]] [[maxnreg(255)]]", 96),
    ] {
        let text = format!(
            "__co__ void k(s32 [{threads}] y) {{ {attributes} parallel t by {threads} y.at(t) = t; }}"
        );
        let limit = format!("__maxnreg__({granted})");
        assert!(kernels(compiled(&text).cuda_source()).contains(&limit), "{limit} for {text}");
    }
}

#[test]
fn a_kernel_of_nine_warps_that_wants_every_register_launches() -> Result<()> {
    croq! {
        __co__ void heavy(s32 [192, 288] x, s32 [288] y, int turns) {
            [[maxnreg(255)]] parallel by 1 : block, t by 288 : thread {
                local s32 [192] r;
                foreach i in 192 : unroll r.at(i) = x.at(i, t);
                foreach k in turns foreach i in 192 : unroll r.at(i) += r.at((i + 1) % 192);
                s32 sum = 0;
                foreach i in 192 : unroll sum += r.at(i);
                y.at(t) = sum;
            }
        }
    }
    let device = device_for(heavy::runs_on)?;
    let (x, xs) = integers(&device, shape![192, 288], 1)?;
    let mut y = filled(&device, shape![288], POISON)?;
    heavy(&x, &mut y, 3)?;
    let sum = |t: usize| -> i32 {
        let mut r: Vec<i32> = (0..192).map(|i| xs[i * 288 + t]).collect();
        for i in (0..3 * 192).map(|step| step % 192) {
            r[i] += r[(i + 1) % 192];
        }
        r.iter().sum()
    };
    assert_eq!(y.to_vec()?, (0..288).map(sum).collect::<Vec<i32>>());
    Ok(())
}

/// A launch of this many warpgroups `g`, which runs `body` and then adds `g` to its row of `y`.
fn launch(attributes: &str, groups: usize, body: &str) -> String {
    format!(
        "{attributes} parallel by 1 : block {{
            shared event e, ring[2] = ready;
            parallel g by {groups} : group-4, t by 128 : thread {{ {body} y.at(g, t) += g + 1; }}
        }}\n"
    )
}

fn function(launches: &str) -> String {
    format!("__co__ void k(s32 [8, 128] y, int n) {{\n{launches}}}")
}

#[test]
fn trades_that_the_pool_covers_run() -> Result<()> {
    let trade = "if (g == 0) setreg.dec 40; else setreg.inc 232;";
    let launches = [
        ("", 3, "if (g == 0) setreg.dec 24; else setreg.inc 240; sync.barrier : block;".to_string()),
        ("", 4, "if (g == 3) setreg.dec 32; else setreg.inc 160; sync.barrier : block;".to_string()),
        ("", 2, "if (g == 0) setreg.dec 40; else setreg.inc 256;".to_string()),
        // Threads start with no more than the largest `setreg.inc`.
        ("", 3, "if (g == 0) setreg.dec 40; else setreg.inc 104;".to_string()),
        ("[[launch_bounds(_, 2)]]", 2, "if (g == 0) setreg.dec 40; else setreg.inc 216; sync.barrier : block;".to_string()),
        ("[[maxnreg(100)]]", 2, "if (g == 0) setreg.dec 40; else setreg.inc 152; sync.barrier : block;".to_string()),
        ("", 3, format!("if (n > 0) {{ {trade} }}")),
        ("", 3, "if (n > 0 && g == 0) setreg.dec 40; if (g > 0 && n >= 1) setreg.inc 232;".to_string()),
        ("", 3, format!("if (n < 0) yield; foreach k in n {{ {trade} }}")),
        // The registers go there and back, and then to another.
        ("", 3, format!("{trade} sync.barrier : block; if (g == 0) setreg.inc 168; else setreg.dec 168; sync.barrier : block;
            if (g == 2) setreg.dec 40; else setreg.inc 232;")),
        ("", 3, "if (g == 0) { wait e; setreg.dec 40; } else { trigger e; setreg.inc 232; }".to_string()),
    ];
    let text: String =
        launches.iter().map(|(attributes, groups, body)| launch(attributes, *groups, body)).collect();
    let function = compiled(&function(&text));
    let device = gpu_or_checker(function)?;
    for n in [0, 3] {
        let mut y = filled(&device, shape![8, 128], 0)?;
        function.call(&[Argument::tensor_mut(&mut y), Argument::scalar(n)])?;
        let with_group = |g: usize| launches.iter().filter(|(_, groups, _)| g < *groups).count();
        assert_eq!(y.to_vec()?, matrix(8, 128, |g, _| (with_group(g) * (g + 1)) as i32));
    }
    Ok(())
}

#[test]
fn an_increase_that_can_wait_for_ever_is_an_error() {
    for (attributes, groups, body, shortfall) in [
        ("", 3, "if (g == 0) setreg.dec 40; else setreg.inc 240;", "72 more registers, and only 56"),
        ("", 3, "if (g > 0) setreg.inc 176;", "8 more registers, and only 0"),
        ("", 4, "if (g == 0) setreg.dec 40; else setreg.inc 160;", "32 more registers, and only 24"),
        ("[[launch_bounds(_, 2)]]", 2, "if (g == 0) setreg.dec 40; else setreg.inc 224;", "only 88"),
        ("[[launch_bounds(512)]]", 3, "if (g == 0) setreg.dec 40; else setreg.inc 232;", "only 88"),
        ("[[maxnreg(64)]]", 2, "if (g == 0) setreg.dec 40; else setreg.inc 96;", "only 24"),
        ("", 3, "if (g == 0) { if (n > 0) setreg.dec 40; } else setreg.inc 232;", "only 0"),
        ("", 3, "if (g == 0) { foreach k in n setreg.dec 40; } else setreg.inc 232;", "only 0"),
        ("", 3, "if (g == 0) { if (n > 0) yield; setreg.dec 40; } else setreg.inc 232;", "only 0"),
        ("", 3, "if (g == 0) { setreg.dec 40; setreg.inc 168; } else setreg.inc 232;", "only 0"),
        (
            "",
            3,
            "if (g == 0) call croq::cuda::setreg_dec<40>(); else call croq::cuda::setreg_inc(240);",
            "only 56",
        ),
        ("", 3, r#"if (g > 0) asm volatile("setmaxnreg.inc.sync.aligned.u32 240;");"#, "only 0"),
        ("", 3, r#"if (g > 0) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;\n" :: "n"(240));"#, "only 0"),
        ("", 3, r#"if (g > 0) __cpp__("croq::cuda::setreg_inc<240>();");"#, "only 0"),
        (
            "",
            3,
            r#"if (g > 0) __cpp__(R"(asm volatile("setmaxnreg.inc.sync.aligned.u32 240;");)");"#,
            "only 0",
        ),
    ] {
        assert_refused(&function(&launch(attributes, groups, body)), &["can wait for ever", shortfall]);
    }
}

#[test]
fn a_decrease_that_waits_for_the_increase_is_an_error() {
    for body in [
        "if (g > 0) setreg.inc 232; sync.barrier : block; if (g == 0) setreg.dec 40;",
        "if (g == 0) { wait e; setreg.dec 40; } else { setreg.inc 232; trigger e; }",
        "if (g == 0) { __bar_sync(1, 384); setreg.dec 40; } else { setreg.inc 232; __bar_arrive(1, 384); }",
        "if (g == 0) { foreach k in n wait ring.at(k); setreg.dec 40; }
         else { setreg.inc 232; foreach k in n trigger ring.at(k); }",
    ] {
        assert_refused(&function(&launch("", 3, body)), &["can wait for ever", "waits for the others first"]);
    }
}

#[test]
fn the_other_rules_of_setreg_are_errors() {
    for (body, words) in [
        ("setreg.dec 176;", "cannot raise the count to 176"),
        ("setreg.dec 40; setreg.dec 48;", "has 40 registers here"),
        (
            "if (g == 0) setreg.dec 40; if (g == 1) setreg.inc 104; if (g == 2) setreg.inc 232;",
            "cannot lower the count to 104",
        ),
        ("foreach k in n { setreg.dec 80; setreg.dec 40; }", "cannot raise the count to 80"),
        ("setreg.dec 16;", "from 24 to 256"),
        ("setreg.dec 44;", "multiple of 8"),
        ("setreg.dec n;", "constant"),
        ("if (t < 64) setreg.dec 40;", "all 128 threads"),
        ("if (t < n) setreg.dec 40;", "all 128 threads"),
        ("call croq::cuda::setreg_dec<48>(40);", "takes one count"),
        ("s32 v = call croq::cuda::setreg_dec(40);", "has no value"),
    ] {
        assert_refused(&function(&launch("", 3, body)), &[words]);
    }
}

#[test]
fn the_cpu_shows_an_increase_that_the_compiler_cannot_see_waiting_for_ever() -> Result<()> {
    if has_passed_as_hopper(Feature::SetMaxNReg)? {
        return Ok(());
    }
    let body = r#"if (g == 0) setreg.dec 40; __cpp__("if (g > 0) croq::cuda::setreg_inc<240>();");"#;
    let function = compiled(&function(&launch("", 3, body)));
    let mut y = filled(&Device::cpu(), shape![8, 128], 0)?;
    let outcome =
        function.call(&[Argument::tensor_mut(&mut y), Argument::scalar(0)]).and_then(|()| y.to_vec());
    assert_fails(
        outcome,
        ErrorKind::Fault,
        &["deadlock", "in `setreg.inc`, for registers that no warpgroup gives back"],
    );
    Ok(())
}
