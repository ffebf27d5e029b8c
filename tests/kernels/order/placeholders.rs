//! Futures that an inner scope binds again, or copies to by another way.

use croqtile::Result;

use super::{data, expected, run};

/// Runs each body in a launch of its own, where it writes two rows of `out`. Checks which rows of `x` those are.
fn assert_rows(cases: &[(&str, [usize; 2])]) -> Result<()> {
    let launch = |(index, (body, _)): (usize, &(&str, [usize; 2]))| -> String {
        format!(
            "parallel t by 64 {{ row = x.subspan(256).at(0); out = y.subspan(128).at({index}); {body} }}\n"
        )
    };
    let launches: String = cases.iter().enumerate().map(launch).collect();
    let x = data(128 * cases.len());
    let value = |at: usize| -> Option<i32> { Some(x[64 * cases[at / 128].1[at / 64 % 2] + at % 64]) };
    assert_eq!(run(&launches, &x, 0)?, expected(x.len(), value));
    Ok(())
}

#[test]
fn a_placeholder_binds_an_outer_future_again() -> Result<()> {
    let nested = |swaps: &str, between: &str| -> String {
        format!(
            "f = dma.copy.async row.subspan(64).at(1) => shared; g = dma.any; {swaps}
             {{ {between} {{ f = dma.any; f = dma.copy.async row.subspan(64).at(3) => shared; {swaps}
                 wait f; out.at(t) = f.at(t); }} }}
             wait f; out.at(64 + t) = f.at(t);"
        )
    };
    let swaps = "swap(f, g); swap(f, g);";
    assert_rows(&[
        (&nested("", ""), [3, 3]),
        (&nested(swaps, ""), [3, 3]),
        // The outer future is hidden, so the inner one is another.
        (&nested(swaps, "int f = 0;"), [3, 1]),
    ])
}

#[test]
fn conditions_do_not_make_like_destinations_unlike() -> Result<()> {
    let turns = |copies: &str| -> String {
        let copies = copies.replace('@', "f = dma.copy.async row.subspan(64).at(i) => stages.subspan(64)");
        format!(
            "shared s32 [128] stages;
             foreach i in 4 {{ f = dma.any; {copies} wait f; if (i % 3 == 0) out.at(i / 3 * 64 + t) = f.at(t); }}"
        )
    };
    assert_rows(&[
        (&turns("if (i < 2) @.at(i); else @.at(i % 2);"), [0, 3]),
        (&turns("if (i >= 2) @.at(i % 2); else @.at(i % 2);"), [0, 3]),
        (&turns("@.at(i % 2); if (i < 2) @.at(i % 2);"), [0, 3]),
    ])
}
