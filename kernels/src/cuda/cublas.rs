//! Matrix products through cuBLASLt. cudarc's own wrapper cannot read a residual from one place and write to another.

use std::ffi::c_void;
use std::sync::Arc;

use anyhow::Result;
use candle_core::DType;
use candle_core::cuda::cudarc::cublaslt::result::{self, CublasError};
use candle_core::cuda::cudarc::cublaslt::sys::{
    self, cublasLtEpilogue_t as Epilogue, cublasLtMatmulDescAttributes_t as Attribute,
    cublasLtMatmulPreferenceAttributes_t as Preference, cudaDataType_t as DataType,
};
use candle_core::cuda::cudarc::driver::{CudaSlice, CudaStream, DevicePtr};

use super::launch::MatrixProduct;

/// What NVIDIA recommends for Hopper. Older cards need less.
const WORKSPACE_BYTES: usize = 32 << 20;
const TRANSPOSE: i32 = 1;
/// Partial sums are kept in f32 and added in a fixed order, so that a product gives the same bits every time.
const REDUCE_IN_COMPUTE_TYPE: u32 = 2;

/// A cuBLASLt object, with the function that destroys it.
struct Owned<T>(*mut T, unsafe fn(*mut T) -> Result<(), CublasError>);

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the object is destroyed once. There is nothing to do about a failure.
        let _ = unsafe { (self.1)(self.0) };
    }
}

pub struct Cublas {
    handle: Owned<sys::cublasLtContext>,
    stream: Arc<CudaStream>,
    workspace: CudaSlice<u8>,
}

// SAFETY: a cuBLASLt handle may be used from any thread, and the one queue orders the uses of the workspace.
unsafe impl Send for Cublas {}
unsafe impl Sync for Cublas {}

fn data_type(dtype: DType) -> DataType {
    match dtype {
        DType::BF16 => DataType::CUDA_R_16BF,
        DType::F16 => DataType::CUDA_R_16F,
        _ => DataType::CUDA_R_32F,
    }
}

fn raw<T>(value: &T) -> (*const c_void, usize) {
    (std::ptr::from_ref(value).cast(), size_of::<T>())
}

impl Cublas {
    pub fn new(stream: Arc<CudaStream>) -> Result<Self> {
        let workspace = stream.alloc_zeros(WORKSPACE_BYTES)?;
        Ok(Self { handle: Owned(result::create_handle()?, result::destroy_handle), stream, workspace })
    }

    /// cuBLAS goes by columns, so it is asked for the transpose: `outputᵀ = weight · inputᵀ`.
    ///
    /// # Safety
    /// The addresses must be valid for the sizes.
    pub unsafe fn multiply(&self, product: &MatrixProduct) -> Result<()> {
        self.stream.context().bind_to_thread()?;
        let layout = |dtype, height: usize, width: usize, stride: usize| {
            let layout = result::create_matrix_layout(data_type(dtype), height as u64, width as u64, stride as i64);
            layout.map(|layout| Owned(layout, result::destroy_matrix_layout))
        };
        let weight = layout(product.dtype, product.inputs, product.outputs, product.inputs)?;
        let input = layout(product.dtype, product.inputs, product.rows, product.inputs)?;
        let output = layout(product.output_dtype, product.outputs, product.rows, product.output_stride)?;
        let operation = result::create_matmul_desc(sys::cublasComputeType_t::CUBLAS_COMPUTE_32F, DataType::CUDA_R_32F)?;
        let operation = Owned(operation, result::destroy_matmul_desc);
        let preference = Owned(result::create_matmul_pref()?, result::destroy_matmul_pref);

        let epilogue = match (product.bias != 0, product.gelu) {
            (false, false) => Epilogue::CUBLASLT_EPILOGUE_DEFAULT,
            (true, false) => Epilogue::CUBLASLT_EPILOGUE_BIAS,
            (false, true) => Epilogue::CUBLASLT_EPILOGUE_GELU,
            (true, true) => Epilogue::CUBLASLT_EPILOGUE_GELU_BIAS,
        };
        let attributes = [
            (Attribute::CUBLASLT_MATMUL_DESC_TRANSA, raw(&TRANSPOSE)),
            (Attribute::CUBLASLT_MATMUL_DESC_EPILOGUE, raw(&epilogue)),
            (Attribute::CUBLASLT_MATMUL_DESC_BIAS_POINTER, raw(&product.bias)),
        ];
        let preferences = [
            (Preference::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, raw(&(WORKSPACE_BYTES as u64))),
            (Preference::CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, raw(&REDUCE_IN_COMPUTE_TYPE)),
            (Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, raw(&16u32)),
            (Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, raw(&16u32)),
            (Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, raw(&16u32)),
            (Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, raw(&16u32)),
        ];
        let (residual, beta) = if product.residual == 0 { (product.output, 0f32) } else { (product.residual, 1f32) };
        unsafe {
            for (attribute, (value, bytes)) in attributes {
                result::set_matmul_desc_attribute(operation.0, attribute, value, bytes)?;
            }
            for (attribute, (value, bytes)) in preferences {
                result::set_matmul_pref_attribute(preference.0, attribute, value, bytes)?;
            }
            let best = result::get_matmul_algo_heuristic(
                self.handle.0,
                operation.0,
                weight.0,
                input.0,
                output.0,
                output.0,
                preference.0,
            )?;
            result::matmul(
                self.handle.0,
                operation.0,
                raw(&1f32).0,
                raw(&beta).0,
                product.weight as *const c_void,
                weight.0,
                product.input as *const c_void,
                input.0,
                residual as *const c_void,
                output.0,
                product.output as *mut c_void,
                output.0,
                &best.algo,
                self.workspace.device_ptr(&self.stream).0 as *mut c_void,
                WORKSPACE_BYTES,
                self.stream.cu_stream().cast(),
            )?;
        }
        Ok(())
    }
}
