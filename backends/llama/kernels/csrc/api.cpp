// The functions that Python calls. Those that can fail return the reason, or null.
#include <algorithm>
#include <exception>
#include <string>

#include "check/self_check.h"
#include "ggml/hook.h"
#include "ggml/library.h"
#include "matmul/node.h"

#define PODIUM_EXPORT extern "C" __attribute__((visibility("default")))

namespace podium {

namespace avx2 {
Kernel* find_kernel(const Tensor& node);
}
namespace avx512 {
Kernel* find_kernel(const Tensor& node);
}

namespace {

KernelFinder checked_kernels = nullptr;

bool has_avx2() { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }

bool has_avx512() {
#ifdef PODIUM_SIMDE
    return has_avx2();
#else
    return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni");
#endif
}

template <class Action>
const char* reason_for_failure(const Action& action) {
    static std::string reason;
    try {
        action();
        return nullptr;
    } catch (const std::exception& error) {
        reason = error.what();
        return reason.c_str();
    }
}

}  // namespace

// The widest vectors that the kernels can use here, in bits: 512, 256 or 0.
PODIUM_EXPORT int podium_vector_bits() {
    if (has_avx512()) {
        return 512;
    }
    return has_avx2() ? 256 : 0;
}

// Binds to the llama.cpp behind a handle of dlopen, and checks the kernels. It leaves them off.
PODIUM_EXPORT const char* podium_install(void* handle, int vector_bits) {
    checked_kernels = nullptr;
    if (const char* reason = reason_for_failure([&] { bind_ggml(handle); })) {
        return reason;
    }
    const KernelFinder kernels = vector_bits == 512 ? avx512::find_kernel : avx2::find_kernel;
    use_kernels(kernels);
    const char* reason = reason_for_failure(check_each_kernel);
    use_kernels(nullptr);
    checked_kernels = reason == nullptr ? kernels : nullptr;
    return reason;
}

PODIUM_EXPORT void podium_enable(bool enabled) {
    if (checked_kernels != nullptr) {
        use_kernels(enabled ? checked_kernels : nullptr);
    }
}

PODIUM_EXPORT int podium_yields_to_amx() { return static_cast<int>(uses_amx()); }

PODIUM_EXPORT int podium_serves_type(Type type) {
    return static_cast<int>(std::count(kQuantizedTypes.begin(), kQuantizedTypes.end(), type));
}

PODIUM_EXPORT const char* podium_check_random_shapes(unsigned seed, int num_rounds) {
    return reason_for_failure([&] { check_random_shapes(seed, num_rounds); });
}

}  // namespace podium
