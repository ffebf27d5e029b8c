//! `foreach`, `with`, `while` and the jumps out of them.

use super::Checker;
use super::errors::{Error, Result};
use super::names::IndexVariable;
use super::value::{Int, Value};
use crate::base::diagnostic::counted;
use crate::base::operators::Relation;
use crate::base::source::Span;
use crate::base::sym::{Origin, Sym, Var};
use crate::ir::{Jump, Requirement, Unroll};
use crate::syntax::ast;
use crate::syntax::ast::{Domain, Foreach, Indices, Name};

/// A thread keeps the phases of a ring in the bits of one register.
const MAX_STAGES: u32 = 32;

/// The name for each axis's variable in the generated code.
fn axis_names(indices: &Indices, axes: usize) -> Vec<String> {
    let name = |axis: usize| -> String {
        match (indices.parts.get(axis), &indices.whole) {
            (Some(part), _) => part.text.clone(),
            (None, Some(whole)) if axes == 1 => whole.text.clone(),
            (None, whole) => format!("{}{axis}", whole.as_ref().map_or("index", |whole| &whole.text)),
        }
    };
    (0..axes).map(name).collect()
}

impl Checker<'_> {
    pub(super) fn bounds(&mut self, indices: &Indices) -> Result<Vec<Int>> {
        let bounds = self.ints(std::slice::from_ref(&indices.bounds))?;
        if bounds.is_empty() || !(indices.parts.is_empty() || indices.parts.len() == bounds.len()) {
            let names = counted(indices.parts.len().max(1), "index", "indices");
            let bounds = counted(bounds.len(), "bound", "bounds");
            return Err(Error::new(indices.bounds.span, format!("this has {names} but {bounds}"))
                .help("give each index a bound, as in `{i, j} in [4, 8]`"));
        }
        Ok(bounds)
    }

    /// Binds the names of `indices` to new indices, which are 0 for now, and returns those.
    pub(super) fn bind_indices(&mut self, indices: &Indices, bounds: &[Int]) -> Result<Vec<usize>> {
        let axes: Vec<usize> = (self.bindings.indices.len()..).take(bounds.len()).collect();
        for (name, bound) in axis_names(indices, bounds.len()).into_iter().zip(bounds) {
            let value = Int { sym: 0.into(), bound: Some(bound.clone().into()), cdiv: None };
            self.bindings.indices.push(IndexVariable { name, value });
        }
        for (part, axis) in indices.parts.iter().zip(&axes) {
            self.bind(part, Value::Indices(vec![*axis]))?;
        }
        indices.whole.iter().try_for_each(|whole| self.bind(whole, Value::Indices(axes.clone())))?;
        Ok(axes)
    }

    /// Sets an index to `start + step * n`, for a new variable `n` that counts to below `count`.
    pub(super) fn vary(&mut self, axis: usize, origin: Origin, [start, step, count]: [&Sym; 3]) -> Var {
        let ranges = &mut self.tables.ranges;
        let IndexVariable { name, value: index } = &mut self.bindings.indices[axis];
        let var = ranges.counter(name, origin, count);
        ranges.assume(&(count - 1));
        index.sym = if count.is(1) { start.clone() } else { step * var + start };
        self.function.index_values.insert(var, index.sym.clone());
        var
    }

    /// Makes the current scope the body of a loop.
    pub(super) fn enter_loop(&mut self) {
        self.path.loop_depth = Some(self.path.depth);
        self.path.any_loop_depth = self.path.depth;
    }

    pub(super) fn with(&mut self, indices: &Indices, body: &[ast::Stmt], span: Span) -> Result<()> {
        let bounds = self.bounds(indices)?;
        self.block(span, |checker| checker.bind_indices(indices, &bounds).and_then(|_| checker.stmts(body)));
        Ok(())
    }

    pub(super) fn foreach(&mut self, foreach: &Foreach, span: Span) -> Result<()> {
        let factor = |checker: &mut Self, factor: &ast::Expr| -> Result<u32> {
            checker.int(factor).and_then(|int| checker.fixed(&int.sym, "the factor of `unroll`", factor.span))
        };
        let unroll = match &foreach.unroll {
            None => Unroll::Auto,
            Some(None) => Unroll::Fully,
            Some(Some(expr)) => Unroll::By(factor(self, expr)?),
        };
        let stages = foreach.stages.as_deref().map(|stages| self.stages(stages)).transpose()?;
        self.block(span, |checker| {
            let (axes, range) = match &foreach.domain {
                Domain::New(indices) => {
                    (checker.bounds(indices).and_then(|bounds| checker.bind_indices(indices, &bounds))?, None)
                }
                Domain::Bound { alias, index, range } => {
                    let axes = checker.with_indices(index)?;
                    alias.iter().try_for_each(|alias| checker.bind(alias, Value::Indices(axes.clone())))?;
                    (axes, Some(&**range))
                }
            };
            let mut fields = [0, 0, 1].map(Sym::from);
            for (field, given) in fields
                .iter_mut()
                .zip(range.into_iter().flatten())
                .filter_map(|(field, given)| Some((field, given.as_ref()?)))
            {
                *field = checker.int(given)?.sym;
            }
            checker.require(Requirement::new(
                1,
                Relation::AtMost,
                &fields[2],
                "a loop's step must be positive, not {1}".to_string(),
                span,
            ))?;
            fields[2] = checker.tables.ranges.max(&fields[2], &1.into());
            checker.nest_loops(&axes, &fields, unroll, &foreach.body, span)?;
            if let Some(stages) = stages {
                checker.note_stages(stages, axes.len());
            }
            Ok(())
        });
        Ok(())
    }

    /// The number of `[[stages(n)]]`, and its place.
    fn stages(&mut self, stages: &ast::Expr) -> Result<(u32, Span)> {
        let count = self.int(stages)?.sym;
        let count = self.fixed(&count, "the number of stages", stages.span)?;
        if self.is_on_host() || count > MAX_STAGES {
            return Err(Error::new(
                stages.span,
                format!("a loop inside a launch can have up to {MAX_STAGES} stages"),
            ));
        }
        Ok((count, stages.span))
    }

    /// Gives `stages` to the innermost of the `depth` loops that have just been emitted.
    fn note_stages(&mut self, stages: (u32, Span), depth: usize) {
        let launch = self.launch_mut();
        let mut body = &launch.body;
        let mut innermost = None;
        for _ in 0..depth {
            if let Some(crate::ir::StmtKind::Loop { var, body: inner, .. }) =
                body.last().map(|last| &last.kind)
            {
                innermost = Some(*var);
                body = inner;
            }
        }
        launch.hints.stages.extend(innermost.map(|var| (var, stages)));
    }

    /// The axes of `name`, which must be an index of a `with` that no loop is running over.
    fn with_indices(&mut self, name: &Name) -> Result<Vec<usize>> {
        if let Some(Value::Indices(axes)) = self.bindings.find(name)
            && !axes.iter().any(|axis| self.bindings.running.contains(axis))
        {
            return Ok(axes.clone());
        }
        if name.text != "_" {
            self.lookup(name)?;
        }
        let message = format!("`{}` is not a free index of a `with`", name.text);
        Err(Error::new(name.span, message).about(name.span).help("give the loop a bound: `foreach i in 8`"))
    }

    /// Emits one loop for each of `axes`, from `start` to before its bound plus `stop`.
    fn nest_loops(
        &mut self,
        axes: &[usize],
        range: &[Sym; 3],
        unroll: Unroll,
        body: &[ast::Stmt],
        span: Span,
    ) -> Result<()> {
        let Some((&axis, inner)) = axes.split_first() else { return self.stmts(body) };
        let [start, stop, step] = range;
        let ranges = &self.tables.ranges;
        let count =
            ranges.cdiv(&(self.bound(&self.bindings.indices[axis].value, span)?.sym + stop - start), step);
        let may_be_empty = !ranges.proves_less(&0.into(), &count);
        let is_empty = ranges.proves_at_most(&count, &0.into());
        let mut var = None;
        self.bindings.running.push(axis);
        let body = self.scoped_body(|checker| {
            let is_on_host = checker.is_on_host();
            checker.path.is_conditional |= may_be_empty && !is_on_host;
            checker.path.is_avoidable |= is_on_host;
            checker.path.is_dead |= is_empty;
            if may_be_empty {
                checker.path.conditional_loop_depth = checker.path.any_loop_depth;
            }
            checker.enter_loop();
            let origin = if is_on_host { Origin::Host } else { Origin::Loop };
            var = Some(checker.vary(axis, origin, [start, step, &count]));
            checker.path.innermost_loop = var;
            checker.path.is_in_device_loop = !is_on_host;
            if is_on_host && let Some(var) = var {
                checker.tables.counters.push(var);
            }
            checker.nest_loops(inner, range, unroll, body, span)
        });
        self.bindings.running.pop();
        self.bindings.indices[axis].value.sym = 0.into();
        if let Some(var) = var {
            self.emit_loop(var, Some(count), unroll, body, span);
        }
        Ok(())
    }

    pub(super) fn repeat_while(&mut self, test: &ast::Expr, body: &[ast::Stmt], span: Span) -> Result<()> {
        let var = self.tables.ranges.counter("turn", Origin::Loop, &i128::from(i64::MAX).into());
        let body = self.scoped_body(|checker| {
            checker.enter_loop();
            checker.path.innermost_loop = Some(var);
            checker.path.is_in_device_loop = checker.is_in_launch();
            let test = checker.branch_condition(test)?.negated();
            checker.enter_arm(&test, false);
            checker.emit_break_if(test, span);
            checker.stmts(body)
        });
        self.emit_loop(var, None, Unroll::Auto, body, span);
        Ok(())
    }

    pub(super) fn jump(&mut self, jump: Jump, span: Span) -> Result<()> {
        if jump != Jump::Exit && self.path.loop_depth.is_none() {
            return Err(Error::new(
                span,
                format!("{} is outside any loop of its parallel level", self.quote(span)),
            )
            .help("to end the thread, write `yield`"));
        }
        // It would end only the launch of one statement, and the rest of the function would run.
        if jump == Jump::Exit && self.nest().is_none_or(|nest| nest.is_implicit) && span.call.is_some() {
            return Err(Error::new(span, "`yield` ends a thread, so it stands inside `parallel`")
                .help("to leave an inline function, write `return`"));
        }

        match &mut self.launch {
            Some(launch) => launch.has_jumped = true,
            None => self.host.has_jumped = true,
        }
        self.drain_futures(self.path.loop_depth.filter(|_| jump != Jump::Exit).unwrap_or(0), span);
        self.emit_jump(jump, span);
        Ok(())
    }
}
