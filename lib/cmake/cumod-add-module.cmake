# cumod_add_module(NAME SOURCES file... [ARCHITECTURES 90 100f...] [FORMAT fatbin|cubin|ptx] [EMBED]
#                  [RELOCATABLE] [NO_TYPES] [OUTPUT_DIRECTORY directory] [INCLUDE_DIRECTORIES directory...] [OPTIONS nvcc-option...])
#
# Builds <directory>/NAME.<format> with nvcc, and sets NAME_FILE to that path. docs/cmake.md describes the arguments.

# In script mode, this file is the last build step of a module with several sources. It concatenates PLAIN_FILES into
# OUTPUT. If LINKED uses dynamic parallelism, it concatenates PARENT_FILES instead, which contain the relocatable code
# that cumod links with its launch wrappers.
if(CMAKE_SCRIPT_MODE_FILE STREQUAL CMAKE_CURRENT_LIST_FILE)
  file(STRINGS "${LINKED}" device_launch_symbol LIMIT_COUNT 1 REGEX "__cuda_syscall_cnpv2LaunchDevice")
  set(input_files "${PLAIN_FILES}")
  if(device_launch_symbol)
    set(input_files "${PARENT_FILES}")
  endif()
  execute_process(COMMAND "${CMAKE_COMMAND}" -E cat ${input_files} OUTPUT_FILE "${OUTPUT}" COMMAND_ERROR_IS_FATAL ANY)
  return()
endif()

# Sets `result` to TRUE if a source in ARGN launches a kernel or calls the device runtime, which nvcc accepts only in
# relocatable code.
function(_cumod_uses_device_runtime result)
  set(${result} FALSE PARENT_SCOPE)
  foreach(source IN LISTS ARGN)
    if(EXISTS "${source}")
      file(STRINGS "${source}" lines REGEX "<<<|cuda(Malloc|Memcpy|Memset|LaunchDevice|StreamCreate)[A-Za-z0-9]* *\\(")
      if(lines)
        set(${result} TRUE PARENT_SCOPE)
      endif()
    endif()
  endforeach()
endfunction()

function(_cumod_embed_file name file)
  string(MAKE_C_IDENTIFIER "${name}" identifier)
  set(directory "${CMAKE_CURRENT_BINARY_DIR}/${name}.embed")
  file(CONFIGURE OUTPUT "${directory}/${name}.hpp" @ONLY CONTENT [=[
#pragma once
#include <cstddef>
#include <span>
namespace cumod::embedded {
std::span<const std::byte> @identifier@();
}
]=])
  file(CONFIGURE OUTPUT "${directory}/${name}.cpp" @ONLY CONTENT [=[
#include "@name@.hpp"
asm(R"(.pushsection .rodata
.balign 16
cumod_start_@identifier@: .incbin "@file@"
cumod_end_@identifier@:
.globl cumod_start_@identifier@, cumod_end_@identifier@
.hidden cumod_start_@identifier@, cumod_end_@identifier@
.popsection)");
extern "C" const std::byte cumod_start_@identifier@[], cumod_end_@identifier@[];
std::span<const std::byte> cumod::embedded::@identifier@() { return {cumod_start_@identifier@, cumod_end_@identifier@}; }
]=])
  add_library(${name} OBJECT "${directory}/${name}.cpp")
  set_source_files_properties("${directory}/${name}.cpp" PROPERTIES OBJECT_DEPENDS "${file}")
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON INTERPROCEDURAL_OPTIMIZATION OFF
                                           EXPORT_COMPILE_COMMANDS OFF)
  target_compile_features(${name} PUBLIC cxx_std_20)
  target_include_directories(${name} PUBLIC "${directory}")
endfunction()

# Builds `output_file` from `code_file` and the types in a debug compilation of each of SOURCES with nvcc's OPTIONS.
function(_cumod_add_types output_file code_file architecture)
  cmake_parse_arguments(PARSE_ARGV 3 arg "" "" "SOURCES;OPTIONS")
  # These options select the generated code, and conflict with -G or -ptx.
  string(REGEX REPLACE ";(-gencode|--generate-code|-arch|--gpu-architecture|-code|--gpu-code)[=;][^;]*" "" options ";${arg_OPTIONS}")
  list(FILTER options EXCLUDE REGEX "^(-dlto|--dlink-time-opt|-lineinfo|--generate-line-info|-G|--device-debug)?$")
  set(references "")
  foreach(source IN LISTS arg_SOURCES)
    list(LENGTH references index)
    set(reference "${code_file}.${index}.debug")
    add_custom_command(OUTPUT "${reference}" DEPENDS "${source}" DEPFILE "${reference}.d" VERBATIM
                       COMMAND "${CUDAToolkit_NVCC_EXECUTABLE}" -arch=compute_${architecture} -Wno-deprecated-gpu-targets -w
                               ${options} -G -ptx "${source}" -o "${reference}" -MD -MF "${reference}.d")
    list(APPEND references "${reference}")
  endforeach()
  add_custom_command(OUTPUT "${output_file}" DEPENDS "${code_file}" ${references} cumod::add_types VERBATIM
                     COMMAND cumod::add_types "${output_file}" "${code_file}" ${references})
endfunction()

function(cumod_add_module name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "EMBED;RELOCATABLE;NO_TYPES" "FORMAT;OUTPUT_DIRECTORY"
                        "SOURCES;ARCHITECTURES;INCLUDE_DIRECTORIES;OPTIONS")
  if(arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "cumod_add_module(${name}): unknown arguments \"${arg_UNPARSED_ARGUMENTS}\".")
  elseif(NOT arg_SOURCES)
    message(FATAL_ERROR "cumod_add_module(${name}): SOURCES is required.")
  endif()
  if(NOT arg_FORMAT)
    set(arg_FORMAT fatbin)
  elseif(NOT arg_FORMAT MATCHES "^(fatbin|cubin|ptx)$")
    message(FATAL_ERROR "cumod_add_module(${name}): FORMAT is ${arg_FORMAT}, but must be fatbin, cubin or ptx.")
  endif()
  if(NOT arg_OUTPUT_DIRECTORY)
    set(arg_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
  endif()
  if(NOT CUDAToolkit_NVCC_EXECUTABLE)
    message(FATAL_ERROR "cumod_add_module(${name}): nvcc was not found. Add it to PATH, or set CUDAToolkit_ROOT.")
  endif()
  cmake_path(ABSOLUTE_PATH arg_OUTPUT_DIRECTORY BASE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
  file(MAKE_DIRECTORY "${arg_OUTPUT_DIRECTORY}")
  set(file "${arg_OUTPUT_DIRECTORY}/${name}.${arg_FORMAT}")

  set(sources "")
  foreach(source IN LISTS arg_SOURCES)
    cmake_path(ABSOLUTE_PATH source)
    list(APPEND sources "${source}")
  endforeach()
  list(LENGTH sources source_count)
  list(LENGTH arg_ARCHITECTURES architecture_count)
  if(NOT arg_FORMAT STREQUAL "fatbin" AND architecture_count GREATER 1)
    message(FATAL_ERROR "cumod_add_module(${name}): ARCHITECTURES has ${architecture_count} entries, but FORMAT "
                        "${arg_FORMAT} allows only one. Use FORMAT fatbin.")
  elseif(arg_FORMAT STREQUAL "cubin" AND architecture_count EQUAL 0)
    message(FATAL_ERROR "cumod_add_module(${name}): FORMAT cubin requires ARCHITECTURES.")
  elseif(source_count GREATER 1 AND (arg_FORMAT STREQUAL "ptx" OR arg_RELOCATABLE))
    message(FATAL_ERROR "cumod_add_module(${name}): SOURCES has ${source_count} files, but FORMAT ptx and "
                        "RELOCATABLE allow only one.")
  endif()

  # A fatbin also contains PTX for the last architecture, for forward compatibility with newer GPUs.
  set(target_flags "")
  foreach(architecture IN LISTS arg_ARCHITECTURES)
    if(arg_FORMAT STREQUAL "fatbin")
      list(APPEND target_flags "-gencode=arch=compute_${architecture},code=sm_${architecture}")
      set(ptx_flag "-gencode=arch=compute_${architecture},code=compute_${architecture}")
    else()
      set(target_flags "-arch=sm_${architecture}")
    endif()
  endforeach()
  if(arg_FORMAT STREQUAL "fatbin" AND arg_ARCHITECTURES)
    list(APPEND target_flags "${ptx_flag}")
  elseif(arg_FORMAT STREQUAL "fatbin")
    # all-major has PTX only for the newest architecture, and Tegra GPUs do not run its cubins.
    set(target_flags -arch=all-major -gencode=arch=compute_75,code=compute_75)
  endif()

  set(nvcc "${CUDAToolkit_NVCC_EXECUTABLE}" ${target_flags} -Wno-deprecated-gpu-targets)
  set(options -std=c++20 ${arg_OPTIONS})
  foreach(directory IN LISTS arg_INCLUDE_DIRECTORIES)
    cmake_path(ABSOLUTE_PATH directory)
    list(APPEND options "-I${directory}")
  endforeach()
  set(intermediate_prefix "${CMAKE_CURRENT_BINARY_DIR}/${name}.${arg_FORMAT}")
  # A cross-compiled cumod::add_types cannot run.
  set(code_file "${intermediate_prefix}.untyped")
  if(arg_NO_TYPES OR CMAKE_CROSSCOMPILING OR NOT TARGET cumod::add_types)
    set(code_file "${file}")
  endif()

  if(source_count EQUAL 1)
    # Code with dynamic parallelism stays relocatable, so that cumod can link its launch wrappers at load time.
    _cumod_uses_device_runtime(uses_device_runtime ${sources})
    if(uses_device_runtime OR arg_RELOCATABLE)
      list(APPEND options -rdc=true)
    endif()
    add_custom_command(OUTPUT "${code_file}" DEPENDS ${sources} DEPFILE "${intermediate_prefix}.d" VERBATIM
                       COMMAND ${nvcc} ${options} -${arg_FORMAT} ${sources} -o "${code_file}" -MD -MF "${intermediate_prefix}.d")
  else()
    list(APPEND options -rdc=true)
    set(units "")
    foreach(source IN LISTS sources)
      list(LENGTH units index)
      set(unit "${intermediate_prefix}.${index}.${arg_FORMAT}")
      add_custom_command(OUTPUT "${unit}" DEPENDS "${source}" DEPFILE "${unit}.d" VERBATIM
                         COMMAND ${nvcc} ${options} -${arg_FORMAT} "${source}" -o "${unit}" -MD -MF "${unit}.d")
      list(APPEND units "${unit}")
    endforeach()
    # A fatbin is the linked code, which has no PTX, followed by the relocatable units. A cubin cannot contain both, so
    # with dynamic parallelism it stays relocatable.
    set(linked "${intermediate_prefix}.linked")
    set(plain_files "${linked}" ${units})
    set(parent_files ${plain_files})
    set(partial_link "")
    if(arg_FORMAT STREQUAL "cubin")
      set(plain_files "${linked}")
      set(parent_files "${intermediate_prefix}.relocatable")
      set(partial_link COMMAND ${nvcc} -dlink -cubin -Xnvlink=--relocatable-link -cudadevrt=none ${units} -o "${parent_files}")
    endif()
    add_custom_command(OUTPUT "${code_file}" DEPENDS ${units} VERBATIM
                       COMMAND ${nvcc} -dlink -${arg_FORMAT} --no-compress ${units} -lcudadevrt -o "${linked}"
                       ${partial_link}
                       COMMAND "${CMAKE_COMMAND}" "-DLINKED=${linked}" "-DPLAIN_FILES=${plain_files}" "-DPARENT_FILES=${parent_files}"
                               "-DOUTPUT=${code_file}" -P "${CMAKE_CURRENT_FUNCTION_LIST_FILE}")
  endif()

  if(NOT code_file STREQUAL file)
    set(architectures 75 ${arg_ARCHITECTURES})
    list(GET architectures -1 architecture)
    _cumod_add_types("${file}" "${code_file}" ${architecture} SOURCES ${sources} OPTIONS ${options})
  endif()

  if(arg_EMBED)
    _cumod_embed_file(${name} "${file}")
  else()
    add_custom_target(${name} ALL DEPENDS "${file}")
  endif()
  set(${name}_FILE "${file}" PARENT_SCOPE)
endfunction()
