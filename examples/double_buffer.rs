//! A matrix-vector product that loads the next tile while it works on the present one.

use croqtile::prelude::*;

croq! {
    #define ROWS 64
    #define COLUMNS 32
    __co__ f32 [M] times_vector(f32 [M, K] matrix, f32 [K] vector) {
        f32 [M] product;
        parallel b by cdiv(M, ROWS) : block, row by ROWS : thread
            with k in cdiv(K, COLUMNS) {
                f32 sum = 0;
                // Outside its loop, `k` is 0.
                tile = dma.copy.async matrix.chunkat(b, k) => shared;
                next = dma.any;
                foreach k {
                    if (k + 1 < #k) next = dma.copy.async matrix.chunkat(b, k + 1) => shared;
                    wait tile;
                    foreach column in COLUMNS
                        if (k # column < K) sum += tile.data.at(row, column) * vector.at(k # column);
                    swap(tile, next);
                }
                if (b # row < M) product.at(b # row) = sum;
            }
        return product;
    }
}

fn main() -> croqtile::Result<()> {
    let device = Some(Device::auto()?).filter(times_vector::runs_on).unwrap_or_else(Device::cpu);
    let m = 150;
    let k = 333;
    let matrix = Tensor::<f32, _>::random(&device, shape![m, k], -1.0..1.0, 1)?;
    let vector = Tensor::<f32, _>::random(&device, shape![k], -1.0..1.0, 2)?;

    let product = times_vector(&matrix, &vector)?.to_vec()?;

    let vector = vector.to_vec()?;
    for (actual, row) in product.into_iter().zip(matrix.to_vec()?.chunks(k)) {
        let expected: f64 = row.iter().zip(&vector).map(|(a, x)| f64::from(*a) * f64::from(*x)).sum();
        assert!((f64::from(actual) - expected).abs() < 1e-4, "{actual} is not {expected}");
    }
    println!("a product of {m} by {k} matches the reference on {device}");
    Ok(())
}

#[test]
fn matches_its_reference() -> croqtile::Result<()> {
    main()
}
