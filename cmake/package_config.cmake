# find_package(mxq) gives mxq::mxq and looks for nothing else. The components io and cuda give mxq::io and mxq::cuda,
# which add their own dependencies.

include(${CMAKE_CURRENT_LIST_DIR}/mxq-targets.cmake)

# Defines mxq::<component> if the package that it needs is there; the other arguments are the libraries to link.
macro(_mxq_component component package version)
  find_package(${package} ${version} QUIET)
  set(mxq_${component}_FOUND ${${package}_FOUND})
  set(_mxq_problem "needs ${package} ${version} or later, which was not found")
  if(mxq_${component}_FOUND AND NOT TARGET mxq::${component})
    add_library(mxq::${component} INTERFACE IMPORTED)
    target_link_libraries(mxq::${component} INTERFACE mxq::mxq ${ARGN})
  endif()
endmacro()

foreach(_mxq_name IN LISTS mxq_FIND_COMPONENTS)
  set(_mxq_problem "does not exist; expected io or cuda")
  if(_mxq_name STREQUAL "io")
    _mxq_component(io nlohmann_json 3.10 nlohmann_json::nlohmann_json)
  elseif(_mxq_name STREQUAL "cuda")
    _mxq_component(cuda CUDAToolkit 12 CUDA::cudart_static CUDA::cublasLt)
    if(mxq_cuda_FOUND)
      set_property(TARGET mxq::cuda PROPERTY INTERFACE_COMPILE_OPTIONS $<$<COMPILE_LANGUAGE:CUDA>:-std=c++20>)
    endif()
  endif()
  if(mxq_FIND_REQUIRED_${_mxq_name} AND NOT mxq_${_mxq_name}_FOUND)
    set(mxq_FOUND FALSE)
    set(mxq_NOT_FOUND_MESSAGE "The component ${_mxq_name} ${_mxq_problem}.")
  endif()
endforeach()
unset(_mxq_problem)
