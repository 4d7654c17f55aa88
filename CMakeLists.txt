cmake_minimum_required(VERSION 3.21...4.0)
project(svmfast LANGUAGES CXX)

option(SVMFAST_SANITIZE "Build with bounds checks and the address and UB sanitizers" OFF)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CYTHON Python::Interpreter -m cython -3 --cplus)
set(DIRECTIVES "wraparound=False,cdivision=True,auto_pickle=False,freethreading_compatible=True")
if(SVMFAST_SANITIZE)
  string(APPEND DIRECTIVES ",boundscheck=True,initializedcheck=True")
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -g1 -O1)
  add_link_options(-fsanitize=address,undefined)
else()
  string(APPEND DIRECTIVES ",boundscheck=False,initializedcheck=False")
endif()

# A `char` array must accept NumPy's int8. Linux makes char unsigned on Arm and most others.
if(NOT MSVC AND NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  add_compile_options(-fsigned-char)
endif()

# Cython resolves `cimport svmfast._core.x` by path, so src/ is staged under that name.
set(STAGE ${CMAKE_BINARY_DIR}/svmfast/_core)
file(GLOB_RECURSE SOURCES CONFIGURE_DEPENDS RELATIVE ${CMAKE_SOURCE_DIR}/src src/*.pyx src/*.px[di])
foreach(source IN LISTS SOURCES)
  configure_file(src/${source} ${STAGE}/${source} COPYONLY)
endforeach()

# Cython would still resolve a cimport to the staged copy of a moved or deleted source.
file(GLOB_RECURSE STAGED_SOURCES RELATIVE ${STAGE} ${STAGE}/*)
foreach(source IN LISTS STAGED_SOURCES)
  if(NOT source IN_LIST SOURCES)
    file(REMOVE ${STAGE}/${source})
  endif()
endforeach()

# Builds <target>.cpp as svmfast/_core/<folder>/<name>; the target is <folder>.<name>, or <name>.
function(add_extension target)
  string(REPLACE "." "/" path ${target})
  cmake_path(GET path PARENT_PATH folder)
  cmake_path(GET path FILENAME name)
  python_add_library(${target} MODULE WITH_SOABI ${target}.cpp)
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY modules/${folder}
    ARCHIVE_OUTPUT_DIRECTORY modules/${folder})
  install(TARGETS ${target} DESTINATION svmfast/_core/${folder})
endfunction()

# Builds src/<source>.pyx, with `suffix` added to its name; further arguments are compiler flags.
function(add_cython_module source suffix)
  string(REPLACE "/" "." target ${source}${suffix})
  add_custom_command(
    OUTPUT ${target}.cpp
    COMMAND ${CYTHON} -X ${DIRECTIVES} --depfile -I ${CMAKE_BINARY_DIR}
            --shared svmfast._core._runtime --module-name svmfast._core.${target}
            ${STAGE}/${source}.pyx -o ${target}.cpp
    DEPENDS ${STAGE}/${source}.pyx
    DEPFILE ${target}.cpp.dep
    VERBATIM)
  add_extension(${target})
  target_compile_options(${target} PRIVATE ${ARGN})
endfunction()

# One copy of Cython's memoryview support serves every module, which halves the build time.
add_custom_command(
  OUTPUT _runtime.cpp
  COMMAND ${CYTHON} -X ${DIRECTIVES} --generate-shared _runtime.cpp VERBATIM)
add_extension(_runtime)

if(MSVC)
  # Otherwise std::mutex crashes if another package has loaded an older C++ library.
  add_compile_definitions(_DISABLE_CONSTEXPR_MUTEX_CONSTRUCTOR)
  set(AVX2 /arch:AVX2)
  set(AVX512 /arch:AVX512)
else()
  set(BASELINE -fno-trapping-math -fno-math-errno -ffp-contract=fast)
  # The loops vectorise only once their helpers' constants are known.
  list(APPEND BASELINE "-DCYTHON_INLINE=inline __attribute__((always_inline))")
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # Both rewrite the loops that keep their sums in registers into slower ones.
    list(APPEND BASELINE -fschedule-insns -fsched-pressure -fno-loop-unroll-and-jam -fno-tree-loop-distribute-patterns)
  elseif(CMAKE_CXX_COMPILER_ID MATCHES "Clang")
    # Unrolling loops over short sparse rows costs more in mispredicted branches than it saves.
    list(APPEND BASELINE "SHELL:-mllvm -unroll-runtime=false")
  endif()
  set(AVX2 ${BASELINE} -mavx2 -mfma)
  set(AVX512 ${AVX2} -mavx512f -mavx512dq -mavx512bw -mavx512vl -mprefer-vector-width=512)
endif()

# A source named *loops.pyx is built once for each instruction set; svmfast._core.runtime.simd chooses.
list(FILTER SOURCES INCLUDE REGEX "\\.pyx$")
list(TRANSFORM SOURCES REPLACE "\\.pyx$" "")
foreach(source IN LISTS SOURCES)
  if(NOT source MATCHES "loops$")
    add_cython_module(${source} "")
    continue()
  endif()
  add_cython_module(${source} _baseline ${BASELINE})
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64"
     AND NOT CMAKE_OSX_ARCHITECTURES MATCHES "arm64")
    add_cython_module(${source} _avx2 ${AVX2})
    add_cython_module(${source} _avx512 ${AVX512})
  endif()
endforeach()

# GCC unrolls short loops before it vectorises, and then keeps their sums in memory.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  foreach(target kernel.loops_baseline kernel.loops_avx2 kernel.sum_loops_baseline
                 kernel.sum_loops_avx2 kernel.sum_loops_avx512)
    if(TARGET ${target})
      target_compile_options(${target} PRIVATE -fdisable-tree-cunrolli)
    endif()
  endforeach()
endif()

# With AVX-512, clang takes exponentials one vector at a time and packs points by slow gathers.
if(CMAKE_CXX_COMPILER_ID MATCHES "Clang" AND NOT MSVC AND TARGET kernel.loops_avx512)
  include(CheckCXXCompilerFlag)
  check_cxx_compiler_flag(-mno-gather HAS_NO_GATHER)
  target_compile_options(kernel.loops_avx512 PRIVATE
    "SHELL:-mllvm -force-vector-interleave=4" $<$<BOOL:${HAS_NO_GATHER}>:-mno-gather>)
endif()
