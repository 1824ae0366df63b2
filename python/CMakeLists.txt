# The module mxq._native. pip builds it, with the settings of pyproject.toml.

option(MXQ_PYTHON_CUDA "Let the Python package take CUDA tensors; needs nvcc" OFF)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(Threads REQUIRED)

# nanobind, nlohmann/json and Eigen come as Python packages, so that the system needs only a compiler.
function(ask_python variable code)
  execute_process(COMMAND ${Python_EXECUTABLE} -c "${code}" OUTPUT_VARIABLE answer OUTPUT_STRIP_TRAILING_WHITESPACE
                  COMMAND_ERROR_IS_FATAL ANY)
  set(${variable} ${answer} PARENT_SCOPE)
endfunction()
ask_python(nanobind_ROOT "import nanobind as n\nprint(n.cmake_dir())")
ask_python(json_package "import importlib.util as u\nprint(u.find_spec('nlohmann_json').submodule_search_locations[0])")
ask_python(eigen_folder
           "import importlib.metadata as m\nprint(m.distribution('cmeel-eigen').locate_file('cmeel.prefix/include/eigen3'))")
find_package(nanobind CONFIG REQUIRED)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# Parsing the headers takes longer than compiling most of these files. So the module is compiled as one file, and so is
# nanobind's own library, which nanobind_add_module also defines.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
include(${PROJECT_SOURCE_DIR}/tools/program/sources.cmake)
nanobind_add_module(
  _native NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN mxq
  src/array.cpp src/calibration.cpp src/checkpoints.cpp src/checks.cpp src/executor.cpp src/gemm.cpp
  src/grouped_gemm.cpp src/layouts.cpp src/module.cpp src/options.cpp src/program.cpp src/quantize.cpp
  src/quantized_array.cpp ${mxq_program_sources})
unset(CMAKE_UNITY_BUILD)

set_target_properties(mxq_dynamic mxq_io_compiled PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_include_directories(mxq_io_compiled SYSTEM PUBLIC ${json_package}/include)
target_include_directories(_native SYSTEM PRIVATE ${eigen_folder})
target_include_directories(_native PRIVATE ${PROJECT_SOURCE_DIR}/tools)
target_link_libraries(_native PRIVATE mxq::io_compiled Threads::Threads)
foreach(target _native mxq_io_compiled)
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU,Clang,AppleClang>:-O2>)
endforeach()
if(MXQ_WERROR)
  target_compile_options(_native PRIVATE -Wall -Wextra -Wpedantic -Wconversion -Wshadow -Werror)
endif()

if(MXQ_PYTHON_CUDA)
  include(cuda.cmake)
else()
  target_sources(_native PRIVATE src/no_device.cpp)
endif()

install(TARGETS _native LIBRARY DESTINATION mxq)
