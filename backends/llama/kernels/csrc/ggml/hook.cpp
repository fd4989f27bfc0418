#include "ggml/hook.h"

#include <atomic>
#include <mutex>
#include <string_view>

#include "ggml/library.h"

namespace podium {
namespace {

std::atomic<KernelFinder> current_finder{nullptr};

Kernel* find_kernel(const Tensor& node) {
    const KernelFinder finder = current_finder.load(std::memory_order_relaxed);
    return finder != nullptr ? finder(node) : nullptr;
}

// It claims no weights. They stay as the file has them, so they can be mapped or sent to a GPU.
class Hook final : public Extension {
  public:
    bool supports_op(void* /*device*/, const Tensor* /*node*/) override { return false; }
    Kernel* get_tensor_traits(const Tensor* node) override { return kernel_in_use(*node); }
};

// Keeps ggml from repacking the weights that our kernels will read.
class RepackFilter final : public Extension {
  public:
    explicit RepackFilter(Extension* repack) : repack_(repack) {}

    bool supports_op(void* device, const Tensor* node) override {
        const bool is_loaded = node->src[0] != nullptr && node->src[0]->data != nullptr;
        return repack_->supports_op(device, node) && (is_loaded || find_kernel(*node) == nullptr);
    }

    Kernel* get_tensor_traits(const Tensor* node) override {
        return repack_->get_tensor_traits(node);
    }

  private:
    Extension* repack_;
};

BufferType* find_buffer_type(std::string_view name) {
    for (BufferType* buffer_type : ggml.extra_buffer_types()) {
        if (name == ggml.buffer_type_name(buffer_type)) {
            return buffer_type;
        }
    }
    return nullptr;
}

// ggml holds on to these objects until the process ends.
void attach() {
    if (BufferType* repack = find_buffer_type("CPU_REPACK")) {
        repack->extension = new RepackFilter(repack->extension);
    }
    auto& buffer_types = ggml.extra_buffer_types();
    buffer_types.push_back(new BufferType(*ggml.cpu_buffer_type()));
    buffer_types.back()->extension = new Hook;
}

}  // namespace

void use_kernels(KernelFinder finder) {
    static std::once_flag attached;
    std::call_once(attached, attach);
    current_finder = finder;
}

bool uses_amx() { return find_buffer_type("AMX") != nullptr; }

Kernel* kernel_in_use(const Tensor& node) {
    Kernel* kernel = find_kernel(node);
    if (kernel == nullptr) {
        return nullptr;
    }
    Buffer* buffer = node.src[0]->buffer;  // one that is not a host's has a layout of its own
    return buffer == nullptr || ggml.buffer_is_host(buffer) ? kernel : nullptr;
}

}  // namespace podium
