//! The statements that drive hardware: copies, MMAs, events and barriers.

use super::Parser;
use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::machine::{Eviction, Level, SyncScope};
use crate::syntax::ast::{Copy, CopyForm, Destination, Expr, ExprKind, Mma, Multiply, Name, StmtKind};

const OPERATIONS: &str = "dma.copy dma.transp dma.pad dma.any tma.copy tma.load tma.any sync.shared sync.global \
    sync.barrier sync.fence mma.fill mma.load mma.row mma.col mma.scale mma.store mma.wait mma.commit";

fn unknown_operation(operation: &Name, has_result: bool) -> Diagnostic {
    let Name { text, span, .. } = operation;
    if !OPERATIONS.split_whitespace().any(|known| known == text) {
        let engine = text.split_inclusive('.').next().unwrap_or_default();
        let own: Vec<&str> =
            OPERATIONS.split_whitespace().filter(|known| known.starts_with(engine)).collect();
        return Diagnostic::new(*span, format!("there is no operation `{text}`")).offer(text, &own);
    }
    match has_result {
        true => Diagnostic::new(*span, format!("`{text}` has no result")).help("remove the name before it"),
        false => Diagnostic::new(*span, format!("`{text}` needs a name")).help(format!("write `f = {text}`")),
    }
}

impl Parser {
    /// Parses one of these statements, if one starts here.
    pub(super) fn operation(&mut self) -> Result<Option<StmtKind>> {
        if self.eat("wait") {
            return Ok(Some(StmtKind::Wait(self.separated(Parser::expr)?)));
        }
        if self.eat("trigger") {
            let is_cluster_wide = self.modifier("cluster");
            self.no_modifier("trigger")?;
            let events = self.separated(Parser::expr)?;
            return Ok(Some(StmtKind::Trigger { events, after: self.after()?, is_cluster_wide }));
        }
        let skipped = if self.ahead(1).is("=") { 2 } else { 0 };
        let is_engine = ["dma", "tma", "mma", "sync"].iter().any(|engine| self.ahead(skipped).is(engine));
        if !is_engine || !self.ahead(skipped + 1).is(".") {
            return Ok(None);
        }
        let result = if skipped > 0 { Some(self.name()?) } else { None };
        self.at += skipped / 2;
        let engine = self.name()?;
        self.bump();
        let verb = self.name()?;
        let whole = Name::new(format!("{}.{}", engine.text, verb.text), engine.span.to(verb.span));
        Ok(Some(match (whole.text.as_str(), result) {
            ("dma.copy" | "dma.transp" | "dma.pad" | "tma.copy" | "tma.load", future) => {
                StmtKind::Copy(self.copy(future, &whole)?.into())
            }
            ("sync.shared", None) => StmtKind::Barrier(Level::Block, None),
            ("sync.barrier" | "sync.fence", None) => {
                // A barrier among the threads of a `thread` level is their warp's.
                let (level, sync_scope) = self.expect(":").and_then(|()| self.level())?;
                let (level, sync_scope) = (
                    level.max(Level::Warp),
                    sync_scope.or((level == Level::Block).then_some(SyncScope::Grid)),
                );
                if verb.text == "fence" {
                    StmtKind::Fence(level)
                } else {
                    StmtKind::Barrier(level, sync_scope)
                }
            }
            ("sync.global", None) => StmtKind::SyncGlobal,
            ("dma.any" | "tma.any", Some(name)) => StmtKind::Placeholder(name),
            (_, result) => StmtKind::Mma(self.mma(result, &whole)?),
        }))
    }

    fn after(&mut self) -> Result<Vec<Name>> {
        if self.eat("after") { self.separated(Parser::name) } else { Ok(Vec::new()) }
    }

    fn no_modifier(&mut self, operation: &str) -> Result<()> {
        if !self.eat(".") {
            return Ok(());
        }
        let modifier = self.name()?;
        let known: &[&str] = match operation {
            "trigger" => &["cluster"],
            "mma.load" => &["frag", "swiz"],
            "mma.row" | "mma.col" => &["sp", "scale", "async"],
            "mma.store" => &["async", "transp", "mask"],
            _ if operation.starts_with("mma") => &[],
            _ if matches!(modifier.text.as_str(), "promote" | "sp") => {
                return Err(Diagnostic::unsupported(
                    modifier.span,
                    format_args!("`.{}` on `{operation}`", modifier.text),
                ));
            }
            _ => &["async", "zfill", "swiz", "multicast", "evict_first", "evict_last"],
        };
        let error =
            Diagnostic::new(modifier.span, format!("`{operation}` takes no `.{}` here", modifier.text));
        Err(match known {
            [] => error.help("remove it"),
            _ if known.contains(&modifier.text.as_str()) => {
                error.help(format!("the order is `.{}`", known.join(".")))
            }
            _ => error.offer(&modifier.text, known),
        })
    }

    fn modifier(&mut self, name: &str) -> bool {
        let is_there = self.peek().is(".") && self.ahead(1).is(name);
        self.at += 2 * usize::from(is_there);
        is_there
    }

    fn swizzle(&mut self) -> Result<Option<Expr>> {
        if !self.modifier("swiz") && !self.modifier("swizzle") {
            return Ok(None);
        }
        self.expect("<")?;
        self.expr_until(">").map(Some)
    }

    fn angle_arguments(&mut self) -> Result<Vec<Expr>> {
        self.expect("<")?;
        self.closer = Some(">");
        let args = self.separated(Parser::expr)?;
        self.closer = None;
        self.expect(">")?;
        Ok(args)
    }

    fn copy_form(&mut self, operation: &Name) -> Result<CopyForm> {
        if operation.text != "dma.transp" && operation.text != "dma.pad" {
            return Ok(CopyForm::Plain);
        }
        let args = self.angle_arguments()?;
        if operation.text == "dma.transp" {
            return Ok(CopyForm::Transpose(args));
        }
        let usage = Diagnostic::new(
            self.since(operation.span),
            "`dma.pad` takes `<{before}, {after}, {between}, value>`",
        );
        args.try_into().map(CopyForm::Pad).map_err(|_| usage)
    }

    fn copy(&mut self, future: Option<Name>, operation: &Name) -> Result<Copy> {
        let form = self.copy_form(operation)?;
        let is_async = self.modifier("async");
        let event = if is_async && self.eat("<") { Some(self.expr_until(">")?) } else { None };
        let hints = [("evict_first", Eviction::First), ("evict_last", Eviction::Last)];
        let mut eviction = None;
        let mut zero_fills = false;
        let mut swizzle = None;
        let mut multicast = None;
        while self.peek().is(".") {
            let start = self.ahead(1).span;
            let is_repeated = if let Some((_, hint)) = hints.into_iter().find(|(name, _)| self.modifier(name))
            {
                eviction.replace((hint, self.since(operation.span))).is_some()
            } else if self.modifier("zfill") {
                std::mem::replace(&mut zero_fills, true)
            } else if self.modifier("multicast") {
                let args = if self.peek().is("<") { self.angle_arguments()? } else { Vec::new() };
                multicast.replace((start, args)).is_some()
            } else if let Some(width) = self.swizzle()? {
                swizzle.replace(width).is_some()
            } else if self.modifier("async") {
                return Err(Diagnostic::new(
                    self.since(operation.span),
                    "`.async` must be the first modifier",
                ));
            } else {
                self.no_modifier(&operation.text).map(|()| false)?
            };
            // `.zfill` may stand on both sides of a swizzle.
            if is_repeated && !self.tokens[self.at - 1].is("zfill") {
                return Err(Diagnostic::new(self.since(start), "this copy has such a modifier already")
                    .help("remove one"));
            }
        }
        let mut source = self.expr()?;
        if let ExprKind::Member(view, modifier) = source.kind {
            zero_fills |= modifier.text == "zfill";
            source = if modifier.text == "zfill" {
                *view
            } else {
                Expr { kind: ExprKind::Member(view, modifier), span: source.span }
            };
        }
        self.expect("=>")?;
        let start = self.peek().span;
        let destination = match self.space() {
            Some(space) => Destination::New(space, start),
            None => Destination::View(self.expr()?),
        };
        let after = self.after()?;
        let is_tma = operation.text.starts_with("tma");
        Ok(Copy {
            future,
            is_tma,
            must_load: operation.text == "tma.load",
            is_async,
            event,
            swizzle,
            zero_fills,
            multicast,
            form,
            eviction,
            source,
            destination,
            after,
        })
    }

    /// The `c,` that most MMA statements start with.
    fn accumulator(&mut self, operation: &Name) -> Result<Expr> {
        self.no_modifier(&operation.text)?;
        self.expr_until(",")
    }

    fn pair(&mut self) -> Result<[Expr; 2]> {
        let first = self.expr()?;
        self.expect(",")?;
        Ok([first, self.expr()?])
    }

    fn mma(&mut self, result: Option<Name>, operation: &Name) -> Result<Mma> {
        Ok(match (operation.text.as_str(), result) {
            ("mma.fill", Some(name)) => {
                let element = if self.eat(".") { Some(self.element_type()?) } else { None };
                Mma::Declare { name, element, value: self.expr()? }
            }
            ("mma.fill", None) => {
                Mma::Refill { accumulator: self.accumulator(operation)?, value: self.expr()? }
            }
            ("mma.load", Some(name)) => {
                let is_to_registers = self.modifier("frag");
                let swizzle = self.swizzle()?;
                let is_to_registers = is_to_registers || self.modifier("frag");
                self.no_modifier("mma.load")?;
                Mma::Load { name, swizzle, view: self.expr()?, is_to_registers }
            }
            ("mma.load", None) => {
                let [view, tile] = self.no_modifier("mma.load").and_then(|()| self.pair())?;
                Mma::LoadInto { view, tile }
            }
            ("mma.row" | "mma.col", future) => {
                let transposed = [operation.text == "mma.col", self.modifier("col")];
                if !transposed[1] && !self.modifier("row") {
                    return Err(self.expected("`.row` or `.col`"));
                }
                let is_sparse = self.modifier("sp");
                let is_scaled = self.modifier("scale");
                let is_async = self.modifier("async");
                if is_async != future.is_some() {
                    return Err(Diagnostic::new(
                        self.since(operation.span),
                        "a multiply has a future exactly if it is `.async`",
                    )
                    .help("write `f = mma.row.row.async ..`, or neither"));
                }
                let accumulator = self.accumulator(operation)?;
                let operands = self.pair()?;
                let sparse_metadata =
                    is_sparse.then(|| self.expect(",").and_then(|()| self.expr())).transpose()?;
                let scale = is_scaled.then(|| self.expect(",").and_then(|()| self.pair())).transpose()?;
                Mma::Multiply(
                    Multiply {
                        future,
                        accumulator,
                        operands,
                        transposed,
                        sparse_metadata,
                        scale,
                        order: Vec::new(),
                    }
                    .into(),
                )
            }
            ("mma.scale", None) => Mma::Scale { accumulator: self.accumulator(operation)?, by: self.pair()? },
            ("mma.store", None) => {
                // Whatever reads the tile next is ordered after the store, `.async` or not.
                let _ = self.modifier("async");
                let is_transposed = self.modifier("transp");
                let is_masked = self.modifier("mask");
                let accumulator = self.accumulator(operation)?;
                let view = self.expr()?;
                let mask = if is_masked {
                    self.expect(",").and_then(|()| self.separated(Parser::expr))?
                } else {
                    Vec::new()
                };
                Mma::Store { accumulator, view, is_transposed, mask }
            }
            ("mma.wait", None) => {
                self.expect("<")?;
                match self.expr_until(">")? {
                    Expr { kind: ExprKind::Int(0..=7, _), .. } => Mma::Commit,
                    other => {
                        return Err(Diagnostic::new(other.span, "`mma.wait` takes a number from 0 to 7"));
                    }
                }
            }
            ("mma.commit", None) => Mma::Commit,
            (_, result) => return Err(unknown_operation(operation, result.is_some())),
        })
    }
}
