//! An index that is out of range for an instance that is sure to run is a compile error.

use croqtile::prelude::*;
use croqtile::{ErrorKind, Result};

use crate::random::{Random, seeds};
use crate::sources::{assert_refused, compile, compiled};
use crate::support::{POISON, assert_fails, filled, integers};

fn function(body: &str) -> String {
    format!(
        "__co__ void k(s32 [64] x, s32 [64]& y, s32 [16, 8] m, s32 [1000000] long_one, s32 [N] open, int n) {{ {body} }}"
    )
}

#[test]
fn the_error_names_the_index_and_an_instance() {
    for (body, index, example) in [
        ("parallel t by 64 y.at(t) = x.at(t) - x.at(t - 1);", "-1", "t = 0"),
        ("parallel t by 64 y.at(t + 1) = 0;", "64", "t = 63"),
        ("parallel b by 3, t by 32 y.at(b # t) = 0;", "64", "b = 2, t = 0"),
        ("parallel b by 3, t by 32 if (b # t <= 64) y.at(b # t) = 0;", "64", "b = 2, t = 0"),
        ("parallel t by 128 if (t <= 64) y.at(t) = 0;", "64", "t = 64"),
        ("parallel t by 128 { if (t > 64) yield; y.at(t) = 0; }", "64", "t = 64"),
        ("parallel t by 64 if (t % 2 == 0) y.at(t) = 0; else y.at(t) = x.at(t + 1);", "64", "t = 63"),
        ("parallel t by 64 y.at(t) = t > 0 ? x.at(t - 2) : 0;", "-1", "t = 1"),
        ("parallel t by 64 y.at(t) = t > 0 && x.at(t + 1) > 0;", "64", "t = 63"),
        ("parallel t by 64 { j = t < 60 ? t : t + 1; y.at(t) = x.at(j); }", "64", "t = 63"),
        ("parallel t by 64 { s32 j = t + 1; y.at(t) = x.at(j); }", "64", "t = 63"),
        ("parallel t by 64 y.at(t) = x.at((t + 9) % 65);", "64", "t = 55"),
        ("parallel t by 33 y.at(t) = x.at((2 * t) ^ 1);", "65", "t = 32"),
        ("parallel t by 64 if (x.at(t + 1) > 0) y.at(t) = 0;", "64", "t = 63"),
        ("parallel t by 64 __atomic_add(y.at(2 * t), 1);", "126", "t = 63"),
        ("parallel t by 64 { shared s32 [32] s; s.at(t) = 0; }", "63", "t = 63"),
        ("parallel by 1 { local s32 [4] r; foreach i in 5 r.at(i) = 0; }", "4", "i = 4"),
        ("parallel by 1 foreach {i, j} in [16, 9] m.at(i, j) = 0;", "8", "j = 8"),
        ("parallel by 1 foreach i in 9 foreach j in i + 1 m.at(0, j) = 0;", "8", "j = 8"),
        ("parallel by 1 with i in 70 { foreach i(4::10) y.at(i) = 0; }", "64", "i = 64"),
        ("parallel by 1 foreach i in 200 { if (i > 64) continue; y.at(i) = 0; }", "64", "i = 64"),
        ("parallel by 1 foreach i in 200 { y.at(i) = 0; if (i == 64) break; }", "64", "i = 64"),
        ("parallel by 1 foreach i in 1000000 long_one.at(i + 1) = 0;", "1000000", "i = 999999"),
        ("parallel b by 3907, t by 256 long_one.at(b # t) = 0;", "1000191", "b = 3906, t = 255"),
        ("parallel b by 2, t by 40 y.subspan(40).at(b).at(t) = 0;", "79", "b = 1, t = 39"),
        ("parallel t by 5 y.subspan(4).at(1).at(t) = 0;", "4", "t = 4"),
        ("foreach i in 3 parallel t by 32 y.at(32 * i + t) = 0;", "64", "i = 2, t = 0"),
        ("foreach i in 64 y.at(i) = x.at(i + 1);", "64", "i = 63"),
    ] {
        assert_refused(&function(body), &[&format!("index {index} is out of bounds"), example]);
    }
    let in_apply =
        "parallel by 1 : group { frag s32 [16, 8] c; apply {i, j} in c.span c.at(i, j) = m.at(i, j + 1); }";
    assert_refused(&function(in_apply), &["index 8 is out of bounds for extent 8, on axis 1"]);
}

#[test]
fn a_slot_is_an_index_too() {
    for (body, example) in [
        ("parallel t by 3 { local s32 [1] r[2]; r[t].at(0) = 1; }", "t = 2"),
        ("parallel by 1 : block { shared s32 [64] s[2]; foreach i in 3 dma.copy x => s[i]; }", "i = 2"),
        ("parallel t by 3 y.at(t) = select(t, x.chunk(2).at(0), x.chunk(2).at(1)).at(0);", "t = 2"),
    ] {
        assert_refused(&function(body), &["slot 2 is out of bounds", example]);
    }
}

#[test]
fn an_access_that_may_not_run_is_not_refused() {
    for body in [
        "parallel t by 64 if (t > 0) y.at(t) = x.at(t - 1);",
        "parallel t by 64 if (t != 0) y.at(t) = x.at(t - 1);",
        "parallel t by 64 y.at(t) = t == 0 ? 0 : x.at(t - 1);",
        "parallel t by 64 y.at(t) = t == 0 || x.at(t - 1) > 0;",
        "parallel t by 64 y.at(t) = t != 0 ? x.at(x.at(t - 1)) : 0;",
        "parallel t by 64 { is_inner = t != 63; if (is_inner) y.at(t) = x.at(t + 1); }",
        "parallel t by 64 { if (t == 0) yield; y.at(t) = x.at(t - 1); }",
        "parallel t by 64 { if (t < 9) { if (t == 0) yield; } y.at(t) = x.at(t - 1); }",
        "parallel t by 64 if (x.at(t) > 0) y.at(t) = x.at(t - 1);",
        "parallel t by 64 if (t >= n) y.at(t) = x.at(t - 1);",
        "parallel t by 64 foreach i in n y.at(t) = x.at(t - 1);",
        "parallel t by 64 foreach i in t y.at(t) = x.at(t - 1);",
        "parallel t by 64 { s32 j = t - 1; if (t == 0) j = 0; y.at(t) = x.at(j); }",
        "parallel by 1 foreach i in 99 { y.at(i) = 0; if (i == 63) break; }",
        "parallel by 1 foreach i in 99 { if (x.at(i) == 0) yield; }",
        "parallel by 1 { s32 i = 0; while (i < 64) { y.at(i) = 0; i += 1; } }",
        "parallel t by 64 y.at(t) = open.at(t + 1);",
        "parallel b by N, t by 64 y.at(t) = x.at(t - 1);",
        "if (n > 0) parallel t by 64 y.at(t) = x.at(t - 1);",
        "if (n == 0) return; parallel t by 64 y.at(t) = x.at(t - 1);",
        "foreach i in 3 if (i != 2) parallel t by 32 y.at(32 * i + t) = 0;",
        "parallel t by 3 { local s32 [1] r[2]; if (t != 2) r[t].at(0) = 1; }",
        "parallel b by 3 : block dma.copy x.subspan(32).at(b) => y.subspan(32).at(b);",
        "parallel t by N y.at(t) = x.at(t + 63);",
    ] {
        compiled(&function(body));
    }
}

#[test]
fn with_a_run_time_size_it_is_a_fault() -> Result<()> {
    croq! {
        __co__ void differences(s32 [N] x, s32 [64] y, int first) {
            parallel t by 64 if (t >= first) y.at(t) = x.at(t) - x.at(t - 1);
        }
    }
    let device = Device::auto()?;
    let (x, values) = integers(&device, shape![64], 1)?;
    let mut y = filled(&device, shape![64], POISON)?;
    differences(&x, &mut y, 1)?;
    let expected: Vec<i32> =
        [POISON].into_iter().chain(values.windows(2).map(|pair| pair[1] - pair[0])).collect();
    assert_eq!(y.to_vec()?, expected);
    let outcome = differences(&x, &mut y, 0).and_then(|()| y.to_vec());
    assert_fails(outcome, ErrorKind::Fault, &["index -1 is out of bounds for extent 64"]);
    Ok(())
}

/// These programs are small enough for the search to try every instance.
#[test]
fn random_programs_are_refused_exactly_if_an_instance_is_out_of_bounds() {
    let mut verdicts = [0; 2];
    for seed in seeds(300) {
        let random = &mut Random(seed);
        let [blocks, threads, turns] = [(); 3].map(|()| random.within(2, 6));
        let [p, q, r, modulus] = [(); 4].map(|()| random.within(1, 7));
        let [shift, skipped, limit] = [(); 3].map(|()| random.within(0, 4));
        let extent = random.within(5, 40);
        let text = format!(
            "__co__ void k(s32 [{extent}] x) {{ parallel b by {blocks}, t by {threads} foreach i in {turns} {{
                if (t + i == {skipped}) continue;
                if ((b + t) % {modulus} <= {limit}) __atomic_add(x.at(b * {p} + t * {q} % 11 + i * {r} / 2 - {shift} / 3), 1);
            }} }}"
        );
        let is_out = |b: i64, t: i64, i: i64| -> bool {
            let index = b * p + t * q % 11 + i * r / 2 - shift / 3;
            t + i != skipped && (b + t) % modulus <= limit && !(0..extent).contains(&index)
        };
        let is_faulty = (0..blocks).any(|b| (0..threads).any(|t| (0..turns).any(|i| is_out(b, t, i))));
        let error = compile(&text, &Default::default()).err();
        assert_eq!(
            error.as_ref().map(|error| error.contains("out of bounds")),
            is_faulty.then_some(true),
            "{text}\n{error:?}"
        );
        verdicts[usize::from(is_faulty)] += 1;
    }
    assert!(verdicts.iter().all(|&count| count > 50), "{verdicts:?}");
}
