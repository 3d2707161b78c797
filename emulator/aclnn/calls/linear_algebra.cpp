// Products and factorizations of matrices, and Fourier transforms. The reduced precision that
// cubeMathType allows is not modelled.
#include <ATen/ops/_linalg_svd.h>
#include <ATen/ops/fft_rfft.h>
#include <ATen/ops/linalg_qr.h>
#include <ATen/ops/view_as_real.h>

#include "aclnn/shapes.h"

namespace emulator {

using CubeMathType = int8_t;
constexpr Allowed kMatrix = kCoreFloats.Rank(2), kMatrices = kCoreFloats.Rank(3);

ROW(aclnnMatmul, "ops-nn/matmul/mat_mul_v3", "matmul", In<kCoreFloats.Rank(1, 6)> self,
    In<kCoreFloats.Rank(1, 6)> other, Out<kCoreFloats.Rank(0, 6)> out, CubeMathType)
ROW(aclnnMm, "ops-nn/matmul/mat_mul_v3", "mm", In<kMatrix> self, In<kMatrix> mat2, Out<kMatrix> out,
    CubeMathType)
ROW(aclnnAddmm, "ops-nn/matmul/mat_mul_v3", "addmm", In<kCoreFloats.Rank(0, 2)> self,
    In<kMatrix> mat1, In<kMatrix> mat2, Scalar beta, Scalar alpha, Out<kMatrix> out, CubeMathType)
ROW(aclnnInplaceAddmm, "ops-nn/matmul/mat_mul_v3", "addmm", InOut<kMatrix> self, In<kMatrix> mat1,
    In<kMatrix> mat2, Scalar beta, Scalar alpha, CubeMathType)
// Either batch size may be 1, which `bmm` would reject.
ROW(aclnnBatchMatMul, "ops-nn/matmul/batch_mat_mul_v3", "matmul", In<kMatrices> self,
    In<kMatrices> other, Out<kMatrices> out, CubeMathType)
ROW(aclnnBaddbmm, "ops-nn/matmul/batch_mat_mul_v3", "baddbmm", In<kCoreFloats.Rank(0, 3)> self,
    In<kMatrices> batch1, In<kMatrices> batch2, Scalar beta, Scalar alpha, Out<kMatrices> out,
    CubeMathType)
ROW(aclnnAddbmm, "ops-nn/matmul/batch_mat_mul_v3", "addbmm", In<kCoreFloats.Rank(0, 2)> self,
    In<kMatrices> batch1, In<kMatrices> batch2, Scalar beta, Scalar alpha, Out<kSame> out,
    CubeMathType)
ROW(aclnnMv, "ops-nn/matmul/mv", "mv", In<kMatrix> self, In<kSame.Rank(1)> vec,
    Out<kSame.Rank(1)> out, CubeMathType)
ROW(aclnnAddmv, "ops-nn/matmul/addmv", "addmv", In<kReals.Rank(0, 1)> self, In<kReals.Rank(2)> mat,
    In<kReals.Rank(1)> vec, Scalar alpha, Scalar beta, Out<kReals.Rank(1)> out, CubeMathType)
ROW(aclnnAddr, "ops-math/math/addr", "addr", In<kReals.Rank(0, 2)> self, In<kReals.Rank(1)> vec1,
    In<kReals.Rank(1)> vec2, Scalar beta, Scalar alpha, Out<kReals> out)
ROW(aclnnInplaceAddr, "ops-math/math/addr", "addr", InOut<kReals.Rank(2)> self,
    In<kReals.Rank(1)> vec1, In<kReals.Rank(1)> vec2, Scalar beta, Scalar alpha)
ROW(aclnnDot, "ops-math/math/dot", "dot", In<(kCoreFloats | kI32 | kI8 | kU8).Rank(1)> self,
    In<kSame.Rank(1)> tensor, Out<kSame.Rank(0)> out)
ROW(aclnnLinalgCross, "ops-math/math/cross", "linalg_cross", In<kNumbers | kComplex> self,
    In<kSame> other, int64_t dim, Out<kSame> out)
ROW(aclnnTrace, "ops-math/math/trace", "trace", In<kAny.Rank(2)> self,
    Out<(kInexact | kI64).Rank(0)> out)

constexpr Allowed kFactored = (kF32 | kF64 | kComplex).Rank(2, 8);

ROW(aclnnInverse, "ops-nn/index/matrix_inverse", "inverse", In<(kFactored | kF16).AiCpu(kAny)> self,
    Out<kInexact> out)
ROW(aclnnLinalgCholesky, "ops-math/math/cholesky", "linalg_cholesky",
    In<kCoreFloats.Rank(2, 8)> self, bool upper, Out<kSame> out)
ROW(aclnnSlogdet, "ops-math/math/slogdet", "slogdet", In<kFactored.AiCpu(kAny)> self,
    Out<kFactored.Rank(0, 6)> sign, Out<kFactored.Rank(0, 6)> log)
ROW(aclnnTriangularSolve, "ops-math/math/triangular_solve", "triangular_solve",
    In<kFactored.AiCpu(kAny)> self, In<kSame> A, bool upper, bool transpose, bool unitriangular,
    Out<kSame> solution, Out<kSame> coefficients)

ACLNN(aclnnLinalgQr, "ops-math/math/qr", In<(kFactored | kF16).AiCpu(kAny)> self, int64_t mode,
      Out<kInexact - kBf16> q, Out<kInexact - kBf16> r) {
  constexpr int64_t kComplete = 1, kOnlyR = 2;
  return [=] {
    const auto factors = at::linalg_qr(Widened(self), mode == kComplete ? "complete" : "reduced");
    if (mode != kOnlyR) Store(q, std::get<0>(factors));
    Store(r, std::get<1>(factors));
  };
}

// CANN returns V, whereas ATen returns the adjoint of V.
ACLNN(aclnnSvd, "ops-math/math/svd", In<kFactored.AiCpu(kAny)> self, bool full_matrices,
      bool compute_uv, Out<kSame> sigma, Out<kSame> u, Out<kSame> v) {
  return [=] {
    const auto [left, values, right] = at::_linalg_svd(self, full_matrices, compute_uv);
    Store(sigma, values);
    if (!compute_uv) return;
    Store(u, left);
    Store(v, right.mH());
  };
}

ACLNN(aclRfft1D, "ops-math/math/rfft1_d", In<kF32.Rank(1, 7)> self, int64_t length, int64_t dim,
      int64_t norm, Out<kSame> out) {
  constexpr const char* kNorms[] = {"backward", "forward", "ortho"};
  RequireArgument(length == -1 || (length > 0 && length <= 1 << 18), "n is ", length);
  RequireArgument(norm >= 1 && norm <= 3, "norm is ", norm);
  const int64_t points = length == -1 ? self.size(dim) : length;
  return [=] { Store(out, at::view_as_real(at::fft_rfft(self, points, dim, kNorms[norm - 1]))); };
}

ROW(aclStft, "ops-math/math/stft", "stft", In<kFactored.Rank(1, 2)> self,
    In<kSame.Rank(1).Optional()> window, Out<kFactored.Rank(2, 4)> out, int64_t n_fft,
    int64_t hop_length, int64_t win_length, bool normalized, bool onesided, bool return_complex)

}  // namespace emulator
