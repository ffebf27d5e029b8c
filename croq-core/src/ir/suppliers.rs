//! How the arguments give the values of extents, also where one is not all of an axis, as in `[S + 1]` and `[2 * I]`.

use std::collections::BTreeSet;

use super::{Param, Tables};
use crate::base::sym::{Atom, Sym, Var};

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

/// Where the host gets the value of a variable from.
pub(crate) struct Supplier {
    pub var: Var,
    /// The position of the parameter.
    pub param: usize,
    /// Which extent of that it is, if the parameter is a tensor.
    pub axis: Option<usize>,
    /// It is the stride of that axis, and not its extent.
    pub is_stride: bool,
    /// How that extent gives it, unless it is all of the extent.
    pub solution: Option<Solution>,
}

/// The values that the arguments supply. Each that is solved for comes after those that its solution reads.
///
/// An `int` argument supplies its own value, and the first axis that has an extent's name supplies that extent. Any
/// other extent comes from an axis in which it is the only one that is still unknown. Strides come last, so that the
/// others have the same numbers with them and without.
pub(crate) fn suppliers(params: &[Param], tables: &Tables) -> Vec<Supplier> {
    let mut suppliers = Vec::new();
    let mut strides = Vec::new();
    let mut other_axes = Vec::new();
    for (param, kind) in params.iter().enumerate() {
        let direct = |var: Var, axis: Option<usize>| -> Supplier {
            Supplier { var, param, axis, is_stride: false, solution: None }
        };
        match *kind {
            Param::Index(var) => suppliers.push(direct(var, None)),
            Param::Tensor(id) => {
                for (axis, extent) in tables.buffers[id].shape.iter().enumerate() {
                    match extent.as_atom() {
                        Some(&Atom::Var(var)) => suppliers.push(direct(var, Some(axis))),
                        _ if extent.constant().is_some() => {}
                        _ => other_axes.push((param, axis, extent)),
                    }
                }
                for (axis, &stride) in tables.buffers[id].outer_strides.iter().enumerate() {
                    strides.push(Supplier { is_stride: true, ..direct(stride, Some(axis)) });
                }
            }
            Param::Scalar(id) => suppliers.extend(tables.host_vars.get(&id).map(|var| direct(*var, None))),
            Param::Stream(_) => {}
        }
    }
    suppliers.sort_by_key(|supplier| (supplier.var, supplier.axis.is_some()));
    suppliers.dedup_by_key(|supplier| supplier.var);

    let mut known: BTreeSet<Var> = suppliers.iter().map(|supplier| supplier.var).collect();
    loop {
        let solvable = other_axes.iter().filter_map(|&(param, axis, extent)| {
            let mut unknowns = BTreeSet::new();
            extent.each_var(|var| unknowns.extend(Some(var).filter(|var| !known.contains(var))));
            let var = *unknowns.first().filter(|_| unknowns.len() == 1)?;
            Some(Supplier {
                var,
                param,
                axis: Some(axis),
                is_stride: false,
                solution: Some(solve(extent, var)?),
            })
        });
        // A factor that is not a constant may be 0, and then tells nothing.
        let has_varying_factor = |supplier: &Supplier| -> bool {
            supplier.solution.iter().any(|solution| solution.factor.constant().is_none())
        };
        let Some(next) = solvable.min_by_key(has_varying_factor) else { break };
        known.insert(next.var);
        suppliers.push(next);
    }
    suppliers.append(&mut strides);
    suppliers
}
