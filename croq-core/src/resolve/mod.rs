//! Name resolution: gives each definition an id, and each use of a name the id of its definition.
//!
//! ```text
//! mutable int n = 0;            n#0, which a branch of the host assigns to
//! tile = x.subspan(8).at(0);    defines tile#1, since no `tile` can be assigned to
//! if (big) n = 1;               assigns to n#0
//! ```
//!
//! The result is a copy of the syntax tree with the ids filled in, and a table of [`Definition`]s. The table also says
//! how each definition is used further down, which sema needs to know where it meets the definition. Nothing here
//! depends on a size or on a tuned value, so a function is resolved once, however often sema checks it.
//!
//! An error in a name is stored with its definition, and sema reports it on reaching the name. A statement thus
//! has one error at most, and code that never runs is spared the rule in [`shadowing`].

mod calls;
mod conditions;
mod cpp;
mod disjoint_sets;
mod expr;
mod fills;
mod futures;
mod scopes;
mod shadowing;
mod stmt;
mod storage;
mod tiles;

use std::collections::{HashMap, HashSet};
use std::ops::{Index, IndexMut};

use crate::base::diagnostic::Diagnostic;
use crate::base::machine::Level;
use crate::base::source::{Sources, Span};
use crate::base::types::Type;
use crate::syntax::ast::{self, DefId, Expr, ExprKind, Name, ResultType};

pub(crate) use conditions::Condition;
pub(crate) use futures::RotationGroup;
pub(crate) use storage::StorageClass;
pub(crate) use tiles::{FirstMultiply, Holder};

/// A function whose names are resolved.
pub(crate) struct Resolved {
    pub function: ast::Function,
    pub definitions: Definitions,
    /// The extents that the shapes of the parameters introduce, in order.
    pub extents: Vec<Name>,
    pub rotation_groups: Vec<RotationGroup>,
    /// The function has a form that only tile values have, or a multiply of a whole block.
    pub has_tile_values: bool,
}

/// The definitions of a function, in source order.
#[derive(Default)]
pub(crate) struct Definitions(Vec<Definition>);

pub(crate) struct Definition {
    pub name: String,
    pub span: Span,
    kind: Kind,
    /// It may be a tile value. Only sema can tell one from a number.
    may_be_tile: bool,
    /// How many scopes are around it.
    depth: usize,
    /// Whether it stands outside every launch.
    pub is_on_host: bool,
    /// The definition that its name referred to just before it.
    pub hides: Option<DefId>,
    pub error: Option<NameError>,
    /// What decides its shape, if it has one or can go into one.
    pub initializer: Option<Initializer>,
    pub uses: Uses,
}

impl Definition {
    /// Whether it declares a `frag` or an accumulator.
    pub fn is_tile(&self) -> bool {
        matches!(self.kind, Kind::Tile { .. })
    }
}

pub(crate) enum NameError {
    /// The name has no definition. The entry stands in for one, for a single use.
    Undefined(Diagnostic),
    /// The scope has a definition of this name already, which its uses go on referring to.
    Redefined(Diagnostic),
    /// An `x = e` defines a new name where assigning to the outer one would give another result.
    LostAssignment(Diagnostic),
    /// It is a parameter of an inline function that has no `&`, and a statement assigns to it.
    WrittenParameter(Diagnostic),
}

/// What the statements after a definition do with it.
#[derive(Default)]
pub(crate) struct Uses {
    /// Some statement reads it.
    pub is_read: bool,
    /// For a scalar: a loop, a branch or a block assigns to it outside `parallel`.
    pub is_assigned_in_host_block: bool,
    /// For the result of `mma.load`: a multiply adds to it.
    pub is_accumulator: bool,
    /// For the result of `mma.load`: a sparse multiply takes it as its metadata.
    pub is_sparse_metadata: bool,
    /// For a `frag`: the first `group` or `group-4` level in the rest of its block.
    pub inner_group: Option<Level>,
    /// For a tile: a statement inside a `group`, a `group-4` or a `thread` level uses it.
    pub is_used_in_level: bool,
    /// For a tile: an `apply`, an `mma` statement or C++ uses it.
    pub is_used_explicitly: bool,
    /// For a dynamic future: its entry in [`Resolved::rotation_groups`].
    pub rotation_group: Option<usize>,
    /// For a dynamic future: its position among the members of that group.
    pub member: usize,
    /// For a buffer, a view or a future: the class of buffers that the program chooses between at run time.
    pub storage_class: Option<StorageClass>,
}

/// The part of a definition that decides its shape and its element type.
#[derive(Clone)]
pub(crate) enum Initializer {
    /// The name stands for this expression.
    Value(Expr),
    /// A buffer or a `frag`, or an array of them with `array_rank` axes.
    Tensor { element: Type, shape: Vec<Expr>, array_rank: usize },
    /// One axis of a loop or a level with these bounds, or all of its axes.
    Index { bounds: Expr, axis: Option<usize> },
    /// A future, with the first copy that it is bound to.
    Copy(Box<ast::Copy>),
    /// An accumulator that declares no shape, or an array of them with `array_rank` axes.
    Product { element: Option<Type>, array_rank: usize, multiply: Option<Box<FirstMultiply>> },
}

/// What a name stands for, as far as the rules for `x = e` need to know.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Number,
    Mutable,
    Index(IndexAxes),
    /// A register tile, or an array of them with `array_rank` axes. `root` is its declaration.
    Tile {
        root: DefId,
        array_rank: usize,
    },
    /// The future of a copy inside a launch, or a placeholder. `root` differs from the definition for an alias.
    Future {
        root: DefId,
    },
    /// An event, or a ring of them.
    Event,
    /// A view, a tuple, a stream, an operand, or something that has an error.
    Other,
}

/// The axes that an index names: one axis of the loop, level or `with` numbered `header`, or all of them.
#[derive(Clone, Copy, PartialEq, Eq)]
struct IndexAxes {
    header: usize,
    axis: Option<usize>,
}

/// Who runs the statement that is being resolved.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Host,
    /// The device, in a launch that stands for one statement outside `parallel`.
    ImplicitLaunch,
    Parallel,
}

struct Resolver<'a> {
    sources: &'a Sources,
    macros: &'a HashSet<String>,
    definitions: Definitions,
    scopes: scopes::Scopes,
    place: Place,
    /// How many launches have begun.
    launches: usize,
    is_in_apply: bool,
    /// Whether the expression being resolved is the condition of a branch or a loop.
    is_in_condition: bool,
    /// The first definition of the innermost inline function, if one is being resolved.
    function_start: Option<DefId>,
    /// The numbers and tiles that inline functions take by value, and their aliases, each with its parameter.
    read_only: HashMap<DefId, DefId>,
    /// What is known to hold at the current statement, outermost first.
    conditions: Vec<Condition>,
    shadowing: shadowing::Shadowing,
    futures: futures::Futures,
    storage: storage::Storage,
    tiles: tiles::Tiles,
}

/// Resolves the names of `function`. `macros` are only for suggestions.
pub(crate) fn resolve(function: &ast::Function, sources: &Sources, macros: &HashSet<String>) -> Resolved {
    let mut function = function.clone();
    let mut resolver = Resolver {
        sources,
        macros,
        definitions: Definitions::default(),
        scopes: scopes::Scopes::new(),
        place: Place::Host,
        launches: 0,
        is_in_apply: false,
        is_in_condition: false,
        function_start: None,
        read_only: HashMap::new(),
        conditions: Vec::new(),
        shadowing: shadowing::Shadowing::default(),
        futures: futures::Futures::default(),
        storage: storage::Storage::default(),
        tiles: tiles::Tiles::new(&function.body),
    };
    for (name, _) in function.tuning.iter_mut().flat_map(|tuning| &mut tuning.parameters) {
        resolver.define(name, Kind::Number);
    }
    let extents = resolver.params(&mut function.params);
    resolver.stmts(&mut function.body);
    if let ResultType::Given(types) = &mut function.result {
        resolver.exprs(types.iter_mut().flat_map(|ty| ty.shape.iter_mut().flatten()));
    }
    let Resolver { mut definitions, futures, storage, tiles, .. } = resolver;
    let rotation_groups = futures.into_groups(&mut definitions);
    storage.assign_classes(&mut definitions);
    Resolved { function, definitions, extents, rotation_groups, has_tile_values: tiles.has_values }
}

impl Resolver<'_> {
    /// Defines the parameters, and returns the extents that they introduce. Scalars and extents come first, so that
    /// any shape may use any of them.
    fn params(&mut self, params: &mut [ast::Param]) -> Vec<Name> {
        for param in params.iter_mut() {
            match &param.ty {
                None => _ = self.define(&mut param.name, Kind::Other),
                Some(ty) if ty.shape.is_none() => _ = self.define(&mut param.name, Kind::Number),
                Some(_) => {}
            }
        }
        let shapes: Vec<&Vec<Expr>> =
            params.iter().filter_map(|param| param.ty.as_ref()?.shape.as_ref()).collect();
        let names: Vec<&Name> = params.iter().map(|param| &param.name).collect();
        let extents = self.define_extents(&shapes, &names);
        for param in params {
            if let Some(shape) = param.ty.as_mut().and_then(|ty| ty.shape.as_mut()) {
                self.exprs(shape);
                self.define(&mut param.name, Kind::Other);
            }
        }
        extents
    }

    /// Defines the new names in the `shapes` of some `params`, and returns them. Those that are all of an axis come first.
    fn define_extents(&mut self, shapes: &[&Vec<Expr>], params: &[&Name]) -> Vec<Name> {
        fn arithmetic_on<'e>(expr: &'e Expr, names: &mut Vec<&'e Name>) {
            match &expr.kind {
                ExprKind::Name(name) => names.push(name),
                ExprKind::Call(_, args) => args.iter().for_each(|arg| arithmetic_on(arg, names)),
                ExprKind::Binary(..) | ExprKind::Unary(..) => {
                    expr.operands().into_iter().for_each(|operand| arithmetic_on(operand, names))
                }
                _ => {}
            }
        }
        let axes = || -> _ { shapes.iter().copied().flatten() };
        let mut names: Vec<&Name> = axes().filter_map(Expr::as_name).collect();
        let mut inner_names = Vec::new();
        for axis in axes().filter(|axis| axis.as_name().is_none()) {
            arithmetic_on(axis, &mut inner_names);
        }
        inner_names.retain(|name| {
            !scopes::is_predeclared(&name.text) && params.iter().all(|param| param.text != name.text)
        });
        names.append(&mut inner_names);
        let mut extents = Vec::new();
        for name in names {
            if self.scopes.find(&name.text).is_none() {
                let mut name = name.clone();
                self.define(&mut name, Kind::Number);
                extents.push(name);
            }
        }
        extents
    }
}

impl Definitions {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    fn add(&mut self, definition: Definition) -> DefId {
        self.0.push(definition);
        DefId(self.0.len() - 1)
    }

    /// The kind of what `name` refers to.
    fn kind_of(&self, name: &Name) -> Kind {
        name.def.map_or(Kind::Other, |def| self[def].kind)
    }
}

impl Index<DefId> for Definitions {
    type Output = Definition;

    fn index(&self, def: DefId) -> &Definition {
        &self.0[def.0]
    }
}

impl IndexMut<DefId> for Definitions {
    fn index_mut(&mut self, def: DefId) -> &mut Definition {
        &mut self.0[def.0]
    }
}
