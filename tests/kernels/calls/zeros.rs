//! A result that is written only in part holds zeros elsewhere. With canaries, one that gets no zeros starts as other bytes.

use croq_core::plan::Formula;
use croqtile::__private::{Argument, Function};
use croqtile::Result;
use croqtile::prelude::*;

use crate::random::{Random, one_in, pick, seeds};
use crate::sources::compiled;
use crate::support::matrix;

/// For each tensor that `function` declares, whether a call with these values of `M`, `N` and `n` leaves out its zeros.
fn skipped_zeros(function: &Function, sizes: [i64; 3]) -> Vec<bool> {
    let executable = function.plan().unwrap().body.first_executable().unwrap();
    let size_of = |name: &str| sizes[["M", "N", "n"].iter().position(|each| *each == name).unwrap()];
    let values: Vec<i64> = executable.values.iter().map(|value| size_of(&value.name)).collect();
    let hold = |conditions: &Vec<Formula>| conditions.iter().all(|each| each.evaluate(&values).unwrap() >= 0);
    executable.overwritten_if.iter().map(|conditions| conditions.as_ref().is_some_and(hold)).collect()
}

/// The same for `y`, which is the first tensor that `body` declares.
fn skips_zeros(body: &str, sizes: [i64; 3]) -> bool {
    skipped_zeros(compiled(&format!("__co__ auto f(f16 [M, N] x, int n) {{ {body} return y; }}")), sizes)[0]
}

#[test]
fn the_usual_ways_to_write_a_whole_result_need_no_zeros_and_others_do() {
    let tiles = "f16 [M, N] y; parallel {i, j} by [cdiv(M, 64), cdiv(N, 64)] : block";
    let rows = "f16 [M, N] y; parallel i by M : block";
    let whole = [
        "f16 [N] y; parallel b by cdiv(N, 256) : block, t by 256 : thread if (b # t < N) y.at(b # t) = 1;"
            .to_string(),
        "f16 [N, M] y; dma.transp<1, 0> x => y;".to_string(),
        "f16 [M, N] y{2};".to_string(),
        "f16 [M, N] y; parallel b by cdiv(M * N, 512) : block y.span_as(M * N).subspan(512).at(b).store(1);"
            .to_string(),
        format!("{tiles} y.chunkat(i, j).store(x.chunkat(i, j).load());"),
        format!(
            "{tiles} {{ c = mma.fill.f32 0; mma.row.row c, x.subspan(64, 64).at(i, 0), x.subspan(64, 64).at(j, 0); mma.store c, y.chunkat(i, j); }}"
        ),
        format!(
            "{rows}, t by 32 : thread foreach j in cdiv(N, 32) if (j # t < N && n > 0) y.at(i, j # t) = 1;"
        ),
        format!("{rows} foreach j in n y.at(i, j) = 1;"),
    ];
    for body in &whole {
        assert!(skips_zeros(body, [70, 100, 100]), "{body}");
    }
    for body in &whole[6..] {
        assert!(!skips_zeros(body, [70, 100, 0]), "{body}");
    }
    let partial = [
        format!("{rows} foreach j in N y.at(i, j) += 1;"),
        format!("{rows} foreach j in N __atomic_add(y.at(i, j), 1);"),
        format!("{rows} foreach j in N if (x.at(i, j) > 0) y.at(i, j) = 1;"),
        format!("{rows} foreach j in N if (j <= i) y.at(i, j) = 1;"),
        format!("{rows} foreach j in N {{ if (x.at(i, j) > 0) break; y.at(i, j) = 1; }}"),
        format!("{rows} y.at(i, i) = 1;"),
        format!("{tiles} y.view(M, n - 1).subspan(64, 64).at(i, j).store(1);"),
        "f16 [M, N] y; f16 [M, N] z; dma.copy y => z; dma.copy x => y;".to_string(),
        "f16 [M, N] y; if (n > 200) dma.copy x => y;".to_string(),
        "f16 [M, N] y; foreach turn in n - 100 dma.copy x => y;".to_string(),
    ];
    for body in &partial {
        assert!(!skips_zeros(body, [70, 100, 100]), "{body}");
    }
}

/// Windows with random steps, counts and tests, of which about half cover their tensor.
#[test]
fn whatever_random_windows_leave_out_is_zero() -> Result<()> {
    const CASES: usize = 8;
    let device = Device::auto()?;
    let mut skipped = 0;
    for seed in seeds(3) {
        let random = &mut Random(seed);
        let names: Vec<String> = (0..CASES).map(|case| format!("y{case}")).collect();
        let mut body = String::new();
        let mut cases = Vec::new();
        for name in &names {
            let width = random.within(1, 3);
            let mut near = |value: i64| value + if one_in(random, 8) { pick(random, &[-1, 1]) } else { 0 };
            let [inner, outer, start, slack] = [near(width), near(3 * width), near(0), near(0)];
            let index = format!("{outer} * b + {inner} * k + ({start})");
            body += &format!(
                "s32 [M, N] {name}; parallel i by M : block foreach {{b, k}} in [n, 3] if ({index} < N + ({slack})) \
                 dma.copy x.view(1, {width}) => {name}.view(1, {width}).from(i, {index});\n"
            );
            cases.push((width, inner, outer, start, slack));
        }
        let function = compiled(&format!(
            "__co__ auto f(s32 [M, N] x, int n) {{ {body} return {}; }}",
            names.join(", ")
        ));
        for (columns, blocks) in [(10, 4), (9, 1), (19, 3), (7, 0), (17, 9)] {
            let x = Tensor::full(&device, shape![2, columns], 1)?;
            let mut results = function.call_for_results(&[Argument::tensor(&x), Argument::scalar(blocks)])?;
            skipped += skipped_zeros(function, [2, columns as i64, blocks.into()])
                .into_iter()
                .filter(|&is| is)
                .count();
            for &(width, inner, outer, start, slack) in &cases {
                let firsts =
                    (0..i64::from(blocks)).flat_map(|b| (0..3).map(move |k| outer * b + inner * k + start));
                let firsts = firsts.filter(|&first| first < columns as i64 + slack);
                let is_written = |column: usize| {
                    firsts.clone().any(|first| (first..first + width).contains(&(column as i64)))
                };
                let expected = matrix(2, columns, |_, column| i32::from(is_written(column)));
                assert_eq!(
                    results.tensor::<i32, (usize, usize)>()?.to_vec()?,
                    expected,
                    "seed {seed}:\n{body}"
                );
            }
        }
    }
    assert!(skipped >= 10, "only {skipped} results got no zeros");
    Ok(())
}
