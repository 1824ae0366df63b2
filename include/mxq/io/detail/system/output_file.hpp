// A file that is being written.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <string>
#include <utility>

#include "mapped_file.hpp"
#include "paths.hpp"

namespace mxq::io::detail::inline MXQ_ABI {

/// A new file that is written at any offsets. Errors call it by its final name.
class OutputFile {
 public:
  OutputFile(const fs::path& path, std::string name, std::size_t size)
      : file_(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)), name_(std::move(name)) {
    if (file_.get() < 0) fail_system(name_, "create", errno);
#ifdef __linux__
    // A disk that is too small shows now, and not at the end. Other failures only mean that it cannot be asked.
    if (size != 0 && ::fallocate(file_.get(), 0, 0, static_cast<off_t>(size)) != 0 &&
        (errno == ENOSPC || errno == EDQUOT || errno == EFBIG)) {
      fail_system(name_, "write", errno);
    }
#else
    static_cast<void>(size);
#endif
  }

  void write(std::size_t offset, Bytes bytes) {
    // The pages around a short write tend to be written again, so flushing them early would be wasted.
    if (bytes.size() >= std::size_t{256} << 10) unflushed_ += bytes.size();
    while (!bytes.empty()) {
      const ssize_t written = ::pwrite(file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
      if (written < 0 && errno == EINTR) continue;
      if (written <= 0) fail_system(name_, "write", written < 0 ? errno : ENOSPC);
      offset += static_cast<std::size_t>(written);
      bytes = bytes.subspan(static_cast<std::size_t>(written));
    }
#ifdef __linux__
    // Lets the disk work while the caller computes.
    if (unflushed_ >= std::size_t{32} << 20) {
      ::sync_file_range(file_.get(), 0, 0, SYNC_FILE_RANGE_WRITE);
      unflushed_ = 0;
    }
#endif
  }

  void sync() const {
    if (::fsync(file_.get()) != 0) fail_system(name_, "write", errno);
  }

 private:
  Descriptor file_;
  std::string name_;
  std::size_t unflushed_ = 0;
};

}  // namespace mxq::io::detail::inline MXQ_ABI
