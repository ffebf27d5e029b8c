//! `#if` decides as a C compiler would, or else is an error.

use croqtile::__private::Argument;
use croqtile::Result;
use croqtile::prelude::*;

use crate::sources::{assert_refused, compiled};
use crate::support::{POISON, filled};

/// A function that stores the truth of each condition.
fn deciding(conditions: &[&str]) -> String {
    let store = |(at, condition): (usize, &&str)| {
        format!("#if {condition}\ny.at({at}) = 1;\n#else\ny.at({at}) = 0;\n#endif\n")
    };
    let stores: String = conditions.iter().enumerate().map(store).collect();
    format!(
        "#include <climits>\n#include <cstdint>\n\
         __co__ void decide(s32 [N] y) {{ parallel t by 1 : thread {{\n{stores}}} }}"
    )
}

#[test]
fn conditions_have_the_arithmetic_and_the_limits_of_c() -> Result<()> {
    let cases = [
        ("INT_MAX > 100", true),
        ("INT64_MAX > UINT32_MAX", true),
        ("defined(UINT_MAX) && CHAR_BIT == 8", true),
        ("-1 < 0u", false),
        ("~0u == 0xFFFFFFFFFFFFFFFF", true),
        ("0u - 1 > 0", true),
        ("(1 ? -1 : 0u) > 0", true),
        ("-7 / 2 == -3 && -7 % 2 == -1", true),
        ("1 << 40 > 1 << 39", true),
        ("1 + 2 & 4", false),
        ("0 && 1 / 0", false),
        ("NO_SUCH_MACRO", false),
    ];
    let mut y = filled(&Device::auto()?, (cases.len(),), POISON)?;
    compiled(&deciding(&cases.map(|(condition, _)| condition))).call(&[Argument::tensor_mut(&mut y)])?;
    assert_eq!(y.to_vec()?, cases.map(|(_, holds)| i32::from(holds)));
    Ok(())
}

#[test]
fn a_condition_that_cannot_be_decided_is_an_error() {
    for condition in ["INT64_MAX + 1 > 0", "1 / 0"] {
        assert_refused(&deciding(&[condition]), &["overflows or divides by zero"]);
    }
    for condition in ["LONG_MAX > 100", "FLT_MANT_DIG == 24"] {
        assert_refused(&deciding(&[condition]), &["C++"]);
    }
}
