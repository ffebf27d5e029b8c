//! The CUDA generated for the examples, without its prelude. `UPDATE_EXPECT=1` rewrites the files.

use croq_core::KERNELS_MARKER;
use expect_test::{ExpectFile, expect_file};

croqtile::include_croq!("examples/matmul/hopper.co");
croqtile::include_croq!("examples/matmul/ampere.co");
croqtile::croq! {
    __co__ auto transpose(f32 [M, N] x) {
        f32 [N, M] y;
        parallel {i, j} by [cdiv(M, 32), cdiv(N, 32)] : block {
            tile = dma.copy x.chunkat(i, j) => shared;
            parallel {down, across} by [8, 32] : thread
                foreach pass in 4 {
                    row = j # (pass # down);
                    col = i # across;
                    if (row < N && col < M) y.at(row, col) = tile.data.at(across, pass # down);
                }
        }
        return y;
    }
}

fn check(cuda_source: &str, snapshot: ExpectFile) {
    snapshot.assert_eq(
        cuda_source.split_once(KERNELS_MARKER).expect("the prelude ends in the marker").1.trim_start(),
    );
}

#[test]
fn hopper_matmul() {
    check(matmul_hopper::cuda_source(), expect_file!["snapshots/matmul_hopper.cu"]);
}

#[test]
fn ampere_matmul() {
    check(matmul_ampere::cuda_source(), expect_file!["snapshots/matmul_ampere.cu"]);
}

#[test]
fn tiled_transpose() {
    check(transpose::cuda_source(), expect_file!["snapshots/transpose.cu"]);
}
