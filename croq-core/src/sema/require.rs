//! Conditions that a program relies on. Each is proved, or checked on entry, or guarded on the
//! device, in that order of preference.

use super::Checker;

use super::errors::{Error, Result};
use crate::base::diagnostic::fill_in;
use crate::base::operators::Relation;
use crate::base::source::Span;
use crate::base::sym::{Ranges, Sym};
use crate::ir::{BinaryOp, CheckKind, Expr, Requirement, StmtKind};

impl Requirement {
    /// `message` may use `{0}` and `{1}` for the values of the two sides.
    pub fn new(
        left: impl Into<Sym>,
        relation: Relation,
        right: impl Into<Sym>,
        message: String,
        span: Span,
    ) -> Requirement {
        Requirement { left: left.into(), relation, right: right.into(), message, help: None, span }
    }

    pub fn help(self, help: &'static str) -> Requirement {
        Requirement { help: Some(help), ..self }
    }

    pub fn test(&self) -> Expr {
        let op = match self.relation {
            Relation::Equal => BinaryOp::Equal,
            Relation::Different => BinaryOp::NotEqual,
            Relation::AtMost => BinaryOp::LessEqual,
        };
        Expr::test(self.left.clone(), op, self.right.clone())
    }

    /// Whether the requirement holds, if that is the same for all arguments.
    fn decide(&self, ranges: &Ranges) -> Option<bool> {
        let a = &self.left;
        let b = &self.right;
        let holds = match self.relation {
            Relation::Equal => ranges.proves_equal(a, b),
            Relation::Different => ranges.proves_different(a, b),
            Relation::AtMost => ranges.proves_at_most(a, b),
        };
        let fails = || -> bool {
            match self.relation {
                Relation::Equal => ranges.proves_different(a, b),
                Relation::Different => ranges.proves_equal(a, b),
                Relation::AtMost => ranges.proves_less(b, a),
            }
        };
        (holds || fails()).then_some(holds)
    }
}

impl Checker<'_> {
    /// Whether `requirement` is proved. It is an error if it is disproved.
    fn proves(&mut self, requirement: &Requirement) -> Result<bool> {
        let ranges = &self.tables.ranges;
        match requirement.decide(ranges) {
            Some(false) if !self.path.is_dead && !self.constants.is_probe => {
                self.diagnostics.disproved.push(requirement.span);
                let sides = [&requirement.left, &requirement.right].map(|side| ranges.show(side));
                let message = fill_in(&requirement.message, [&sides[0], &sides[1]]);
                let error = Error::new(requirement.span, message).about(requirement.span);
                Err(match requirement.help {
                    Some(help) => error.help(help),
                    None => error,
                })
            }
            decided => Ok(decided == Some(true)),
        }
    }

    /// Checks `requirement` on entry if the host can, and says whether it does.
    fn on_entry(&mut self, requirement: &Requirement) -> bool {
        let ranges = &mut self.tables.ranges;
        let is_host = !self.path.is_dead
            && !self.constants.is_probe
            && !self.path.is_optional
            && ranges.is_host(&requirement.left)
            && ranges.is_host(&requirement.right);
        if is_host {
            requirement.test().assume(true, ranges);
            self.check_on_host(requirement.clone());
        }
        is_host
    }

    fn check_on_host(&mut self, requirement: Requirement) {
        match &mut self.launch {
            Some(launch) => launch.requirements.push(requirement),
            None => self.host.require(requirement),
        }
    }

    fn guard(&mut self, kind: CheckKind, test: Expr, requirement: Requirement) {
        let Requirement { left, right, message, help, span, .. } = requirement;
        self.emit_effect(StmtKind::Check { kind, test, message, values: [left, right], help }, span);
    }

    /// Makes it a fault if `test` fails where the current expression is evaluated.
    pub(super) fn guard_rule(&mut self, test: Expr, message: String, span: Span) {
        self.emit_effect(
            StmtKind::Check { kind: CheckKind::Rule, test, message, values: Default::default(), help: None },
            span,
        );
    }

    /// Requires a rule about shapes. The statement that it is about must stay in bounds even if it fails.
    pub(super) fn require(&mut self, requirement: Requirement) -> Result<()> {
        if !self.proves(&requirement)? && !self.on_entry(&requirement) {
            self.guard(CheckKind::Rule, requirement.test(), requirement);
        }
        Ok(())
    }

    /// Requires rules that safety depends on. The result is 1 where all hold, and 0 where a guard has failed.
    pub(super) fn require_all(
        &mut self,
        rules: impl IntoIterator<Item = Requirement>,
        kind: CheckKind,
        span: Span,
    ) -> Result<Sym> {
        let mut all: Option<Expr> = None;
        for rule in rules {
            if !self.proves(&rule)? && !self.on_entry(&rule) {
                all = Some(match all {
                    Some(earlier) => Expr::test(earlier, BinaryOp::And, rule.test()),
                    None => rule.test(),
                });
                self.guard(kind, rule.test(), rule);
            }
        }
        Ok(all.map_or(1.into(), |all| {
            self.opaque("exists", all.to(crate::base::types::Type::S32), [0.into(), 1.into()], span)
        }))
    }

    /// The message for a divisor at `span` that is zero. It quotes the divisor unless the source has a plain number.
    pub(super) fn division_by_zero(&self, span: Span) -> String {
        match self.context.sources.text(span).parse::<u64>() {
            Ok(_) => "division by zero".to_string(),
            Err(_) => format!("division by zero: {} is 0", self.quote(span)),
        }
    }

    /// Requires that `divisor` is not zero. Returns it, or a stand-in that is 1 where it is zero.
    pub(super) fn nonzero(&mut self, divisor: &Sym, span: Span) -> Result<Sym> {
        let message = self.division_by_zero(span);
        let requirement = Requirement::new(divisor, Relation::Different, 0, message, span);
        if self.proves(&requirement)? {
            return Ok(divisor.clone());
        }
        let is_sure_to_run = !self.path.is_conditional && (!self.has_jumped() || self.is_on_host());
        // What is compiled for stand-ins never runs, and the call will check the real divisor on entry.
        let is_left_to_the_call =
            self.constants.is_probe && self.tables.ranges.is_host(divisor) && !self.is_zero(divisor);
        if is_sure_to_run && (is_left_to_the_call || self.on_entry(&requirement)) {
            return Ok(divisor.clone());
        }
        if self.is_on_host() {
            return self.nonzero_on_host(requirement);
        }
        let test = requirement.test();
        let ranges = &self.tables.ranges;
        let size = ranges.max(&ranges.max(divisor, &-divisor), &1.into());
        let least = if ranges.proves_nonnegative(divisor) { 1.into() } else { -&size };
        self.guard(CheckKind::Rule, test.clone(), requirement);
        let value = Expr::select(test, divisor.clone().into(), Sym::from(1).into());
        Ok(self.opaque("divisor", value, [least, size], span))
    }

    fn is_zero(&self, sym: &Sym) -> bool {
        self.tables.ranges.expand(sym).is(0)
    }

    /// As [`Checker::nonzero`] outside `parallel`, for a division that may not be evaluated.
    fn nonzero_on_host(&mut self, requirement: Requirement) -> Result<Sym> {
        let divisor = requirement.left.clone();
        let span = requirement.span;
        if !self.path.is_dead && !self.constants.is_probe {
            let condition = self.path.short_circuit.clone().unwrap_or(true.into());
            // The present facts include the condition, which would make it look true.
            match self.tables.ranges.without_facts(|ranges| condition.on_host(ranges, &|_| None)) {
                Some(is_evaluated) => {
                    let left = (&is_evaluated * &divisor + 1 - &is_evaluated).with_safe_divisors();
                    self.check_on_host(Requirement { left: self.representable(left, span)?, ..requirement });
                }
                None => self.guard(CheckKind::Rule, requirement.test(), requirement),
            }
        }
        self.representable(divisor.or_one(), span)
    }

    /// Requires that `slot` is inside an array of `slots`. Returns it, or a stand-in that is 0 where it is not.
    pub(super) fn slot_in_range(&mut self, slot: &Sym, slots: u32, array: &str, span: Span) -> Result<Sym> {
        let message =
            |slot: &str| -> String { format!("slot {slot} is out of bounds: `{array}` has {slots}") };
        let above = Requirement::new(0, Relation::AtMost, slot, message("{1}"), span);
        let below = Requirement::new(slot, Relation::AtMost, slots - 1, message("{0}"), span);
        if self.proves(&above)? & self.proves(&below)? {
            return Ok(slot.clone());
        }
        let test = Expr::test(above.test(), BinaryOp::And, below.test());
        self.guard(CheckKind::Bounds, test.clone(), below);
        let value = Expr::select(test, slot.clone().into(), Sym::default().into());
        Ok(self.opaque("slot", value, [0.into(), (slots - 1).into()], span))
    }
}
