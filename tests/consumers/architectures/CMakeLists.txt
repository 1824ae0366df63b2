# A user's project with a target for each way of choosing GPU architectures. It is only configured. It gets mxq from the
# folder SOURCE, or else as an installed package.
cmake_minimum_required(VERSION 3.22)
project(architectures CXX CUDA)
set(CMAKE_CUDA_ARCHITECTURES_NATIVE 90-real) # Without a GPU, CMake would refuse native.
set(source ${PROJECT_SOURCE_DIR}/../project/device.cu)

add_library(before_mxq OBJECT ${source})
target_link_libraries(before_mxq PRIVATE mxq::cuda)
if(SOURCE)
  add_subdirectory(${SOURCE} mxq)
else()
  find_package(mxq REQUIRED COMPONENTS cuda)
endif()

set(choices 80 90 90-real 90-virtual 80+90 90a 90+90a-real)
if(CMAKE_VERSION VERSION_GREATER_EQUAL 3.24)
  list(APPEND choices all all-major native)
endif()
foreach(choice IN LISTS choices)
  add_library(for_${choice} OBJECT ${source})
  target_link_libraries(for_${choice} PRIVATE mxq::cuda)
  string(REPLACE + ";" architectures ${choice})
  set_property(TARGET for_${choice} PROPERTY CUDA_ARCHITECTURES ${architectures})
endforeach()

add_library(ptx OBJECT ${source})
target_link_libraries(ptx PRIVATE mxq::cuda)
set_target_properties(ptx PROPERTIES CUDA_ARCHITECTURES 90-virtual CUDA_PTX_COMPILATION ON)

add_library(host OBJECT ../project/main.cpp)
target_link_libraries(host PRIVATE mxq::cuda)
set_property(TARGET host PROPERTY CUDA_ARCHITECTURES 90)

add_library(unrelated OBJECT ${source})
target_link_libraries(unrelated PRIVATE mxq::mxq)

add_subdirectory(nested)
