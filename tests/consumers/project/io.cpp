#include <mxq/io/safetensors.hpp>

#include <cstdio>

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  std::printf("%zu codes\n", mxq::io::SafetensorsFile(argv[1]).at("e2m1").size());
}
