//! The top level: `__co__` functions, and the C++ around them.

use super::Parser;
use super::attribute::Attributes;
use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::types::Type;
use crate::syntax::ast::{Expr, ExprKind, Function, Name, Param, Program, ResultType, TypeSpec};
use crate::syntax::cpp::items::Item;
use crate::syntax::lex::{Kind, Token};

/// Whether a word among `tokens` starts C++.
pub(super) fn mentions_raw_code(tokens: &[Token]) -> bool {
    tokens.windows(2).any(|pair| {
        ["call", "__cpp__", "asm", "__asm__"].iter().any(|word| pair[0].is(word)) && !pair[1].is("croq")
    })
}

impl Parser {
    pub(super) fn program(&mut self, skips_host_code: bool) -> Program {
        let mut program = Program::default();
        self.inline_definitions(&mut program);
        let mut is_astray = false;
        while self.peek().kind != Kind::End {
            (self.closer, self.is_unclosed) = (None, false);
            let start = self.at;
            if self.starts_function() && self.is_inline_at(start + self.head_length(start)) {
                program.inline_spans.push(self.skip_inline_function());
                continue;
            }
            if self.starts_function() {
                let errors = self.errors.len();
                match self.instances() {
                    Ok(mut instances) => {
                        let span = self.since(self.tokens[start].span);
                        for function in instances.iter_mut() {
                            function.span = span;
                        }
                        program.functions.push(instances);
                    }
                    Err(error) => {
                        self.errors.push(error);
                        self.at = start;
                        program.unparsed.extend(self.skip_function());
                    }
                }
                is_astray = self.errors.len() > errors;
                continue;
            }
            let outcome = match self.pragma() {
                Ok(false) if self.starts_table() => self.file_table(),
                Ok(false) => self.item(skips_host_code, &mut program),
                other => other.map(drop),
            };
            // One error for each stretch of what is not wanted, and none for what an error has left over.
            if let Err(error) = outcome {
                self.errors.extend(Some(error).filter(|_| !is_astray));
                (self.at, is_astray) = (self.at.max(start + 1), true);
            }
        }
        program.tables = self.tables.values().map(|table| table.span).collect();
        Program { calls: self.take_calls(), ..program }
    }

    /// Skips a function whose signature has an error, and returns its name and visibility if it can tell.
    pub(super) fn skip_function(&mut self) -> Option<(Name, String)> {
        let head: Vec<Token> = (0..=self.head_length(self.at)).map(|_| self.bump()).collect();
        let words = head[..head.len() - 1].iter().map(|token| &*token.text).skip_while(|word| *word != "pub");
        let visibility = words.collect::<Vec<&str>>().join(" ");
        let mut name = None;
        let mut depth = 0;
        while !self.is_past_function() {
            let token = self.bump();
            depth += i32::from(token.is("{") || token.is("[")) - i32::from(token.is("}") || token.is("]"));
            if name.is_none() && depth == 0 && token.kind == Kind::Name && self.peek().is("(") {
                name = Some(Name::new(token.text.to_string(), token.span));
            }
            if depth <= 0 && token.is("}") {
                break;
            }
        }
        name.map(|name| (name, visibility))
    }

    /// A piece of C++, through its `;` or its closing brace.
    fn item(&mut self, skips_host_code: bool, program: &mut Program) -> Result<()> {
        let not_wanted = self.expected("a `__co__` function or `__device__` code");
        let mut tokens = Vec::new();
        let mut depth = 0;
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

        let is_empty = matches!(&tokens[..], [only] if only.is(";"));
        let item = Item(tokens);
        program.cpp.extend((skips_host_code && !item.0.is_empty()).then(|| item.clone()));
        if item.is_device_code() || item.is_neutral() || item.is_arch_test() || item.is_toolkit_header() {
            program.items.push(item);
            return Ok(());
        }
        let function = item.function_name();
        program.host_functions.extend(function.clone());
        match function {
            _ if skips_host_code || is_empty => Ok(()),
            Some(name) if item.names().any(|word| word == "__global__") => Err(Diagnostic::new(name.span, "a `__global__` function is plain CUDA").help("put it in `raw_cuda!`, which gives it a wrapper")),
            Some(name) => Err(Diagnostic::new(name.span, format!("`{}` is a host function, and host code is written in Rust", name.text))
                .help("put `__co__` before a function that launches kernels, or `__device__` before one that a kernel calls")),
            None => Err(not_wanted),
        }
    }

    pub(super) fn starts_function(&self) -> bool {
        self.ahead(self.head_length(self.at)).is("__co__")
    }

    /// A function, once for each combination of the types of its `#[instantiate]`.
    fn instances(&mut self) -> Result<Vec<Function>> {
        let head = self.at..=self.at + self.head_length(self.at);
        let from = self.docs.partition_point(|(before, _)| before < head.start());
        let doc: Vec<String> = self.docs[from..]
            .iter()
            .take_while(|(before, _)| head.contains(before))
            .map(|(_, text)| text.clone())
            .collect();
        let Attributes { instances: all_types, tuning } = self.attributes()?;
        let start = self.at;
        let mut instances = Vec::new();
        for types in all_types.unwrap_or_else(|| vec![Vec::new()]) {
            self.at = start;
            self.type_parameters = types;
            let function = self.function(doc.clone());
            let instance = std::mem::take(&mut self.type_parameters);
            instances.push(Function { instance, tuning: tuning.clone(), ..function? });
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
        } else if self.eat("(") {
            let types = self.separated(Parser::result_type)?;
            self.expect(")")?;
            ResultType::Given(types)
        } else {
            ResultType::Given(vec![self.result_type()?])
        };
        let name = self.name()?;
        self.expect("(")?;
        let first_param = self.at;
        let params = self.list(")", Parser::param)?;
        self.expect("{")?;
        let start = self.at;
        let mut body = self.block();
        body.splice(..0, self.tables_used(&self.tokens[first_param..start], &self.tokens[start..self.at]));
        let added = std::mem::take(&mut self.inlining.added);
        let numbers = self.tokens[first_param..self.at].iter().filter_map(super::expr::integer);
        Ok(Function {
            span: name.span,
            instance: Vec::new(),
            tuning: None,
            doc,
            visibility: words.join(" "),
            result,
            name,
            params,
            body,
            mentions_raw_code: added.mentions_raw_code || mentions_raw_code(&self.tokens[start..self.at]),
            numbers: numbers.chain(added.numbers).collect(),
        })
    }

    fn result_type(&mut self) -> Result<TypeSpec> {
        self.eat("global");
        self.type_spec()
    }

    fn param(&mut self) -> Result<Param> {
        if self.eat("stream") {
            return Ok(Param { ty: None, is_reference: false, is_global: false, name: self.name()? });
        }

        let is_global = self.eat("global");
        let ty = self.type_spec()?;
        let is_reference = self.eat("&");
        if ty.shape.is_none() && (is_global || is_reference) {
            return Err(Diagnostic::new(ty.span, "a scalar parameter is passed by value")
                .help(format!("for a result, take a tensor: `{} [1]& name`", ty.element)));
        }
        let is_unnamed = self.peek().is(",") || self.peek().is(")");
        let name = if is_unnamed { Name::new("_", ty.span) } else { self.name()? };
        Ok(Param { ty: Some(ty), is_reference, is_global, name })
    }

    pub(super) fn peek_type(&self) -> Option<Type> {
        let parameter = self.type_parameters.iter().find(|(name, _)| self.peek().is(name)).map(|(_, ty)| *ty);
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
        let element = self.peek_type().ok_or_else(|| {
            let error = self.expected("a type such as `f32` or `s32`");
            match super::recovery::meant_type(token) {
                Some(meant) => error.help(format!("did you mean `{meant}`?")),
                None => error.suggest(&token.text, Type::names()),
            }
        })?;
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
