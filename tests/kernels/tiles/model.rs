//! Tiles of `i32` in plain Rust.

#[derive(Clone)]
pub struct Tile {
    pub shape: Vec<usize>,
    pub values: Vec<i32>,
}

impl Tile {
    pub fn from_fn(shape: &[usize], mut value: impl FnMut(&[usize]) -> i32) -> Tile {
        let count: usize = shape.iter().product();
        let position = |mut flat: usize| {
            let mut at = vec![0; shape.len()];
            for axis in (0..shape.len()).rev() {
                (flat, at[axis]) = (flat / shape[axis], flat % shape[axis]);
            }
            at
        };
        Tile { shape: shape.to_vec(), values: (0..count).map(|flat| value(&position(flat))).collect() }
    }

    /// The element at a position, where an axis of extent 1 stretches.
    pub fn at(&self, position: &[usize]) -> i32 {
        let axes = position.iter().zip(&self.shape);
        self.values[axes.fold(0, |flat, (&at, &extent)| flat * extent + if extent == 1 { 0 } else { at })]
    }

    pub fn map(&self, value: impl Fn(i32) -> i32) -> Tile {
        Tile {
            shape: self.shape.clone(),
            values: self.values.iter().map(|&element| value(element)).collect(),
        }
    }

    pub fn zip(&self, other: &Tile, value: impl Fn(i32, i32) -> i32) -> Tile {
        let shape: Vec<usize> = self.shape.iter().zip(&other.shape).map(|(&a, &b)| a.max(b)).collect();
        Tile::from_fn(&shape, |at| value(self.at(at), other.at(at)))
    }

    /// The elements along `axis` through a position.
    pub fn line(&self, axis: usize, through: &[usize]) -> Vec<i32> {
        let mut at = through.to_vec();
        let element = |index| {
            at[axis] = index;
            self.at(&at)
        };
        (0..self.shape[axis]).map(element).collect()
    }

    pub fn reduce(&self, axis: usize, combine: fn(&[i32]) -> i32) -> Tile {
        let mut shape = self.shape.clone();
        shape[axis] = 1;
        Tile::from_fn(&shape, |at| combine(&self.line(axis, at)))
    }

    pub fn transposed(&self) -> Tile {
        let swapped = |axes: &[usize]| {
            let mut swapped = axes.to_vec();
            swapped.swap(axes.len() - 2, axes.len() - 1);
            swapped
        };
        Tile::from_fn(&swapped(&self.shape), |at| self.at(&swapped(at)))
    }

    /// `self * otherᵀ`.
    pub fn product(&self, other: &Tile) -> Tile {
        let term = |at: &[usize], k| self.at(&[at[0], k]) * other.at(&[at[1], k]);
        Tile::from_fn(&[self.shape[0], other.shape[0]], |at| (0..self.shape[1]).map(|k| term(at, k)).sum())
    }
}

pub fn sum(values: &[i32]) -> i32 {
    values.iter().fold(0, |sum, &value| sum.wrapping_add(value))
}

pub fn max(values: &[i32]) -> i32 {
    *values.iter().max().unwrap()
}

pub fn min(values: &[i32]) -> i32 {
    *values.iter().min().unwrap()
}

pub fn argmax(values: &[i32]) -> i32 {
    let most = max(values);
    values.iter().position(|&value| value == most).unwrap() as i32
}
