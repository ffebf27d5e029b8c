//! The syntax tree of `__co__` functions.

use std::rc::Rc;

use super::cpp::items::Usage;
use super::inlined::InlinedCall;
use crate::base::machine::{Eviction, Jump, Level, Space, SyncScope};
use crate::base::operators::{BinaryOp, UnaryOp};
use crate::base::source::{Call, Span};
use crate::base::types::{Nibble, Type};

#[derive(Clone, Debug)]
pub(crate) struct Name {
    pub text: String,
    pub span: Span,
    /// The definition that it makes or refers to, once names are resolved. A builtin, a member and a keyword have none.
    pub def: Option<DefId>,
}

impl Name {
    pub fn new(text: impl Into<String>, span: Span) -> Name {
        Name { text: text.into(), span, def: None }
    }
}

/// Identifies a definition within its function. Ids rise in source order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct DefId(pub usize);

#[derive(Debug, Default)]
pub(crate) struct Program {
    /// Each function, once for each combination of types that it is instantiated with.
    pub functions: Vec<Vec<Function>>,
    /// The name and visibility of each function whose signature has a syntax error.
    pub unparsed: Vec<(Name, String)>,
    /// The name of each inline function. Its calls hold the rest of it.
    pub inline_names: Vec<Name>,
    /// Where the inline functions stand.
    pub inline_spans: Vec<Span>,
    /// The calls of inline functions, which spans refer to.
    pub calls: Vec<Call>,
    pub items: Vec<super::cpp::items::Item>,
    /// The C++ functions that are not for the device.
    pub host_functions: Vec<Name>,
    /// Every piece of C++, for the host or the device.
    pub cpp: Vec<super::cpp::items::Item>,
    /// Where the `const` tables outside functions stand.
    pub tables: Vec<Span>,
}

#[derive(Clone, Debug)]
pub(crate) struct Function {
    pub tuning: Option<Tuning>,
    /// The parameters of its `#[instantiate]`, each with its type in this copy.
    pub instance: Vec<(String, Type)>,
    pub doc: Vec<String>,
    /// As Rust spells it; empty if none was written.
    pub visibility: String,
    pub result: ResultType,
    pub name: Name,
    pub params: Vec<Param>,
    pub body: Vec<Stmt>,
    /// A word in it starts C++, whether or not that statement is right.
    pub mentions_raw_code: bool,
    /// The integer literals in its parameters and its body.
    pub numbers: Vec<i64>,
    /// All of it, from its attributes on.
    pub span: Span,
}

/// `#[tune(TILE = [64, 128], key = [N])]`
#[derive(Clone, Debug)]
pub(crate) struct Tuning {
    pub parameters: Vec<(Name, Vec<i64>)>,
    /// Where a macro has replaced the name of a parameter.
    pub replaced: Vec<Span>,
    pub key: Option<Vec<KeyPart>>,
    pub span: Span,
}

/// `N` or `pow2(N)`, in the key of a `#[tune]`.
#[derive(Clone, Debug)]
pub(crate) struct KeyPart {
    pub name: Name,
    pub is_bucketed: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum ResultType {
    Void,
    Auto,
    /// One type for each result.
    Given(Vec<TypeSpec>),
}

/// `f32`, or `f32 [M, 8]`.
#[derive(Clone, Debug)]
pub(crate) struct TypeSpec {
    pub element: Type,
    pub shape: Option<Vec<Expr>>,
    /// `s32` and `f32` declare mutable scalars, `int` and `float` immutable ones.
    pub is_sized_name: bool,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub(crate) struct Param {
    /// `None` for a `stream`.
    pub ty: Option<TypeSpec>,
    pub is_reference: bool,
    pub is_global: bool,
    pub name: Name,
}

#[derive(Clone, Debug)]
pub(crate) struct Stmt {
    pub kind: StmtKind,
    /// The whole of a simple statement, and the header of one that has a body.
    pub span: Span,
}

#[derive(Clone, Debug)]
pub(crate) enum StmtKind {
    /// It has a syntax error, which has been reported, and these names in it.
    Broken(Vec<Name>),
    Block(Vec<Stmt>),
    Declare(Declaration),
    Events {
        space: Option<Space>,
        /// The `n` of `event<n>`.
        arrivals: Option<Expr>,
        items: Vec<EventDeclarator>,
    },
    /// `name = value`, where that defines the name. Name resolution makes these from assignments.
    Define {
        name: Name,
        value: Expr,
    },
    /// `target = value` or `target op= value`.
    Assign {
        target: Expr,
        op: Option<BinaryOp>,
        value: Expr,
    },
    /// `n++`, or a call for its effect.
    Effect(Expr),
    /// `s : [4, 8]`, `mdspan<2> s : ..` or `ituple t = ..`
    Tuple {
        name: Name,
        rank: Option<Expr>,
        value: Expr,
    },
    With {
        indices: Indices,
        body: Vec<Stmt>,
    },
    While {
        test: Expr,
        body: Vec<Stmt>,
    },
    Jump(Jump),
    /// `f = dma.any`
    Placeholder(Name),
    /// `swap` and `rotate`: each future takes the value of the next.
    Rotate(Vec<Name>),
    Print {
        items: Vec<Expr>,
        ends_line: bool,
        is_at_compile_time: bool,
    },
    Assert {
        test: Expr,
        message: String,
    },
    Cpp(Cpp),
    Asm(Asm),
    /// `frag f32 [64] v`. With no shape they are accumulators, as in `frag.f32 c[2]` or `frag c[2]`.
    Frag(Option<TypeSpec>, Vec<Declarator>),
    Apply {
        indices: Indices,
        body: Vec<Stmt>,
    },
    /// `sync.global`
    SyncGlobal,
    Parallel(Parallel),
    Foreach(Foreach),
    If {
        test: Expr,
        then: Vec<Stmt>,
        otherwise: Vec<Stmt>,
    },
    InThreads {
        test: Expr,
        is_async: bool,
        body: Vec<Stmt>,
    },
    Return(Option<Expr>),
    Copy(Box<Copy>),
    Mma(Mma),
    Wait(Vec<Expr>),
    Trigger {
        events: Vec<Expr>,
        after: Vec<Name>,
        is_cluster_wide: bool,
    },
    /// `sync.shared` and `sync.barrier : level`, with the gang that it is for, should the launch have that.
    Barrier(Level, Option<SyncScope>),
    Fence(Level),
}

impl Stmt {
    pub fn bodies(&self) -> Vec<&[Stmt]> {
        use StmtKind::*;
        match &self.kind {
            Block(body)
            | With { body, .. }
            | Apply { body, .. }
            | While { body, .. }
            | InThreads { body, .. } => vec![body],
            Parallel(self::Parallel { body, .. }) | Foreach(self::Foreach { body, .. }) => vec![body],
            If { then, otherwise, .. } => vec![then, otherwise],
            _ => Vec::new(),
        }
    }

    /// The first to pass `test`, of it and the statements inside it.
    pub fn find(&self, test: &mut dyn FnMut(&Stmt) -> bool) -> Option<&Stmt> {
        test(self)
            .then_some(self)
            .or_else(|| self.bodies().into_iter().flatten().find_map(|inner| inner.find(test)))
    }

    pub fn any(&self, test: &mut dyn FnMut(&Stmt) -> bool) -> bool {
        self.find(test).is_some()
    }

    /// Whether the host runs it itself where it stands outside `parallel`. Any other statement there runs in a launch.
    pub fn controls_launches(&self) -> bool {
        self.has_parallel() || self.may_leave()
    }

    pub fn has_parallel(&self) -> bool {
        self.any(&mut |inner| matches!(inner.kind, StmtKind::Parallel(_)) || inner.calls_parallel())
    }

    /// Whether it holds a `return`, or a `break` or `continue` of a loop around it.
    pub fn may_leave(&self) -> bool {
        match self.kind {
            StmtKind::Jump(jump) => jump != Jump::Exit,
            StmtKind::Foreach(_) | StmtKind::While { .. } | StmtKind::Return(_) => self.may_return(),
            _ => self.bodies().into_iter().flatten().any(Stmt::may_leave),
        }
    }

    pub fn may_return(&self) -> bool {
        self.any(&mut |inner| matches!(inner.kind, StmtKind::Return(_)))
    }

    /// The expressions of a simple statement, or the condition of a compound one.
    pub fn exprs(&self) -> Vec<&Expr> {
        use StmtKind::*;
        match &self.kind {
            Declare(declaration) => declaration.items.iter().flat_map(|item| &item.value).collect(),
            Assign { target, value, .. } => vec![target, value],
            Define { value, .. } => vec![value],
            Effect(test) | While { test, .. } | If { test, .. } | Assert { test, .. } => vec![test],
            Print { items, .. } | Wait(items) => items.iter().collect(),
            Copy(copy) => match &copy.destination {
                Destination::View(view) => vec![&copy.source, view],
                Destination::New(..) => vec![&copy.source],
            },
            _ => Vec::new(),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Foreach {
    pub domain: Domain,
    /// `: unroll`, with its factor.
    pub unroll: Option<Option<Expr>>,
    /// The `n` of `[[stages(n)]]`.
    pub stages: Option<Box<Expr>>,
    pub body: Vec<Stmt>,
}

#[derive(Clone, Debug)]
pub(crate) enum Domain {
    New(Indices),
    /// `alias = index(start:stop:step)`, over an index that `with` has bound.
    Bound {
        alias: Option<Name>,
        index: Name,
        range: Box<[Option<Expr>; 3]>,
    },
}

#[derive(Clone, Debug)]
pub(crate) struct Declaration {
    pub space: Option<Space>,
    pub is_mutable: bool,
    /// Where it stands, if it is a `const` table.
    pub table: Option<TableScope>,
    /// `mutable n = 3` has none.
    pub ty: Option<TypeSpec>,
    pub items: Vec<Declarator>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TableScope {
    /// It stands outside any function. The parser repeats it at the start of each one that names it.
    File,
    Function,
}

#[derive(Clone, Debug)]
pub(crate) struct Declarator {
    pub name: Name,
    /// The `4` and `2` of `tiles[4][2]`.
    pub slots: Vec<Expr>,
    pub value: Option<Expr>,
}

#[derive(Clone, Debug)]
pub(crate) struct EventDeclarator {
    pub name: Name,
    pub slots: Vec<Expr>,
    pub is_ready: bool,
}

/// `t = {i, j} by [4, 8]`, in any of its shorter forms.
#[derive(Clone, Debug)]
pub(crate) struct Indices {
    /// A name for all the axes together.
    pub whole: Option<Name>,
    pub parts: Vec<Name>,
    pub bounds: Expr,
}

#[derive(Clone, Debug)]
pub(crate) struct Parallel {
    pub indices: Indices,
    pub level: Option<(Level, Span)>,
    /// With the level `block`: it is `cluster` or `block<cooperative>`.
    pub sync_scope: Option<SyncScope>,
    pub is_async: bool,
    pub stream: Option<Name>,
    pub attributes: Vec<(Name, Vec<Expr>)>,
    pub body: Vec<Stmt>,
}

impl Parallel {
    /// The level that it names, or else the one that its place implies.
    pub fn effective_level(&self, is_outermost: bool) -> Level {
        match self.level {
            Some((level, _)) => level,
            None if !self.body.iter().any(Stmt::has_parallel) => Level::Thread,
            None if is_outermost => Level::Block,
            None => Level::Warp,
        }
    }

    pub fn has_launch_options(&self) -> bool {
        self.is_async || self.stream.is_some() || !self.attributes.is_empty()
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Copy {
    pub future: Option<Name>,
    pub is_tma: bool,
    /// It is written `tma.load`.
    pub must_load: bool,
    pub is_async: bool,
    /// The `full[s]` of `.async<full[s]>`.
    pub event: Option<Expr>,
    pub swizzle: Option<Expr>,
    pub zero_fills: bool,
    /// The word `multicast`, and the arguments that may follow it.
    pub multicast: Option<(Span, Vec<Expr>)>,
    pub form: CopyForm,
    pub eviction: Option<(Eviction, Span)>,
    pub source: Expr,
    pub destination: Destination,
    /// The futures that are complete before it starts.
    pub after: Vec<Name>,
}

#[derive(Clone, Debug)]
pub(crate) enum CopyForm {
    Plain,
    /// Axis `i` of the result is this axis of the source.
    Transpose(Vec<Expr>),
    /// The amounts before, after and between the elements of each axis, and the value.
    Pad(Box<[Expr; 4]>),
}

#[derive(Clone, Debug)]
pub(crate) enum Destination {
    View(Expr),
    New(Space, Span),
}

#[derive(Clone, Debug)]
pub(crate) enum Mma {
    /// `c = mma.fill.f32 0`
    Declare {
        name: Name,
        element: Option<Type>,
        value: Expr,
    },
    /// `mma.fill c, 0`
    Refill {
        accumulator: Expr,
        value: Expr,
    },
    Load {
        name: Name,
        swizzle: Option<Expr>,
        view: Expr,
        /// `.frag`: into registers, even for WGMMA.
        is_to_registers: bool,
    },

    Multiply(Box<Multiply>),
    /// `mma.load view, tile`
    LoadInto {
        view: Expr,
        tile: Expr,
    },
    /// Name resolution puts this before the multiplies whose products a later [`Mma::Scale`] scales.
    BeginScale {
        accumulator: Expr,
    },
    /// `mma.scale c, rows, factor`
    Scale {
        accumulator: Expr,
        by: [Expr; 2],
    },
    /// `mask` is how many rows, and columns, to store.
    Store {
        accumulator: Expr,
        view: Expr,
        is_transposed: bool,
        mask: Vec<Expr>,
    },
    /// `mma.commit` and `mma.wait<n>`
    Commit,
}

#[derive(Clone, Debug)]
pub(crate) struct Multiply {
    pub future: Option<Name>,
    pub accumulator: Expr,
    pub operands: [Expr; 2],
    /// An operand is transposed if its suffix is `col`: K is then its first axis.
    pub transposed: [bool; 2],
    /// For `.sp`: where the elements of the first operand lie in their groups of four.
    pub sparse_metadata: Option<Expr>,
    pub scale: Option<[Expr; 2]>,
    /// The arguments of `[[schedule(k_tiles(..))]]`.
    pub order: Vec<Expr>,
}

#[derive(Clone, Debug)]
pub(crate) struct Asm {
    pub is_volatile: bool,
    pub template: String,
    /// Outputs and inputs. With no colon there are none, and `%` is plain text.
    pub operands: Option<[Vec<AsmOperand>; 2]>,
    pub clobbers: Vec<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct AsmOperand {
    pub name: Option<Name>,
    pub constraint: String,
    pub value: Expr,
}

#[derive(Clone, Debug)]
pub(crate) struct RawCall {
    /// With its namespaces.
    pub name: Name,
    pub template_args: Vec<TemplateArg>,
    pub args: Vec<Expr>,
}

#[derive(Clone, Debug)]
pub(crate) enum TemplateArg {
    Value(Expr),
    /// A type, or a name from a namespace.
    Text(String),
}

#[derive(Clone, Debug)]
pub(crate) struct Expr {
    pub kind: ExprKind,
    pub span: Span,
}

impl Expr {
    pub fn as_name(&self) -> Option<&Name> {
        if let ExprKind::Name(name) = &self.kind { Some(name) } else { None }
    }

    pub fn is_name(&self, text: &str) -> bool {
        self.as_name().is_some_and(|name| name.text == text)
    }

    /// The receiver and the arguments, if it calls `method`.
    pub fn as_method_call(&self, method: &str) -> Option<(&Expr, &[Expr])> {
        let ExprKind::Call(callee, args) = &self.kind else { return None };
        let ExprKind::Member(receiver, name) = &callee.kind else { return None };
        (name.text == method).then_some((receiver, args))
    }

    /// The receiver and the indices, if it is an `.at(..)` that picks an element instead of a tile.
    pub fn as_element(&self) -> Option<(&Expr, &[Expr])> {
        let is_tiling = |receiver: &Expr| -> bool {
            ["subspan", "step", "chunk"].iter().any(|tiling| receiver.as_method_call(tiling).is_some())
        };
        self.as_method_call("at").filter(|(receiver, _)| !is_tiling(receiver))
    }

    /// Whether it is itself a form that only tile values have.
    pub fn is_tile_form(&self) -> bool {
        match &self.kind {
            ExprKind::Call(callee, _) => callee.is_name("__iota"),
            ExprKind::Member(_, method) => TILE_METHODS.contains(&method.text.as_str()),
            ExprKind::Nibbles { .. } => true,
            _ => false,
        }
    }

    /// Whether it is such a form, or calls a function that works on whole tiles.
    pub fn may_make_tile(&self) -> bool {
        let mut has_tiles = |stmt: &Stmt| -> bool {
            let returned = if let StmtKind::Return(value) = &stmt.kind { value.as_ref() } else { None };
            matches!(stmt.kind, StmtKind::Frag(..) | StmtKind::Apply { .. } | StmtKind::Mma(_))
                || stmt.exprs().into_iter().chain(returned).any(|expr| expr.any(&mut Expr::is_tile_form))
        };
        let function = self.as_inlined().and_then(|call| call.function.as_ref());
        self.is_tile_form()
            || function
                .is_some_and(|function| function.body.iter().any(|stmt| stmt.any_inlined(&mut has_tiles)))
    }

    /// The selector and the choices, if it calls the builtin `select`. Its names must be resolved.
    pub fn as_select(&self) -> Option<(&Expr, &[Expr])> {
        let ExprKind::Call(callee, args) = &self.kind else { return None };
        callee.as_name().filter(|name| name.text == "select" && name.def.is_none())?;
        args.split_first()
    }

    /// Whether it holds a `++` or a `--`, or calls an inline function that may have an effect.
    pub fn has_effect(&self) -> bool {
        self.any(&mut |part| match &part.kind {
            ExprKind::Inlined(call) => !call.is_formula(),
            kind => matches!(kind, ExprKind::Step { .. }),
        })
    }

    /// Whether it, or any part of it, passes `test`.
    pub fn any(&self, test: &mut dyn FnMut(&Expr) -> bool) -> bool {
        test(self) || self.operands().into_iter().any(|operand| operand.any(test))
    }

    /// The expressions directly inside it. Those of a call of an inline function are its arguments.
    pub fn operands(&self) -> Vec<&Expr> {
        use ExprKind::*;
        match &self.kind {
            Raw(call) => call.args.iter().collect(),
            Inlined(call) => call.args.iter().collect(),
            Step { target: a, .. }
            | Address(a)
            | Count(a)
            | Unary(_, a)
            | Convert(_, a)
            | BitCast(_, a)
            | Nibbles { operand: a, .. }
            | Collective(_, _, a)
            | Cast(_, a)
            | Member(a, _) => {
                vec![a]
            }
            Compose(a, b) | Binary(_, a, b) => vec![a, b],
            Select(a, b, c) => vec![a, b, c],
            Call(a, rest) | Subscript(a, rest) => rest.iter().chain([&**a]).collect(),
            Tuple(items) | Results(items) => items.iter().collect(),
            Strided(extents, strides) => extents.iter().chain(strides).collect(),
            _ => Vec::new(),
        }
    }
}

/// The methods that only make or take tiles.
pub(crate) const TILE_METHODS: [&str; 8] =
    ["load", "store", "sum", "max", "min", "argmax", "cumsum", "transp"];

/// The builtins that take a level in angle brackets.
pub(crate) const LEVEL_COLLECTIVES: [&str; 4] = ["reduce_sum", "reduce_max", "reduce_min", "scan_sum"];

#[derive(Clone, Debug)]
pub(crate) enum ExprKind {
    /// With the type that a suffix gives it.
    Int(i128, Option<Type>),
    Float(f64, Type),
    Bool(bool),
    Text(String),
    /// `call f<8>(x)`
    Raw(Box<RawCall>),
    /// `f(x)`, where `f` is an inline function.
    Inlined(Rc<InlinedCall>),
    /// `__to<"const T*">(e)`, which is only for an argument of `call`.
    Cast(String, Box<Expr>),
    /// `&x.at(i)`
    Address(Box<Expr>),
    /// `?`, an extent with no name.
    Anonymous,
    /// `(1)`: the number, or inside `s [..]`, that element of `s`.
    Position(i128),
    /// The `h, w : a, b` of a view with strides.
    Strided(Vec<Expr>, Vec<Expr>),
    Name(Name),
    /// `#i`
    Bound(Name),
    /// `i # j`
    Compose(Box<Expr>, Box<Expr>),
    /// `|x.span|`
    Count(Box<Expr>),
    /// `[a, b]` or `{a, b}`
    Tuple(Vec<Expr>),
    /// The `a, b` of `return a, b`.
    Results(Vec<Expr>),
    Unary(UnaryOp, Box<Expr>),
    Binary(BinaryOp, Box<Expr>, Box<Expr>),
    Select(Box<Expr>, Box<Expr>, Box<Expr>),
    /// `++n`, `n--` and so on.
    Step {
        target: Box<Expr>,
        op: BinaryOp,
        is_postfix: bool,
    },
    /// `__to<f16>(e)`
    Convert(Type, Box<Expr>),
    /// `__bitcast<u32>(e)`
    BitCast(Type, Box<Expr>),
    /// `__bitcast<u4>(e)`, or `__to<u4>(e)` if it `converts`.
    Nibbles {
        nibble: Nibble,
        converts: bool,
        operand: Box<Expr>,
    },
    /// `reduce_sum<group>(e)`, or another of [`LEVEL_COLLECTIVES`].
    Collective(Name, Level, Box<Expr>),
    Member(Box<Expr>, Name),
    Call(Box<Expr>, Vec<Expr>),
    /// A slot of an array, or a tuple derived from another.
    Subscript(Box<Expr>, Vec<Expr>),
}

impl Declaration {
    /// Whether its names can be assigned to, if they are scalars.
    pub fn declares_mutable_scalars(&self) -> bool {
        self.is_mutable || self.ty.as_ref().is_some_and(|ty| ty.is_sized_name)
    }
}

/// `__cpp__("..")`
#[derive(Clone, Debug, Default)]
pub(crate) struct Cpp {
    pub text: String,
    /// The text as name resolution splits it.
    pub pieces: Vec<CppPiece>,
    /// The `__cpp__` statements just before it make whole C++ statements, which it does not continue.
    pub starts_statement: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum CppPiece {
    Text(String),
    /// A name that the C++ does not declare itself.
    Name(Name, Usage),
    /// The reference compiler's name for one axis of an index.
    InductionVariable {
        text: String,
        index: DefId,
        axis: usize,
    },
}
