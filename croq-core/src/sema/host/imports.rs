//! What a launch takes over from the host code before it: scalar definitions, and facts about sizes.
//!
//! ```text
//! half = N / 2;  third = N / 3;
//! parallel p by half  y.at(p) = 0;      this launch starts with `half = N / 2`, and has no `third`
//! ```
//!
//! Both are indexed by variable, so that a launch costs what it uses, however much comes before it.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::sym::{Ranges, Sym, Var};
use crate::ir::{Effect, Launch, Stmt, Tables, Variable, flatten};

/// A launch takes this many of the newest facts about each variable. A proof looks at fewer.
const MAX_FACTS_PER_VARIABLE: usize = 64;

/// The statements outside `parallel` that launches repeat: definitions of scalars, assignments, and their guards.
#[derive(Default)]
pub(super) struct Definitions {
    stmts: Vec<Stmt>,
    /// The positions of the statements that set each variable.
    setters: BTreeMap<Variable, Vec<usize>>,
    /// The positions of the guards that no launch is sure to have run yet.
    unchecked_guards: Vec<usize>,
    /// The position at which the innermost scope starts.
    scope_start: usize,
}

/// The variables that `stmt` sets. A guard sets none.
fn set_by(stmt: &Stmt) -> Vec<Variable> {
    let stmts = flatten(std::slice::from_ref(stmt));
    stmts.into_iter().flat_map(set_by_itself).collect()
}

/// The variables that `body` needs from outside or defines itself.
fn used_by(body: &[Stmt], tables: &Tables) -> Vec<Variable> {
    let mut used = Vec::new();
    for stmt in flatten(body) {
        used.append(&mut stmt.inputs(tables));
        used.append(&mut set_by_itself(stmt));
        stmt.each_effect(&mut |effect| {
            if let Effect::Completes(view) = effect {
                add_vars(view.syms(), &mut used);
            }
        });
    }
    used
}

/// The variables that `stmt` defines or writes, not counting the statements inside it.
fn set_by_itself(stmt: &Stmt) -> Vec<Variable> {
    stmt.definitions().into_iter().chain(stmt.target()).collect()
}

fn add_vars<'s>(syms: impl IntoIterator<Item = &'s Sym>, used: &mut Vec<Variable>) {
    for sym in syms {
        sym.each_var(|var| used.push(Variable::Index(var)));
    }
}

impl Definitions {
    pub fn push(&mut self, stmt: Stmt) {
        let position = self.stmts.len();
        let variables = set_by(&stmt);
        if variables.is_empty() {
            self.unchecked_guards.push(position);
        }
        for variable in variables {
            self.setters.entry(variable).or_default().push(position);
        }
        self.stmts.push(stmt);
    }

    /// Pass the result to [`Definitions::leave_scope`].
    pub fn enter_scope(&mut self) -> usize {
        std::mem::replace(&mut self.scope_start, self.stmts.len())
    }

    pub fn leave_scope(&mut self, outer_start: usize) {
        for stmt in self.stmts.drain(self.scope_start..) {
            for variable in set_by(&stmt) {
                self.setters.entry(variable).or_default().pop();
            }
        }
        self.drop_guards_of_scope();
        self.scope_start = outer_start;
    }

    fn drop_guards_of_scope(&mut self) {
        let outer = self.unchecked_guards.partition_point(|&position| position < self.scope_start);
        self.unchecked_guards.truncate(outer);
    }

    /// Puts the statements that `launch` needs before its body, and returns all the variables that it then depends on.
    pub fn import_into(&mut self, launch: &mut Launch, tables: &Tables) -> BTreeSet<Variable> {
        let mut unexplored = used_by(&launch.body, tables);
        add_vars(launch.grid.iter().map(|(_, bound)| bound), &mut unexplored);
        let mut wanted = self.unchecked_guards.clone();
        // Whatever reaches a later launch of this scope has passed this one.
        self.drop_guards_of_scope();
        let mut positions = BTreeSet::new();
        let mut used = BTreeSet::new();
        loop {
            if let Some(position) = wanted.pop() {
                if positions.insert(position) {
                    unexplored.append(&mut used_by(&self.stmts[position..=position], tables));
                    // The guards of a definition stand just before it.
                    if position > 0 && set_by(&self.stmts[position - 1]).is_empty() {
                        wanted.push(position - 1);
                    }
                }
                continue;
            }
            let Some(variable) = unexplored.pop() else { break };
            if !used.insert(variable) {
                continue;
            }
            wanted.extend(self.setters.get(&variable).into_iter().flatten());
            match variable {
                Variable::Index(var) => add_vars(tables.ranges.bounds(var), &mut unexplored),
                Variable::Buffer(id) => add_vars(&tables.buffers[id].shape, &mut unexplored),
                Variable::Scalar(_) => {}
            }
        }
        launch.body.splice(..0, positions.into_iter().map(|position| self.stmts[position].clone()));
        used
    }
}

/// An index of the facts that hold only in a part of the host's program.
#[derive(Default)]
pub(in crate::sema) struct LocalFacts {
    /// The mark of the first such fact, once the program has reached a launch, a loop or a branch.
    pub first: Option<usize>,
    /// The facts as they were at the last launch.
    indexed: Vec<Sym>,
    /// The positions of those that mention each variable, or with `None`, no variable.
    positions: BTreeMap<Option<Var>, Vec<usize>>,
}

fn keys_of(fact: &Sym) -> BTreeSet<Option<Var>> {
    let mut keys = BTreeSet::new();
    fact.each_var(|var| _ = keys.insert(Some(var)));
    if keys.is_empty() {
        keys.insert(None);
    }
    keys
}

impl LocalFacts {
    /// The present facts that bear on the variables in `used`, directly or through other facts.
    pub fn about(&mut self, used: &BTreeSet<Variable>, ranges: &Ranges) -> Vec<Sym> {
        let facts = ranges.facts_since(self.first.unwrap_or(ranges.mark()));
        self.update(facts);
        let mut unexplored = vec![None];
        for variable in used {
            if let Variable::Index(var) = variable {
                unexplored.push(Some(*var));
            }
        }
        let mut explored = BTreeSet::new();
        let mut taken = BTreeSet::new();
        while let Some(key) = unexplored.pop() {
            let Some(positions) = self.positions.get(&key).filter(|_| explored.insert(key)) else { continue };
            for &position in positions.iter().rev().take(MAX_FACTS_PER_VARIABLE) {
                if taken.insert(position) {
                    unexplored.extend(keys_of(&facts[position]));
                }
            }
        }
        taken.into_iter().map(|position| facts[position].clone()).collect()
    }

    /// Facts are a stack, so those that have gone since the last launch are at the end of the index.
    fn update(&mut self, facts: &[Sym]) {
        while self.indexed.last().is_some_and(|last| facts.get(self.indexed.len() - 1) != Some(last)) {
            for key in self.indexed.pop().iter().flat_map(keys_of) {
                self.positions.entry(key).or_default().pop();
            }
        }
        for fact in &facts[self.indexed.len()..] {
            for key in keys_of(fact) {
                self.positions.entry(key).or_default().push(self.indexed.len());
            }
            self.indexed.push(fact.clone());
        }
    }
}
