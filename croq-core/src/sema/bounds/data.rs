//! Which variables of a launch hold something that was read from memory, or was worked out from that.

use std::collections::{BTreeMap, BTreeSet};

use crate::ir::{Expr, ExprKind, FutureGroup, FutureOp, Id, Stmt, StmtKind, Tables, Variable};

/// What a value may depend on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Node {
    Data,
    Variable(Variable),
    /// One coordinate of the destinations of a group of futures.
    Coordinate(Id<FutureGroup>, usize),
    /// The test of a branch, with those of the branches around it.
    Branch(usize),
}

struct Flows<'a> {
    tables: &'a Tables,
    dependents: BTreeMap<Node, Vec<Node>>,
    branches: usize,
}

pub(super) fn variables_from_data(body: &[Stmt], tables: &Tables) -> BTreeSet<Variable> {
    let mut flows = Flows { tables, dependents: BTreeMap::new(), branches: 0 };
    flows.body(body, None);
    let mut reached = BTreeSet::new();
    let mut unexplored = vec![Node::Data];
    while let Some(node) = unexplored.pop() {
        if let Node::Variable(variable) = node {
            reached.insert(variable);
        }
        unexplored.extend(flows.dependents.remove(&node).unwrap_or_default());
    }
    reached
}

impl Flows<'_> {
    fn add(&mut self, from: Node, to: Node) {
        self.dependents.entry(from).or_default().push(to);
    }

    fn add_value(&mut self, value: &Expr, to: Node) {
        value.walk(&mut |part: &Expr| {
            if matches!(part.kind, ExprKind::Load(_) | ExprKind::Register(..)) {
                self.add(Node::Data, to);
            }
        });
        for variable in value.variables(self.tables) {
            self.add(Node::Variable(variable), to);
        }
    }

    /// Adds the flows of `body`. `branch` is the innermost branch around it.
    fn body(&mut self, body: &[Stmt], branch: Option<Node>) {
        for stmt in body {
            let mut inner = branch;
            match &stmt.kind {
                StmtKind::Let(var, value) => self.add_value(value, Node::Variable(Variable::Index(*var))),
                StmtKind::Declare(id, value) => self.add_value(value, Node::Variable(Variable::Scalar(*id))),
                StmtKind::Assign(id, value) => {
                    let target = Node::Variable(Variable::Scalar(*id));
                    self.add_value(value, target);
                    if let Some(branch) = branch {
                        self.add(branch, target);
                    }
                }
                StmtKind::Atomic { old: result, .. } | StmtKind::Collective { result, .. } => {
                    self.add(Node::Data, Node::Variable(Variable::Scalar(*result)))
                }
                StmtKind::Future(group, FutureOp::GetCoordinate { coordinate, var, .. }) => {
                    self.add(Node::Coordinate(*group, *coordinate), Node::Variable(Variable::Index(*var)))
                }
                StmtKind::Future(group, FutureOp::SetCoordinate { coordinate, value, .. }) => {
                    let target = Node::Coordinate(*group, *coordinate);
                    self.add_value(&value.clone().into(), target);
                    if let Some(branch) = branch {
                        self.add(branch, target);
                    }
                }
                StmtKind::Raw(raw) => {
                    for id in raw.scalars() {
                        if self.tables.scalars[id].is_mutable || raw.result == Some(id) {
                            self.add(Node::Data, Node::Variable(Variable::Scalar(id)));
                        }
                    }
                }
                StmtKind::If { test, .. } => {
                    self.branches += 1;
                    let this_branch = Node::Branch(self.branches);
                    self.add_value(test, this_branch);
                    if let Some(outer) = branch {
                        self.add(outer, this_branch);
                    }
                    inner = Some(this_branch);
                }
                _ => {}
            }
            for body in stmt.bodies() {
                self.body(body, inner);
            }
        }
    }
}
