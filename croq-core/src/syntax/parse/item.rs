//! The top level: `__co__` functions, and the C++ around them.

use super::Parser;
use crate::diagnostic::{Diagnostic, Result};
use crate::syntax::ast::{Expr, ExprKind, Function, Name, Param, Program, ResultType, TypeSpec};
use crate::syntax::lex::{Kind, Token};
use crate::syntax::passthrough::Item;
use crate::types::Type;

impl Parser {
    pub(super) fn program(&mut self, skips_host_code: bool, errors: &mut Vec<Diagnostic>) -> Program {
        let mut program = Program::default();
        while self.peek().kind != Kind::End {
            self.closer = None;
            let (start, intrinsics) = (self.at, self.intrinsics.len());
            let outcome = if self.starts_function() {
                self.instances().map(|instances| program.functions.push(instances))
            } else {
                match self.pragma() {
                    Ok(false) => self.item(skips_host_code).map(|item| program.items.extend(item)),
                    other => other.map(drop),
                }
            };
            if let Err(error) = outcome {
                errors.push(error);
                self.intrinsics.truncate(intrinsics);
                self.at = start;
                // One error for each function, and one for each stretch of what is not one.
                while !self.bump().is("__co__") && self.at < start + self.head_length(start) + 1 {}
                while self.peek().kind != Kind::End && !self.starts_function() {
                    self.bump();
                }
            }
        }
        Program { warnings: std::mem::take(&mut self.warnings), ..program }
    }

    /// A piece of C++, through its `;` or its closing brace. Host code gives `None`.
    fn item(&mut self, skips_host_code: bool) -> Result<Option<Item>> {
        let (not_wanted, mut tokens, mut depth) =
            (self.expected("a `__co__` function or `__device__` code"), Vec::new(), 0);
        while self.peek().kind != Kind::End && !self.starts_function() {
            if self.peek().kind == Kind::Invalid && &*self.peek().text == "/*" {
                return Err(self.expected(""));
            }
            let token = self.bump();
            depth += i32::from(token.is("{")) - i32::from(token.is("}"));
            let is_last =
                token.is(";") || token.is("}") || (token.kind == Kind::Directive && tokens.is_empty());
            tokens.push(token);
            if depth <= 0 && is_last {
                break;
            }
        }
        if tokens.last().is_some_and(|last| last.is("}")) && !tokens[0].is("__cok__") && self.peek().is(";") {
            tokens.push(self.bump());
        }
        let is_arch_test = matches!(&tokens[..], [Token { kind: Kind::Directive, text, .. }] if text.starts_with("#if") || text.starts_with("#e"));
        let (is_empty, item) = (matches!(&tokens[..], [only] if only.is(";")), Item(tokens));
        if item.is_device_code() || item.is_neutral() || is_arch_test || item.is_toolkit_header() {
            return Ok(Some(item));
        }
        if skips_host_code || is_empty { Ok(None) } else { Err(not_wanted) }
    }

    /// The tokens of the `#[..]` and the `pub` or `pub(..)` that may stand at `start`.
    fn head_length(&self, start: usize) -> usize {
        let is = |at: usize, text: &str| -> bool {
            self.tokens.get(start + at).is_some_and(|token| token.is(text))
        };
        let past = |from: usize, ends: &dyn Fn(usize) -> bool| -> usize {
            (from..from + 64).find(|&at| ends(at)).map_or(from, |last| last + 1)
        };
        let attribute =
            if is(0, "#") && is(1, "[") { past(1, &|at| is(at - 1, ")") && is(at, "]")) } else { 0 };
        match (is(attribute, "pub"), is(attribute + 1, "(")) {
            (true, true) => past(attribute, &|at| is(at, ")")),
            (is_public, _) => attribute + usize::from(is_public),
        }
    }

    fn starts_function(&self) -> bool {
        self.ahead(self.head_length(self.at)).is("__co__")
    }

    /// A function, once for each type of its `#[instantiate(T = [..])]`.
    fn instances(&mut self) -> Result<Vec<Function>> {
        let head = self.at..=self.at + self.head_length(self.at);
        let from = self.docs.partition_point(|(before, _)| before < head.start());
        let doc: Vec<String> = self.docs[from..]
            .iter()
            .take_while(|(before, _)| head.contains(before))
            .map(|(_, text)| text.clone())
            .collect();
        if !self.eat("#") {
            return Ok(vec![self.function(doc)?]);
        }
        ["[", "instantiate", "("].iter().try_for_each(|word| self.expect(word))?;
        let parameter = self.name()?;
        ["=", "["].iter().try_for_each(|word| self.expect(word))?;
        let types = self.separated(Parser::element_type)?;
        ["]", ")", "]"].iter().try_for_each(|word| self.expect(word))?;
        if (1..types.len()).any(|at| types[..at].contains(&types[at])) {
            return Err(Diagnostic::new(self.since(parameter.span), "a type is listed twice"));
        }
        let (start, mut instances) = (self.at, Vec::new());
        for ty in types {
            (self.at, self.type_parameter) = (start, Some((parameter.text.clone(), ty)));
            let function = self.function(doc.clone());
            self.type_parameter = None;
            instances.push(Function { instance: Some(ty), ..function? });
        }
        Ok(instances)
    }

    fn function(&mut self, doc: Vec<String>) -> Result<Function> {
        let words: Vec<String> =
            (0..self.head_length(self.at)).map(|_| self.bump().text.to_string()).collect();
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
        Ok(Function {
            instance: None,
            doc,
            visibility: words.join(" "),
            result,
            name,
            params,
            body: self.block()?,
        })
    }

    fn param(&mut self) -> Result<Param> {
        if self.eat("stream") {
            return Ok(Param { ty: None, is_reference: false, name: self.name()? });
        }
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
        Ok(Param { ty: Some(ty), is_reference, name })
    }

    pub(super) fn peek_type(&self) -> Option<Type> {
        let parameter =
            self.type_parameter.as_ref().filter(|(name, _)| self.peek().is(name)).map(|(_, ty)| *ty);
        parameter.or(Type::from_name(&self.peek().text)).filter(|_| self.peek().kind == Kind::Name)
    }

    pub(super) fn element_type(&mut self) -> Result<Type> {
        let token = self.peek();
        let is_narrow = |name: &str| -> bool {
            ["f4_", "f6_", "f8_ue"].iter().any(|start| name.starts_with(start))
                || ["u1", "s2", "u2", "s4", "u4", "s6", "u6", "bin1"].contains(&name)
        };
        if is_narrow(&token.text) {
            return Err(Diagnostic::unsupported(
                token.span,
                format_args!("the narrow type `{}`", token.text),
            ));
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
        let is_sized_name =
            first.text.contains(|c: char| c.is_ascii_digit()) || Type::from_name(&first.text).is_none();
        Ok(TypeSpec { element, shape, is_sized_name, span: self.since(first.span) })
    }
}
