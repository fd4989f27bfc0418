# CMake reads this after each project(), through CMAKE_PROJECT_INCLUDE.

# Podium never loads llama-common or its HTTP library, which are two fifths of the compile.
# llama-cpp-python forces the cache entry on, so -D cannot turn it off. A variable hides the entry.
set(LLAMA_BUILD_COMMON OFF)

function(podium_shorten_compile)
    # These are small, so most of their time goes on the same headers. Compile them together.
    file(GLOB small src/llama-kv-cache-*.cpp src/llama-memory*.cpp src/llama-moe-cache.cpp
        src/llama.cpp src/llama-adapter.cpp src/llama-arch.cpp src/llama-batch.cpp
        src/llama-chat.cpp src/llama-model-saver.cpp)
    set_source_files_properties(${small}
        TARGET_DIRECTORY llama PROPERTIES SKIP_UNITY_BUILD_INCLUSION OFF)
    # Tables with no code, over which the optimiser would take ten seconds.
    set_source_files_properties(${CMAKE_CURRENT_SOURCE_DIR}/src/unicode-data.cpp
        TARGET_DIRECTORY llama PROPERTIES COMPILE_OPTIONS -O0)
endfunction()

if(PROJECT_NAME STREQUAL "llama.cpp")
    cmake_language(DEFER CALL podium_shorten_compile)
endif()
