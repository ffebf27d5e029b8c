//! Flash attention with a causal mask, checked against a plain softmax in f64.

use croqtile::prelude::*;

include_croq!("examples/attention/attention.co");

const DIM: usize = 64;

/// One row of the result, from the keys and values that its query may see.
fn attend(query: &[bf16], keys: &[bf16], values: &[bf16]) -> Vec<f64> {
    let score = |key: &[bf16]| -> f64 { query.iter().zip(key).map(|(q, k)| q.to_f64() * k.to_f64()).sum() };
    let weights: Vec<f64> = keys.chunks(DIM).map(|key| (score(key) / (DIM as f64).sqrt()).exp()).collect();
    let weighted = |column: usize| -> f64 {
        values.chunks(DIM).zip(&weights).map(|(value, weight)| value[column].to_f64() * weight).sum()
    };
    (0..DIM).map(|column| weighted(column) / weights.iter().sum::<f64>()).collect()
}

fn main() -> croqtile::Result<()> {
    let device = Some(Device::auto()?).filter(attention::runs_on).unwrap_or_else(Device::cpu);
    let heads = 2;
    let length = 300;
    let [q, k, v] = [1, 2, 3]
        .map(|seed| Tensor::<bf16, _>::random(&device, shape![heads, length, { DIM }], -2.0..2.0, seed));
    let q = q?;
    let k = k?;
    let v = v?;

    let out = attention(&q, &k, &v)?.to_vec()?;

    let q = q.to_vec()?;
    let k = k.to_vec()?;
    let v = v.to_vec()?;
    for (row, (actual, query)) in out.chunks(DIM).zip(q.chunks(DIM)).enumerate() {
        let visible = row / length * length * DIM..(row + 1) * DIM;
        let expected = attend(query, &k[visible.clone()], &v[visible]);
        assert!(
            actual.iter().zip(expected).all(|(actual, expected)| (actual.to_f64() - expected).abs() < 0.012),
            "row {row} is wrong"
        );
    }
    println!("{heads} heads of {length} positions match the reference on {device}");
    Ok(())
}

#[test]
fn matches_its_reference() -> croqtile::Result<()> {
    main()
}
