//! Resolves `frag` and the `mma` statements, and notes what the multiplies do with each register tile.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::{Condition, Definitions, Initializer, Kind, Resolver};
use crate::base::machine::Level;
use crate::base::source::Span;
use crate::syntax::ast::{Declarator, DefId, Expr, ExprKind, Mma, Multiply, Stmt, StmtKind, TypeSpec};

/// The multiply that gives an accumulator its shape.
#[derive(Clone)]
pub(crate) struct FirstMultiply {
    pub operands: [Expr; 2],
    pub transposed: [bool; 2],
    /// Whether its products are scaled before they are added.
    pub is_scaled: bool,
    pub holder: Option<Holder>,
    /// The conditions on the way to it, outermost first.
    pub conditions: Vec<Condition>,
    span: Span,
}

/// The level whose threads share a tile.
#[derive(Clone)]
pub(crate) enum Holder {
    Group(Level),
    /// A `thread` level with these bounds, outside any group.
    Threads(Expr),
}

pub(super) struct Tiles {
    /// The names that some multiply of the function adds to. Only these make an `mma.load` a tile that `=` assigns to.
    accumulator_names: HashSet<String>,
    pub has_multiply: bool,
    /// For each copy of a tile that has had no multiply yet, the tile that it is a copy of.
    originals: HashMap<DefId, DefId>,
    /// The `frag`s in scope after which no `group` or `group-4` level has begun.
    without_group: BTreeSet<DefId>,
    /// The level that holds the tiles of the current statement.
    pub holder: Option<Holder>,
    /// The current statement is one of the explicit style, or in one.
    pub is_in_explicit_statement: bool,
    pub has_values: bool,
}

impl Tiles {
    pub fn new(body: &[Stmt]) -> Tiles {
        let mut accumulator_names = HashSet::new();
        let mut has_multiply = false;
        for stmt in body {
            stmt.any_inlined(&mut |inner| {
                own_multiplies(inner, &mut |accumulator, _| {
                    has_multiply = true;
                    accumulator_names.extend(accumulator.as_name().map(|name| name.text.clone()));
                });
                false
            });
        }
        Tiles {
            accumulator_names,
            has_multiply,
            originals: HashMap::new(),
            without_group: BTreeSet::new(),
            holder: None,
            is_in_explicit_statement: false,
            has_values: false,
        }
    }

    /// The definitions from `first` on go out of scope.
    pub fn leave_scope(&mut self, first: DefId) {
        self.without_group.split_off(&first);
    }

    /// Notes that the current statement uses `def`.
    pub fn note_use(&self, def: DefId, definitions: &mut Definitions) {
        if let Kind::Tile { root, .. } = definitions[def].kind {
            let uses = &mut definitions[root].uses;
            uses.is_used_in_level |= self.holder.is_some();
            uses.is_used_explicitly |= self.is_in_explicit_statement;
        }
    }

    pub fn note_copy(&mut self, copy: DefId, original: DefId) {
        self.originals.insert(copy, original);
    }

    pub fn note_group_level(&mut self, level: Level, definitions: &mut Definitions) {
        for frag in std::mem::take(&mut self.without_group) {
            definitions[frag].uses.inner_group = Some(level);
        }
    }
}

/// Visits the multiplies in `stmt` in source order, each as its accumulator and its span.
fn each_multiply<'s>(stmt: &'s Stmt, visit: &mut dyn FnMut(&'s Expr, Span)) {
    own_multiplies(stmt, visit);
    for inner in stmt.bodies().into_iter().flatten() {
        each_multiply(inner, visit);
    }
}

/// Visits the multiply that `stmt` is, or those by which the function that it calls adds to its arguments.
fn own_multiplies<'s>(stmt: &'s Stmt, visit: &mut dyn FnMut(&'s Expr, Span)) {
    match &stmt.kind {
        StmtKind::Mma(Mma::Multiply(multiply)) => visit(&multiply.accumulator, stmt.span),
        StmtKind::Effect(Expr { kind: ExprKind::Inlined(call), .. }) => {
            for inner in call.function.iter().flat_map(|function| &function.body) {
                each_multiply(inner, &mut |accumulator, span| {
                    let Some(name) = accumulator.as_name() else { return };
                    let mut arguments = call.arguments();
                    if let Some((_, arg)) = arguments
                        .find(|(param, _)| param.name.text == name.text && param.name.def == name.def)
                    {
                        visit(arg, span);
                    }
                });
            }
        }
        _ => {}
    }
}

/// A text that two resolved expressions share if they are written alike and their names refer to the same things.
fn spelling(expr: &Expr) -> String {
    let mut text = String::new();
    expr.any(&mut |part| {
        text += &match &part.kind {
            ExprKind::Name(name) => format!("{} {:?},", name.text, name.def),
            ExprKind::Bound(name) => format!("#{:?},", name.def),
            ExprKind::Int(value, _) | ExprKind::Position(value) => format!("{value},"),
            ExprKind::Unary(op, _) => format!("{op:?},"),
            ExprKind::Binary(op, ..) => format!("{op:?},"),
            other => format!("{:?},", std::mem::discriminant(other)),
        };
        false
    });
    text
}

impl Resolver<'_> {
    pub(super) fn frags(&mut self, mut ty: Option<&mut TypeSpec>, items: &mut [Declarator]) {
        self.exprs(ty.iter_mut().flat_map(|ty| ty.shape.iter_mut().flatten()));
        for Declarator { name, slots, value } in items {
            self.exprs(slots.iter_mut().chain(value));
            let array_rank = slots.len();
            let initializer = match ty.as_deref() {
                Some(TypeSpec { element, shape: Some(shape), .. }) => {
                    Initializer::Tensor { element: *element, shape: shape.clone(), array_rank }
                }
                ty => Initializer::Product { element: ty.map(|ty| ty.element), array_rank, multiply: None },
            };
            let frag = self.define_as(name, Kind::Tile { root: self.next_def(), array_rank }, initializer);
            self.tiles.without_group.insert(frag);
        }
    }

    pub(super) fn mma(&mut self, mma: &mut Mma, span: Span) {
        let new_tile = |resolver: &Self| -> Kind { Kind::Tile { root: resolver.next_def(), array_rank: 0 } };
        match mma {
            Mma::Declare { name, element, value } => {
                self.expr(value);
                let initializer = Initializer::Product { element: *element, array_rank: 0, multiply: None };
                let def = self.define_as(name, new_tile(self), initializer);
                self.shadowing.note_definition(def, &mut self.definitions);
            }
            Mma::Load { name, swizzle, view, .. } => {
                self.expr(view);
                self.exprs(swizzle);
                let kind = if self.tiles.accumulator_names.contains(&name.text) {
                    new_tile(self)
                } else {
                    Kind::Other
                };
                let def = self.define_as(name, kind, Initializer::Value(view.clone()));
                self.storage.note_view(def, view);
                self.shadowing.note_definition(def, &mut self.definitions);
            }
            Mma::Multiply(multiply) => self.multiply(multiply, span),
            Mma::Refill { accumulator, value } => self.exprs([accumulator, value]),
            Mma::LoadInto { view, tile } => self.exprs([view, tile]),
            Mma::BeginScale { accumulator } => self.expr(accumulator),
            Mma::Scale { accumulator, by: [rows, factor] } => self.exprs([accumulator, rows, factor]),
            Mma::Store { accumulator, view, mask, .. } => {
                self.exprs([accumulator, view].into_iter().chain(mask))
            }
            Mma::Commit => {}
        }
        match mma {
            Mma::Multiply(multiply) => self.note_write(&multiply.accumulator),
            Mma::Refill { accumulator: tile, .. } | Mma::LoadInto { tile, .. } => self.note_write(tile),
            _ => {}
        }
    }

    fn multiply(&mut self, multiply: &mut Multiply, span: Span) {
        if let Some(future) = &mut multiply.future {
            self.define(future, Kind::Other);
        }
        self.tiles.has_values |= self.tiles.holder.is_none();
        self.expr(&mut multiply.accumulator);
        self.exprs(multiply.operands.iter_mut().chain(&mut multiply.sparse_metadata));
        self.exprs(multiply.order.iter_mut().chain(multiply.scale.iter_mut().flatten()));
        if let Some(def) = multiply.sparse_metadata.as_ref().and_then(|metadata| metadata.as_name()?.def) {
            self.definitions[def].uses.is_sparse_metadata = true;
        }
        let Kind::Tile { root, .. } = self.definitions.kind_of_value(&multiply.accumulator) else { return };
        // A copy has the shape of its original, so its multiply gives them both their shape.
        let mut next = Some(root);
        while let Some(tile) = next {
            self.note_multiply(tile, multiply, span);
            next = self.tiles.originals.remove(&tile);
        }
    }

    /// Lets `multiply` decide the shape of `tile`, unless that is decided already.
    fn note_multiply(&mut self, tile: DefId, multiply: &Multiply, span: Span) {
        let (element, array_rank) = match self.definitions[tile].initializer {
            Some(Initializer::Product { element, array_rank, multiply: None }) => (element, array_rank),
            Some(Initializer::Value(_)) => {
                self.definitions[tile].uses.is_accumulator = true;
                (None, 0)
            }
            _ => return,
        };
        let first = FirstMultiply {
            operands: multiply.operands.clone(),
            transposed: multiply.transposed,
            is_scaled: multiply.scale.is_some(),
            holder: self.tiles.holder.clone(),
            conditions: self.nearest_conditions(),
            span,
        };
        self.definitions[tile].initializer =
            Some(Initializer::Product { element, array_rank, multiply: Some(first.into()) });
    }

    /// Puts a [`Mma::BeginScale`] before the first of the statements whose products each `mma.scale` of `body` scales.
    ///
    /// ```text
    ///                                     begin_scale c;
    /// foreach k mma.row.row c, a, b;      foreach k mma.row.row c, a, b;
    /// mma.scale c, rows, factor;          mma.scale c, rows, factor;
    /// ```
    pub(super) fn mark_scaled_multiplies(&mut self, body: &mut Vec<Stmt>) {
        if !body.iter().any(|stmt| matches!(stmt.kind, StmtKind::Mma(Mma::Scale { .. }))) {
            return;
        }
        // For each accumulator, the first multiply since its last `mma.scale`: the statement that holds it, and its span.
        let mut unscaled: HashMap<String, (usize, Span)> = HashMap::new();
        let mut markers: BTreeMap<usize, Vec<Stmt>> = BTreeMap::new();
        for (position, stmt) in body.iter().enumerate() {
            each_multiply(stmt, &mut |accumulator, span| {
                unscaled.entry(spelling(accumulator)).or_insert((position, span));
            });
            let StmtKind::Mma(Mma::Scale { accumulator, .. }) = &stmt.kind else { continue };
            let Some((start, multiply_span)) = unscaled.remove(&spelling(accumulator)) else { continue };
            let marker = Mma::BeginScale { accumulator: accumulator.clone() };
            markers.entry(start).or_default().push(Stmt { kind: StmtKind::Mma(marker), span: stmt.span });
            if let Kind::Tile { root, .. } = self.definitions.kind_of_value(accumulator)
                && let Some(Initializer::Product { multiply: Some(first), .. }) =
                    &mut self.definitions[root].initializer
            {
                first.is_scaled |= first.span == multiply_span;
            }
        }
        for (position, stmt) in std::mem::take(body).into_iter().enumerate() {
            body.extend(markers.remove(&position).unwrap_or_default());
            body.push(stmt);
        }
    }
}
