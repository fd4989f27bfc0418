// Chooses the instruction set for the rest of a source file: AVX-512 VNNI if PODIUM_AVX512 is
// defined, and otherwise AVX2. The kernels are compiled once for each, in the namespace PODIUM_ISA.
//
// Every shared header is included here first. An inline function that was compiled for AVX-512
// could be the copy that the linker keeps, and would then crash other processors.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstring>
#include <type_traits>

#include "attention/node.h"
#include "ggml/library.h"
#include "ggml/scratch.h"
#include "matmul/node.h"

#if defined(PODIUM_AVX512) && defined(PODIUM_SIMDE)  // for tests on a processor without it
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#include <simde/x86/f16c.h>
#else
#include <immintrin.h>
#endif

#if defined(PODIUM_AVX512) && !defined(PODIUM_SIMDE)
#define PODIUM_FEATURES \
    "avx2,fma,f16c,bmi,popcnt,prfchw,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni"
#else
#define PODIUM_FEATURES "avx2,fma,f16c,bmi,popcnt,prfchw"
#endif

#define PODIUM_PRAGMA_TEXT(text) _Pragma(#text)
#define PODIUM_PRAGMA(text) PODIUM_PRAGMA_TEXT(text)
#ifdef __clang__
PODIUM_PRAGMA(clang attribute push(__attribute__((target(PODIUM_FEATURES))), apply_to = function))
#define PODIUM_END_OF_TARGET PODIUM_PRAGMA(clang attribute pop)
#else
PODIUM_PRAGMA(GCC target(PODIUM_FEATURES))
#define PODIUM_END_OF_TARGET
#endif

#ifdef PODIUM_SIMDE  // unrolled, that build would take many minutes
#define PODIUM_UNROLL
#define PODIUM_INLINE inline
#else
// An array of vectors stays in registers only if every loop over it is unrolled.
#define PODIUM_UNROLL PODIUM_PRAGMA(GCC unroll 16)
#define PODIUM_INLINE inline __attribute__((always_inline))
#endif

#ifdef PODIUM_AVX512
#define PODIUM_ISA avx512
#include "simd/avx512.h"
#else
#define PODIUM_ISA avx2
#include "simd/avx2.h"
#endif
