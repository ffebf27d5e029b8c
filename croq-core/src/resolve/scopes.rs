//! The names that are visible, and the errors for a name that has no definition or two.

use std::collections::HashMap;

use super::{Definition, Kind, NameError, Place, Resolver, Uses};
use crate::base::diagnostic::Diagnostic;
use crate::base::dialect;
use crate::base::source::Span;
use crate::base::types::Type;
use crate::syntax::ast::{DefId, Name};

/// Past this many undefined names, nobody reads the suggestions, which each cost a look at every name.
const MAX_SUGGESTIONS: usize = 100;

/// The scopes around a statement. They are the only way from a name's text to a definition.
pub(super) struct Scopes {
    /// The definitions of each name in the open scopes, outermost first.
    visible: HashMap<String, Vec<DefId>>,
    /// What is visible at each call of an inline function around the statement, outermost first.
    of_callers: Vec<HashMap<String, Vec<DefId>>>,
    /// The definitions of each open scope, outermost first.
    open: Vec<Vec<DefId>>,
    /// Where the names of the scopes that have ended were defined.
    ended: HashMap<String, Span>,
    undefined_names: usize,
}

impl Scopes {
    pub fn new() -> Scopes {
        Scopes {
            visible: HashMap::new(),
            of_callers: Vec::new(),
            open: vec![Vec::new()],
            ended: HashMap::new(),
            undefined_names: 0,
        }
    }

    pub fn find(&self, name: &str) -> Option<DefId> {
        self.visible.get(name)?.last().copied()
    }

    pub fn depth(&self) -> usize {
        self.open.len()
    }
}

/// Whether `name` means something to sema without a definition.
pub(super) fn is_predeclared(name: &str) -> bool {
    matches!(name, "_" | "inf" | "nullptr")
        || Type::from_name(name).is_some()
        || dialect::level_index(name).is_some()
}

impl Resolver<'_> {
    /// Runs `resolve` in a new scope.
    pub(super) fn scoped(&mut self, resolve: impl FnOnce(&mut Self)) {
        self.scopes.open.push(Vec::new());
        let first = DefId(self.definitions.count());
        let outer_conditions = self.conditions.len();
        resolve(self);
        self.conditions.truncate(outer_conditions);
        for def in self.scopes.open.pop().unwrap_or_default() {
            let Definition { name, span, .. } = &self.definitions[def];
            if let Some(stack) = self.scopes.visible.get_mut(name) {
                stack.pop();
                if stack.is_empty() {
                    self.scopes.visible.remove(name);
                }
            }
            self.scopes.ended.insert(name.clone(), *span);
        }
        self.futures.leave_scope(first);
        self.tiles.leave_scope(first);
    }

    /// Runs `resolve` in a new scope, which sees no name of those around it.
    pub(super) fn with_own_names(&mut self, resolve: impl FnOnce(&mut Self)) {
        let visible = std::mem::take(&mut self.scopes.visible);
        let ended = std::mem::take(&mut self.scopes.ended);
        self.scopes.of_callers.push(visible);
        self.scoped(resolve);
        self.scopes.visible = self.scopes.of_callers.pop().unwrap_or_default();
        self.scopes.ended = ended;
    }

    pub(super) fn add_definition(&mut self, name: &mut Name, kind: Kind, error: Option<NameError>) -> DefId {
        let def = self.definitions.add(Definition {
            name: name.text.clone(),
            span: name.span,
            kind,
            may_be_tile: false,
            depth: self.scopes.depth(),
            is_on_host: self.place == Place::Host,
            hides: self.scopes.find(&name.text),
            error,
            initializer: None,
            uses: Uses::default(),
        });
        name.def = Some(def);
        def
    }

    /// Defines `name` in the innermost scope. `_` gets a definition that nothing can refer to.
    pub(super) fn define(&mut self, name: &mut Name, kind: Kind) -> DefId {
        let earlier = self.scopes.find(&name.text).map(|def| &self.definitions[def]);
        if let Some(first) = earlier.filter(|first| first.depth == self.scopes.depth()) {
            let error =
                Diagnostic::new(name.span, format!("`{}` is already defined in this scope", name.text))
                    .note(first.span, "it is first defined")
                    .help("choose another name, or declare a scalar `mutable` to assign to it");
            return self.add_definition(name, kind, Some(NameError::Redefined(error)));
        }
        let def = self.add_definition(name, kind, None);
        if name.text != "_" {
            self.scopes.visible.entry(name.text.clone()).or_default().push(def);
            self.scopes.open.last_mut().expect("the function's scope is always open").push(def);
        }
        def
    }

    /// The id that the next definition will get.
    pub(super) fn next_def(&self) -> DefId {
        DefId(self.definitions.count())
    }

    /// Resolves a name that may also be a builtin's, or belong to C++.
    pub(super) fn read_if_defined(&mut self, name: &mut Name) {
        name.def = self.scopes.find(&name.text);
        if let Some(def) = name.def {
            self.definitions[def].uses.is_read = true;
            self.tiles.note_use(def, &mut self.definitions);
            self.shadowing.note_read(def, name.span, &mut self.definitions);
        }
    }

    /// Resolves a name whose value is read.
    pub(super) fn read(&mut self, name: &mut Name) {
        self.read_if_defined(name);
        if name.def.is_none() && !is_predeclared(&name.text) {
            let error = self.undefined(name);
            self.add_definition(name, Kind::Other, Some(NameError::Undefined(error)));
        }
    }

    fn undefined(&mut self, Name { text, span, .. }: &Name) -> Diagnostic {
        let error = Diagnostic::new(*span, format!("`{text}` is not defined here"));
        if let Some(defined) = self.scopes.ended.get(text) {
            return error
                .note(*defined, "it is defined, in a block that has ended")
                .help("define it outside that block");
        }
        if self.scopes.of_callers.iter().any(|visible| visible.contains_key(text)) {
            return error.help("an inline function sees none of its caller's names, so make it a parameter");
        }
        if ["threadIdx", "blockIdx", "blockDim", "gridDim"].contains(&text.as_str()) {
            return error
                .help("name the index of a level, as in `parallel t by 128 : thread`; its bound is `#t`");
        }
        self.scopes.undefined_names += 1;
        if self.scopes.undefined_names > MAX_SUGGESTIONS {
            return error;
        }
        error.suggest(text, self.scopes.visible.keys().chain(self.macros))
    }
}
