//! Division, remainder, minimum and maximum, simplified by what the ranges prove.

use super::{Atom, Op, Ranges, Sym, Term, gcd};

impl Ranges {
    /// `a / b`. The caller sees to it that `b` is not zero.
    pub fn div(&self, a: &Sym, b: &Sym) -> Sym {
        self.divide(a, b).0
    }

    /// `a % b`. The caller sees to it that `b` is not zero.
    pub fn rem(&self, a: &Sym, b: &Sym) -> Sym {
        self.divide(a, b).1
    }

    /// `(a + b - 1) / b`: how many pieces of `b` cover `a`, for `b > 0`. It is at most 0 where `a` is.
    pub fn cdiv(&self, a: &Sym, b: &Sym) -> Sym {
        self.div(&(a + b - 1), b)
    }

    /// `a / b`, rounded up whatever the signs. The caller sees to it that `b` is not zero.
    pub fn ceil_div(&self, a: &Sym, b: &Sym) -> Sym {
        if self.proves_nonnegative(b) && !a.is_huge() && !b.is_huge() {
            self.floor_div(&(a + b - 1), b)
        } else {
            -&self.floor_div(&-a, b)
        }
    }

    /// `a / b`, rounded down whatever the signs. The caller sees to it that `b` is not zero.
    pub fn floor_div(&self, a: &Sym, b: &Sym) -> Sym {
        if self.proves_nonnegative(a) && self.proves_nonnegative(b) {
            return self.div(a, b);
        }
        let (whole, rest) = a.split(b);
        if rest.is(0) { whole } else { whole + Sym::raw(Op::FloorDiv, rest, b.clone()) }
    }

    /// `sym` with C's division, which is the cheaper, wherever the signs are by now known to allow it.
    pub fn with_plain_division(&self, sym: &Sym) -> Sym {
        if sym.atoms().all(|atom| matches!(atom, Atom::Var(_))) {
            return sym.clone();
        }
        let mut terms: Vec<Term> = Vec::new();
        for term in sym.terms() {
            let mut product = Sym::from(term.coefficient);
            for atom in term.factors.iter() {
                product = product * self.plain_atom(atom);
            }
            terms.extend_from_slice(product.terms());
        }
        Some(Sym::from_terms(terms)).filter(Sym::is_representable).unwrap_or_else(|| sym.clone())
    }

    fn plain_atom(&self, atom: &Atom) -> Sym {
        let Atom::Op(op, operands) = atom else { return atom.clone().into() };
        let [a, b] = &**operands;
        let [plain_a, plain_b] = [a, b].map(|operand| self.with_plain_division(operand));
        // A power of two divides by a shift, which rounds down as it is.
        let is_shift = b.constant().is_some_and(|divisor| divisor.count_ones() == 1);
        if *op == Op::FloorDiv && !is_shift && !a.is_huge() && !b.is_huge() && self.proves_nonnegative(b) {
            if self.proves_nonnegative(a) {
                return Sym::raw(Op::Div, plain_a, plain_b);
            } else if self.proves_nonnegative(&(a + b)) {
                return Sym::raw(Op::Div, plain_a + &plain_b, plain_b) - 1;
            } else if self.proves_nonnegative(&-a) {
                return -&Sym::raw(Op::Div, &plain_b - plain_a - 1, plain_b);
            }
        }
        if plain_a == *a && plain_b == *b { atom.clone().into() } else { Sym::raw(*op, plain_a, plain_b) }
    }

    pub fn min(&self, a: &Sym, b: &Sym) -> Sym {
        self.extreme(Op::Min, a, b)
    }

    pub fn max(&self, a: &Sym, b: &Sym) -> Sym {
        self.extreme(Op::Max, a, b)
    }

    fn extreme(&self, op: Op, a: &Sym, b: &Sym) -> Sym {
        match [(a, b), (b, a)].into_iter().find(|(low, high)| self.proves_at_most(low, high)) {
            Some((low, _)) if op == Op::Min => low.clone(),
            Some((_, high)) => high.clone(),
            None => Sym::raw(op, a.max(b).clone(), a.min(b).clone()),
        }
    }

    /// Quotient and remainder.
    pub fn divide(&self, a: &Sym, b: &Sym) -> (Sym, Sym) {
        let plain = |a: &Sym| -> (Sym, Sym) {
            (Sym::raw(Op::Div, a.clone(), b.clone()), Sym::raw(Op::Mod, a.clone(), b.clone()))
        };
        let (whole, rest) = a.split(b);
        if rest.is(0) {
            return (whole, rest);
        }
        // Truncation only distributes over a sum whose parts have one sign.
        if !self.proves_nonnegative(a) || !self.proves_nonnegative(&rest) || !self.proves_nonnegative(b) {
            return plain(a);
        }
        if self.proves_less(&rest, b) {
            return (whole, rest);
        }
        let (quotient, remainder) =
            b.constant().and_then(|b| self.divide_by_constant(&rest, b)).unwrap_or_else(|| plain(&rest));
        (whole + quotient, remainder)
    }

    /// Divides `a >= 0` by `b >= 0`, if the result has a simpler form than a plain division.
    fn divide_by_constant(&self, a: &Sym, b: i128) -> Option<(Sym, Sym)> {
        if let Some(Atom::Op(op, operands)) = a.as_atom() {
            let [x, inner] = &**operands;
            let inner = inner.constant().filter(|&inner| inner > 0 && b > 0)?;
            let raw = |op: Op, a: &Sym, b: i128| -> Sym { Sym::raw(op, a.clone(), b.into()) };
            return match op {
                Op::Div => Some((raw(Op::Div, x, inner.checked_mul(b)?), raw(Op::Mod, a, b))),
                Op::Mod if inner % b == 0 => Some((raw(Op::Div, a, b), raw(Op::Mod, x, b))),
                _ => None,
            };
        }
        // `(8 * x + r) / 64` is `x / 8` when `r` is below 8.
        let mut steps: Vec<i128> = a.terms().iter().map(|term| gcd(term.coefficient, b)).collect();
        steps.retain(|&step| 1 < step && step < b);
        steps.sort_by(|a, b| b.cmp(a));
        steps.dedup();
        steps.into_iter().find_map(|step| {
            let (x, small) = a.split(&step.into());
            (self.proves_nonnegative(&small) && self.proves_less(&small, &step.into())).then(|| {
                let (quotient, remainder) = self.divide(&x, &(b / step).into());
                (quotient, remainder * step + small)
            })
        })
    }
}

impl Sym {
    /// Whether it has a number so near the limits that one more sum could overflow.
    pub fn is_huge(&self) -> bool {
        let holds_huge = |atom: &Atom| -> bool {
            matches!(atom, Atom::Op(_, operands) if operands.iter().any(Sym::is_huge))
        };
        self.terms().iter().any(|term| term.coefficient.abs() > 1 << 40) || self.atoms().any(holds_huge)
    }

    /// The same value, except that it is 1 where it would be 0.
    pub fn or_one(&self) -> Sym {
        let is_nonzero =
            |sym: &Sym| -> Sym { Sym::raw(Op::Min, Sym::raw(Op::Max, sym.clone(), -sym), 1.into()) };
        // Doing it again would only make the expression four times as large.
        let is_done = self.atoms().filter(|atom| matches!(atom, Atom::Op(Op::Min, _))).any(|atom| {
            let flag = Sym::from(atom.clone());
            is_nonzero(&(self + &flag - 1)) == flag
        });
        if is_done { self.clone() } else { self + 1 - is_nonzero(self) }
    }

    /// The same value, except that it divides by 1 wherever it would divide by 0. It can then be evaluated outside
    /// the condition that protects it.
    pub fn with_safe_divisors(&self) -> Sym {
        if !self.may_divide_by_zero() || !self.is_representable() {
            return self.clone();
        }
        let mut terms: Vec<Term> = Vec::new();
        for term in self.terms() {
            let mut product = Sym::from(term.coefficient);
            for atom in term.factors.iter() {
                let Atom::Op(op, operands) = atom else {
                    product = product * atom.clone();
                    continue;
                };
                let mut right = operands[1].with_safe_divisors();
                if op.divides() && right.constant().is_none() {
                    right = right.or_one();
                }
                product = product * Sym::raw(*op, operands[0].with_safe_divisors(), right);
            }
            terms.extend_from_slice(product.terms());
        }
        Sym::from_terms(terms)
    }

    /// Turns `x / d * d + x % d` back into `x`, as splitting and flattening an index leaves it.
    pub fn rejoined(&self) -> Sym {
        let joined = self.terms().iter().find_map(|term| {
            let [Atom::Op(Op::Mod, operands)] = &term.factors[..] else { return None };
            let quotient = Sym::from(Atom::Op(Op::Div, operands.clone())) * &operands[1] * term.coefficient;
            let is_there = |wanted: &Term| -> bool { self.terms().contains(wanted) };
            quotient
                .terms()
                .iter()
                .all(is_there)
                .then(|| self - quotient - term.clone() + &operands[0] * term.coefficient)
        });
        joined.map_or_else(|| self.clone(), |joined| joined.rejoined())
    }
}
