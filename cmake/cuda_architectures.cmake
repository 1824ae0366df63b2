# Chooses the GPU architectures of mxq's kernels, for mxq::cuda, for the Python package and for the GPU suite. The wgmma
# kernels exist only in code for sm_90a, which neither 90 nor native nor all includes.
cmake_policy(VERSION 3.22)

# Sets `variable` to the architectures of this machine's GPUs, such as 86;90a, or to an empty list.
function(_mxq_list_gpus variable)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader OUTPUT_VARIABLE output ERROR_QUIET)
  string(REGEX REPLACE "[\r\n]+" ";" gpus "${output}")
  list(FILTER gpus INCLUDE REGEX "^[0-9]+\\.[0-9]$")
  list(TRANSFORM gpus REPLACE "\\." "")
  list(TRANSFORM gpus REPLACE "^90$" 90a)
  set(${variable} "${gpus}" PARENT_SCOPE)
endfunction()

# Sets `variable` to the architecture of this machine's first GPU. Without a GPU it is 80, whose PTX runs on every
# supported GPU.
function(mxq_default_cuda_architecture variable)
  _mxq_list_gpus(gpus)
  list(APPEND gpus 80)
  list(GET gpus 0 first)
  set(${variable} ${first} PARENT_SCOPE)
endfunction()

# Sets `variable` to a compile option that adds sm_90a code to a target whose CUDA_ARCHITECTURES cover Hopper.
function(mxq_hopper_option variable)
  set(hopper "90|90-real|90-virtual|all|all-major")
  _mxq_list_gpus(gpus)
  if("90a" IN_LIST gpus)
    string(APPEND hopper "|native")
  endif()
  set(architectures "$<TARGET_PROPERTY:CUDA_ARCHITECTURES>")
  set(conditions "$<COMPILE_LANG_AND_ID:CUDA,NVIDIA>" "$<BOOL:$<FILTER:${architectures},INCLUDE,^(${hopper})$>>"
                 "$<NOT:$<BOOL:$<FILTER:${architectures},INCLUDE,^90a(-real)?$>>>")
  foreach(output PTX CUBIN OPTIX) # nvcc writes these for only one architecture.
    list(APPEND conditions "$<NOT:$<BOOL:$<TARGET_PROPERTY:CUDA_${output}_COMPILATION>>>")
  endforeach()
  list(JOIN conditions "," conditions)
  set(${variable} "$<$<AND:${conditions}>:-gencode=arch=compute_90a,code=sm_90a>" PARENT_SCOPE)
endfunction()

# Sets `variable` to whether `target` links mxq::cuda, directly or through the interfaces of other targets.
function(_mxq_links_cuda variable target)
  get_property(pending TARGET ${target} PROPERTY LINK_LIBRARIES)
  set(seen "")
  while(NOT "${pending}" STREQUAL "")
    list(POP_FRONT pending library)
    string(REGEX REPLACE "^\\$<BUILD_INTERFACE:(.*)>$" "\\1" library "${library}")
    if(library MATCHES "^mxq(::|_)cuda$")
      set(${variable} TRUE PARENT_SCOPE)
      return()
    elseif(TARGET "${library}" AND NOT library IN_LIST seen)
      list(APPEND seen ${library})
      get_property(more TARGET ${library} PROPERTY INTERFACE_LINK_LIBRARIES)
      list(APPEND pending ${more})
    endif()
  endwhile()
  set(${variable} FALSE PARENT_SCOPE)
endfunction()

# CMake's default architecture is 52 or 75, for which the kernels do not compile, and a compile option cannot take an
# architecture away. So this replaces the default in the targets that link mxq::cuda, and leaves all others alone.
function(_mxq_replace_default_architecture)
  # CMake gives the cache entry this help text if it takes the value from the compiler, or from CUDAARCHS.
  get_property(help CACHE CMAKE_CUDA_ARCHITECTURES PROPERTY HELPSTRING)
  set(default "$CACHE{CMAKE_CUDA_ARCHITECTURES}")
  if(NOT "$ENV{CUDAARCHS}" STREQUAL "") # A later run of CMake may have another environment.
    set(_MXQ_CUDAARCHS "$ENV{CUDAARCHS}" CACHE INTERNAL "")
  endif()
  if(NOT help STREQUAL "CUDA architectures" OR NOT default MATCHES "^[5-7][0-9]$" OR default STREQUAL _MXQ_CUDAARCHS)
    return()
  endif()

  mxq_default_cuda_architecture(replacement)
  set(folders "${CMAKE_SOURCE_DIR}")
  while(folders)
    list(POP_FRONT folders folder)
    get_property(subfolders DIRECTORY "${folder}" PROPERTY SUBDIRECTORIES)
    list(APPEND folders ${subfolders})
    get_property(targets DIRECTORY "${folder}" PROPERTY BUILDSYSTEM_TARGETS)
    foreach(target IN LISTS targets)
      get_target_property(architectures ${target} CUDA_ARCHITECTURES)
      if(architectures STREQUAL default)
        _mxq_links_cuda(links_cuda ${target})
        if(links_cuda)
          set_property(TARGET ${target} PROPERTY CUDA_ARCHITECTURES ${replacement})
        endif()
      endif()
    endforeach()
  endwhile()
endfunction()

# Gives `target`, which is mxq::cuda, the compile options and architectures that its users need.
function(mxq_set_up_cuda_target target)
  mxq_hopper_option(hopper)
  # Not the feature cuda_std_20, for which CMake before 3.25.2 does not know nvcc's flag.
  set_property(TARGET ${target} PROPERTY INTERFACE_COMPILE_OPTIONS $<$<COMPILE_LANGUAGE:CUDA>:-std=c++20> "${hopper}")
  # The users' targets exist only at the end of the top-level project.
  cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL _mxq_replace_default_architecture)
endfunction()
