// The part of ggml's binary interface that the kernels use. llama-cpp-python installs no headers,
// so it is declared here, and `bind_ggml` compares it with the library that is loaded.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace podium {

using Half = uint16_t;

// NOLINTBEGIN(performance-enum-size): ggml's enums are ints
enum class Type : int32_t {
    kF32 = 0,
    kF16 = 1,
    kQ4_0 = 2,
    kQ8_0 = 8,
    kQ4_K = 12,
    kQ5_K = 13,
    kQ6_K = 14,
    kI32 = 26,
    kMxfp4 = 39,
};

enum class Op : int32_t { kMulMat = 28, kMulMatId = 29, kFlashAttention = 71 };
// NOLINTEND(performance-enum-size)

struct Buffer;

struct Tensor {
    Type type;
    Buffer* buffer;
    std::array<int64_t, 4> ne;  // the length of each axis, innermost first
    std::array<size_t, 4> nb;   // their strides in bytes
    Op op;
    std::array<int32_t, 16> op_params;
    int32_t flags;
    std::array<Tensor*, 10> src;
    Tensor* view_src;
    size_t view_offs;
    void* data;

    template <class T>
    [[nodiscard]] T* row(int64_t i1, int64_t i2 = 0, int64_t i3 = 0) const {
        return reinterpret_cast<T*>(static_cast<char*>(data) + i1 * nb[1] + i2 * nb[2] +
                                    i3 * nb[3]);
    }

    [[nodiscard]] int64_t num_rows() const { return ne[1] * ne[2] * ne[3]; }

    template <class T>
    [[nodiscard]] T* nth_row(int64_t index) const {
        return row<T>(index % ne[1], index / ne[1] % ne[2], index / ne[1] / ne[2]);
    }

    [[nodiscard]] bool has_rows_of(Type wanted, size_t element_bytes) const {
        return type == wanted && nb[0] == element_bytes;
    }
};

// ggml_compute_params. Each of ggml's threads calls a kernel with its own.
struct Thread {
    int index;
    int count;
    size_t scratch_bytes;
    void* scratch;  // shared by all of them
    void* pool;
};

// ggml::cpu::tensor_traits: computes a node of the graph in ggml's place.
class Kernel {
  public:
    virtual ~Kernel() = default;
    virtual bool work_size(int num_threads, const Tensor* node, size_t& scratch_bytes) = 0;
    virtual bool compute_forward(Thread* thread, Tensor* node) = 0;
};

// ggml::cpu::extra_buffer_type: may claim weights at load, and is asked about every node.
class Extension {
  public:
    virtual ~Extension() = default;
    virtual bool supports_op(void* device, const Tensor* node) = 0;
    virtual Kernel* get_tensor_traits(const Tensor* node) = 0;
};

struct BufferType {
    std::array<void*, 8> functions;
    void* device;
    Extension* extension;
};

}  // namespace podium
