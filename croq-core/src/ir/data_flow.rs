//! Which variables of a launch hold something that was read from memory, or was worked out from that.
//!
//! ```text
//! let n = lengths[0]
//! var next = 0
//! for i < n {            // data says how far `i` goes
//!   next = next + 1      // and so how often this runs
//! }
//! ```

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Expr, ExprKind, FutureGroup, FutureOp, Id, Jump, Scalar, Stmt, StmtKind, Tables, TileOp, Variable,
};
use crate::base::sym::Var;

/// What a value may depend on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Node {
    Data,
    Variable(Variable),
    /// One coordinate of the destinations of a group of futures.
    Coordinate(Id<FutureGroup>, usize),
    /// The test of one branch.
    Branch(usize),
    /// How often the body of the loop with this index runs.
    Loop(Var),
    /// Whether a thread comes to an `exit`.
    Exit,
}

/// All that depends on data in one launch.
pub(crate) struct DataFlow(BTreeSet<Node>);

struct Flows<'a> {
    tables: &'a Tables,
    dependents: BTreeMap<Node, Vec<Node>>,
    branches: usize,
    /// The branches and the loops around the current statement, outermost first.
    enclosing: Vec<Node>,
    /// The position of the innermost loop among those.
    innermost_loop: Option<usize>,
    /// How many of those are around the declaration of each scalar.
    depths: BTreeMap<Id<Scalar>, usize>,
}

impl DataFlow {
    pub fn of(body: &[Stmt], tables: &Tables) -> DataFlow {
        let mut flows = Flows {
            tables,
            dependents: BTreeMap::new(),
            branches: 0,
            enclosing: Vec::new(),
            innermost_loop: None,
            depths: BTreeMap::new(),
        };
        flows.body(body);
        let mut reached = BTreeSet::new();
        let mut unexplored = vec![Node::Data];
        while let Some(node) = unexplored.pop() {
            reached.insert(node);
            unexplored.extend(flows.dependents.remove(&node).unwrap_or_default());
        }
        DataFlow(reached)
    }

    pub fn reaches(&self, variable: Variable) -> bool {
        self.0.contains(&Node::Variable(variable))
    }

    /// Whether data has a part in the bound of the loop over `var`, or in a `break` or a `continue` of it.
    pub fn steers_loop(&self, var: Var) -> bool {
        self.0.contains(&Node::Loop(var))
    }

    pub fn steers_an_exit(&self) -> bool {
        self.0.contains(&Node::Exit)
    }
}

impl Flows<'_> {
    fn add(&mut self, from: Node, to: Node) {
        self.dependents.entry(from).or_default().push(to);
    }

    fn add_value(&mut self, value: &Expr, to: Node) {
        value.walk(&mut |part: &Expr| {
            if matches!(part.kind, ExprKind::Load(_) | ExprKind::Register(..) | ExprKind::Element(_)) {
                self.add(Node::Data, to);
            }
        });
        for variable in value.variables(self.tables) {
            self.add(Node::Variable(variable), to);
        }
    }

    /// Makes `to` depend on the enclosing branches and loops, but for the outermost `depth`.
    fn add_control(&mut self, depth: usize, to: Node) {
        for control in self.enclosing.iter().skip(depth) {
            self.dependents.entry(*control).or_default().push(to);
        }
    }

    fn body(&mut self, body: &[Stmt]) {
        let depth = self.enclosing.len();
        let innermost_loop = self.innermost_loop;
        for stmt in body {
            match &stmt.kind {
                StmtKind::Let(var, value) => self.add_value(value, Node::Variable(Variable::Index(*var))),
                StmtKind::Declare(id, value) => {
                    self.depths.insert(*id, depth);
                    self.add_value(value, Node::Variable(Variable::Scalar(*id)));
                }
                StmtKind::Assign(id, value) => {
                    let target = Node::Variable(Variable::Scalar(*id));
                    self.add_value(value, target);
                    self.add_control(self.depths.get(id).copied().unwrap_or(0), target);
                }
                StmtKind::Tile(op) => {
                    if let TileOp::Number(result, _) = **op {
                        self.add(Node::Data, Node::Variable(Variable::Scalar(result)));
                    }
                }
                StmtKind::Atomic { old: result, .. }
                | StmtKind::Collective { result, .. }
                | StmtKind::TakeNumber(result, _) => {
                    self.add(Node::Data, Node::Variable(Variable::Scalar(*result)))
                }
                StmtKind::Future(group, FutureOp::GetCoordinate { coordinate, var, .. }) => {
                    self.add(Node::Coordinate(*group, *coordinate), Node::Variable(Variable::Index(*var)))
                }
                StmtKind::Future(group, FutureOp::SetCoordinate { coordinate, value, .. }) => {
                    let target = Node::Coordinate(*group, *coordinate);
                    self.add_value(&value.clone().into(), target);
                    self.add_control(0, target);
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
                    self.enclosing.push(Node::Branch(self.branches));
                    self.add_value(test, Node::Branch(self.branches));
                }
                StmtKind::Loop { var, bound, .. } => {
                    self.innermost_loop = Some(depth);
                    self.enclosing.push(Node::Loop(*var));
                    if let Some(bound) = bound {
                        let bound = Expr::from(bound.clone());
                        self.add_value(&bound, Node::Loop(*var));
                        self.add_value(&bound, Node::Variable(Variable::Index(*var)));
                    }
                }
                StmtKind::Jump(Jump::Break | Jump::Continue) => {
                    if let Some(position) = innermost_loop {
                        self.add_control(position + 1, self.enclosing[position]);
                    }
                }
                StmtKind::Jump(Jump::Exit) => self.add_control(0, Node::Exit),
                _ => {}
            }
            for body in stmt.bodies() {
                self.body(body);
            }
            self.enclosing.truncate(depth);
            self.innermost_loop = innermost_loop;
        }
    }
}
