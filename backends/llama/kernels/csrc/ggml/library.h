// ggml's functions, found in the llama.cpp that the process has loaded.
#pragma once

#include <vector>

#include "ggml/abi.h"

namespace podium {

struct Context;
struct Graph;

struct ContextParams {
    size_t num_bytes;
    void* memory;
    bool no_alloc;
};

struct Plan {
    size_t scratch_bytes;
    void* scratch;
    int num_threads;
    void* pool;
    void* abort_callback;
    void* abort_data;
    bool use_reference;
};

struct TypeTraits {
    const char* name;
    int64_t block_size;
    int64_t interleave;
    size_t block_bytes;
    bool is_quantized;
    void (*to_float)(const void* blocks, float* values, int64_t num_values);
    void (*from_float)(const float* values, void* blocks, int64_t num_values);
};

struct Ggml {
    void (*barrier)(void* pool);
    std::vector<BufferType*>& (*extra_buffer_types)();
    BufferType* (*cpu_buffer_type)();
    const char* (*buffer_type_name)(BufferType*);
    bool (*buffer_is_host)(Buffer*);
    const TypeTraits* (*type_traits)(Type);
    float (*half_to_float)(Half);

    // The self-check builds graphs with these.
    Context* (*init)(ContextParams);
    void (*free)(Context*);
    Tensor* (*new_tensor)(Context*, Type, int64_t, int64_t, int64_t, int64_t);
    Tensor* (*permute)(Context*, Tensor*, int, int, int, int);
    Tensor* (*mul_mat)(Context*, Tensor* weights, Tensor* inputs);
    Tensor* (*mul_mat_id)(Context*, Tensor* weights, Tensor* inputs, Tensor* experts);
    Tensor* (*flash_attention)(Context*, Tensor* queries, Tensor* keys, Tensor* values,
                               Tensor* mask, Tensor* kv_rows, float scale, float max_bias,
                               float softcap);
    void (*add_sinks)(Tensor* node, Tensor* sinks);
    Graph* (*new_graph)(Context*);
    void (*add_to_graph)(Graph*, Tensor*);
    Plan (*plan)(const Graph*, int num_threads, void* pool);
    int (*compute)(Graph*, Plan*);
};

extern Ggml ggml;

// Fills `ggml` from a handle of dlopen. Throws if that is not the ggml which `abi.h` describes.
void bind_ggml(void* handle);

}  // namespace podium
