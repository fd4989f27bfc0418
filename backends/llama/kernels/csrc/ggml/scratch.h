// Divides the scratch memory that ggml gives to a node.
#pragma once

#include <cstddef>
#include <cstdint>

namespace podium {

constexpr int kCacheLine = 64;

template <class T>
constexpr T divide_up(T number, T divisor) {
    return (number + divisor - 1) / divisor;
}

template <class T>
constexpr T round_up(T number, T multiple) {
    return divide_up(number, multiple) * multiple;
}

// With no memory it only counts, so that the size and the layout come from the same code.
class Scratch {
  public:
    explicit Scratch(void* memory = nullptr) : memory_(static_cast<char*>(memory)) {}

    template <class T>
    T* take(size_t count) {
        const auto address = reinterpret_cast<uintptr_t>(memory_);
        const size_t start = round_up<size_t>(address + used_, kCacheLine) - address;
        used_ = start + count * sizeof(T);
        return memory_ != nullptr ? reinterpret_cast<T*>(memory_ + start) : nullptr;
    }

    [[nodiscard]] size_t needed_bytes() const { return used_ + kCacheLine; }

  private:
    char* memory_;
    size_t used_ = 0;
};

}  // namespace podium
