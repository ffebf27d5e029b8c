//! What may stand before `__co__`: `#[instantiate]`, `#[tune]` and a visibility.

use super::Parser;
use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::operators::UnaryOp;
use crate::base::types::Type;
use crate::syntax::ast::{Expr, ExprKind, KeyPart, Name, Tuning};
use crate::syntax::lex::Kind;

/// The most tokens in an attribute or a visibility.
const MAX_LENGTH: usize = 512;

/// The most combinations of types in `#[instantiate]`.
const MAX_INSTANCES: usize = 64;

/// Each type parameter with its type.
type Instance = Vec<(String, Type)>;

#[derive(Default)]
pub(super) struct Attributes {
    /// Each combination of the types of `#[instantiate]`, with the last parameter varying fastest.
    pub instances: Option<Vec<Instance>>,
    pub tuning: Option<Tuning>,
}

impl Parser {
    /// The tokens of the attributes, the `pub` or `pub(..)` and the `inline` that may stand at `start`.
    pub(super) fn head_length(&self, start: usize) -> usize {
        let is = |at: usize, text: &str| -> bool {
            self.tokens.get(start + at).is_some_and(|token| token.is(text))
        };
        let past = |from: usize, [open, close]: [&str; 2]| -> usize {
            let mut depth = 0;
            let is_last = |at: &usize| -> bool {
                depth += i32::from(is(*at, open)) - i32::from(is(*at, close));
                depth == 0 && is(*at, close)
            };
            (from..from + MAX_LENGTH).find(is_last).map_or(from, |last| last + 1)
        };
        let length =
            (0..3).fold(0, |at, _| if is(at, "#") && is(at + 1, "[") { past(at, ["[", "]"]) } else { at });
        let length = match (is(length, "pub"), is(length + 1, "(")) {
            (true, true) => past(length, ["(", ")"]),
            (is_public, _) => length + usize::from(is_public),
        };
        length + usize::from(is(length, "inline"))
    }

    pub(super) fn attributes(&mut self) -> Result<Attributes> {
        let mut all = Attributes::default();
        while self.eat("#") {
            let name = self.expect("[").and_then(|()| self.name())?;
            let is_repeated = match name.text.as_str() {
                "instantiate" => all.instances.replace(self.combinations()?).is_some(),
                "tune" => all.tuning.replace(self.tuning()?).is_some(),
                other => {
                    return Err(Diagnostic::new(name.span, format!("a function has no attribute `{other}`"))
                        .offer(other, &["instantiate", "tune"]));
                }
            };
            if is_repeated {
                return Err(Diagnostic::new(name.span, format!("`{}` is given twice", name.text))
                    .help("merge the two"));
            }
            self.expect("]")?;
        }
        Ok(all)
    }

    fn combinations(&mut self) -> Result<Vec<Instance>> {
        let start = self.peek().span;
        self.expect("(")?;
        let mut all = vec![Instance::new()];
        loop {
            let (parameter, types) = self.type_parameter()?;
            if all[0].iter().any(|(earlier, _)| *earlier == parameter.text) {
                let message = format!("`{}` is given twice", parameter.text);
                return Err(Diagnostic::new(parameter.span, message).help("merge the two"));
            }
            if all.len() * types.len() > MAX_INSTANCES {
                let message = format!("this has over {MAX_INSTANCES} combinations of types");
                return Err(Diagnostic::new(self.since(start), message)
                    .help("list only the types that you call it with"));
            }
            let extended = |earlier: &Instance| -> Vec<Instance> {
                types.iter().map(|ty| [&earlier[..], &[(parameter.text.clone(), *ty)]].concat()).collect()
            };
            all = all.iter().flat_map(extended).collect();
            if !self.eat(",") || self.peek().is(")") {
                return self.expect(")").map(|()| all);
            }
        }
    }

    /// `T = [f16, f32]`
    fn type_parameter(&mut self) -> Result<(Name, Vec<Type>)> {
        let parameter = self.name()?;
        ["=", "["].iter().try_for_each(|word| self.expect(word))?;
        let types = self.separated(Parser::element_type)?;
        self.expect("]")?;
        if (1..types.len()).any(|at| types[..at].contains(&types[at])) {
            return Err(
                Diagnostic::new(self.since(parameter.span), "a type is listed twice").help("remove one")
            );
        }
        Ok((parameter, types))
    }

    fn tuning(&mut self) -> Result<Tuning> {
        let mut tuning =
            Tuning { parameters: Vec::new(), replaced: Vec::new(), key: None, span: self.peek().span };
        self.expect("(")?;
        while !self.eat(")") {
            let span = self.peek().span;
            let name = if self.peek().kind == Kind::Name {
                Some(self.name()?)
            } else {
                self.expr().map(|_| None)?
            };
            ["=", "["].iter().try_for_each(|word| self.expect(word))?;
            match name {
                Some(name) if name.text == "key" && tuning.key.is_none() => {
                    tuning.key = Some(self.list("]", Parser::key_part)?)
                }
                name => {
                    let values = self.separated(Parser::candidate_value)?;
                    self.expect("]")?;
                    match name {
                        Some(name) => tuning.parameters.push((name, values)),
                        None => tuning.replaced.push(span),
                    }
                }
            }
            if !self.peek().is(")") {
                self.expect(",")?;
            }
        }
        Ok(Tuning { span: self.since(tuning.span), ..tuning })
    }

    fn key_part(&mut self) -> Result<KeyPart> {
        let first = self.name()?;
        if !self.eat("(") {
            return Ok(KeyPart { name: first, is_bucketed: false });
        }
        if first.text != "pow2" {
            let message = format!("a tuning key has no function `{}`", first.text);
            return Err(Diagnostic::new(first.span, message)
                .help("write `pow2(N)` to round `N` up to a power of two"));
        }
        let name = self.name()?;
        self.expect(")")?;
        Ok(KeyPart { name, is_bucketed: true })
    }

    fn candidate_value(&mut self) -> Result<i64> {
        fn value(expr: &Expr) -> Option<i128> {
            match &expr.kind {
                ExprKind::Int(value, _) | ExprKind::Position(value) => Some(*value),
                ExprKind::Unary(UnaryOp::Negate, operand) => value(operand)?.checked_neg(),
                ExprKind::Binary(op, a, b) => op.fold(value(a)?, value(b)?),
                _ => None,
            }
        }
        let expr = self.expr()?;
        value(&expr)
            .and_then(|value| value.try_into().ok())
            .ok_or_else(|| Diagnostic::new(expr.span, "a value to try is an integer constant"))
    }
}
