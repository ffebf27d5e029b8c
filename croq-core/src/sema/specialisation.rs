//! Finds the arguments that a size depends on, so that the function can be compiled for their values.
//!
//! ```text
//! rows = is_wide ? 2 : N / 4;
//! shared f32 [rows] s;                needs `is_wide` and `N` as constants
//! ```

use std::collections::{BTreeMap, BTreeSet};

use super::Checker;
use super::errors::{Error, Result};
use crate::base::source::Span;
use crate::base::sym::{Origin, Ranges, Sym};
use crate::base::types::Type;
use crate::ir::{Expr, ExprKind, Variable};
use crate::syntax::ast;

/// The values that have been given variables of their own, and read no memory. With constant operands they fold.
#[derive(Default)]
pub(super) struct NamedValues(BTreeMap<Variable, Expr>);

impl NamedValues {
    pub fn note(&mut self, variable: Variable, value: &Expr) {
        let mut is_from_memory = false;
        value.walk(&mut |part| {
            is_from_memory |= matches!(part.kind, ExprKind::Load(_) | ExprKind::Register(..))
        });
        if !is_from_memory {
            self.0.insert(variable, value.clone());
        }
    }
}

fn variables_in(expr: &Expr, ranges: &Ranges) -> Vec<Variable> {
    let mut variables = Vec::new();
    expr.walk(&mut |part| match &part.kind {
        ExprKind::Index(sym) => ranges.expand(sym).each_var(|var| variables.push(Variable::Index(var))),
        ExprKind::Scalar(id) => variables.push(Variable::Scalar(*id)),
        _ => {}
    });
    variables
}

impl Checker<'_> {
    /// Checks `__specialise(..)`, which needs its arguments as constants.
    pub(super) fn specialise_for(&mut self, args: &[ast::Expr], span: Span) -> Result<()> {
        self.check_argument_count(args, args.len().max(1), span)?;
        let mut outcome = Ok(());
        for arg in args {
            let value = self.scalar(arg)?;
            let ranges = &self.tables.ranges;
            if value.integer().or_else(|| ranges.expand(value.as_index()?).constant()).is_some() {
                continue;
            }
            let names = self.arguments_behind(variables_in(&value, ranges));
            let Some(mut names) = names.filter(|_| !value.ty.is_float()) else {
                let message = format!(
                    "an argument of `__specialise` must be an integer that is known when the function is called, \
                     but it is {}",
                    self.quote(arg.span)
                );
                let help = "use extents, `bool` arguments and integer arguments of up to 32 bits";
                return Err(Error::new(arg.span, message).help(help));
            };
            // The others are looked at first, so that one more compilation finds them all.
            self.diagnostics.needed.append(&mut names);
            outcome = Err(Error::NeedsConstants);
        }
        outcome
    }

    /// The names of the extents and the arguments that decide `sym`, unless something else has a part in it.
    pub(super) fn deciding_arguments(&mut self, sym: &Sym) -> Option<BTreeSet<String>> {
        let mut variables = Vec::new();
        self.tables.ranges.expand(sym).each_var(|var| variables.push(Variable::Index(var)));
        self.arguments_behind(variables)
    }

    fn arguments_behind(&mut self, mut unexplored: Vec<Variable>) -> Option<BTreeSet<String>> {
        let mut explored = BTreeSet::new();
        let mut names = BTreeSet::new();
        let mut scalars = Vec::new();
        while let Some(variable) = unexplored.pop() {
            let ranges = &self.tables.ranges;
            match variable {
                _ if !explored.insert(variable) => {}
                Variable::Index(var)
                    if *ranges.origin(var) == Origin::Host && !self.tables.counters.contains(&var) =>
                {
                    names.insert(ranges.name(var).to_string());
                }
                Variable::Scalar(id)
                    if self.host.scalars.contains(&id) && self.tables.scalars[id].ty <= Type::U32 =>
                {
                    names.insert(self.tables.scalars[id].name.clone());
                    scalars.push(id);
                }
                _ => unexplored.extend(variables_in(self.function.named_values.0.get(&variable)?, ranges)),
            }
        }
        for id in scalars {
            self.let_host_read(id);
        }
        Some(names).filter(|names| !names.is_empty())
    }
}
