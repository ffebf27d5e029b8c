//! Where the indices come from that proofs know nothing about.
//!
//! ```text
//! let a = ids[t]                     // `a` is read from data
//! var i: s32 = t
//! loop { let b = i;  let c = i; .. } // `b` and `c` are not, and they are the same formula of a thread's own counter
//! ```
//!
//! It does not follow the order of statements: a scalar is read from data if any of its assignments is.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::sym::{Origin, Sym, Var};
use crate::ir::{Effect, Expr, Stmt, StmtKind, Tables, Variable, flatten};

#[derive(Default)]
pub(crate) struct IndexSources {
    from_data: BTreeSet<Variable>,
    from_thread: BTreeSet<Variable>,
    /// For each index that is worked out from scalars, the first one that has the same formula.
    representatives: BTreeMap<Var, Var>,
}

impl IndexSources {
    pub fn new(body: &[Stmt], tables: &Tables) -> IndexSources {
        let mut users: BTreeMap<Variable, Vec<Variable>> = BTreeMap::new();
        let mut loaded = Vec::new();
        let mut thread_indices = Vec::new();
        let mut formulas: BTreeMap<Vec<Variable>, Vec<(&Expr, Var)>> = BTreeMap::new();
        let mut representatives = BTreeMap::new();
        for stmt in flatten(body) {
            let results = stmt.effects(|effect| match effect {
                Effect::Defines(variable) => Some(variable),
                Effect::Assigns(id) => Some(Variable::Scalar(id)),
                _ => None,
            });
            match &stmt.kind {
                StmtKind::Parallel { .. } => thread_indices.extend(results),
                StmtKind::Let(..) | StmtKind::Declare(..) | StmtKind::Assign(..)
                    if stmt.reads().is_empty() =>
                {
                    for input in stmt.inputs(tables) {
                        users.entry(input).or_default().extend(&results);
                    }
                }
                StmtKind::Loop { .. } => {}
                _ => loaded.extend(results),
            }
            if let StmtKind::Let(var, formula) = &stmt.kind
                && *tables.ranges.origin(*var) == Origin::Opaque
            {
                let alike = formulas.entry(formula.variables(tables)).or_default();
                match alike.iter().find(|(other, _)| *other == formula) {
                    Some((_, first)) => _ = representatives.insert(*var, *first),
                    None => alike.push((formula, *var)),
                }
            }
        }
        IndexSources {
            from_data: reachable(loaded, &users),
            from_thread: reachable(thread_indices, &users),
            representatives,
        }
    }

    /// Whether memory or C++ has a part in `index`.
    pub fn is_read_from_data(&self, index: &Sym) -> bool {
        index.mentions(&mut |var| self.from_data.contains(&Variable::Index(var)))
    }

    /// Whether the two are one formula of scalars that each thread has worked out from its own index, as the `i` of a
    /// grid-stride loop is.
    pub fn are_one_counter(&self, indices: [&Sym; 2], tables: &Tables) -> bool {
        let [first, second] = indices.map(|index| {
            let mut canonical = index.clone();
            index.each_var(|var| {
                if let Some(representative) = self.representatives.get(&var) {
                    canonical = canonical.with(var, &Sym::from(*representative));
                }
            });
            canonical
        });
        let mut is_counter = |var: Var| -> bool {
            *tables.ranges.origin(var) == Origin::Opaque && self.from_thread.contains(&Variable::Index(var))
        };
        first == second && first.mentions(&mut is_counter)
    }
}

/// The variables in `unexplored`, and all those that are worked out from them.
fn reachable(mut unexplored: Vec<Variable>, users: &BTreeMap<Variable, Vec<Variable>>) -> BTreeSet<Variable> {
    let mut found = BTreeSet::new();
    while let Some(variable) = unexplored.pop() {
        if found.insert(variable) {
            unexplored.extend(users.get(&variable).into_iter().flatten());
        }
    }
    found
}
