//! Constant tables, in a function or at the top level.

use super::Parser;
use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::types::Type;
use crate::syntax::ast::{Declaration, Declarator, Expr, ExprKind, Stmt, StmtKind, TableScope};
use crate::syntax::lex::Token;

impl Parser {
    /// Whether `const f32 [` stands here. No C++ starts like that.
    pub(super) fn starts_table(&self) -> bool {
        let is_type = |token: &Token| -> bool {
            Type::from_name(&token.text).is_some()
                || self.type_parameters.iter().any(|(name, _)| token.is(name))
        };
        self.peek().is("const") && is_type(self.ahead(1)) && self.ahead(2).is("[")
    }

    /// `const f32 [2] name = {1, 2}`
    pub(super) fn table(&mut self, scope: TableScope) -> Result<Declaration> {
        self.expect("const")?;
        let ty = self.type_spec()?;
        let name = self.name()?;
        self.eat("=");
        if !self.peek().is("{") {
            return Err(self.expected("the elements of the table, as in `= {1, 2}`"));
        }
        let items = vec![Declarator { name, slots: Vec::new(), value: Some(self.elements()?) }];
        Ok(Declaration { space: None, is_mutable: false, table: Some(scope), ty: Some(ty), items })
    }

    /// One element, or a list in braces, which may end in a comma.
    fn elements(&mut self) -> Result<Expr> {
        let start = self.peek().span;
        if !self.eat("{") {
            return self.expr();
        }
        let mut items = Vec::new();
        while !self.peek().is("}") {
            items.push(self.nested(Parser::elements)?);
            if !self.eat(",") {
                break;
            }
        }
        self.expect("}")?;
        Ok(Expr { kind: ExprKind::Tuple(items), span: self.since(start) })
    }

    /// A table outside any function. It is kept for the functions after it.
    pub(super) fn file_table(&mut self) -> Result<()> {
        let start = self.peek().span;
        let declaration = self.table(TableScope::File)?;
        self.expect(";")?;
        let name = &declaration.items[0].name;
        let mut error = self.tables.get(&name.text).map(|first| {
            Diagnostic::new(name.span, format!("there is already a table `{}`", name.text))
                .note(first.span, "it is first defined")
                .help("rename one")
        });
        let shape = declaration.ty.iter().flat_map(|ty| ty.shape.iter().flatten());
        for expr in shape.chain(&declaration.items[0].value) {
            expr.any(&mut |part| {
                let name = part.as_name().or(part.as_inlined().map(|call| &call.name));
                if let Some(name) = name.filter(|name| name.text != "inf" && error.is_none()) {
                    let message = format!("a table outside a function cannot use the name `{}`", name.text);
                    let help = "use literals and macros, or move the table into the function";
                    error = Some(Diagnostic::new(name.span, message).help(help));
                }
                error.is_some()
            });
        }
        self.errors.extend(error);
        let name = name.text.clone();
        let stmt = Stmt { kind: StmtKind::Declare(declaration), span: self.since(start) };
        self.tables.entry(name).or_insert(stmt);
        Ok(())
    }

    /// The declarations of the file's tables that the tokens of a function's `body` name, and its `params` do not hide.
    pub(super) fn tables_used(&self, params: &[Token], body: &[Token]) -> Vec<Stmt> {
        if self.tables.is_empty() {
            return Vec::new();
        }
        let mut used = std::collections::BTreeMap::new();
        for token in body {
            used.extend(self.tables.get_key_value(&*token.text));
        }
        used.retain(|name, _| !params.iter().any(|token| token.is(name)));
        used.into_values().cloned().collect()
    }
}
