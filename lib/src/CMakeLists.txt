# Each layer may include itself and the layers before it.
set(cumod_layers support format symbols image driver compile context memory kernel module batch registry api)

# Adds the current directory as an object library of the listed sources, which are compiled as one translation unit. Its
# include path holds links to the layers that it may use, so an include of a later layer does not compile.
function(cumod_add_layer)
  cmake_path(GET CMAKE_CURRENT_SOURCE_DIR FILENAME name)
  set(include_root "${CMAKE_CURRENT_BINARY_DIR}/include")
  file(MAKE_DIRECTORY "${include_root}")
  file(CREATE_LINK "${PROJECT_SOURCE_DIR}/lib/device" "${include_root}/device" SYMBOLIC)
  foreach(layer IN LISTS cumod_layers)
    file(CREATE_LINK "${PROJECT_SOURCE_DIR}/lib/src/${layer}" "${include_root}/${layer}" SYMBOLIC)
    if(layer STREQUAL name)
      break()
    endif()
  endforeach()

  add_library(cumod_${name}_layer OBJECT ${ARGN})
  set_target_properties(cumod_${name}_layer PROPERTIES POSITION_INDEPENDENT_CODE ON UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
                                                       CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  target_compile_features(cumod_${name}_layer PRIVATE cxx_std_20)
  target_compile_options(cumod_${name}_layer PRIVATE ${cumod_warnings} -fno-semantic-interposition)
  # Coverage instrumentation slows the build and the tests, so only the layers that parse input have it.
  if(cumod_fuzzing AND name MATCHES "^(support|format|symbols|image)$")
    target_compile_options(cumod_${name}_layer PRIVATE -fsanitize=fuzzer-no-link)
  endif()
  target_include_directories(cumod_${name}_layer PRIVATE "${include_root}" ${cumod_public_includes})
  target_link_libraries(cumod_${name}_layer PRIVATE CUDA::toolkit ${cumod_private_libraries})
  target_sources(cumod PRIVATE $<TARGET_OBJECTS:cumod_${name}_layer>)
endfunction()

foreach(layer IN LISTS cumod_layers)
  add_subdirectory(${layer})
endforeach()
