// The kernels, compiled for AVX-512 VNNI.
#define PODIUM_AVX512
#include "kernels.h"
