//! A matrix-vector product that is split along its columns over every GPU, and summed by NCCL.
//!
//! Usage: `cargo run --example all_reduce`
//!
//! It needs cudarc's feature `nccl`. Across machines each rank is a process, and the first sends the others its `Id`.

use croqtile::prelude::*;
use cudarc::nccl::{Comm, Id, ReduceOp, sys};

croq! {
    __co__ f32 [M] partial_product(f32 [M, K] matrix, f32 [K] vector) {
        f32 [M] sums;
        parallel b by cdiv(M, 128) : block, t by 128 : thread
            if (b # t < M) foreach k in K sums.at(b # t) += matrix.at(b # t, k) * vector.at(k);
        return sums;
    }
}

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const ROWS: usize = 1001;
const COLUMNS_EACH: usize = 77;

/// The matrix and the vector that a rank holds.
type Shard = (Tensor<f32, (usize, usize)>, Tensor<f32, (usize,)>);

fn shard(device: &Device, rank: usize) -> croqtile::Result<Shard> {
    let seed = 2 * rank as u64;
    Ok((
        Tensor::random(device, (ROWS, COLUMNS_EACH), -1.0..1.0, seed)?,
        Tensor::random(device, (COLUMNS_EACH,), -1.0..1.0, seed + 1)?,
    ))
}

fn on_the_host(ranks: usize) -> croqtile::Result<Vec<f32>> {
    let mut sums = vec![0.0; ROWS];
    for rank in 0..ranks {
        let (matrix, vector) = shard(&Device::cpu(), rank)?;
        let matrix = matrix.into_vec()?;
        let vector = vector.into_vec()?;
        for (sum, row) in sums.iter_mut().zip(matrix.chunks(COLUMNS_EACH)) {
            *sum += row.iter().zip(&vector).map(|(a, b)| a * b).sum::<f32>();
        }
    }
    Ok(sums)
}

fn run_rank(device: &Device, [rank, ranks]: [usize; 2], id: Id, expected: &[f32]) -> Result<()> {
    let stream = device.cuda_stream().ok_or("NCCL needs a GPU")?;
    // This also makes the GPU's context current, which NCCL needs.
    let (matrix, vector) = shard(device, rank)?;
    let comm = Comm::from_rank(stream.clone(), rank, ranks, id)
        .map_err(|error| format!("NCCL did not start: {:?}", error.0))?;
    // The kernel and the sum share a buffer and a stream, so nothing is copied and nothing waits.
    let mut sums = partial_product(&matrix, &vector)?;
    comm.all_reduce_in_place(&mut sums.as_cuda_mut()?, &ReduceOp::Sum)
        .map_err(|error| format!("NCCL failed: {:?}", error.0))?;
    croqtile::assert_close(&sums, expected, 1e-4, 1e-4);
    println!("rank {rank} of {ranks}, on {device}, has the whole product");
    Ok(())
}

fn main() -> Result<()> {
    let mut devices = vec![Device::cuda(0)?];
    devices.extend((1..).map_while(|ordinal| Device::cuda(ordinal).ok()));
    // SAFETY: loading NCCL has no preconditions.
    if !unsafe { sys::is_culib_present() } {
        return Err("NCCL was not found; put the folder of libnccl.so on LD_LIBRARY_PATH".into());
    }
    let ranks = devices.len();
    let id = Id::new().map_err(|error| format!("NCCL did not start: {:?}", error.0))?;
    let expected = &on_the_host(ranks)?;
    std::thread::scope(|scope| {
        let threads: Vec<_> = devices
            .iter()
            .enumerate()
            .map(|(rank, device)| scope.spawn(move || run_rank(device, [rank, ranks], id, expected)))
            .collect();
        threads.into_iter().try_for_each(|thread| thread.join().map_err(|_| "a rank has a wrong result")?)
    })
}
