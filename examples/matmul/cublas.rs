//! The same product from cuBLAS, to compare with.

use std::sync::Arc;

use cudarc::cublas::sys::cublasOperation_t::{CUBLAS_OP_N, CUBLAS_OP_T};
use cudarc::cublas::sys::cudaDataType::CUDA_R_16BF;
use cudarc::cublas::{CudaBlas, result, sys};
use cudarc::driver::CudaStream;

use crate::{Matrix, Result};

pub struct Cublas(CudaBlas);

impl Cublas {
    /// `None` where cuBLAS is not installed.
    pub fn find(stream: &Arc<CudaStream>) -> Result<Option<Cublas>> {
        // SAFETY: loading cuBLAS has no preconditions.
        let is_installed = unsafe { sys::is_culib_present() };
        Ok(is_installed.then(|| CudaBlas::new(stream.clone())).transpose()?.map(Cublas))
    }

    pub fn multiply(&self, a: &Matrix, b: &Matrix, c: &mut Matrix) -> Result<()> {
        let &[m, n] = c.dims() else { unreachable!("a matrix has two axes") };
        let k = a.dims()[1];
        assert_eq!([a.dims(), b.dims()], [[m, k], [n, k]]);
        let (m, n, k, one, zero) = (m.try_into()?, n.try_into()?, k.try_into()?, 1.0_f32, 0.0_f32);
        // cuBLAS is column-major, so it is asked for `cᵀ = b * aᵀ`.
        // SAFETY: the tensors have these shapes, and they are freed in the order of the same stream.
        unsafe {
            result::gemm_ex(
                *self.0.handle(),
                CUBLAS_OP_T,
                CUBLAS_OP_N,
                n,
                m,
                k,
                (&raw const one).cast(),
                b.address() as *const _,
                CUDA_R_16BF,
                k,
                a.address() as *const _,
                CUDA_R_16BF,
                k,
                (&raw const zero).cast(),
                c.address() as *mut _,
                CUDA_R_16BF,
                n,
                sys::cublasComputeType_t::CUBLAS_COMPUTE_32F,
                sys::cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            )?;
        }
        Ok(())
    }
}
