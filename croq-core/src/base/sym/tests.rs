//! The simplifier and the prover, on chosen cases and against brute force.

use super::{IndexBound, Op, Origin, Ranges, Sym, Var};

fn extent(ranges: &mut Ranges, name: &str) -> Sym {
    ranges.declare(name, Origin::Host, &0.into(), &i128::from(i64::MAX).into()).into()
}

fn counter(ranges: &mut Ranges, name: &str, bound: impl Into<Sym>) -> Sym {
    ranges.counter(name, Origin::Loop, &bound.into()).into()
}

#[test]
fn indices_simplify_by_their_ranges() {
    let ranges = &mut Ranges::default();
    let n = extent(ranges, "N");
    let row = counter(ranges, "row", 100);
    let column = counter(ranges, "column", &n);
    let lane = counter(ranges, "lane", 8);
    let divided = |a: Sym, b: Sym| -> [String; 2] {
        <[Sym; 2]>::from(ranges.divide(&a, &b)).map(|part| ranges.show(&part))
    };
    assert_eq!(divided(&row * 64 + 8, 64.into()), ["row", "8"]);
    assert_eq!(divided(&row * &n + &column, n.clone()), ["row", "column"]);
    assert_eq!(divided(&row * 8 + &lane, 64.into()), ["row / 8", "(row % 8) * 8 + lane"]);
    assert_eq!(
        divided(&row * 4 - 1, 4.into()),
        ["(row * 4 - 1) / 4", "(row * 4 - 1) % 4"],
        "it may be negative"
    );
    let (high, low) = ranges.divide(&row, &7.into());
    assert_eq!((high * 14 + low * 2 + 1).rejoined(), &row * 2 + 1);
}

#[test]
fn the_start_of_a_tile_is_inside_its_tensor_and_the_end_may_not_be() {
    let ranges = &mut Ranges::default();
    let m = extent(ranges, "M");
    let tiles = ranges.cdiv(&m, &64.into());
    let start = counter(ranges, "tile", tiles) * 64;
    assert!(ranges.proves_less(&start, &m));
    assert!(!ranges.proves_less(&(&start + 1), &m));
    ranges.assume(&(&m - &start - 64));
    assert!(ranges.proves_less(&(&start + 63), &m));
}

#[test]
fn bit_operations_keep_their_bounds() {
    let ranges = &mut Ranges::default();
    let block = counter(ranges, "b", 100);
    let t = counter(ranges, "t", 64);
    let partner = ranges.bitwise(Op::Xor, &(&block * 64 + &t), &1.into());
    assert_eq!(ranges.show(&partner), "b * 64 + (t ^ 1)");
    assert_eq!(ranges.interval(&partner), (0, 6399));
    assert_eq!(ranges.show(&ranges.bitwise(Op::Or, &(&block * 64), &t)), "b * 64 + t");
    let round = counter(ranges, "r", 6);
    let distance = ranges.shift(Op::Shl, &1.into(), &round);
    assert_eq!(ranges.interval(&ranges.bitwise(Op::Xor, &t, &distance)), (0, 63));
}

#[test]
fn a_tile_starts_before_an_argument_of_either_sign() {
    let ranges = &mut Ranges::default();
    let n = Sym::from(ranges.declare("n", Origin::Host, &i32::MIN.into(), &i32::MAX.into()));
    let tiles = ranges.ceil_div(&n, &64.into());
    let start = counter(ranges, "tile", tiles) * 64;
    assert!(ranges.proves_less(&start, &n));
}

/// Builds random expressions twice over: simplified, and as plain arithmetic at every point.
struct Fuzzer {
    state: u64,
    ranges: Ranges,
    /// Every value of the variables that their bounds and the facts allow.
    points: Vec<[i128; 4]>,
}

impl Fuzzer {
    fn new(seed: u64) -> Fuzzer {
        let mut ranges = Ranges::default();
        let n = Sym::from(ranges.declare("n", Origin::Host, &0.into(), &6.into()));
        ranges.declare("s", Origin::Host, &(-3).into(), &4.into());
        counter(&mut ranges, "i", n);
        counter(&mut ranges, "j", 4);
        let all = (0..=6).flat_map(|n| {
            (-3..=4).flat_map(move |s| (0..n).flat_map(move |i| (0..4).map(move |j| [n, s, i, j])))
        });
        Fuzzer { state: seed, ranges, points: all.collect() }
    }

    fn below(&mut self, bound: u64) -> u64 {
        self.state =
            self.state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.state >> 33) % bound
    }

    fn expr(&mut self, depth: u32) -> (Sym, Vec<i128>) {
        if depth == 0 || self.below(6) == 0 {
            let choice = self.below(7) as usize;
            let constant = [-2, 1, 2, 3, 4, 8, 12][self.below(7) as usize];
            let sym = if choice < 4 { Var(choice).into() } else { Sym::from(constant) };
            return (
                sym,
                self.points.iter().map(|point| point.get(choice).copied().unwrap_or(constant)).collect(),
            );
        }
        let (a, left) = self.expr(depth - 1);
        let (b, right) = self.expr(depth - 1);
        let (sym, op): (Sym, fn(i128, i128) -> i128) =
            match self.below(if right.contains(&0) { 12 } else { 18 }) {
                0 | 1 => (a + b, |a, b| a + b),
                2 => (a - b, |a, b| a - b),
                3 | 4 => (a * b, |a, b| a * b),
                5 => (self.ranges.min(&a, &b), i128::min),
                6 => (self.ranges.max(&a, &b), i128::max),
                7 => (self.ranges.bitwise(Op::And, &a, &b), |a, b| a & b),
                8 => (self.ranges.bitwise(Op::Or, &a, &b), |a, b| a | b),
                9 => (self.ranges.bitwise(Op::Xor, &a, &b), |a, b| a ^ b),
                10 if right.iter().all(|count| *count < 8) => {
                    (self.ranges.shift(Op::Shl, &a, &b), |a, b| if b < 0 { 0 } else { a << b })
                }
                10 | 11 => (self.ranges.shift(Op::Shr, &a, &b), |a, b| {
                    a >> if (0..99).contains(&b) { b } else { 99 }
                }),
                12 => (self.ranges.floor_div(&a, &b), |a, b| (a as f64 / b as f64).floor() as i128),
                13 => (self.ranges.ceil_div(&a, &b), |a, b| (a as f64 / b as f64).ceil() as i128),
                14 | 15 => (self.ranges.div(&a, &b), |a, b| a / b),
                _ => (self.ranges.rem(&a, &b), |a, b| a % b),
            };
        let sym = if self.below(5) == 0 { self.ranges.define("named", &sym).into() } else { sym };
        (sym, left.iter().zip(right).map(|(a, b)| op(*a, b)).collect())
    }

    fn assume_something(&mut self) {
        let (fact, values) = self.expr(2);
        let mut values = values.into_iter();
        self.points.retain(|_| values.next() >= Some(0));
        self.ranges.assume(&fact);
    }
}

#[test]
fn simplifications_proofs_and_peaks_hold_at_every_point() {
    let mut proofs = 0;
    for seed in 0..2500 {
        let mut fuzzer = Fuzzer::new(seed);
        for _ in 0..seed % 3 {
            fuzzer.assume_something();
        }
        let (sym, values) = fuzzer.expr(3);
        let mut peak = IndexBound::default();
        peak.note(&mut fuzzer.ranges, &sym);
        let ranges = &fuzzer.ranges;
        let expanded = ranges.expand(&sym).rejoined();
        let peak = peak.formula();
        for (point, value) in fuzzer.points.iter().zip(&values).step_by(5) {
            let at = |var: Var| -> Option<i128> { point.get(var.0).copied() };
            assert_eq!(expanded.evaluate(&at), Some(*value), "seed {seed}: {}", ranges.show(&expanded));
            assert!(peak.evaluate(&at) >= Some(value.abs()), "seed {seed}: {}", ranges.show(&expanded));
        }
        let (Some(&least), Some(&greatest)) = (values.iter().min(), values.iter().max()) else { continue };
        assert!(!ranges.proves_less(&least.into(), &sym), "seed {seed}: {}", ranges.show(&expanded));
        assert!(!ranges.proves_less(&sym, &greatest.into()), "seed {seed}: {}", ranges.show(&expanded));
        assert!(!ranges.proves_multiple(&sym, 4) || values.iter().all(|value| value % 4 == 0), "seed {seed}");
        proofs += usize::from(ranges.proves_at_most(&least.into(), &sym));
    }
    assert!(proofs > 1100, "only {proofs} tight bounds were proved");
}

#[test]
fn a_remainder_of_zero_makes_a_multiple_for_as_long_as_it_is_assumed() {
    let ranges = &mut Ranges::default();
    let k = extent(ranges, "K");
    let n = Sym::from(ranges.declare("n", Origin::Host, &i32::MIN.into(), &i32::MAX.into()));
    let mark = ranges.mark();
    for value in [&k, &n] {
        ranges.assume(&-&ranges.rem(value, &64.into()));
    }
    assert!(ranges.proves_multiple(&(&k * 3 + 128), 64) && !ranges.proves_multiple(&k, 128));
    assert!(ranges.proves_multiple(&ranges.div(&k, &8.into()), 8));
    assert!(!ranges.proves_multiple(&ranges.div(&k, &8.into()), 16));
    assert!(!ranges.proves_multiple(&n, 2), "a remainder that is at most zero may be negative");
    ranges.assume(&ranges.rem(&n, &64.into()));
    assert!(ranges.proves_multiple(&n, 64));
    ranges.forget(mark);
    assert!(!ranges.proves_multiple(&k, 2) && !ranges.proves_multiple(&n, 2));
}

/// The rules that use one fact to cancel a term, or to bound a dividend, apply only to sums that share atoms with it.
#[test]
fn proofs_about_the_operands_of_a_fact_hold_at_every_point() {
    for seed in 0..2500 {
        let mut fuzzer = Fuzzer::new(seed);
        let (a, a_values) = fuzzer.expr(1);
        let (b, b_values) = fuzzer.expr(2);
        fuzzer.ranges.assume(&(&b - &a));
        let allowed = a_values.iter().zip(&b_values).zip(&fuzzer.points).filter(|((a, b), _)| b >= a);
        let sums: Vec<[i128; 3]> = allowed.map(|((a, b), point)| [a + b, a - point[0], *b]).collect();
        for (which, sym) in [&a + &b, &a - Var(0), b].iter().enumerate() {
            let Some(greatest) = sums.iter().map(|values| values[which]).max() else { continue };
            assert!(
                !fuzzer.ranges.proves_less(sym, &greatest.into()),
                "seed {seed}: {}",
                fuzzer.ranges.show(sym)
            );
        }
    }
}
