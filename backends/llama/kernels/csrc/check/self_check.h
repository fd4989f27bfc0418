// Compares the kernels in use with their references. Each function throws at the first difference.
#pragma once

namespace podium {

// Every kernel and each of its paths, in a few milliseconds.
void check_each_kernel();

// Seeded random shapes and numbers of threads, for the tests.
void check_random_shapes(unsigned seed, int num_rounds);

}  // namespace podium
