//! Resolves statements: which of them open a scope, and which names they define.

use super::conditions::ends_in_jump;
use super::{Holder, IndexAxes, Initializer, Kind, Place, Resolver};
use crate::base::machine::Level;
use crate::syntax::ast::{
    Declaration, Declarator, DefId, Domain, Expr, ExprKind, Foreach, Indices, Name, Parallel, Stmt, StmtKind,
    TableScope, TypeSpec,
};
use crate::syntax::cpp::scopes::CppScopes;

/// Whether `stmt` becomes a launch of its own outside `parallel`, unless it has a say in which launches run.
fn is_device_statement(stmt: &Stmt) -> bool {
    match &stmt.kind {
        StmtKind::Assign { target, .. } => target.as_name().is_none(),
        StmtKind::Effect(value) => !matches!(value.kind, ExprKind::Step { .. }),
        StmtKind::Print { is_at_compile_time, .. } => !is_at_compile_time,
        StmtKind::Copy(copy) => copy.future.is_none(),
        _ => !stmt.bodies().is_empty(),
    }
}

/// Whether `stmt` needs the tiles in it to have the layout of an accumulator, where they can.
fn is_explicit(stmt: &Stmt) -> bool {
    let calls_cpp = |expr: &&Expr| -> bool { expr.any(&mut |part| matches!(part.kind, ExprKind::Raw(_))) };
    let copies_columns = match &stmt.kind {
        StmtKind::Effect(Expr { kind: ExprKind::Call(callee, args), .. }) => {
            callee.is_name("copy") && args.iter().any(|arg| arg.as_method_call("chunkat").is_some())
        }
        _ => false,
    };
    matches!(stmt.kind, StmtKind::Apply { .. } | StmtKind::Mma(_) | StmtKind::Asm(_))
        || copies_columns
        || stmt.exprs().iter().any(calls_cpp)
}

impl Resolver<'_> {
    pub(super) fn stmts(&mut self, body: &mut Vec<Stmt>) {
        // Neighbouring `__cpp__` statements are one text to C++.
        let mut cpp_scopes = CppScopes::default();
        let mut unresolved = body.as_mut_slice();
        while let Some((stmt, rest)) = unresolved.split_first_mut() {
            unresolved = rest;
            if let StmtKind::Cpp(cpp) = &mut stmt.kind {
                let was_explicit = std::mem::replace(&mut self.tiles.is_in_explicit_statement, true);
                self.inline_cpp(cpp, &mut cpp_scopes, stmt.span);
                self.tiles.is_in_explicit_statement = was_explicit;
                continue;
            }
            cpp_scopes = CppScopes::default();
            let place = self.place;
            if place == Place::Host && is_device_statement(stmt) && !stmt.controls_launches() {
                self.place = Place::ImplicitLaunch;
                self.launches += 1;
            }
            let was_explicit = self.tiles.is_in_explicit_statement;
            self.tiles.is_in_explicit_statement |= is_explicit(stmt);
            self.stmt(stmt, unresolved);
            self.tiles.is_in_explicit_statement = was_explicit;
            self.place = place;
        }
        self.make_fills_of_unread_numbers(body);
        self.mark_scaled_multiplies(body);
    }

    fn block(&mut self, body: &mut Vec<Stmt>) {
        self.scoped(|resolver| resolver.stmts(body));
    }

    /// Resolves a block that runs where `test` is `truth`.
    fn arm(&mut self, body: &mut Vec<Stmt>, test: &Expr, truth: bool) {
        self.scoped(|resolver| {
            resolver.assume(test, truth);
            resolver.stmts(body);
        });
    }

    /// Resolves `stmt`, which the statements of `rest` follow in its block.
    fn stmt(&mut self, stmt: &mut Stmt, rest: &[Stmt]) {
        match &mut stmt.kind {
            // A statement with a syntax error may have defined any new name in it.
            StmtKind::Broken(names) => {
                for name in names {
                    name.def = self.scopes.find(&name.text);
                    if name.def.is_none() {
                        self.define(name, Kind::Other);
                    }
                }
            }
            StmtKind::Declare(declaration) => self.declaration(declaration),
            StmtKind::Frag(ty, items) => self.frags(ty.as_mut(), items),
            StmtKind::Events { arrivals, items, .. } => {
                self.exprs(arrivals);
                for item in items {
                    self.exprs(&mut item.slots);
                    self.define(&mut item.name, Kind::Event);
                }
            }
            StmtKind::Tuple { name, rank, value } => {
                self.expr(value);
                self.exprs(rank);
                let tuple = Expr { kind: ExprKind::Tuple(vec![value.clone()]), span: value.span };
                self.define_as(name, Kind::Other, Initializer::Value(tuple));
            }
            StmtKind::Assign { target, op, value } => {
                self.expr(value);
                match target.as_name() {
                    Some(name) if op.is_none() && !self.assigns(name, value, rest) => {
                        let mut name = name.clone();
                        self.name_value(&mut name, value);
                        stmt.kind = StmtKind::Define { name, value: value.clone() };
                    }
                    _ => self.assigned(target),
                }
            }
            StmtKind::Define { name, value } => {
                self.expr(value);
                self.name_value(name, value);
            }
            StmtKind::Effect(value) => {
                self.expr(value);
                if let ExprKind::Call(callee, args) = &value.kind
                    && ["copy", "reduce_max", "reduce_sum"].iter().any(|command| callee.is_name(command))
                    && let Some(target) = args.first()
                {
                    self.note_write(target);
                }
            }
            StmtKind::Assert { test, .. } => self.expr(test),
            StmtKind::Print { items, .. } => self.exprs(items),
            StmtKind::Return(value) => {
                self.exprs(value);
                if let Some(first) = self.function_start {
                    self.futures.note_return(first);
                }
            }
            StmtKind::Asm(asm) => {
                self.exprs(asm.operands.iter_mut().flatten().flatten().map(|operand| &mut operand.value));
            }
            StmtKind::Cpp(_) | StmtKind::SyncGlobal | StmtKind::Barrier(..) | StmtKind::Fence(_) => {}

            StmtKind::Block(body) => self.block(body),
            StmtKind::If { test, then, otherwise } => {
                self.condition(test);
                let mark = self.shadowing.mark();
                self.arm(then, test, true);
                let shadows = self.shadowing.set_aside(mark, self.scopes.depth());
                self.arm(otherwise, test, false);
                self.shadowing.restore(shadows);
                if ends_in_jump(then) || ends_in_jump(otherwise) {
                    self.assume(test, !ends_in_jump(then));
                }
            }
            StmtKind::InThreads { test, body, .. } => {
                self.condition(test);
                self.arm(body, test, true);
            }
            StmtKind::While { test, body } => self.loop_body(None, |resolver| {
                resolver.condition(test);
                resolver.assume(test, true);
                resolver.stmts(body);
            }),
            StmtKind::Foreach(foreach) => self.foreach(foreach),
            StmtKind::With { indices, body } => self.with_indices(indices, body),
            StmtKind::Apply { indices, body } => {
                let was_in_apply = std::mem::replace(&mut self.is_in_apply, true);
                self.with_indices(indices, body);
                self.is_in_apply = was_in_apply;
            }
            StmtKind::Parallel(parallel) => self.parallel(parallel),
            StmtKind::Jump(_) => self.futures.note_jump(),

            StmtKind::Placeholder(name) => self.placeholder(name),
            StmtKind::Copy(copy) => self.copy(copy),
            StmtKind::Rotate(futures) => self.rotate(futures),
            StmtKind::Wait(targets) => {
                self.exprs(targets.iter_mut());
                for name in targets.iter().filter_map(Expr::as_name) {
                    self.futures.note_wait(name, self.scopes.depth(), &self.definitions);
                }
            }
            StmtKind::Trigger { events, after, .. } => {
                self.exprs(events);
                for name in after {
                    self.read(name);
                    self.futures.note_hand_over(name, self.scopes.depth(), &self.definitions);
                }
            }
            StmtKind::Mma(mma) => self.mma(mma, stmt.span),
        }
    }

    /// Whether `name = value` assigns to what `name` refers to. Otherwise it defines a new name.
    fn assigns(&self, name: &Name, value: &Expr, rest: &[Stmt]) -> bool {
        match self.scopes.find(&name.text).map(|def| self.definitions[def].kind) {
            Some(Kind::Mutable) => true,
            Some(Kind::Tile { array_rank: 0, .. }) => {
                !self.is_in_apply
                    && (self.definitions.sets_elements(value)
                        || self.definitions.may_be_tile(value)
                        || self.fills(name, value, rest))
            }
            _ => false,
        }
    }

    /// Defines the `name` of `name = value`.
    fn name_value(&mut self, name: &mut Name, value: &Expr) {
        let kind = match self.definitions.kind_of_value(value) {
            // The bare name of a tile gives a copy of it.
            Kind::Tile { root, array_rank: 0 } if value.as_name().is_some() => {
                self.tiles.note_copy(self.next_def(), root);
                Kind::Tile { root: self.next_def(), array_rank: 0 }
            }
            kind => kind,
        };
        let def = self.define_as(name, kind, Initializer::Value(value.clone()));
        self.storage.note_view(def, value);
        self.definitions[def].may_be_tile = self.definitions.may_be_tile(value);
        self.note_alias(def, value);
        self.shadowing.note_definition(def, &mut self.definitions);
    }

    pub(super) fn define_as(&mut self, name: &mut Name, kind: Kind, initializer: Initializer) -> DefId {
        let def = self.define(name, kind);
        self.definitions[def].initializer = Some(initializer);
        def
    }

    fn declaration(&mut self, declaration: &mut Declaration) {
        let is_mutable = declaration.declares_mutable_scalars();
        self.exprs(declaration.ty.iter_mut().flat_map(|ty| ty.shape.iter_mut().flatten()));
        for Declarator { name, slots, value } in &mut declaration.items {
            self.exprs(slots.iter_mut().chain(value.as_mut()));
            match (&declaration.ty, value) {
                (Some(TypeSpec { element, shape: Some(shape), .. }), _) => {
                    let tensor = Initializer::Tensor {
                        element: *element,
                        shape: shape.clone(),
                        array_rank: slots.len(),
                    };
                    let def = self.define_as(name, Kind::Other, tensor);
                    match declaration.table {
                        // It is outside the function's scope, whose own definitions may therefore hide it.
                        Some(TableScope::File) => self.definitions[def].depth = 0,
                        Some(TableScope::Function) => {}
                        None => self.storage.note_allocation(def),
                    }
                }
                _ if is_mutable => _ = self.define(name, Kind::Mutable),
                (_, Some(value)) => _ = self.define_as(name, Kind::Number, Initializer::Value(value.clone())),
                (_, None) => _ = self.define(name, Kind::Number),
            }
        }
    }

    fn condition(&mut self, test: &mut Expr) {
        self.is_in_condition = true;
        self.expr(test);
        self.is_in_condition = false;
    }

    /// Runs `resolve` in the scope of the body of a loop over `axes`.
    fn loop_body(&mut self, axes: Option<IndexAxes>, resolve: impl FnOnce(&mut Self)) {
        self.scoped(|resolver| {
            resolver.shadowing.enter_loop(resolver.scopes.depth(), axes);
            resolve(resolver);
            resolver.shadowing.leave_loop();
        });
    }

    fn foreach(&mut self, Foreach { domain, unroll, stages, body }: &mut Foreach) {
        self.exprs(stages.as_deref_mut());
        self.exprs(unroll.iter_mut().flatten());
        self.scoped(|resolver| {
            let axes = match domain {
                Domain::New(indices) => {
                    resolver.expr(&mut indices.bounds);
                    Some(resolver.define_indices(indices))
                }
                Domain::Bound { alias, index, range } => {
                    index.def = resolver.scopes.find(&index.text);
                    if index.def.is_none() {
                        resolver.read(index);
                    }
                    let kind = resolver.definitions.kind_of(index);
                    if let Some(alias) = alias {
                        let value = Expr { kind: ExprKind::Name(index.clone()), span: index.span };
                        resolver.define_as(alias, kind, Initializer::Value(value));
                    }
                    resolver.exprs(range.iter_mut().flatten());
                    resolver.assume_range(index, range);
                    if let Kind::Index(axes) = kind { Some(axes) } else { None }
                }
            };
            resolver.loop_body(axes, |resolver| resolver.stmts(body));
        });
    }

    /// Defines the names of `indices`, whose bounds have been resolved, and returns all their axes.
    fn define_indices(&mut self, Indices { whole, parts, bounds }: &mut Indices) -> IndexAxes {
        let header = self.next_def().0;
        let parts = parts.iter_mut().enumerate().map(|(axis, name)| (Some(axis), name));
        for (axis, name) in parts.chain(whole.iter_mut().map(|name| (None, name))) {
            let initializer = Initializer::Index { bounds: bounds.clone(), axis };
            self.define_as(name, Kind::Index(IndexAxes { header, axis }), initializer);
        }
        IndexAxes { header, axis: None }
    }

    /// Resolves a body that shares one scope with its indices.
    fn with_indices(&mut self, indices: &mut Indices, body: &mut Vec<Stmt>) {
        self.expr(&mut indices.bounds);
        self.scoped(|resolver| {
            resolver.define_indices(indices);
            resolver.stmts(body);
        });
    }

    fn parallel(&mut self, parallel: &mut Parallel) {
        self.expr(&mut parallel.indices.bounds);
        self.exprs(parallel.attributes.iter_mut().flat_map(|(_, args)| args));
        if let Some(stream) = &mut parallel.stream {
            self.read(stream);
        }
        if let Some((level @ (Level::Warp | Level::Warpgroup), _)) = parallel.level {
            self.tiles.note_group_level(level, &mut self.definitions);
        }
        let is_launch = self.place == Place::Host;
        self.launches += usize::from(is_launch);
        let outer_holder = self.tiles.holder.clone();
        match (parallel.effective_level(is_launch), &outer_holder) {
            (level @ (Level::Warp | Level::Warpgroup), _) => self.tiles.holder = Some(Holder::Group(level)),
            (Level::Thread, None) => {
                self.tiles.holder = Some(Holder::Threads(parallel.indices.bounds.clone()))
            }
            _ => {}
        }
        let outer_place = std::mem::replace(&mut self.place, Place::Parallel);
        self.scoped(|resolver| {
            resolver.define_indices(&mut parallel.indices);
            resolver.stmts(&mut parallel.body);
        });
        self.place = outer_place;
        self.tiles.holder = outer_holder;
    }
}
