#include "check/trial.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <stdexcept>

#include "attention/node.h"
#include "ggml/hook.h"

namespace podium {
namespace {

constexpr size_t kContextBytes = 1 << 18;

bool is_moderate(const std::vector<float>& values) {
    return std::all_of(values.begin(), values.end(),
                       [](float value) { return std::abs(value) < 16; }) &&
           std::any_of(values.begin(), values.end(),
                       [](float value) { return std::abs(value) > 0.1F; });
}

}  // namespace

Trial::Trial(std::mt19937& random, int num_threads)
    : random_(random),
      num_threads_(num_threads),
      context_(ggml.init({kContextBytes, nullptr, true})) {}

void Trial::run(const MatmulShape& shape) {
    const TypeTraits& traits = *ggml.type_traits(shape.type);
    const int depth = shape.num_blocks * static_cast<int>(traits.block_size);
    Tensor* weights = random_tensor(shape.type, depth, shape.num_rows, shape.num_matrices);
    Tensor* node = nullptr;
    if (const int used = shape.num_experts_used; used > 0) {
        Tensor* inputs =
            random_tensor(Type::kF32, depth, shape.shares_inputs ? 1 : used, shape.num_tokens);
        node = ggml.mul_mat_id(context_, weights, inputs,
                               random_indices(used, shape.num_tokens, shape.num_matrices));
    } else {
        const int num_batches = shape.num_matrices * (shape.shares_inputs ? 2 : 1);
        Tensor* inputs = random_tensor(Type::kF32, depth, num_batches, shape.num_tokens);
        node = ggml.mul_mat(context_, weights, ggml.permute(context_, inputs, 0, 2, 1, 3));
    }
    allocate(node);
    compare(node, reference_matmul(*node), std::string("the product of ") + traits.name);
}

void Trial::run(const AttentionShape& shape) {
    // As in llama.cpp, the heads of a token or cell lie together.
    const auto by_head = [&](Type type, int size, int num_heads, int length, int num_slices) {
        return ggml.permute(context_, random_tensor(type, size, num_heads, length, num_slices), 0,
                            2, 1, 3);
    };
    const int num_heads = shape.num_kv_heads * shape.group_size;
    const int num_caches = shape.has_kv_rows ? 1 : shape.num_slices;
    Tensor* queries =
        by_head(Type::kF32, shape.key_size, num_heads, shape.num_tokens, shape.num_slices);
    Tensor* keys =
        by_head(Type::kF16, shape.key_size, shape.num_kv_heads, shape.num_cells, num_caches);
    Tensor* values =
        by_head(Type::kF16, shape.value_size, shape.num_kv_heads, shape.num_cells, num_caches);
    Tensor* mask = shape.has_mask || shape.has_kv_rows ? random_mask(shape) : nullptr;
    Tensor* kv_rows = shape.has_kv_rows
                          ? random_indices(shape.num_cells, shape.num_slices, shape.num_cells)
                          : nullptr;
    const float scale = 2 / std::sqrt(static_cast<float>(shape.key_size));
    Tensor* node = ggml.flash_attention(context_, queries, keys, values, mask, kv_rows, scale, 0,
                                        shape.softcap);
    ggml.add_sinks(node, shape.has_sinks ? random_tensor(Type::kF32, num_heads, 1) : nullptr);
    allocate(node);
    compare(node, reference_attention(*node), "attention");
}

// Every bit is set, which is a NaN, so that an element which nothing writes is noticed.
Tensor* Trial::allocate(Tensor* tensor) {
    tensor->data = memory_.emplace_back(tensor->nb[3] * tensor->ne[3], -1).data();
    return tensor;
}

Tensor* Trial::random_tensor(Type type, int ne0, int ne1, int ne2, int ne3) {
    Tensor* tensor = allocate(ggml.new_tensor(context_, type, ne0, ne1, ne2, ne3));
    std::vector<char>& bytes = memory_.back();
    const TypeTraits& traits = *ggml.type_traits(type);
    if (traits.is_quantized) {  // random bytes reach quants that no quantiser would write
        std::vector<float> values(traits.block_size);
        std::vector<uint32_t> words(traits.block_bytes / sizeof(uint32_t) + 1);
        for (size_t start = 0; start < bytes.size(); start += traits.block_bytes) {
            do {
                std::generate(words.begin(), words.end(), std::ref(random_));
                std::memcpy(&bytes[start], words.data(), traits.block_bytes);
                traits.to_float(&bytes[start], values.data(), traits.block_size);
            } while (!is_moderate(values));
        }
        return tensor;
    }
    std::vector<float> values(bytes.size() / traits.block_bytes);
    std::uniform_real_distribution<float> uniform(-2, 2);
    std::generate(values.begin(), values.end(), [&] { return uniform(random_); });
    if (type == Type::kF32) {
        std::copy(values.begin(), values.end(), tensor->row<float>(0));
    } else {
        traits.from_float(values.data(), tensor->data, static_cast<int64_t>(values.size()));
    }
    return tensor;
}

// From -1, which stands for none, to below the limit.
Tensor* Trial::random_indices(int width, int height, int limit) {
    Tensor* tensor = allocate(ggml.new_tensor(context_, Type::kI32, width, height, 1, 1));
    std::generate_n(tensor->row<int32_t>(0), width * height, [&] { return below(limit + 1) - 1; });
    return tensor;
}

// Sequences of tokens that each see a range of cells, which may be empty. A few cells have a bias.
Tensor* Trial::random_mask(const AttentionShape& shape) {
    Tensor* mask =
        random_tensor(Type::kF16, shape.num_cells, shape.num_tokens, 1, shape.num_slices);
    int first = 0;
    int end = shape.num_cells * 3 / 4;
    for (int64_t token = 0; token < mask->num_rows(); ++token, ++end) {
        if (token > 0 && below(40) == 0) {
            first = below(shape.num_cells);
            end = first + below(shape.num_cells);
        }
        Half* row = mask->nth_row<Half>(token);
        for (int cell = 0; cell < shape.num_cells; ++cell) {
            if (cell < first || cell >= end) {
                row[cell] = kMaskedOut;
            } else if (cell % 16 != 5) {
                row[cell] = 0;
            }
        }
    }
    return mask;
}

void Trial::compare(Tensor* node, const std::vector<Expected>& expected, const std::string& name) {
    Kernel* kernel = kernel_in_use(*node);
    if (kernel == nullptr) {
        throw std::runtime_error("no kernel takes " + name);
    }
    Graph* graph = ggml.new_graph(context_);
    ggml.add_to_graph(graph, node);
    Plan plan = ggml.plan(graph, num_threads_, nullptr);
    plan.scratch = memory_.emplace_back(plan.scratch_bytes, -1).data();
    ggml.compute(graph, &plan);
    const float* results = node->row<float>(0);
    for (size_t i = 0; i < expected.size(); ++i) {
        if (!(std::abs(results[i] - expected[i].value) <= expected[i].tolerance)) {
            throw std::runtime_error(name + " gave " + std::to_string(results[i]) +
                                     " where its reference gives " +
                                     std::to_string(expected[i].value));
        }
    }
}

}  // namespace podium
