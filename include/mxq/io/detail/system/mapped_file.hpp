// A file mapped into memory, read-only.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <span>
#include <string_view>
#include <utility>

#include "../../error.hpp"

namespace mxq::io::detail {

static_assert(std::endian::native == std::endian::little,
              "mxq: checkpoints are mapped, so the CPU must share their "
              "byte order");

using Bytes = std::span<const std::uint8_t>;

/// Owns a file descriptor, or -1.
class Descriptor {
 public:
  MXQ_HOST_MEMBER explicit Descriptor(int number = -1) noexcept : number_(number) {}
  MXQ_HOST_MEMBER Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  MXQ_HOST_MEMBER Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  MXQ_HOST_MEMBER ~Descriptor() {
    if (number_ >= 0) ::close(number_);
  }

  [[nodiscard]] MXQ_HOST_MEMBER int get() const noexcept { return number_; }

 private:
  int number_;
};

class MappedFile {
 public:
  MXQ_HOST_MEMBER explicit MappedFile(const std::filesystem::path& path) {
    // Without O_NONBLOCK, opening a named pipe would wait for a writer.
    const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    struct stat status = {};
    if (file.get() < 0 || ::fstat(file.get(), &status) != 0) fail_system(path.native(), "open", errno);
    if (!S_ISREG(status.st_mode)) fail(path.native(), {"is not a regular file"});
    size_ = static_cast<std::size_t>(status.st_size);
    if (size_ == 0) return;
    address_ = ::mmap(nullptr, size_, PROT_READ, MAP_SHARED, file.get(), 0);
    if (address_ == MAP_FAILED) fail_system(path.native(), "map", errno);  // NOLINT(performance-no-int-to-ptr)
  }
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  MXQ_HOST_MEMBER ~MappedFile() {
    if (size_ != 0) ::munmap(address_, size_);
  }

  [[nodiscard]] MXQ_HOST_MEMBER Bytes bytes() const noexcept { return {static_cast<std::uint8_t*>(address_), size_}; }

  /// Takes the pages of `part` out of the process's resident memory. They stay readable.
  MXQ_HOST_MEMBER void release(Bytes part) const noexcept {
    if (part.empty()) return;
    // A fault also maps neighbouring pages, up to a huge page of them, so those on both sides of `part` go too.
    constexpr std::size_t huge_page = std::size_t{2} << 20;
    const auto offset = static_cast<std::size_t>(part.data() - bytes().data());
    const std::size_t first = (offset - std::min(offset, huge_page)) / huge_page * huge_page;
    const std::size_t end = std::min(offset + part.size() + huge_page, bytes().size());
    ::madvise(static_cast<std::uint8_t*>(address_) + first, end - first, MADV_DONTNEED);
  }

 private:
  void* address_ = nullptr;
  std::size_t size_ = 0;
};

inline namespace MXQ_ABI {

inline std::string_view as_text(Bytes bytes) noexcept {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

inline Bytes as_bytes(std::string_view text) noexcept {
  return {reinterpret_cast<const std::uint8_t*>(text.data()), text.size()};
}

template <class T>
T load_unaligned(const std::uint8_t* bytes) noexcept {
  T value;
  std::memcpy(&value, bytes, sizeof(T));
  return value;
}

}  // namespace MXQ_ABI
}  // namespace mxq::io::detail
