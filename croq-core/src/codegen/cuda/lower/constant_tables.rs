//! Constant tables, which become static arrays of the kernel.
//!
//! Those lie in global memory, so they are read through the L1 cache. Constant memory would serve the lanes of a warp one
//! after the other wherever their indices differ.

use std::collections::BTreeSet;

use super::{Entity, Lowerer};
use crate::base::types::Type;
use crate::codegen::cuda::tree::{CExpr, CStmt};
use crate::ir::{Buffer, Expr, ExprKind, Id, Stmt, flatten};

const ELEMENTS_PER_LINE: usize = 8;

/// The bits of the `ty` that is nearest to `value`, as `Narrow::round` in the prelude gives them for a narrow float.
fn float_bits(value: f64, ty: Type) -> u64 {
    let (exponent_bits, mantissa_bits): (i32, i32) = match ty {
        Type::F64 => return value.to_bits(),
        Type::F32 => return (value as f32).to_bits().into(),
        Type::Bf16 => (8, 7),
        Type::F16 => (5, 10),
        Type::F8E5M2 => (5, 2),
        _ => (4, 3),
    };
    let sign: u64 = 1 << (exponent_bits + mantissa_bits);
    if value.is_nan() {
        return sign - 1;
    }
    let infinity: u64 = ((1 << exponent_bits) - 1) << mantissa_bits;
    // The 8-bit floats saturate, and e4m3 has numbers where the others have infinity.
    let on_overflow = match ty {
        Type::F8E4M3 => sign - 2,
        Type::F8E5M2 => infinity - 1,
        _ => infinity,
    };
    let least_exponent = 2 - (1 << (exponent_bits - 1));
    let exponent = ((value.abs().to_bits() >> 52) as i32 - 1023).max(least_exponent);
    // This counts the leading one, which so adds 1 to the exponent's field unless the number is subnormal.
    let steps = (value.abs() * 2_f64.powi(mantissa_bits - exponent.min(1000))).round_ties_even() as u64;
    let size = (((exponent - least_exponent) as u64) << mantissa_bits).saturating_add(steps);
    size.min(on_overflow) | if value.is_sign_negative() { sign } else { 0 }
}

/// The C++ for one element, or with `as_bits` for its bits.
fn spelled(element: &Expr, as_bits: bool) -> String {
    match element.kind {
        ExprKind::Float(value) if as_bits => format!("{:#x}", float_bits(value, element.ty)),
        ExprKind::Float(value) if element.ty == Type::F32 => format!("{:?}f", value as f32),
        ExprKind::Float(value) => format!("{value:?}"),
        // C++ has no literal for the least `s64`.
        ExprKind::Int(value) if value == i64::MIN.into() => format!("{} - 1", value + 1),
        ExprKind::Int(value) if element.ty == Type::U64 => format!("{value}ull"),
        ExprKind::Int(value) => value.to_string(),
        _ => unreachable!("sema has folded each element of a table"),
    }
}

impl Lowerer<'_> {
    pub(super) fn define_tables(&mut self) {
        let buffers = flatten(&self.launch.body).into_iter().flat_map(Stmt::buffers);
        let used: BTreeSet<Id<Buffer>> = buffers.filter(|id| self.tables.buffers[*id].is_table()).collect();
        for id in used {
            self.define_table(id);
        }
    }

    fn define_table(&mut self, id: Id<Buffer>) {
        let Buffer { name, element, contents, .. } = self.tables.buffers[id].clone();
        let contents = contents.unwrap_or_default();
        // A static array needs constant expressions, and C++ has none for these.
        let lacks_literal =
            |each: &Expr| -> bool { matches!(each.kind, ExprKind::Float(value) if !value.is_finite()) };
        let as_bits = element.is_narrow_float() || contents.iter().any(lacks_literal);
        let elements: Vec<String> = contents.iter().map(|each| spelled(each, as_bits)).collect();
        let rows: Vec<String> = elements.chunks(ELEMENTS_PER_LINE).map(|row| row.join(", ")).collect();
        let array = match as_bits {
            true => self.names.local(&format!("{name}_bits")),
            false => self.names.bind(Entity::Buffer(id), &name),
        };
        self.lines.push(CStmt::Define {
            ty: format!("alignas(16) static const {}", if as_bits { element.unsigned() } else { element }),
            name: array.clone(),
            suffix: format!("[{}]", contents.len()),
            value: Some(CExpr::Literal(format!("{{\n      {}}}", rows.join(",\n      ")))),
        });
        if as_bits {
            let ty = self.type_name(element);
            let pointer = CExpr::Call(format!("reinterpret_cast<const {ty}*>"), vec![CExpr::Name(array)]);
            self.define(Entity::Buffer(id), &name, format!("const {ty}* const"), pointer);
        }
    }
}
