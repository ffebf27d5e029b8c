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
        if !unsafe { sys::is_culib_present() } {
            return Ok(None);
        }
        let cublas = CudaBlas::new(stream.clone())?;
        // Left to itself, it may round partial sums to bf16, which is not the same product.
        let in_f32 = sys::cublasMath_t::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
        // SAFETY: the handle is live.
        unsafe { sys::cublasSetMathMode(*cublas.handle(), in_f32) }.result()?;
        Ok(Some(Cublas(cublas)))
    }

    pub fn multiply(&self, a: &Matrix, b: &Matrix, c: &mut Matrix) -> Result<()> {
        let &[m, n] = c.dims() else { unreachable!("a matrix has two axes") };
        let k = a.dims()[1];
        assert_eq!([a.dims(), b.dims()], [[m, k], [n, k]]);
        let m = m.try_into()?;
        let n = n.try_into()?;
        let k = k.try_into()?;
        let one = 1.0_f32;
        let zero = 0.0_f32;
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
