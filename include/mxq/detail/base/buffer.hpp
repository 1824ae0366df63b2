// Heap memory on a cache-line boundary. It stands in for std::vector, which would clear the memory, and whose
// functions the linker may take from an object built for another CPU.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <new>

#include "config.hpp"
#include "integer.hpp"

namespace mxq::detail {

inline constexpr std::size_t cache_line = 64;

/// Selects a constructor that leaves memory as it finds it.
struct Uninitialized {};

class Buffer {
 public:
  MXQ_HOST_MEMBER Buffer() noexcept : Buffer(0) {}
  MXQ_HOST_MEMBER explicit Buffer(std::size_t size)
      : data_(size == 0 ? nullptr : ::operator new (size, std::align_val_t{cache_line})), size_(size) {}
  MXQ_HOST_MEMBER Buffer(const Buffer& other) : Buffer(other.size_) {
    if (size_ != 0) std::memcpy(data_, other.data_, size_);
  }
  MXQ_HOST_MEMBER Buffer(Buffer&& other) noexcept : Buffer() { swap(other); }
  MXQ_HOST_MEMBER Buffer& operator=(Buffer other) noexcept {
    swap(other);
    return *this;
  }
  MXQ_HOST_MEMBER ~Buffer() { ::operator delete (data_, std::align_val_t{cache_line}); }

  template <class T = std::uint8_t>
  [[nodiscard]] MXQ_HOST_MEMBER T* data() const noexcept {
    return static_cast<T*>(data_);
  }
  [[nodiscard]] MXQ_HOST_MEMBER std::size_t size() const noexcept { return size_; }

  MXQ_HOST_MEMBER void clear() const noexcept {
    if (size_ != 0) std::memset(data_, 0, size_);
  }

  MXQ_HOST_MEMBER void swap(Buffer& other) noexcept {
    exchange_values(data_, other.data_);
    exchange_values(size_, other.size_);
  }

 private:
  void* data_;
  std::size_t size_;
};

}  // namespace mxq::detail
