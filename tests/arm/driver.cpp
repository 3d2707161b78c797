// Runs the 16-byte kernels on fixed input, without torch, and prints a hash of each result.
// Each file in kernels/ is included before this one, by the compiler's -include.
#include "driver.h"

namespace ascend_ops {

int64_t thread_count() { return 1; }
void run_workers(int64_t count, const std::function<void(int64_t)>& worker) {
  for (int64_t i = 0; i < count; ++i) worker(i);
}
void throw_if_interrupted() {}

}  // namespace ascend_ops

int main() {
  using namespace ascend_ops;
  for (const Run run : runs) {
    run(Dtype::kFloat16, "/float16");
    run(Dtype::kBFloat16, "/bfloat16");
    run(Dtype::kFloat32, "/float32");
    run(Dtype::kFloat64, "/float64");
  }
}
