//! Where the indices come from that proofs know nothing about.
//!
//! ```text
//! let a = ids[t]                     // `a` is read from data
//! var i: s32 = t
//! loop { let b = i; .. }             // `b` is not
//! ```
//!
//! It does not follow the order of statements: a scalar is read from data if any of its assignments is.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::sym::Sym;
use crate::ir::{Effect, Stmt, StmtKind, Tables, Variable, flatten};

pub(crate) struct IndexSources {
    from_data: BTreeSet<Variable>,
}

impl IndexSources {
    pub fn new(body: &[Stmt], tables: &Tables) -> IndexSources {
        let mut users: BTreeMap<Variable, Vec<Variable>> = BTreeMap::new();
        let mut loaded = Vec::new();
        for stmt in flatten(body) {
            let results = stmt.effects(|effect| match effect {
                Effect::Defines(variable) => Some(variable),
                Effect::Assigns(id) => Some(Variable::Scalar(id)),
                _ => None,
            });
            match &stmt.kind {
                StmtKind::Let(..) | StmtKind::Declare(..) | StmtKind::Assign(..)
                    if stmt.reads().is_empty() =>
                {
                    for input in stmt.inputs(tables) {
                        users.entry(input).or_default().extend(&results);
                    }
                }
                StmtKind::Loop { .. } | StmtKind::Parallel { .. } => {}
                _ => loaded.extend(results),
            }
        }
        IndexSources { from_data: reachable(loaded, &users) }
    }

    /// Whether memory or C++ has a part in `index`.
    pub fn is_read_from_data(&self, index: &Sym) -> bool {
        index.mentions(&mut |var| self.from_data.contains(&Variable::Index(var)))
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
