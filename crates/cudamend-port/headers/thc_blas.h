// The BLAS calls of torch's former THC library, on cuBLAS with torch's current handle and stream.
// Matrices are column-major, as in Fortran's BLAS.
#ifndef PORTED_THC_BLAS_H
#define PORTED_THC_BLAS_H

#include <ATen/cuda/CUDAContext.h>
#include <algorithm>
#include <climits>
#include <cublas_v2.h>

#ifdef _MSC_VER
#pragma comment(lib, "cublas.lib")
#endif

namespace thc_blas {

inline cublasOperation_t operation(char transpose) {
  switch (transpose) {
  case 'n': case 'N': return CUBLAS_OP_N;
  case 't': case 'T': return CUBLAS_OP_T;
  default:
    TORCH_CHECK(transpose == 'c' || transpose == 'C', "a BLAS transposition must be n, t or c");
    return CUBLAS_OP_C;
  }
}

inline int narrow(int64_t size) {
  TORCH_CHECK(size >= 0 && size <= INT_MAX, "cuBLAS cannot take the size ", size);
  return static_cast<int>(size);
}

// A matrix of one column has no leading dimension to speak of. THC took any, and cuBLAS wants a valid one.
inline int leading(char transpose, int64_t rows, int64_t columns, int64_t given) {
  if (operation(transpose) != CUBLAS_OP_N) std::swap(rows, columns);
  return narrow(columns <= 1 ? std::max<int64_t>(rows, 1) : given);
}

template <typename T> struct Routines;
template <> struct Routines<float> {
  template <typename... A> static cublasStatus_t gemm(A... a) { return cublasSgemm(a...); }
  template <typename... A> static cublasStatus_t gemm_batched(A... a) { return cublasSgemmBatched(a...); }
  template <typename... A> static cublasStatus_t gemv(A... a) { return cublasSgemv(a...); }
};
template <> struct Routines<double> {
  template <typename... A> static cublasStatus_t gemm(A... a) { return cublasDgemm(a...); }
  template <typename... A> static cublasStatus_t gemm_batched(A... a) { return cublasDgemmBatched(a...); }
  template <typename... A> static cublasStatus_t gemv(A... a) { return cublasDgemv(a...); }
};

inline void check(cublasStatus_t status) {
  TORCH_CHECK(status == CUBLAS_STATUS_SUCCESS, "cuBLAS failed with status ", static_cast<int>(status));
}

// c = alpha * op(a) * op(b) + beta * c
template <typename T>
void gemm(char transpose_a, char transpose_b, int64_t m, int64_t n, int64_t k, T alpha, const T *a, int64_t lda,
          const T *b, int64_t ldb, T beta, T *c, int64_t ldc) {
  check(Routines<T>::gemm(at::cuda::getCurrentCUDABlasHandle(), operation(transpose_a), operation(transpose_b),
                          narrow(m), narrow(n), narrow(k), &alpha, a, leading(transpose_a, m, k, lda), b,
                          leading(transpose_b, k, n, ldb), &beta, c, leading('n', m, n, ldc)));
}

// The same for `count` products. The arrays of pointers lie in the GPU's memory.
template <typename T>
void gemm_batched(char transpose_a, char transpose_b, int64_t m, int64_t n, int64_t k, T alpha, const T *const *a,
                  int64_t lda, const T *const *b, int64_t ldb, T beta, T *const *c, int64_t ldc, int64_t count) {
  check(Routines<T>::gemm_batched(at::cuda::getCurrentCUDABlasHandle(), operation(transpose_a), operation(transpose_b),
                                  narrow(m), narrow(n), narrow(k), &alpha, a, leading(transpose_a, m, k, lda), b,
                                  leading(transpose_b, k, n, ldb), &beta, c, leading('n', m, n, ldc), narrow(count)));
}

// y = alpha * op(a) * x + beta * y, where a has m rows and n columns before it is transposed.
template <typename T>
void gemv(char transpose, int64_t m, int64_t n, T alpha, const T *a, int64_t lda, const T *x, int64_t x_step, T beta,
          T *y, int64_t y_step) {
  check(Routines<T>::gemv(at::cuda::getCurrentCUDABlasHandle(), operation(transpose), narrow(m), narrow(n), &alpha, a,
                          leading('n', m, n, lda), x, narrow(x_step), &beta, y, narrow(y_step)));
}

} // namespace thc_blas

#endif
