//! What the manual says of integer expressions, in plain Rust. An expression is evaluated at several
//! points at once, and one that would be an error at any of them is `None`.

pub const THREADS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ty {
    pub bits: u32,
    pub is_signed: bool,
}

pub const S32: Ty = Ty { bits: 32, is_signed: true };
pub const S64: Ty = Ty { bits: 64, is_signed: true };
pub const U64: Ty = Ty { bits: 64, is_signed: false };

impl Ty {
    pub fn name(self) -> String {
        format!("{}{}", if self.is_signed { 's' } else { 'u' }, self.bits)
    }

    pub fn least(self) -> i128 {
        if self.is_signed { -(1 << (self.bits - 1)) } else { 0 }
    }

    pub fn greatest(self) -> i128 {
        self.least() + (1 << self.bits) - 1
    }

    pub fn holds(self, value: i128) -> bool {
        (self.least()..=self.greatest()).contains(&value)
    }

    pub fn wrap(self, value: i128) -> i128 {
        value.wrapping_sub(self.least()).rem_euclid(1 << self.bits) + self.least()
    }

    fn promoted(self) -> Ty {
        if self.bits < 32 { S32 } else { self }
    }

    /// C's usual arithmetic conversions.
    fn common(self, other: Ty) -> Ty {
        let a = self.promoted();
        let b = other.promoted();
        if a.bits == b.bits {
            Ty { bits: a.bits, is_signed: a.is_signed && b.is_signed }
        } else if a.bits > b.bits {
            a
        } else {
            b
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// A literal, an `int` argument or a thread's index.
    Leaf,
    /// Arithmetic on those.
    Index,
    Data(Ty),
}

#[derive(Clone)]
pub struct Node {
    pub text: String,
    pub kind: Kind,
    /// For each thread of each call.
    pub values: Vec<i128>,
    /// For each call, how large an index could be if none of its terms cancelled.
    pub sizes: Vec<i128>,
}

/// The mathematical result. A shift by a negative count moves all the bits out.
fn exact(op: &str, a: i128, b: i128) -> Option<i128> {
    let floor = |a: i128, b: i128| if b < 0 { (-a).checked_div_euclid(-b) } else { a.checked_div_euclid(b) };
    Some(match op {
        "+" => a + b,
        "-" => a - b,
        "*" => a.wrapping_mul(b),
        "/" => a.checked_div(b)?,
        "%" => a.checked_rem(b)?,
        "&" => a & b,
        "|" => a | b,
        "^" => a ^ b,
        "<<" if b < 0 => 0,
        "<<" => a.checked_mul(1 << b.min(64))?,
        ">>" => a >> if b < 0 { 127 } else { b.min(127) },
        "<" => (a < b).into(),
        "<=" => (a <= b).into(),
        ">" => (a > b).into(),
        ">=" => (a >= b).into(),
        "==" => (a == b).into(),
        "!=" => (a != b).into(),
        "&&" => (a != 0 && b != 0).into(),
        "||" => (a != 0 || b != 0).into(),
        "__min" => a.min(b),
        "__max" => a.max(b),
        "cdiv" => -floor(-a, b)?,
        "__alignup" => -floor(-a, b.abs())? * b.abs(),
        "__aligndown" => floor(a, b.abs())? * b.abs(),
        _ => unreachable!("`{op}` is no operator"),
    })
}

fn is_test(op: &str) -> bool {
    ["<", "<=", ">", ">=", "==", "!=", "&&", "||"].contains(&op)
}

impl Node {
    pub fn data_type(&self) -> Option<Ty> {
        if let Kind::Data(ty) = self.kind { Some(ty) } else { None }
    }

    pub fn cast(&self, ty: Ty) -> Node {
        Node {
            text: format!("__to<{}>({})", ty.name(), self.text),
            kind: Kind::Data(ty),
            values: self.values.iter().map(|&value| ty.wrap(value)).collect(),
            sizes: vec![0; self.sizes.len()],
        }
    }

    fn any(&self, test: impl Fn(i128) -> bool) -> bool {
        self.values.iter().any(|&value| test(value))
    }

    fn zip(&self, other: &Node, each: impl Fn(i128, i128) -> Option<i128>) -> Option<Vec<i128>> {
        self.values.iter().zip(&other.values).map(|(&a, &b)| each(a, b)).collect()
    }

    /// `self op other`. Where the type of the result is the compiler's to choose, it is converted to `target`.
    pub fn binary(&self, op: &str, other: &Node, target: Ty) -> Option<Node> {
        let is_function = op.contains(char::is_alphabetic);
        let text = match is_function {
            true => format!("{op}({}, {})", self.text, other.text),
            false => format!("({} {op} {})", self.text, other.text),
        };
        let data = |ty: Ty, values: Vec<i128>| Node {
            text: text.clone(),
            kind: Kind::Data(ty),
            values: values.into_iter().map(|value| ty.wrap(value)).collect(),
            sizes: vec![0; self.sizes.len()],
        };
        let converted = |values: Vec<i128>| Node { values, ..data(S64, Vec::new()) }.cast(target);
        let true_values = || self.zip(other, |a, b| exact(op, a, b));
        let types = [self.data_type(), other.data_type()];
        let has_u64 = types.contains(&Some(U64));
        let is_negative = self.any(|a| a < 0) || other.any(|b| b < 0);
        match (op, types) {
            (_, [None, None]) => self.of_indices(op, other, text.clone()),
            ("&&" | "||" | "__min" | "__max", _) | (">>", [None, _]) => Some(converted(true_values()?)),
            ("<<", [None, _]) => true_values()
                .filter(|all| all.iter().all(|value| value.abs() <= S64.greatest()))
                .map(converted),
            ("<<" | ">>", [Some(ty), _]) => {
                let shifted = |a, b: i128| if op == "<<" && b >= 64 { Some(0) } else { exact(op, a, b) };
                Some(data(ty.promoted(), self.zip(other, shifted)?))
            }
            ("cdiv" | "__alignup" | "__aligndown", _) => {
                let ty = if has_u64 { U64 } else { S64 };
                let values = true_values().filter(|all| all.iter().all(|&value| ty.holds(value)))?;
                let size = |node: &Node| node.sizes.iter().fold(1 << 32, |most, &size| size.max(most));
                let is_small = size(self).checked_mul(size(other)).is_some_and(|product| product < 1 << 65);
                let is_constant = !other.text.contains(char::is_alphabetic);
                let is_allowed = !(has_u64 && is_negative) && (op == "cdiv" || is_constant || is_small);
                is_allowed.then(|| converted(values))
            }
            (_, [Some(a), Some(b)]) => {
                let ty = a.common(b);
                let values = self.zip(other, |a, b| exact(op, ty.wrap(a), ty.wrap(b)))?;
                Some(if is_test(op) { converted(values) } else { data(ty, values) })
            }
            _ if is_test(op) => Some(converted(true_values()?)),
            ("/" | "%", _) => {
                // Data wraps where its least value is divided by -1.
                let own = types[0].map_or(S64, Ty::promoted);
                let wraps =
                    own.is_signed && true_values()?.iter().any(|&value| !own.holds(value) && !has_u64);
                let is_refused = has_u64 && is_negative;
                (!wraps && !is_refused).then_some(converted(true_values()?))
            }
            _ => {
                let index = if types[0].is_none() { self } else { other };
                let own = types[0].or(types[1])?.promoted();
                let is_wide = index.any(|value| value < S32.least() || value > own.greatest());
                let values = true_values()?;
                if own.bits == 64 || (index.kind == Kind::Leaf && !is_wide) {
                    Some(data(own, values))
                } else if is_wide {
                    Some(data(S64, values))
                } else {
                    // Whether it has 32 or 64 bits depends on what the compiler can prove of the index.
                    values.iter().all(|&value| own.holds(value)).then(|| converted(values))
                }
            }
        }
    }

    fn of_indices(&self, op: &str, other: &Node, text: String) -> Option<Node> {
        let size = |(&a, &b): (&i128, &i128)| match op {
            "*" => a.checked_mul(b.max(1)),
            "<<" => a.checked_mul(1 << b.min(64)),
            "__alignup" | "__aligndown" => (a + b + 2).checked_mul(b + 1),
            "/" | ">>" | "%" | "__min" | "__max" => Some(a.max(b) + 1),
            _ => Some(a + b + 2),
        };
        let sizes: Vec<i128> = self.sizes.iter().zip(&other.sizes).map(size).collect::<Option<_>>()?;
        if sizes.iter().any(|&size| size > S64.greatest()) {
            return None;
        }
        let values = self.zip(other, |a, b| exact(op, a, b))?;
        let text = if is_test(op) { format!("({text} + 0)") } else { text };
        Some(Node { text, kind: Kind::Index, values, sizes })
    }

    /// `-`, `~` or `!`.
    pub fn unary(&self, op: &str) -> Node {
        let apply = |&value: &i128| match op {
            "-" => -value,
            "~" => !value,
            _ => (value == 0).into(),
        };
        let node = Node {
            text: format!("({op}{})", self.text),
            kind: Kind::Index,
            values: self.values.iter().map(apply).collect(),
            sizes: self.sizes.iter().map(|size| size + 1).collect(),
        };
        match self.data_type() {
            _ if op == "!" => node.cast(S32),
            Some(ty) => Node { text: node.text.clone(), ..node.cast(ty.promoted()) },
            None => node,
        }
    }

    /// A maths builtin whose result is a whole number. Its conversion saturates, as that of any float does.
    pub fn maths(&self, name: &str, target: Ty) -> Node {
        let apply = |&value: &i128| match name {
            "__fabs" => value.abs(),
            "__sign" => value.signum(),
            _ => value,
        };
        let call = Node {
            text: format!("{name}({})", self.text),
            values: self
                .values
                .iter()
                .map(apply)
                .map(|value| value.clamp(target.least(), target.greatest()))
                .collect(),
            ..self.clone()
        };
        call.cast(target)
    }

    /// `self ? yes : no`.
    pub fn select(&self, yes: &Node, no: &Node, target: Ty) -> Node {
        let chosen = |at: usize| if self.values[at] != 0 { yes.values[at] } else { no.values[at] };
        let node = Node {
            text: format!("({} ? {} : {})", self.text, yes.text, no.text),
            kind: Kind::Index,
            values: (0..self.values.len()).map(chosen).collect(),
            sizes: yes.sizes.iter().zip(&no.sizes).map(|(a, b)| a + b + 1).collect(),
        };
        match [yes.data_type(), no.data_type()] {
            [None, None] => node,
            [Some(a), Some(b)] => Node { text: node.text.clone(), ..node.cast(a.common(b)) }.cast(target),
            _ => node.cast(target),
        }
    }
}
