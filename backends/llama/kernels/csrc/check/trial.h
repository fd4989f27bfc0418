// One node with random contents, which ggml computes through the hook, beside its reference.
#pragma once

#include <random>
#include <string>
#include <vector>

#include "check/reference.h"
#include "ggml/library.h"

namespace podium {

struct MatmulShape {
    Type type;
    int num_blocks;  // in a row
    int num_rows;
    int num_tokens;
    int num_matrices = 1;
    int num_experts_used = 0;  // with none, each matrix has tokens of its own
    bool shares_inputs = false;
};

struct AttentionShape {
    int key_size;
    int value_size;
    int num_kv_heads;
    int group_size;
    int num_tokens;
    int num_cells;
    int num_slices = 1;
    bool has_kv_rows = false;
    bool has_mask = true;
    bool has_sinks = false;
    float softcap = 0;
};

class Trial {
  public:
    Trial(std::mt19937& random, int num_threads);
    Trial(const Trial&) = delete;
    Trial& operator=(const Trial&) = delete;
    ~Trial() { ggml.free(context_); }

    // Each throws if no kernel takes the node, or if the result is not the reference's.
    void run(const MatmulShape& shape);
    void run(const AttentionShape& shape);

  private:
    Tensor* allocate(Tensor* tensor);
    Tensor* random_tensor(Type type, int ne0, int ne1, int ne2 = 1, int ne3 = 1);
    Tensor* random_indices(int width, int height, int limit);
    Tensor* random_mask(const AttentionShape& shape);
    void compare(Tensor* node, const std::vector<Expected>& expected, const std::string& name);
    int below(int limit) { return static_cast<int>(random_() % limit); }

    std::mt19937& random_;
    int num_threads_;
    Context* context_;
    std::vector<std::vector<char>>
        memory_;  // one allocation each, so that a sanitizer sees overruns
};

}  // namespace podium
