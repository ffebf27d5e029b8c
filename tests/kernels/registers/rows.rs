//! Programs of `apply` statements on integers, against a model that runs one row at a time.

use croqtile::__private::Argument;
use croqtile::Result;
use croqtile::prelude::*;

use crate::random::{Random, seeds};
use crate::sources::{compiled, remarks};
use crate::support::{POISON, filled, integers, kernels, matrix};

/// One row of the tile `t`, of the vectors `v` and `w`, and of the tensor `y`.
#[derive(Clone, Debug, PartialEq)]
struct Row {
    t: Vec<i32>,
    v: i32,
    w: i32,
    y: [i32; 2],
}

impl Row {
    fn sum(&self) -> i32 {
        self.t.iter().fold(0, |sum, x| sum.wrapping_add(*x))
    }
}

type Model = Box<dyn Fn(&mut Row, usize)>;

/// A level, with the shape of the tile that it holds.
type Holder = (&'static str, [usize; 2]);
const HOLDERS: [Holder; 4] = [
    ("by 1 : group", [16, 16]),
    ("by 1 : group", [21, 8]),
    ("by 1 : group-4", [70, 16]),
    ("by 64 : thread", [32, 24]),
];

/// Runs each case from the same start, in one kernel.
fn check((level, [rows, columns]): Holder, cases: &[(String, Model)], seed: u64) -> Result<()> {
    let count = cases.len();
    let mut text = format!(
        "__co__ void rows(s32 [{rows}, {columns}] x, s32 [{count}, {rows}, {columns}] tiles, s32 [{count}, {rows}, 2] vectors,
            s32 [{count}, {rows}, 2] cells, int three) {{ parallel {level} {{\n"
    );
    for (case, (body, _)) in cases.iter().enumerate() {
        text += &format!(
            "{{ frag s32 [{rows}, {columns}] t; frag s32 [{rows}] v{{5}}, w{{-7}}; mma.load x, t;
            y = cells.subspan(1, _, _).at({case}, 0, 0).sqz();
            {body}
            mma.store t, tiles.subspan(1, _, _).at({case}, 0, 0);
            apply i in v.span {{ vectors.at({case}, i, 0) = v.at(i); vectors.at({case}, i, 1) = w.at(i); }} }}\n"
        );
    }
    let device = Device::auto()?;
    let (x, values) = integers(&device, shape![rows, columns], seed)?;
    let mut tiles = filled(&device, shape![count, rows, columns], POISON)?;
    let mut vectors = filled(&device, shape![count, rows, 2], POISON)?;
    let mut cells = filled(&device, shape![count, rows, 2], 9)?;
    compiled(&(text + "} }")).call(&[
        Argument::tensor(&x),
        Argument::tensor_mut(&mut tiles),
        Argument::tensor_mut(&mut vectors),
        Argument::tensor_mut(&mut cells),
        Argument::scalar(3),
    ])?;
    let [tiles, vectors, cells] = [tiles.to_vec()?, vectors.to_vec()?, cells.to_vec()?];
    for (case, (body, model)) in cases.iter().enumerate() {
        for i in 0..rows {
            let mut expected = Row { t: values[i * columns..][..columns].to_vec(), v: 5, w: -7, y: [9; 2] };
            model(&mut expected, i);
            let at = case * rows + i;
            let actual = Row {
                t: tiles[at * columns..][..columns].to_vec(),
                v: vectors[2 * at],
                w: vectors[2 * at + 1],
                y: [cells[2 * at], cells[2 * at + 1]],
            };
            assert_eq!(actual, expected, "row {i} of `{level}`, seed {seed}: {body}");
        }
    }
    Ok(())
}

fn case(body: &str, model: fn(&mut Row, usize)) -> (String, Model) {
    (body.replace("EACH", "apply {i, j} in t.span"), Box::new(model))
}

#[test]
fn a_vector_has_its_true_value_for_every_reader() -> Result<()> {
    let cases = [
        case("EACH v.at(i) += t.at(i, j);", |r, _| r.v += r.sum()),
        case("EACH v.at(i) -= t.at(i, j); all_reduce_sum(v); all_reduce_sum(v); all_reduce_sum(w);", |r, _| r.v -= r.sum()),
        case("EACH v.at(i) += t.at(i, j); copy(w, v); t -= v;", |r, _| {
            r.v += r.sum();
            r.w = r.v;
            r.t.iter_mut().for_each(|x| *x -= r.v);
        }),
        case("foreach k in three { v *= 2; EACH v.at(i) += t.at(i, j); } w += v;", |r, _| {
            r.v = 8 * r.v + 7 * r.sum();
            r.w += r.v;
        }),
        case("foreach k in three { EACH v.at(i) += t.at(i, j); v += 1; }", |r, _| r.v += 3 * (r.sum() + 1)),
        case("foreach k in 9 { EACH v.at(i) += t.at(i, j); if (k == three) break; }", |r, _| r.v += 4 * r.sum()),
        case(
            "foreach n in 2 { foreach k in three EACH v.at(i) += t.at(i, j); if (three > n) continue; w += v; }",
            |r, _| r.v += 6 * r.sum(),
        ),
        case("foreach k in three { if (k != 1) EACH v.at(i) += t.at(i, j); else mma.fill v, 2; }", |r, _| {
            r.v = 2 + r.sum()
        }),
        case(
            "frag s32 [v.span] parts[2] {1}; foreach n in three EACH foreach k in 2 parts[k].at(i) += t.at(i, j) * (k + 1);
            copy(v, parts[0]); copy(w, parts[1]);",
            |r, _| [r.v, r.w] = [1 + 3 * r.sum(), 1 + 6 * r.sum()],
        ),
        case("EACH { v.at(i) = __max(v.at(i), t.at(i, j)); w.at(i) = __min(t.at(i, j), w.at(i)); }", |r, _| {
            r.v = r.t.iter().fold(r.v, |a, b| a.max(*b));
            r.w = r.t.iter().fold(r.w, |a, b| a.min(*b));
        }),
        case("EACH if (t.at(i, j) > v.at(i)) { v.at(i) = t.at(i, j); w.at(i) = j; }", |r, _| {
            for (j, x) in r.t.iter().enumerate() {
                if *x > r.v {
                    [r.v, r.w] = [*x, j as i32];
                }
            }
        }),
        case("EACH v.at(i) += v.at(i) / 2 + t.at(i, j);", |r, _| r.t.iter().for_each(|x| r.v += r.v / 2 + x)),
        case("EACH if (j == three) v.at(i) = t.at(i, j);", |r, _| r.v = r.t[3]),
    ];
    HOLDERS[1..].iter().try_for_each(|holder| check(*holder, &cases, 1))
}

#[test]
fn the_statements_of_an_apply_take_effect_in_order() -> Result<()> {
    let cases = [
        case("EACH { t.at(i, j) *= v.at(i); v.at(i) = 100; t.at(i, j) += v.at(i); }", |r, _| {
            r.t.iter_mut().for_each(|x| *x = *x * 5 + 100);
            r.v = 100;
        }),
        case(
            "EACH { v.at(i) += t.at(i, j); w.at(i) = v.at(i) / 8; t.at(i, j) -= w.at(i); y.at(i, 0) = v.at(i); }",
            |r, _| {
                r.v += r.sum();
                r.w = r.v / 8;
                r.t.iter_mut().for_each(|x| *x -= r.w);
                r.y[0] = r.v;
            },
        ),
        case("EACH { x2 = 2 * t.at(i, j); v.at(i) = i; t.at(i, j) = x2 + v.at(i); }", |r, i| {
            r.v = i as i32;
            r.t.iter_mut().for_each(|x| *x = 2 * *x + r.v);
        }),
        case("EACH { v.at(i) += t.at(i, j); t.at(i, j) = v.at(i); }", |r, _| {
            for x in &mut r.t {
                r.v += *x;
                *x = r.v;
            }
        }),
        case("EACH { t.at(i, j) += y.at(i, 0); y.at(i, 0) = v.at(i); t.at(i, j) *= y.at(i, 0); }", |r, _| {
            r.t.iter_mut().for_each(|x| *x = (*x + 9) * 5);
            r.y[0] = 5;
        }),
        case("apply i in v.span { y.at(i, 0) += i; v.at(i) = y.at(i, 0); }", |r, i| {
            [r.y[0], r.v] = [9 + i as i32; 2]
        }),
        case("EACH if (j == 5) y.at(i, 0) += t.at(i, j);", |r, _| r.y[0] += r.t[5]),
        case("EACH if (j == three) y.at(i, 1) = t.at(i, j);", |r, _| r.y[1] = r.t[3]),
        case("EACH if (t.at(i, j) > 0) { y.at(i, 0) += t.at(i, j); y.at(i, 1) = j; }", |r, _| {
            for (j, x) in r.t.iter().enumerate().filter(|(_, x)| **x > 0) {
                r.y = [r.y[0] + x, j as i32];
            }
        }),
        case("EACH { y.at(i, 0) += 1; y.at(i, 1) = i; }", |r, i| r.y = [9 + r.t.len() as i32, i as i32]),
        case("EACH if (i == three && j < 2) y.at(0, j) = 4 + j;", |r, i| {
            r.y = if i == 0 { [4, 5] } else { r.y }
        }),
        case(
            "local s32 [24] steps; foreach k in 24 steps.at(k) = k * three; EACH t.at(i, j) = steps.at(j);",
            |r, _| r.t.iter_mut().zip(0..).for_each(|(x, j)| *x = 3 * j),
        ),
    ];
    [HOLDERS[0], HOLDERS[2]].into_iter().try_for_each(|holder| check(holder, &cases, 2))
}

/// A statement of an `apply`. It changes one of `t`, `v` and `w`, and its model is given a column.
#[derive(Clone, Copy)]
struct Statement {
    text: &'static str,
    model: fn(&mut Row, usize),
}

impl Statement {
    fn is_by_element(&self) -> bool {
        self.text.contains(", j)")
    }

    fn uses(&self, name: char) -> bool {
        self.text.contains(&format!("{name}.at("))
    }

    fn target(&self) -> char {
        let assignment = self.text.rsplit_once(") then ").map_or(self.text, |(_, assignment)| assignment);
        assignment.chars().next().unwrap()
    }
}

const STATEMENTS: [Statement; 12] = [
    Statement { text: "v.at(i) += t.at(i, j);", model: |r, j| r.v = r.v.wrapping_add(r.t[j]) },
    Statement { text: "v.at(i) = t.at(i, j) + v.at(i);", model: |r, j| r.v = r.v.wrapping_add(r.t[j]) },
    Statement {
        text: "w.at(i) -= t.at(i, j) * v.at(i);",
        model: |r, j| r.w = r.w.wrapping_sub(r.t[j].wrapping_mul(r.v)),
    },
    Statement { text: "w.at(i) = __max(w.at(i), t.at(i, j));", model: |r, j| r.w = r.w.max(r.t[j]) },
    Statement { text: "v.at(i) = t.at(i, j) - v.at(i);", model: |r, j| r.v = r.t[j].wrapping_sub(r.v) },
    Statement {
        text: "if (t.at(i, j) > 0) then v.at(i) += 1;",
        model: |r, j| r.v = r.v.wrapping_add((r.t[j] > 0).into()),
    },
    Statement { text: "t.at(i, j) ^= w.at(i);", model: |r, j| r.t[j] ^= r.w },
    Statement { text: "t.at(i, j) += v.at(i);", model: |r, j| r.t[j] = r.t[j].wrapping_add(r.v) },
    Statement { text: "v.at(i) *= 3;", model: |r, _| r.v = r.v.wrapping_mul(3) },
    Statement { text: "v.at(i) *= w.at(i);", model: |r, _| r.v = r.v.wrapping_mul(r.w) },
    Statement { text: "v.at(i) += 11;", model: |r, _| r.v = r.v.wrapping_add(11) },
    Statement { text: "w.at(i) = v.at(i);", model: |r, _| r.w = r.v },
];

/// A statement on vectors alone waits for all the columns of the earlier ones, if it depends on one of them.
fn run_apply(statements: &[Statement], row: &mut Row) {
    let mut pending: Vec<Statement> = Vec::new();
    let flush = |pending: &mut Vec<Statement>, row: &mut Row| {
        for j in 0..row.t.len() {
            pending.iter().for_each(|statement| (statement.model)(row, j));
        }
        pending.clear();
    };
    for statement in statements {
        if statement.is_by_element() {
            pending.push(*statement);
            continue;
        }
        if pending.iter().any(|earlier| earlier.uses(statement.target()) || statement.uses(earlier.target()))
        {
            flush(&mut pending, row);
        }
        (statement.model)(row, 0);
    }
    flush(&mut pending, row);
}

fn random_program(random: &mut Random, depth: u32) -> (String, Model) {
    match random.within(0, if depth == 0 { 5 } else { 11 }) {
        0..=3 => {
            let statements: Vec<Statement> =
                (0..random.within(1, 3)).map(|_| STATEMENTS[random.within(0, 11) as usize]).collect();
            let body: String =
                statements.iter().map(|statement| statement.text.replace(" then", "")).collect();
            (
                format!("apply {{i, j}} in t.span {{ {body} }}"),
                Box::new(move |row, _| run_apply(&statements, row)),
            )
        }
        4 => case("EACH v.at(i) += t.at(i, j);", |r, _| r.v = r.v.wrapping_add(r.sum())),
        5 => match random.within(0, 3) {
            0 => case("all_reduce_sum(v);", |_, _| {}),
            1 => case("reduce_sum(w, t, 1);", |r, _| r.w = r.sum()),
            2 => case("v = v * w;", |r, _| r.v = r.v.wrapping_mul(r.w)),
            _ => case("w += v;", |r, _| r.w = r.w.wrapping_add(r.v)),
        },
        choice => {
            let (first, run_first) = random_program(random, depth - 1);
            let (second, run_second) = random_program(random, depth - 1);
            let times = random.within(0, 2);
            let text = match choice {
                6..=9 => format!("foreach turn in three - {times} {{ {first} {second} }}"),
                _ => format!("if (three > {times} + 1) {{ {first} }} {second}"),
            };
            let model = move |row: &mut Row, i: usize| {
                for _ in 0..if choice <= 9 { 3 - times } else { 1 } {
                    if choice <= 9 || times < 2 {
                        run_first(row, i);
                    }
                    run_second(row, i);
                }
            };
            (text, Box::new(model))
        }
    }
}

#[test]
fn random_programs_on_rows_match_a_model() -> Result<()> {
    seeds(2).try_for_each(|seed| {
        let mut random = Random(seed + 1);
        let cases: Vec<(String, Model)> = (0..16).map(|_| random_program(&mut random, 2)).collect();
        check(HOLDERS[seed as usize % HOLDERS.len()], &cases, seed)
    })
}

/// A loop that runs `scaling` on the vector `total`, and then adds each row of a tile to it.
fn running_sum(scaling: &str) -> String {
    format!(
        "__co__ void running(f32 [16, N] x, f32 [16]& y, float factor) {{
            parallel by 1 : group {{
                frag f32 [16] total, most{{-inf}}, before, shrink;
                frag f32 [16, 8] t;
                foreach k in cdiv(N, 8) {{
                    mma.load x.chunkat(_, k), t;
                    copy(before, most);
                    reduce_max(most, t, 1);
                    {scaling}
                    apply {{i, j}} in t.span total.at(i) += t.at(i, j);
                }}
                apply i in total.span y.at(i) = total.at(i);
            }}
        }}"
    )
    .replace("ROWS", "apply i in total.span")
}

#[test]
fn a_sum_that_a_loop_only_shrinks_and_adds_to_is_shuffled_after_the_loop() {
    for scaling in [
        "total *= 0.5f;",
        "ROWS { most.at(i) = __max(most.at(i), before.at(i)); total.at(i) *= __exp(before.at(i) - most.at(i)); }",
        "ROWS most.at(i) = __max(before.at(i), most.at(i));
        ROWS { gap = most.at(i) - before.at(i); shrink.at(i) = __exp2f(-gap * (0.125f * 1.44f)); }
        total *= shrink;",
    ] {
        let text = kernels(compiled(&running_sum(scaling)).cuda_source());
        let is_of_total = |line: &&str| -> bool { line.contains("_row") && line.contains("(total") };
        let depths: Vec<Option<usize>> =
            text.lines().filter(is_of_total).map(|line| line.find("croq::")).collect();
        let loop_depth =
            text.lines().find(|line| line.contains("for (index_t k")).and_then(|line| line.find("for"));
        assert_eq!(depths, [loop_depth; 4], "{text}");
    }
}

#[test]
fn a_factor_that_may_be_large_keeps_the_shuffles_in_the_loop() {
    const GROW: &str = "ROWS most.at(i) = __max(most.at(i), before.at(i));";
    const SCALE: &str = "ROWS total.at(i) *= __exp(before.at(i) - most.at(i));";
    for scaling in [
        SCALE.to_string(),
        format!("if (factor > 0) {GROW} {SCALE}"),
        format!("foreach n in k {GROW} {SCALE}"),
        format!("{GROW} before += 1; {SCALE}"),
        format!("{GROW} reduce_sum(most, t, 1); {SCALE}"),
        format!("{GROW} foreach n in 2 {{ {SCALE} most -= 1; }}"),
        format!("{GROW} ROWS total.at(i) *= __exp((before.at(i) - most.at(i)) * factor);"),
        format!("{GROW} ROWS total.at(i) *= __exp(most.at(i) - before.at(i));"),
        "total = total * 2 * 0.25f;".to_string(),
    ] {
        let remarks = remarks(&running_sum(&scaling));
        assert!(remarks.contains("add up `total` in each iteration"), "{scaling}: {remarks}");
    }
}

#[test]
fn a_sum_that_is_scaled_by_a_huge_factor_has_its_true_value() -> Result<()> {
    // The lanes of a row get parts of both signs, and parts that are 0.
    let values = matrix(16, 16, |row, column| match column {
        0 => 4.0,
        2 => [-3.0, -4.0, -5.0, 0.0][row % 4],
        8.. => 1.0,
        _ => 0.0_f32,
    });
    let device = Device::auto()?;
    let x = Tensor::from_slice(&device, shape![16, 16], &values)?;
    let by_argument = compiled(&running_sum("if (k > 0) total *= factor;"));
    let by_constant = compiled(&running_sum("if (k > 0) ROWS total.at(i) *= inf;"));
    let factors = [f32::INFINITY, f32::NEG_INFINITY, f32::NAN, 2e38, 0.5].map(|factor| (by_argument, factor));
    for (function, factor) in factors.into_iter().chain([(by_constant, f32::INFINITY)]) {
        let mut y = filled(&device, shape![16], 77.0_f32)?;
        function.call(&[Argument::tensor(&x), Argument::tensor_mut(&mut y), Argument::scalar(factor)])?;
        for (actual, row) in y.to_vec()?.into_iter().zip(values.chunks(16)) {
            let expected = (row[0] + row[2]) * factor + 8.0;
            assert!(
                actual == expected || (actual.is_nan() && expected.is_nan()),
                "{factor}: {actual}, not {expected}"
            );
        }
    }
    Ok(())
}
