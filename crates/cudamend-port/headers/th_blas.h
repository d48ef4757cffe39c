// The BLAS calls of torch's former TH library, on ATen. Matrices are column-major, as in Fortran's BLAS.
#ifndef PORTED_TH_BLAS_H
#define PORTED_TH_BLAS_H

#include <ATen/ATen.h>

namespace th_blas {

// A view of `data` as a matrix that has `rows` and `columns` once it has been transposed as asked.
template <typename T> at::Tensor matrix(const T *data, char transpose, int64_t rows, int64_t columns, int64_t leading) {
  const bool is_plain = transpose == 'n' || transpose == 'N';
  return at::from_blob(const_cast<T *>(data), {rows, columns}, {is_plain ? 1 : leading, is_plain ? leading : 1},
                       at::TensorOptions().dtype(c10::CppTypeToScalarType<T>::value));
}

// c = alpha * op(a) * op(b) + beta * c. With a beta of zero, c is not read.
template <typename T>
void gemm(char transpose_a, char transpose_b, int64_t m, int64_t n, int64_t k, T alpha, const T *a, int64_t lda,
          const T *b, int64_t ldb, T beta, T *c, int64_t ldc) {
  matrix(c, 'n', m, n, ldc).addmm_(matrix(a, transpose_a, m, k, lda), matrix(b, transpose_b, k, n, ldb), beta, alpha);
}

// y = alpha * op(a) * x + beta * y, where a has m rows and n columns before it is transposed.
template <typename T>
void gemv(char transpose, int64_t m, int64_t n, T alpha, const T *a, int64_t lda, const T *x, int64_t x_step, T beta,
          T *y, int64_t y_step) {
  const bool is_plain = transpose == 'n' || transpose == 'N';
  const int64_t rows = is_plain ? m : n, columns = is_plain ? n : m;
  matrix(y, 't', rows, 1, y_step)
      .addmm_(matrix(a, transpose, rows, columns, lda), matrix(x, 't', columns, 1, x_step), beta, alpha);
}

} // namespace th_blas

#endif
