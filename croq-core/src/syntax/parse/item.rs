//! The top level: `__co__` functions, and the host C++ around them.

use super::Parser;
use crate::diagnostic::{Diagnostic, Result};
use crate::syntax::ast::{Expr, ExprKind, Function, Name, Param, ResultType, TypeSpec};
use crate::syntax::lex::Kind;
use crate::types::Type;

const DEVICE_CODE: [&str; 4] = ["__device__", "__global__", "__cok__", "__co_device__"];

impl Parser {
    pub(super) fn items(&mut self, skips_host_code: bool, errors: &mut Vec<Diagnostic>) -> Vec<Function> {
        let mut functions = Vec::new();
        // After an error, the rest of that item is passed over in silence.
        let mut is_recovering = false;
        while self.peek().kind != Kind::End {
            let token = self.peek();
            let is_unclosed = token.kind == Kind::Invalid && &*token.text == "/*";
            let error = if self.starts_function() {
                self.closer = None;
                is_recovering = false;
                self.function().map(|function| functions.push(function)).err()
            } else if DEVICE_CODE.iter().any(|word| token.is(word)) {
                let token = self.bump();
                Some(Diagnostic::unsupported(token.span, format_args!("`{}` code", token.text)))
            } else {
                let is_error = !is_recovering && (is_unclosed || !(skips_host_code || token.is(";")));
                let error = is_error.then(|| self.expected("a `__co__` function"));
                self.bump();
                error
            };
            is_recovering |= error.is_some();
            errors.extend(error);
        }
        functions
    }

    /// The tokens of a leading `pub` or `pub(..)`.
    fn visibility_length(&self) -> usize {
        match (self.peek().is("pub"), self.ahead(1).is("(")) {
            (true, true) => (2..32).find(|&at| self.ahead(at).is(")")).map_or(0, |close| close + 1),
            (is_public, _) => usize::from(is_public),
        }
    }

    fn starts_function(&self) -> bool {
        self.ahead(self.visibility_length()).is("__co__")
    }

    fn function(&mut self) -> Result<Function> {
        let from = self.docs.partition_point(|(before, _)| *before < self.at);
        let docs = self.docs[from..].iter().take_while(|(before, _)| *before == self.at);
        let doc = docs.map(|(_, text)| text.clone()).collect();
        let words: Vec<String> =
            (0..self.visibility_length()).map(|_| self.bump().text.to_string()).collect();
        self.expect("__co__")?;
        let result = if self.eat("void") {
            ResultType::Void
        } else if self.eat("auto") {
            ResultType::Auto
        } else {
            self.eat("global");
            ResultType::Given(self.type_spec()?)
        };
        let name = self.name()?;
        self.expect("(")?;
        let params = self.list(")", Parser::param)?;
        self.expect("{")?;
        Ok(Function { doc, visibility: words.join(" "), result, name, params, body: self.block()? })
    }

    fn param(&mut self) -> Result<Param> {
        // Every tensor argument is on the device already, which is all that `global` says.
        let is_global = self.eat("global");
        let ty = self.type_spec()?;
        let is_reference = self.eat("&");
        if ty.shape.is_none() && (is_global || is_reference) {
            return Err(Diagnostic::new(ty.span, "a scalar parameter is passed by value")
                .help(format!("for a result, take a tensor: `{} [1]& name`", ty.element)));
        }
        let is_unnamed = self.peek().is(",") || self.peek().is(")");
        let name = if is_unnamed { Name { text: "_".to_string(), span: ty.span } } else { self.name()? };
        Ok(Param { ty, is_reference, name })
    }

    pub(super) fn peek_type(&self) -> Option<Type> {
        Type::from_name(&self.peek().text).filter(|_| self.peek().kind == Kind::Name)
    }

    pub(super) fn element_type(&mut self) -> Result<Type> {
        let token = self.peek();
        if ["tf32", "stream"].iter().any(|name| token.is(name)) {
            return Err(Diagnostic::unsupported(token.span, format_args!("the type `{}`", token.text)));
        }
        let element = self.peek_type().ok_or_else(|| self.expected("a type such as `f32` or `s32`"))?;
        self.bump();
        Ok(element)
    }

    pub(super) fn type_spec(&mut self) -> Result<TypeSpec> {
        let first = self.peek().clone();
        let element = self.element_type()?;
        let shape = if self.eat("mdspan") && self.eat("<") {
            let rank = self.expr_until(">")?;
            let ExprKind::Int(axes @ 1..=8, _) = rank.kind else {
                return Err(Diagnostic::new(rank.span, "a rank is a number from 1 to 8"));
            };
            Some((0..axes).map(|_| Expr { kind: ExprKind::Anonymous, span: rank.span }).collect())
        } else if self.eat("[") {
            Some(self.list("]", Parser::expr)?)
        } else {
            None
        };
        let is_sized_name = first.text.contains(|c: char| c.is_ascii_digit());
        Ok(TypeSpec { element, shape, is_sized_name, span: self.since(first.span) })
    }
}
