//! `dma.copy`, `dma.transp`, `dma.pad` and `tma.copy`.

use super::Checker;
use super::declare::NewBuffer;
use super::errors::{Error, Result};
use super::futures::DynamicFuture;
use super::names::def_of;
use super::pending_copies::{Future, PendingCopy};
use super::value::Value;
use crate::base::dialect::{self, UnequalCopy};
use crate::base::operators::Relation;
use crate::base::source::Span;
use crate::base::sym::Sym;
use crate::ir::{
    AsyncCopy, BinaryOp, Branch, Buffer, CheckKind, Expr, GroupDestination, Level, MBarrierRef, Padding,
    Requirement, Space, Stmt, StmtKind, TmaRequest, View,
};
use crate::syntax::ast;
use crate::syntax::ast::{Copy, CopyForm, Destination, Name};
use crate::target::tma;

impl Checker<'_> {
    fn await_earlier(&mut self, copy: &Copy) -> Result<()> {
        copy.after.iter().try_for_each(|future| match self.lookup(future)? {
            value @ (Value::Future(..) | Value::DynamicFuture(_) | Value::Spent | Value::Multiplied) => {
                self.wait_for(value, future.span)
            }
            other => Err(self.mismatch("a future", &other, future.span)),
        })
    }

    pub(super) fn copy(&mut self, copy: &Copy, span: Span) -> Result<()> {
        let Some(name) = &copy.future else { return self.start_copy(copy, None, span).map(drop) };
        let future = match self.bindings.find(name) {
            Some(Value::DynamicFuture(future)) => *future,
            Some(Value::Poison) => return Err(Error::Reported),
            None if self.definition(name).uses.rotation_group.is_some() => {
                self.declare_dynamic_future(name)?
            }
            _ => return self.define(name, |checker| checker.start_copy(copy, None, span)),
        };
        self.wait_for_dynamic(future, span);
        self.start_copy(copy, Some(future), span)
            .map(drop)
            .inspect_err(|_| self.bindings.poison(def_of(name)))
    }

    /// Checks a copy that has a future and stands outside `parallel`.
    pub(super) fn copy_on_host(&mut self, copy: &Copy, span: Span) -> Result<()> {
        let name = copy.future.as_ref().expect("it has a future");
        let mut written = Value::Poison;
        if let Some(earlier) = self.definition(name).hides
            && let Some(Value::Future(..)) = self.bindings.get(earlier)
        {
            if matches!(copy.destination, Destination::New(..)) {
                return Err(Error::new(
                    name.span,
                    "outside `parallel`, a future with a buffer of its own is bound once",
                )
                .help(format!("copy into its buffer: `=> {}.data`", name.text)));
            }
            self.bindings.replace(earlier, Some(Value::Spent));
        }
        self.on_device(span, |checker| checker.start_copy(copy, None, span).map(|future| written = future))?;
        let misplaced = match &written {
            Value::Future(view, _) => Some(view.span).filter(|_| {
                self.tables.buffers[view.buffer].space != Space::Global
                    || !view.syms().all(|sym| self.tables.ranges.is_host(sym))
            }),
            _ => None,
        };
        let message =
            "outside `parallel`, a future is a copy to a place in global memory that the host knows";
        self.define(name, |_| {
            misplaced.map_or(Ok(written), |span| {
                Err(Error::new(span, message).help("copy to `global`, or move this into a `parallel`"))
            })
        })
    }

    fn start_copy(&mut self, copy: &Copy, dynamic: Option<DynamicFuture>, span: Span) -> Result<Value> {
        self.await_earlier(copy)?;
        let source = self.view(&copy.source)?;
        let source = if copy.zero_fills { source } else { self.guard_picks(source) };
        let (source, padding) = self.transform(source, &copy.form)?;
        let written = self.destination(copy, &source, dynamic)?;
        // With no one destination to wait on, a copy is complete at once.
        let is_scattered = dynamic.is_some_and(|future| self.is_scattered(future));
        let dynamic = dynamic.filter(|_| !is_scattered);
        let is_async = copy.is_async && !is_scattered;
        let (mut source, mut destination) = self.fit(source, written.clone(), copy)?;
        let element = self.tables.buffers[destination.buffer].element;
        let padding = padding.map(|Padding { inside, value }| Padding { inside, value: value.to(element) });
        self.require_disjoint(&source, &destination)?;
        self.require_distinct_elements(&destination)?;
        self.will_write(&destination);
        let spaces = [&source, &destination].map(|view| self.tables.buffers[view.buffer].space);
        if let Some(swizzle) = &copy.swizzle {
            self.request_swizzle(if spaces[1] == Space::Shared { &destination } else { &source }, swizzle)?;
        }
        let is_load = spaces == [Space::Global, Space::Shared];
        if copy.is_tma && !is_load && spaces != [Space::Shared, Space::Global] {
            return Err(
                Error::new(span, "TMA copies only between global and shared memory").help("use `dma.copy`")
            );
        }
        if copy.is_tma && self.tables.buffers[source.buffer].is_table() {
            return Err(Error::new(span, "TMA cannot read a `const` table").help("use `dma.copy`"));
        }
        if copy.must_load && !is_load {
            let message = "`tma.load` copies from global to shared memory, but this is a store";
            return Err(Error::new(span, message).help("write `tma.copy`, which copies in either direction"));
        }
        if let Some((_, span)) = copy.eviction.filter(|_| !(copy.is_tma && is_load)) {
            return Err(Error::new(span, "only a TMA load takes a hint for L2").help("remove the hint"));
        }
        let mut multicast = None;
        if let Some((span, args)) = &copy.multicast {
            if !(copy.is_tma && is_load) {
                return Err(Error::new(*span, "only a TMA load can be `.multicast`")
                    .help("use `tma.copy` from global to shared memory"));
            }
            multicast = self.multicast(args, *span)?;
        }
        let mut is_aligned = None;
        if copy.is_tma {
            is_aligned = self.align_for_tma(if is_load { &mut source } else { &mut destination })?;
        }
        let tma =
            copy.is_tma.then_some(TmaRequest { eviction: copy.eviction.map(|(hint, _)| hint), multicast });
        if let Some(event) = &copy.event {
            if !(copy.is_tma && is_load) || copy.future.is_some() {
                return Err(Error::new(event.span, "only a TMA load without a future can signal an event")
                    .help("write `f = .. ; wait f; trigger e;`"));
            }
            let mbarrier = Some(self.event(event)?);
            self.emit(
                StmtKind::AsyncCopy(AsyncCopy { source, destination, padding, mbarrier, tma }.into()),
                span,
            );
            return Ok(Value::Future(written, None));
        }
        // Any other copy is complete before anything can tell, which `.async` allows too.
        let event = (is_load && (copy.is_tma || is_async))
            .then(|| self.future_mbarrier(copy, dynamic, &written, span));
        let read = source.clone();
        let mut kind = if copy.is_tma || event.is_some() {
            StmtKind::AsyncCopy(
                AsyncCopy { source, destination, padding, mbarrier: event.clone(), tma }.into(),
            )
        } else {
            StmtKind::Copy { source, destination, padding, mbarrier: None }
        };
        // A load goes ahead from the start of the chunk, since something waits for it. A store must not.
        if !is_load && let Some(test) = is_aligned {
            let then = vec![Stmt::new(kind, span)];
            kind = StmtKind::If { test, kind: Branch::If, then, otherwise: Vec::new() };
        }
        self.emit(kind, span);
        if let Some(event) = &event {
            self.emit(StmtKind::Trigger(event.clone()), span);
            match dynamic {
                _ if is_async => {
                    let future = dynamic.map_or(Future::Static(event.id), Future::Dynamic);
                    let load = PendingCopy {
                        future,
                        source: read,
                        destination: written.clone(),
                        start: span,
                        depth: self.path.depth,
                    };
                    self.launch_mut().pending_copies.start(load);
                }
                Some(future) => self.wait_for_dynamic(future, span),
                None => self.await_future(event.id, written.clone(), span),
            }
        }
        Ok(Value::Future(written, event.map(|event| event.id)))
    }

    /// Makes a tile of a tensor start on 16 bytes, as it must. Returns the test that it did, if only the device can tell.
    fn align_for_tma(&mut self, tile: &mut View) -> Result<Option<Expr>> {
        let buffer = &self.tables.buffers[tile.buffer];
        let ranges = &self.tables.ranges;
        let step = tma::CHUNK_BYTES / buffer.element.bytes();
        let last = tile.axes.last_mut().expect("a view has an axis");
        if ranges.proves_multiple(&last.start, step) {
            return Ok(None);
        }
        let message = format!(
            "TMA needs a tile of `{}` to start a multiple of 16 bytes into a row, but this starts {{0}} \
             past a multiple of {step} elements",
            buffer.name
        );
        let (chunks, left_over) = ranges.divide(&last.start, &step.into());
        let rule = Requirement::new(left_over, Relation::Equal, 0, message, tile.span);
        last.start = chunks * step;
        let holds = self
            .require_all([rule], CheckKind::Rule, tile.span)
            .map_err(|error| error.help("move the tile, or use `dma.copy`"))?;
        Ok((!holds.is(1)).then(|| Expr::test(holds, BinaryOp::Equal, Sym::from(1))))
    }

    /// The mbarrier that a load's future stands for. The threads that start the load arrive at it.
    fn future_mbarrier(
        &mut self,
        copy: &Copy,
        dynamic: Option<DynamicFuture>,
        written: &View,
        span: Span,
    ) -> MBarrierRef {
        let name =
            copy.future.clone().unwrap_or(Name::new(self.tables.buffers[written.buffer].name.clone(), span));
        let Some(future) = dynamic else {
            let event = self.future_event(&name, 1);
            return self.start_future(event);
        };
        self.issue(future, &name, span)
    }

    /// Transposes or pads `source`, so that it is as the destination is to hold it.
    pub(super) fn transform(&mut self, mut source: View, form: &CopyForm) -> Result<(View, Option<Padding>)> {
        match form {
            CopyForm::Plain => Ok((source, None)),
            CopyForm::Transpose(args) => {
                let span = args[0].span.to(args[args.len() - 1].span);
                let order: Vec<Option<i128>> =
                    self.per_axis(&source, args, span)?.iter().map(Sym::constant).collect();
                if !(0..order.len() as i128).all(|axis| order.contains(&Some(axis))) {
                    return Err(Error::new(
                        span,
                        "`dma.transp` takes the number of each axis once, counting from 0",
                    )
                    .help("`dma.transp<1, 0>` swaps two axes"));
                }
                source.axes =
                    order.into_iter().flatten().map(|axis| source.axes[axis as usize].clone()).collect();
                Ok((source, None))
            }
            CopyForm::Pad(args) => {
                let mut amounts = Vec::new();
                for arg in &args[..3] {
                    amounts.push(self.extents(&source, std::slice::from_ref(arg), arg.span)?);
                }
                if !amounts[2].iter().all(|between| between.is(0)) {
                    return Err(Error::unsupported(args[2].span, "padding between elements"));
                }
                let inside: Vec<[Sym; 2]> = amounts[0]
                    .iter()
                    .zip(source.shape())
                    .map(|(before, extent)| [before.clone(), extent + before])
                    .collect();
                let offsets: Vec<Sym> = amounts[0].iter().map(|before| -before).collect();
                let extents: Vec<Sym> =
                    inside.iter().zip(&amounts[1]).map(|([_, end], after)| end + after).collect();
                let value = self.scalar(&args[3])?;
                Ok((source.window(&offsets, &extents, &self.tables.ranges), Some(Padding { inside, value })))
            }
        }
    }

    /// The view that `copy` writes: the one that it names, or a buffer that it allocates.
    fn destination(&mut self, copy: &Copy, source: &View, dynamic: Option<DynamicFuture>) -> Result<View> {
        let is_scattered = dynamic.is_some_and(|future| self.is_scattered(future));
        let (space, span) = match &copy.destination {
            Destination::New(space, span) => (*space, *span),
            Destination::View(expr) => {
                let view = self.view(expr)?;
                let view = self.guard_picks(view);
                if let Some(future) = dynamic.filter(|_| !is_scattered) {
                    self.note_named_destination(future, &view, expr);
                }
                return Ok(view);
            }
        };
        let element = self.tables.buffers[source.buffer].element;
        let name = copy.future.clone().unwrap_or(Name::new("copy", span));
        let owner = (space != Space::Global).then_some(Level::Block);
        let buffer = Buffer { owner, ..Buffer::new(&name.text, element, source.shape(), space, name.span) };
        let class = copy
            .future
            .as_ref()
            .filter(|_| !is_scattered)
            .and_then(|name| self.definition(name).uses.storage_class);
        let Some(future) = dynamic.filter(|_| !is_scattered) else {
            return self
                .new_buffer(NewBuffer { buffer, class }, source.span)
                .map(|view| View { span, ..view });
        };
        let first = match self.group_destination(future) {
            Some(GroupDestination::Named { .. }) => {
                self.scatter(future);
                return self.destination(copy, source, dynamic);
            }
            Some(GroupDestination::Allocated(first)) if self.tables.buffers[first.buffer].space == space => {
                first.clone()
            }
            Some(GroupDestination::Allocated(_)) => {
                let message = "this future, or one that it is swapped with, is in another kind of memory";
                return Err(Error::new(span, message).help("copy them all to `shared`, or all to `local`"));
            }
            None => {
                let buffer = Buffer { slots: self.slots_of(future), ..buffer };
                let first = self.new_buffer(NewBuffer { buffer, class }, source.span)?;
                // The other members may use the buffer outside this block.
                let launch = self.launch_mut();
                if let Some(declaration) = launch
                    .body
                    .pop_if(|last| matches!(last.kind, StmtKind::DeclareLocal(id) if id == first.buffer))
                {
                    launch.hoisted.push(declaration);
                }
                first
            }
        };
        self.allocated_destination(future, View { span, ..first }, element, &source.shape())
    }

    /// Checks that `source` suits `destination`, and returns both with the destination's extents.
    fn fit(&mut self, source: View, destination: View, copy: &Copy) -> Result<(View, View)> {
        let zero_fills = copy.zero_fills;
        let may_squeeze = !matches!(copy.form, CopyForm::Pad(_));
        let [from, to] = [&source, &destination].map(|view| self.tables.buffers[view.buffer].element);
        if from != to && copy.is_tma {
            let message = format!(
                "TMA does not convert, but {} holds `{from}` and {} holds `{to}`",
                self.quote(source.span),
                self.quote(destination.span)
            );
            return Err(Error::new(destination.span, message)
                .about(source.span)
                .about(destination.span)
                .help("use `dma.copy`, which converts each element"));
        }
        let message = format!(
            "the shapes of this copy differ: {}, and {}",
            self.with_shape(&source),
            self.with_shape(&destination)
        );
        let ranks_differ = source.axes.len() != destination.axes.len();
        let [source, destination] =
            [source, destination].map(|view| if ranks_differ && may_squeeze { view.squeeze() } else { view });
        let have = source.shape();
        let want = destination.shape();
        let spaces = [&source, &destination].map(|view| self.tables.buffers[view.buffer].space);
        let rule = dialect::unequal_copy(&have, &want, spaces, &self.tables.ranges).filter(|_| !zero_fills);
        if rule == Some(UnequalCopy::StoreToFirstRows) {
            return Ok((source, destination.window(&[0.into(), 0.into()], &have, &self.tables.ranges)));
        }
        if rule == Some(UnequalCopy::StoreWhatFits) {
            self.require_shapes(&want, Relation::AtMost, &have, &message, destination.span)
                .map_err(|error| error.about(source.span))?;
            return Ok((source.window(&vec![0.into(); want.len()], &want, &self.tables.ranges), destination));
        }
        let may_be_smaller = zero_fills || rule == Some(UnequalCopy::LoadAndFill);
        let relation = if may_be_smaller { Relation::AtMost } else { Relation::Equal };
        // With `.zfill`, a destination of run-time size takes as much of the source as it has room for.
        let clipped = have
            .iter()
            .zip(&want)
            .map(|(have, want)| if zero_fills && want.constant().is_none() { want } else { have });
        let clipped: Vec<Sym> = clipped.chain(have.iter().skip(want.len())).cloned().collect();
        self.require_shapes(&clipped, relation, &want, &message, destination.span).map_err(|error| {
            let is_smaller = have.len() == want.len()
                && have.iter().zip(&want).all(|(a, b)| self.tables.ranges.proves_at_most(a, b));
            error.about(source.span).help(if is_smaller {
                "add `.zfill` to fill the rest with zero"
            } else {
                "take a tile of the right shape with `subspan`"
            })
        })?;
        Ok((source.window(&vec![0.into(); want.len()], &want, &self.tables.ranges), destination))
    }

    pub(super) fn request_swizzle(&mut self, view: &View, width: &ast::Expr) -> Result<()> {
        let bytes = match self.int(width)?.sym.constant() {
            Some(bytes @ (0 | 32 | 64 | 128)) => Some(bytes as u32),
            other => other.and_then(dialect::swizzle_mode_bytes),
        };
        let Some(bytes) = bytes else {
            return Err(Error::new(width.span, "a swizzle is 32, 64 or 128 bytes wide, or 0 for none"));
        };
        let buffer = &mut self.tables.buffers[view.buffer];
        let row_bytes = buffer.shape.last().and_then(|row| row.constant()).unwrap_or(0)
            * i128::from(buffer.element.bytes());
        // Rows narrower than the swizzle get the widest one that they can hold.
        let bytes = [bytes, bytes / 2, bytes / 4]
            .into_iter()
            .find(|&width| width >= 32 && row_bytes % i128::from(width) == 0)
            .unwrap_or(bytes.min(32));
        let message = match buffer.swizzle.replace(bytes) {
            _ if buffer.space != Space::Shared => {
                "only shared memory is swizzled, and this statement uses none".to_string()
            }
            Some(other) if other != bytes => format!(
                "`{}` has a swizzle of {other} bytes elsewhere, and a buffer has one layout",
                buffer.name
            ),
            _ if bytes != 0 && row_bytes % i128::from(bytes) != 0 => {
                format!(
                    "a swizzle needs rows of a multiple of 32 bytes, but those of `{}` have {row_bytes}",
                    buffer.name
                )
            }
            _ => return Ok(()),
        };
        Err(Error::new(width.span, message)
            .about_name(&buffer.name)
            .help("leave it out, and the compiler chooses one where an MMA needs it"))
    }
}
