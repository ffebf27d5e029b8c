//! What is known about variables: where each comes from, its bounds, and the facts that hold at
//! the statement in hand.

use super::bits::{bitwise_interval, shift_interval};
use super::facts::{Facts, dividend};
use super::prove::innermost;
use super::{Atom, Op, Sym, Term, Var};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    /// An extent or an integer argument: the host knows it before the launch.
    Host,
    /// An index of the `block` level, which has one value in a whole block from start to end.
    Block,
    /// `threadIdx.x / stride % count`.
    Thread {
        stride: u32,
        count: u32,
    },
    Loop,
    /// Comes from data, so only its bounds are known.
    Opaque,
    /// A name for this value, which mentions no other name of this kind.
    Named(Sym),
}

/// Least and greatest value. The ends saturate, which stands for "unbounded".
pub(super) type Interval = (i128, i128);

#[derive(Clone, Debug)]
struct Info {
    name: String,
    origin: Origin,
    /// Inclusive and expanded.
    bounds: [Sym; 2],
    interval: Interval,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Ranges {
    vars: Vec<Info>,
    /// Expanded values that are not negative here.
    pub(super) facts: Facts,
}

impl Ranges {
    /// A variable with `least <= it <= greatest` wherever it is in scope.
    pub fn declare(&mut self, name: &str, origin: Origin, least: &Sym, greatest: &Sym) -> Var {
        let bounds = [self.expand(least), self.expand(greatest)];
        let low = self.interval(&bounds[0]).0;
        let interval = (low, self.interval(&bounds[1]).1.max(low));
        self.vars.push(Info { name: name.to_string(), origin, bounds, interval });
        Var(self.vars.len() - 1)
    }

    /// A variable that counts from 0 to below `bound`.
    pub fn counter(&mut self, name: &str, origin: Origin, bound: &Sym) -> Var {
        self.declare(name, origin, &0.into(), &(bound - 1))
    }

    /// A name for `value`. Generated code keeps the name, and proofs see through it.
    pub fn define(&mut self, name: &str, value: &Sym) -> Var {
        let value = self.expand(value);
        self.declare(name, Origin::Named(value.clone()), &value, &value)
    }

    /// The variable that will be declared next.
    pub fn next_var(&self) -> Var {
        Var(self.vars.len())
    }

    pub fn name(&self, var: Var) -> &str {
        &self.vars[var.0].name
    }

    pub fn origin(&self, var: Var) -> &Origin {
        &self.vars[var.0].origin
    }

    pub fn bounds(&self, var: Var) -> &[Sym; 2] {
        &self.vars[var.0].bounds
    }

    /// `sym` with every name replaced by its value.
    pub fn expand(&self, sym: &Sym) -> Sym {
        if !sym.mentions(&mut |var| matches!(self.origin(var), Origin::Named(_))) {
            return sym.clone();
        }
        let atom = |atom: &Atom| -> Sym {
            match atom {
                Atom::Var(var) => match self.origin(*var) {
                    Origin::Named(value) => value.clone(),
                    _ => (*var).into(),
                },
                _ if !atom.mentions(&mut |var| matches!(self.origin(var), Origin::Named(_))) => {
                    atom.clone().into()
                }
                Atom::Op(op, operands) => Sym::raw(*op, self.expand(&operands[0]), self.expand(&operands[1])),
            }
        };
        let term = |term: &Term| -> Sym {
            term.factors.iter().fold(term.coefficient.into(), |product: Sym, factor| product * atom(factor))
        };
        sym.terms().iter().fold(Sym::default(), |total, each| total + term(each))
    }

    /// Whether the host can compute `sym` before the launch.
    pub fn is_host(&self, sym: &Sym) -> bool {
        !self.expand(sym).mentions(&mut |var| *self.origin(var) != Origin::Host)
    }

    /// Pass the result to [`Ranges::forget`] to drop the facts assumed from now on.
    pub fn mark(&self) -> usize {
        self.facts.all().len()
    }

    pub fn forget(&mut self, mark: usize) {
        self.facts.truncate(mark);
    }

    /// What has been assumed since `mark`.
    pub fn facts_since(&self, mark: usize) -> &[Sym] {
        &self.facts.all()[mark..]
    }

    /// Drops the facts since `mark` for a time. Pass the result to [`Ranges::restore`].
    pub fn set_aside(&mut self, mark: usize) -> Vec<Sym> {
        let facts = self.facts_since(mark.min(self.mark())).to_vec();
        self.forget(mark);
        facts
    }

    pub fn restore(&mut self, facts: Vec<Sym>) {
        for fact in facts {
            self.facts.push(fact);
        }
    }

    /// Runs `work` on what holds everywhere.
    pub fn without_facts<T>(&mut self, work: impl FnOnce(&Ranges) -> T) -> T {
        let facts = std::mem::take(&mut self.facts);
        let result = work(self);
        self.facts = facts;
        result
    }

    /// Takes `fact >= 0` as true.
    pub fn assume(&mut self, fact: &Sym) {
        let fact = self.expand(fact);
        if !fact.is_representable() || self.interval(&fact).0 >= 0 {
            return;
        }
        // Where `i < rows * cols`, neither factor is zero.
        let (product, rest) = fact.partition(|term| term.coefficient > 0 && !term.factors.is_empty());
        if product.terms().len() == 1 && self.interval(&rest).1 < 0 {
            let factors: Vec<Sym> = product.atoms().map(|atom| atom.clone().into()).collect();
            if factors.iter().all(|factor| self.interval(factor).0 >= 0) {
                for derived in factors.iter().map(|factor| factor - 1).filter(|derived| *derived != fact) {
                    self.facts.push(derived);
                }
            }
        }
        if let Some(derived) = self.about_dividend(&fact).filter(|derived| self.interval(derived).0 < 0) {
            self.facts.push(derived);
        }
        self.facts.push(fact.clone());
        // Where `N % 8` is zero, `N` is a multiple of 8.
        if let [Term { factors, coefficient }] = fact.terms()
            && let [remainder] = &factors[..]
            && let Some((atom, divisor)) = dividend(remainder)
        {
            let (low, high) = self.atom_interval(remainder);
            if low >= 0 && (high <= 0 || *coefficient < 0) {
                self.facts.note_divisor(atom, divisor);
            }
        }
    }

    /// What `fact` says about a dividend, if it is a lower bound of a quotient. A proof about the other variables in it would
    /// not find it, since facts are filed by their innermost atom. `t < N >> r` gives `t < N`, and `N / 8 >= 1` gives `N >= 8`.
    fn about_dividend(&self, fact: &Sym) -> Option<Sym> {
        let atom @ Atom::Op(op, operands) = innermost(fact)? else { return None };
        let (slope, rest) = fact.split(&atom.clone().into());
        let least_divisor = match op {
            Op::Div | Op::FloorDiv if rest.constant().is_some() => {
                operands[1].constant().filter(|&by| by > 0)?
            }
            Op::Shr => 1 << self.interval(&operands[1]).0.clamp(0, 30),
            _ => return None,
        };
        let applies = slope.is(1) && self.interval(&operands[0]).0 >= 0;
        applies.then(|| &operands[0] + rest * least_divisor).filter(Sym::is_representable)
    }

    /// Numeric bounds: quick, but blind to how variables relate.
    pub fn interval(&self, sym: &Sym) -> Interval {
        let mut total = (0, 0);
        let mut terms = sym.terms();
        while let [term, later_terms @ ..] = terms {
            let mut product = (term.coefficient, term.coefficient);
            let mut atoms = &*term.factors;
            while let [atom, later_atoms @ ..] = atoms {
                let factor = self.atom_interval(atom);
                product = if matches!(product, (1, 1)) { factor } else { multiply(product, factor) };
                atoms = later_atoms;
            }
            total = (add(total.0, product.0, i128::MIN), add(total.1, product.1, i128::MAX));
            terms = later_terms;
        }
        total
    }

    /// Narrowed by the facts that compare just this atom with a number.
    fn atom_interval(&self, atom: &Atom) -> Interval {
        let (low, high) = self.own_interval(atom);
        let Some((least, greatest)) = self.facts.interval(atom) else { return (low, high) };
        let low = low.max(least).min(high);
        (low, high.min(greatest).max(low))
    }

    fn own_interval(&self, atom: &Atom) -> Interval {
        let (op, a, b) = match atom {
            Atom::Var(var) => return self.vars[var.0].interval,
            Atom::Op(op, operands) => (op, self.interval(&operands[0]), self.interval(&operands[1])),
        };
        let size = |(low, high): Interval| -> i128 { low.saturating_abs().max(high.saturating_abs()) };
        match op {
            Op::Min => (a.0.min(b.0), a.1.min(b.1)),
            Op::Max => (a.0.max(b.0), a.1.max(b.1)),
            // A divisor is never zero where the division runs.
            Op::Div if b.0 >= 0 => {
                let over = |end: i128, divisor: i128| -> i128 {
                    if is_unbounded(end) { end } else { end / divisor.max(1) }
                };
                (over(a.0, b.0).min(over(a.0, b.1)), over(a.1, b.0).max(over(a.1, b.1)))
            }
            Op::FloorDiv if b.0 >= 0 => {
                let over = |end: i128, divisor: i128| -> i128 {
                    if is_unbounded(end) { end } else { end.div_euclid(divisor.max(1)) }
                };
                (over(a.0, b.0).min(over(a.0, b.1)), over(a.1, b.0).max(over(a.1, b.1)))
            }
            Op::Div | Op::FloorDiv => (-size(a), size(a)),
            Op::And | Op::Or | Op::Xor => bitwise_interval(*op, a, b),
            Op::Shl | Op::Shr => shift_interval(*op, a, b),
            Op::Mod => {
                let most = if is_unbounded(size(b)) { i128::MAX } else { (size(b) - 1).max(0) };
                (a.0.clamp(-most, 0), a.1.clamp(0, most))
            }
        }
    }

    /// `sym` as a message shows it.
    pub fn show(&self, sym: &Sym) -> String {
        let factor = |atom: &Atom, is_alone: bool| -> String {
            let (op, [a, b]) = match atom {
                Atom::Var(var) => return self.name(*var).to_string(),
                Atom::Op(op, operands) => (op, &**operands),
            };
            let operand = |sym: &Sym| -> String {
                let is_bare = sym.constant().is_some() || matches!(sym.as_atom(), Some(Atom::Var(_)));
                if is_bare { self.show(sym) } else { format!("({})", self.show(sym)) }
            };
            match op {
                Op::Min | Op::Max | Op::FloorDiv => {
                    format!("{}({}, {})", op.spelling(), self.show(a), self.show(b))
                }
                _ => {
                    let text = format!("{} {} {}", operand(a), op.spelling(), operand(b));
                    // The operators on bits bind less tightly than a sum.
                    let is_alone = is_alone && (op.divides() || sym.as_atom().is_some());
                    if is_alone { text } else { format!("({text})") }
                }
            }
        };
        let mut text = String::new();
        for term in sym.reading_order() {
            let size = term.coefficient.unsigned_abs();
            let is_alone = size == 1 && term.factors.len() == 1;
            let mut parts: Vec<String> = term.factors.iter().map(|atom| factor(atom, is_alone)).collect();
            if size != 1 || parts.is_empty() {
                parts.push(size.to_string());
            }
            text +=
                [["", "-"], [" + ", " - "]][usize::from(!text.is_empty())][usize::from(term.coefficient < 0)];
            text += &parts.join(" * ");
        }
        if text.is_empty() { "0".to_string() } else { text }
    }

    /// `[M, 64]`.
    pub fn show_shape(&self, extents: &[Sym]) -> String {
        format!("[{}]", extents.iter().map(|extent| self.show(extent)).collect::<Vec<String>>().join(", "))
    }
}

impl Sym {
    /// The terms as a person writes an offset: the largest strides first, subtractions last.
    pub fn reading_order(&self) -> Vec<&Term> {
        let mut terms: Vec<&Term> = self.terms().iter().collect();
        terms.sort_by_key(|term| {
            (term.coefficient < 0, std::cmp::Reverse((term.factors.len(), term.coefficient.unsigned_abs())))
        });
        terms
    }
}

pub(super) fn is_unbounded(end: i128) -> bool {
    end == i128::MAX || end <= -i128::MAX
}

/// The sum of two lower or two upper ends, where `unbounded` is the end that absorbs.
fn add(a: i128, b: i128, unbounded: i128) -> i128 {
    let absorbs =
        if unbounded > 0 { a == i128::MAX || b == i128::MAX } else { a <= -i128::MAX || b <= -i128::MAX };
    if absorbs { unbounded } else { a.saturating_add(b) }
}

fn multiply(a: Interval, b: Interval) -> Interval {
    if a.0 == a.1 {
        let ends = (a.0.saturating_mul(b.0), a.0.saturating_mul(b.1));
        return if a.0 < 0 { (ends.1, ends.0) } else { ends };
    }
    let corners =
        [a.0.saturating_mul(b.0), a.0.saturating_mul(b.1), a.1.saturating_mul(b.0), a.1.saturating_mul(b.1)];
    corners.iter().fold((i128::MAX, i128::MIN), |(low, high), &corner| (low.min(corner), high.max(corner)))
}
