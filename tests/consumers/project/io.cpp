#include <mxq/io/error.hpp>

#include <cstdio>

std::size_t count_codes(const char* path);

int main(int argc, char** argv) try {
  if (argc != 2) return 2;
  std::printf("%zu codes\n", count_codes(argv[1]));
} catch (const mxq::io::Error& error) {
  std::printf("caught %s\n", error.what());
}
