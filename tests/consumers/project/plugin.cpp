// A shared library with hidden visibility, out of which an error is thrown.
#include <mxq/io/safetensors.hpp>

[[gnu::visibility("default")]] std::size_t count_codes(const char* path) {
  const mxq::io::SafetensorsFile file(path);
  return file.at("e2m1").size();
}
