# CMake reads this after each project(), through CMAKE_PROJECT_INCLUDE.

# Podium never loads llama-common or its HTTP library, which are two fifths of the compile.
# llama-cpp-python forces the cache entry on, so -D cannot turn it off. A variable hides the entry.
set(LLAMA_BUILD_COMMON OFF)
