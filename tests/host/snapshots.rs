//! The CUDA generated for the examples, without its prelude. `UPDATE_EXPECT=1` rewrites the files.

use croq_core::{KERNELS_MARKER, Options, Target};
use expect_test::{ExpectFile, expect_file};

use crate::support::compile_with;

croqtile::include_croq!("examples/matmul/hopper.co");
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
fn hopper_matmul_on_ampere() {
    let options = Options { target: Target::of(80).expect("Ampere is known"), ..Options::default() };
    let compilation = compile_with(include_str!("../../examples/matmul/hopper.co"), &options);
    check(&compilation.functions[0].cuda, expect_file!["snapshots/matmul_ampere.cu"]);
}

#[test]
fn tiled_transpose() {
    check(transpose::cuda_source(), expect_file!["snapshots/transpose.cu"]);
}
