#include "ggml/library.h"

#include <dlfcn.h>

#include <stdexcept>
#include <string>

namespace podium {

Ggml ggml;

namespace {

constexpr const char* kVersion = "1.0.0";
constexpr const char* kCommit = "f5e6915";
constexpr size_t kTensorOverhead = 368;  // a tensor and its header, so any new field shows

template <class Function>
void bind(void* handle, const char* name, Function*& function) {
    function = reinterpret_cast<Function*>(dlsym(handle, name));
    if (function == nullptr) {
        throw std::runtime_error(std::string("this llama.cpp has no ") + name);
    }
}

template <class Result, class... Arguments>
Result call(void* handle, const char* name, Arguments... arguments) {
    Result (*function)(Arguments...) = nullptr;
    bind(handle, name, function);
    return function(arguments...);
}

void check_version(void* handle) {
    const std::string version = call<const char*>(handle, "ggml_version");
    const std::string commit = call<const char*>(handle, "ggml_commit");
    // A build on a machine without git does not know its commit.
    const bool is_same_commit = commit.rfind(kCommit, 0) == 0 || commit.rfind("unknown", 0) == 0;
    if (version != kVersion || !is_same_commit) {
        throw std::runtime_error("they were built for ggml " + std::string(kVersion) + " (" +
                                 kCommit + "), and this is " + version + " (" + commit + ")");
    }
    const std::string op = call<const char*>(handle, "ggml_op_name", Op::kFlashAttention);
    if (op != "FLASH_ATTN_EXT" || call<size_t>(handle, "ggml_tensor_overhead") != kTensorOverhead) {
        throw std::runtime_error("this ggml has other structures than they were built for");
    }
}

}  // namespace

void bind_ggml(void* handle) {
    check_version(handle);
    bind(handle, "ggml_barrier", ggml.barrier);
    bind(handle, "_Z39ggml_backend_cpu_get_extra_buffer_typesv", ggml.extra_buffer_types);
    bind(handle, "ggml_backend_cpu_buffer_type", ggml.cpu_buffer_type);
    bind(handle, "ggml_backend_buft_name", ggml.buffer_type_name);
    bind(handle, "ggml_backend_buffer_is_host", ggml.buffer_is_host);
    bind(handle, "ggml_get_type_traits", ggml.type_traits);
    bind(handle, "ggml_fp16_to_fp32", ggml.half_to_float);
    bind(handle, "ggml_init", ggml.init);
    bind(handle, "ggml_free", ggml.free);
    bind(handle, "ggml_new_tensor_4d", ggml.new_tensor);
    bind(handle, "ggml_permute", ggml.permute);
    bind(handle, "ggml_mul_mat", ggml.mul_mat);
    bind(handle, "ggml_mul_mat_id", ggml.mul_mat_id);
    bind(handle, "ggml_flash_attn_ext_rows", ggml.flash_attention);
    bind(handle, "ggml_flash_attn_ext_add_sinks", ggml.add_sinks);
    bind(handle, "ggml_new_graph", ggml.new_graph);
    bind(handle, "ggml_build_forward_expand", ggml.add_to_graph);
    bind(handle, "ggml_graph_plan", ggml.plan);
    bind(handle, "ggml_graph_compute", ggml.compute);
}

}  // namespace podium
