//! Compares a tensor with expected values, for tests.

use super::types::AsView;
use crate::base::element::Element;
use crate::base::shape::{Shape, coordinates};

/// Asserts that each element is within `absolute + relative * |expected|` of the `expected` one, in row-major order.
///
/// Elements are compared as `f64`. A NaN matches nothing, and an infinity only itself.
///
/// # Panics
///
/// With the worst element and the number that are off, or with the error that waiting for the tensor gives.
#[track_caller]
pub fn assert_close<T: Element, S: Shape>(
    actual: &impl AsView<T, S>,
    expected: &[impl Element],
    relative: f64,
    absolute: f64,
) {
    let host = match actual.as_view().to_host() {
        Ok(host) => host,
        Err(error) => panic!("{error}"),
    };
    let dims = host.dims();
    let count = host.as_slice().len();
    assert!(
        count == expected.len(),
        "a tensor of shape {dims:?} has {count} elements, but {} are expected",
        expected.len()
    );
    let misses = host.as_slice().iter().zip(expected).enumerate().filter_map(|(offset, (found, wanted))| {
        let found = found.widened();
        let wanted = wanted.widened();
        let error = (found - wanted).abs();
        let allowed = absolute + relative * wanted.abs();
        let is_close = found == wanted || (error.is_finite() && error <= allowed);
        (!is_close).then_some((
            if error.is_finite() { [error / allowed, error] } else { [f64::INFINITY; 2] },
            offset,
            allowed,
        ))
    });
    let worst = misses.clone().reduce(|worst, next| if next.0 > worst.0 { next } else { worst });
    if let Some((_, offset, allowed)) = worst {
        let found = host.as_slice()[offset];
        let wanted = expected[offset];
        panic!(
            "{} of {count} elements are off. The worst is {:?}: {found:?} instead of {wanted:?}, which is {:.3e} away where {allowed:.3e} is allowed",
            misses.count(),
            coordinates(offset, dims),
            (found.widened() - wanted.widened()).abs(),
        );
    }
}
