// Prints the instruction set, and how many 8-bit multiply-adds one core does in a second.
#include <immintrin.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <iostream>

namespace {

#ifdef __AVX512VNNI__
using Vector = long long __attribute__((vector_size(64)));
constexpr const char* kInstructionSet = "AVX-512 VNNI";
Vector add_products(Vector sums, Vector a, Vector b) { return _mm512_dpbusd_epi32(sums, a, b); }
#else
using Vector = long long __attribute__((vector_size(32)));
constexpr const char* kInstructionSet = "AVX2";
// Weights of 4 bits allow sums of 16. Those of 8 bits take a second multiplication.
Vector add_products(Vector sums, Vector a, Vector b) {
    return _mm256_add_epi16(sums, _mm256_maddubs_epi16(a, b));
}
#endif

constexpr int kChains = 12;
constexpr int kSteps = 5'000'000;
constexpr int kPasses = 15;

double seconds_for_a_pass() {
    std::array<Vector, kChains> sums{};
    Vector operand{};
    const auto start = std::chrono::steady_clock::now();
    for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll 12
        for (Vector& sum : sums) {
            asm volatile("" : "+v"(operand), "+v"(sum));  // so that nothing is folded away
            sum = add_products(sum, operand, operand);
        }
    }
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

int main() {
    std::array<double, kPasses> seconds{};
    std::generate(seconds.begin(), seconds.end(), seconds_for_a_pass);
    const double best = *std::min_element(seconds.begin(), seconds.end());
    std::cout << kInstructionSet << '\n'
              << double{kSteps} * kChains * sizeof(Vector) / best << '\n';
}
