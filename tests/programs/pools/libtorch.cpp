// A C++ program on libtorch that keeps every step's tensor.
#include <ATen/ops/empty.h>

int main() {
    std::vector<at::Tensor> history;
    try {
        for (;;) {
            at::Tensor scratch = at::empty({64, 64}, at::kCUDA);
            history.push_back(at::empty({1024, 3072}, at::kCUDA));  // kept
        }
    } catch (const c10::OutOfMemoryError &) {
        return 3;
    }
}
