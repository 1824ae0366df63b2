# Install rules, the CMake package, the pkg-config file and the CPack archive. An installed tree can be moved.

include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_DATADIR}/cmake/mxq)
set(generated ${PROJECT_BINARY_DIR}/package)

install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/mxq TYPE INCLUDE)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE TYPE DOC)
if(TARGET mxq_program)
  install(TARGETS mxq_program)
endif()

install(TARGETS mxq_headers EXPORT mxq-targets)
install(EXPORT mxq-targets NAMESPACE mxq:: DESTINATION ${package_dir})
# A project that asks for an earlier major version keeps configuring; what was removed since fails to compile.
write_basic_package_version_file(${generated}/mxq-config-version.cmake COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)
install(FILES ${generated}/mxq-config-version.cmake DESTINATION ${package_dir})
install(FILES ${CMAKE_CURRENT_LIST_DIR}/package_config.cmake DESTINATION ${package_dir} RENAME mxq-config.cmake)
install(FILES ${CMAKE_CURRENT_LIST_DIR}/cuda_architectures.cmake DESTINATION ${package_dir})
install(FILES ${CMAKE_CURRENT_LIST_DIR}/dynamic.cmake ${PROJECT_SOURCE_DIR}/src/dynamic.cpp DESTINATION ${package_dir})
install(FILES ${CMAKE_CURRENT_LIST_DIR}/io_compiled.cmake ${PROJECT_SOURCE_DIR}/src/io.cpp DESTINATION ${package_dir})

cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_INCLUDEDIR BASE_DIRECTORY ${CMAKE_INSTALL_FULL_DATADIR}/pkgconfig
           OUTPUT_VARIABLE include_from_pkgconfig)
configure_file(${CMAKE_CURRENT_LIST_DIR}/mxq.pc.in ${generated}/mxq.pc @ONLY)
install(FILES ${generated}/mxq.pc DESTINATION ${CMAKE_INSTALL_DATADIR}/pkgconfig)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_SOURCE_GENERATOR TGZ)
  set(CPACK_SOURCE_IGNORE_FILES "^${PROJECT_SOURCE_DIR}/build(-[^/]*)?/" "/\\.git(/|$)" "/\\.[a-z]*_?cache/" "/__pycache__/")
  set(CPACK_RESOURCE_FILE_LICENSE ${PROJECT_SOURCE_DIR}/LICENSE)
  set(CPACK_VERBATIM_VARIABLES ON)
  include(CPack)
endif()
