#include "check/self_check.h"

#include "check/trial.h"
#include "matmul/node.h"

namespace podium {
namespace {

constexpr int kLeastRows = 32;
constexpr int kLeastHalfTokens = 16;
constexpr int kHeadSizeStep = 16;

int blocks_in_a_tile(Type type) {
    return 256 / static_cast<int>(ggml.type_traits(type)->block_size);
}

}  // namespace

void check_each_kernel() {
    std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed): the check must not vary
    for (const Type type : kQuantizedTypes) {
        for (const int num_tokens : {1, 2, 7}) {
            Trial(random, 1).run(
                MatmulShape{type, blocks_in_a_tile(type) + 1, kLeastRows + 1, num_tokens});
        }
    }
    Trial(random, 1).run(MatmulShape{Type::kF16, 208, kLeastRows + 1, kLeastHalfTokens + 1});
    Trial(random, 2).run(MatmulShape{Type::kQ8_0, 2, kLeastRows, 5, 3, 2, true});
    Trial(random, 2).run(AttentionShape{32, 32, 2, 3, 1, 130, 2, true});
    Trial(random, 1).run(AttentionShape{32, 48, 1, 2, 11, 70, 1, false, true, true, 5});
}

void check_random_shapes(unsigned seed, int num_rounds) {
    std::mt19937 random(seed);
    const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
    const auto one_in = [&](int count) { return up_to(count) == 1; };
    const auto few_or_up_to = [&](int most) { return up_to(one_in(4) ? most : 4); };
    for (int round = 0; round < num_rounds; ++round) {
        const Type type = kQuantizedTypes[round % kQuantizedTypes.size()];
        Trial(random, few_or_up_to(40))
            .run(MatmulShape{type, up_to(3 * blocks_in_a_tile(type)), kLeastRows - 1 + up_to(70),
                             few_or_up_to(210), one_in(2) ? 1 : up_to(5), one_in(2) ? 0 : up_to(3),
                             one_in(2)});
        Trial(random, few_or_up_to(40))
            .run(MatmulShape{Type::kF16, 16 * up_to(30), kLeastRows - 1 + up_to(40),
                             kLeastHalfTokens - 1 + few_or_up_to(210)});
        const int key_size = one_in(20) ? 576 : kHeadSizeStep * up_to(9);
        const int group_size = one_in(20) ? 100 : few_or_up_to(16);
        Trial(random, few_or_up_to(40))
            .run(AttentionShape{key_size, kHeadSizeStep * (one_in(20) ? 32 : up_to(9)),
                                few_or_up_to(9), group_size, few_or_up_to(1 + 220 / group_size),
                                up_to(300), one_in(2) ? 1 : up_to(3), one_in(2), !one_in(8),
                                one_in(3), one_in(4) ? 5.0F : 0.0F});
    }
}

}  // namespace podium
