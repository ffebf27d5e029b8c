//! `dma.copy` and `tma.copy`.

use super::Checker;
use super::value::Value;
use crate::diagnostic::{Diagnostic, Result};
use crate::ir::{Level, Space, StmtKind, View};
use crate::plan::Relation;
use crate::source::Span;
use crate::syntax::ast::{self, Copy, Destination, Name};

impl Checker<'_> {
    pub(super) fn copy(&mut self, copy: &Copy, span: Span) -> Result<()> {
        match &copy.future {
            Some(name) => self.define(name, |checker| checker.start_copy(copy, span)),
            None => self.start_copy(copy, span).map(drop),
        }
    }

    fn start_copy(&mut self, copy: &Copy, span: Span) -> Result<Value> {
        let source = self.view(&copy.source)?;
        let destination = self.destination(copy, &source)?;
        let source = self.fit(source, &destination, copy.zero_fills)?;
        self.will_write(&destination);
        let spaces = [&source, &destination].map(|view| self.tables.buffers[view.buffer].space);
        if let Some(swizzle) = &copy.swizzle {
            self.request_swizzle(if spaces[1] == Space::Shared { &destination } else { &source }, swizzle)?;
        }
        if copy.is_tma && spaces == [Space::Global, Space::Shared] {
            return self.tma_load(copy, source, destination, span);
        }
        if copy.is_tma && spaces != [Space::Shared, Space::Global] {
            return Err(Diagnostic::new(span, "TMA copies only between global and shared memory")
                .help("use `dma.copy`"));
        }
        if copy.is_async {
            return Err(Diagnostic::unsupported(span, "`.async` on anything but a TMA load"));
        }
        let future = Value::Future(destination.clone(), None);
        self.emit(
            if copy.is_tma {
                StmtKind::TmaStore { source, destination }
            } else {
                StmtKind::Copy { source, destination }
            },
            span,
        );
        Ok(future)
    }

    fn destination(&mut self, copy: &Copy, source: &View) -> Result<View> {
        let (space, span) = match &copy.destination {
            Destination::View(view) => return self.view(view),
            Destination::New(space, span) => (*space, *span),
        };
        let Some(future) = &copy.future else {
            return Err(Diagnostic::new(
                span,
                "nothing can read this new buffer, because the copy has no name",
            )
            .help("write `tile = ` before the copy, and read `tile.data`"));
        };
        let element = self.tables.buffers[source.buffer].element;
        let id = self.new_buffer(future, element, source.shape(), space, source.span)?;
        self.tables.buffers[id].owner = Some(Level::Block);
        Ok(self.whole(id, span))
    }

    /// Checks that `source` suits `destination`, and returns it with the destination's extents.
    fn fit(&mut self, source: View, destination: &View, zero_fills: bool) -> Result<View> {
        let [from, to] = [&source, destination].map(|view| self.tables.buffers[view.buffer].element);
        if from != to {
            let message = format!(
                "a copy does not convert, but {} holds `{from}` and {} holds `{to}`",
                self.quote(source.span),
                self.quote(destination.span)
            );
            return Err(
                Diagnostic::new(destination.span, message).help("assign element by element to convert")
            );
        }
        let message = format!(
            "the shapes of this copy differ: {}, and {}",
            self.with_shape(&source),
            self.with_shape(destination)
        );
        let (have, want) = (source.shape(), destination.shape());
        let relation = if zero_fills { Relation::AtMost } else { Relation::Equal };
        self.require_shapes(&have, relation, &want, &message, destination.span).map_err(|error| {
            let is_smaller = have.len() == want.len()
                && have.iter().zip(&want).all(|(a, b)| self.tables.ranges.proves_at_most(a, b));
            error.help(if is_smaller {
                "add `.zfill` to fill the rest with zero"
            } else {
                "take a tile of the right shape with `subspan`"
            })
        })?;
        Ok(source.window(&vec![0.into(); want.len()], &want, &self.tables.ranges))
    }

    pub(super) fn request_swizzle(&mut self, view: &View, width: &ast::Expr) -> Result<()> {
        let bytes = match self.int(width)?.sym.constant() {
            Some(bytes @ (0 | 32 | 64 | 128)) => bytes as u32,
            Some(mode @ 1..=3) => 16 << mode,
            _ => {
                return Err(Diagnostic::new(
                    width.span,
                    "a swizzle is 32, 64 or 128 bytes wide, or 0 for none",
                ));
            }
        };
        let buffer = &mut self.tables.buffers[view.buffer];
        let row_bytes = buffer.shape.last().and_then(|row| row.constant()).unwrap_or(0)
            * i128::from(buffer.element.bytes());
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
                    "a swizzle of {bytes} bytes needs rows of a multiple of that, but those of `{}` have {row_bytes}",
                    buffer.name
                )
            }
            _ => return Ok(()),
        };
        Err(Diagnostic::new(width.span, message))
    }

    /// A load signals the event that it names. Otherwise it gets one of its own, which its issuer
    /// triggers at once and its future stands for.
    fn tma_load(&mut self, copy: &Copy, source: View, destination: View, span: Span) -> Result<Value> {
        let landed = destination.clone();
        if let Some(event) = &copy.event {
            if let Some(future) = &copy.future {
                return Err(Diagnostic::new(future.span, "a load that signals an event has no future")
                    .help("wait for the event"));
            }
            let event = self.event(event)?;
            self.emit(StmtKind::TmaLoad { source, destination, event }, span);
            return Ok(Value::Future(landed, None));
        }
        let anonymous = Name { text: self.tables.buffers[landed.buffer].name.clone(), span };
        let event = self.future_event(copy.future.as_ref().unwrap_or(&anonymous));
        self.emit(StmtKind::TmaLoad { source, destination, event: event.clone() }, span);
        self.emit(StmtKind::Trigger(event.clone()), span);
        if !copy.is_async {
            self.await_future(event.event, landed.clone(), span);
        }
        Ok(Value::Future(landed, Some(event.event)))
    }
}
