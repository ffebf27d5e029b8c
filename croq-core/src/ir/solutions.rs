//! Extents that follow from an axis without being all of it, as `S` does from `S + 1` and `I` from `2 * I`.

use crate::base::sym::{Sym, Var};

/// How an axis gives a variable: its extent is `factor * variable + offset`.
#[derive(Clone, Debug)]
pub(crate) struct Solution {
    pub factor: Sym,
    pub offset: Sym,
}

/// How `extent` gives `unknown`, if it is linear in that.
pub(crate) fn solve(extent: &Sym, unknown: Var) -> Option<Solution> {
    let (factor, offset) = extent.split(&unknown.into());
    let is_linear = [&factor, &offset].iter().all(|part| !part.mentions(&mut |var| var == unknown));
    (is_linear && !factor.is(0)).then_some(Solution { factor, offset })
}
