//! The text of tile values and of the operations on them.

use super::{Printer, list};
use crate::ir::{
    Combiner, Id, LaneOp, Layout, OperandSource, Rearrangement, Source, Tile, TileAccess, TileOp, TileOperand,
};

fn reduction(op: Combiner) -> &'static str {
    match op {
        Combiner::Sum => "sum",
        Combiner::Max => "max",
        Combiner::Min => "min",
    }
}

/// The digits of each axis, as `r`, `l` or `w` for registers, lanes or warps, with their sizes.
fn layout(layout: &Layout) -> String {
    let axis = |axis: usize| -> String {
        let digits = layout.along(axis).map(|digit| {
            let letter = match digit.source {
                Source::Register => 'r',
                Source::Thread if digit.is_lane() => 'l',
                Source::Thread => 'w',
            };
            format!("{letter}{}", digit.size)
        });
        Some(digits.collect::<Vec<String>>().join(" "))
            .filter(|text| !text.is_empty())
            .unwrap_or("1".to_string())
    };
    format!("<{}>", list((0..layout.rank).map(axis)))
}

pub(super) fn lane_op(op: LaneOp) -> String {
    match op {
        LaneOp::Reduce { op, stride, count } => format!("{}({count} lanes, {stride} apart)", reduction(op)),
        LaneOp::SumOfEarlier { stride, count } => format!("sum_of_earlier({count} lanes, {stride} apart)"),
        LaneOp::Widen => "widen".to_string(),
    }
}

impl Printer<'_> {
    /// The name of a tile value. Many have none in the source, so each has its number too.
    pub(super) fn value(&self, id: Id<Tile>) -> String {
        format!("{}.{}", self.tables.tiles[id].name, u32::from(id.into_raw()))
    }

    fn value_declaration(&self, id: Id<Tile>) -> String {
        let tile = &self.tables.tiles[id];
        let layout = tile.layout.as_ref().map(layout).unwrap_or_default();
        format!("{}: {}{:?}{layout}", self.value(id), tile.type_name(), tile.shape)
    }

    pub(super) fn tile_op(&self, op: &TileOp) -> String {
        let text = match op {
            TileOp::Declare(_, value) => format!("mutable {}", self.expr(value)),
            TileOp::Map(map) => {
                let ranges = &self.tables.ranges;
                let names =
                    map.coordinates.iter().map(|(var, axis)| format!("{} on axis {axis}", ranges.name(*var)));
                let over = if map.is_new { String::new() } else { format!(" over {}", self.value(map.over)) };
                format!("map({}){over}", list(names))
            }
            TileOp::Load { view, fill, .. } => format!("load {} else {}", self.view(view), self.expr(fill)),
            TileOp::Store { view, source } => format!("store {} => {}", self.value(*source), self.view(view)),
            TileOp::Reduce { source, axes, op, .. } => {
                format!("{} {} along {axes:?}", reduction(*op), self.value(*source))
            }
            TileOp::Scan { source, axis, .. } => format!("cumsum {} along {axis}", self.value(*source)),
            TileOp::Rearrange { source, how, .. } => {
                let how = match how {
                    Rearrangement::Reshape => "reshape".to_string(),
                    Rearrangement::Transpose => "transpose".to_string(),
                    Rearrangement::Slice(offsets) => format!("slice from {offsets:?}"),
                    Rearrangement::Split { .. } => "split".to_string(),
                    Rearrangement::Join { .. } => "join".to_string(),
                };
                format!("{how} {}", self.value(*source))
            }
            TileOp::Number(id, source) => {
                let scalar = &self.tables.scalars[*id];
                format!("let {}: {} = {}", scalar.name, scalar.ty, self.value(*source))
            }
            TileOp::Multiply(multiply) => {
                let order =
                    |operand: &TileOperand| -> &str { if operand.is_transposed { "col" } else { "row" } };
                let source = |operand: &TileOperand| -> String {
                    match &operand.source {
                        OperandSource::Memory(view) => self.view(view),
                        OperandSource::Tile(id) => self.value(*id),
                    }
                };
                let [a, b] = &multiply.operands;
                let sum = self.value(multiply.accumulator);
                format!("mma.{}.{} {sum} += {} * {}", order(a), order(b), source(a), source(b))
            }
            TileOp::Read(_, accumulator) => self.tile(*accumulator),
            TileOp::Write(accumulator, source) => {
                format!("{} = {}", self.tile(*accumulator), self.value(*source))
            }
        };
        match op.result() {
            Some(result) => format!("{} = {text}", self.value_declaration(result)),
            None => text,
        }
    }

    /// The registers of an access, with their layout.
    pub(super) fn accessed_registers(&self, access: &TileAccess) -> String {
        format!("{}{}", self.tile(access.registers), layout(&access.layout))
    }
}
