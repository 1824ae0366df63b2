// A file that is being written.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <ctime>
#include <string>
#include <utility>

#include "mapped_file.hpp"
#include "paths.hpp"

namespace mxq::io::detail::inline MXQ_ABI {

/// mxq knows its own files by the microseconds of their modification time. So a folder needs no list of them, and a
/// file that anyone has changed since no longer counts.
inline constexpr long stamp_period = 1'000'000;
inline constexpr long stamp_nanoseconds = 731'900;

inline bool is_stamped(const fs::path& file) {
  std::error_code error;
  const auto time = fs::last_write_time(file, error).time_since_epoch();
  const auto rest =
      std::chrono::duration_cast<std::chrono::nanoseconds>(time - std::chrono::floor<std::chrono::seconds>(time));
  return !error && type_of(file) == fs::file_type::regular && rest.count() % stamp_period == stamp_nanoseconds;
}

/// Best effort: some file systems keep only coarser times.
inline void stamp(int descriptor) {
  timespec now = {};
  std::timespec_get(&now, TIME_UTC);
  now.tv_nsec += stamp_nanoseconds - now.tv_nsec % stamp_period;
  const timespec times[] = {now, now};
  ::futimens(descriptor, times);
}

enum class Stamp { no, yes };

/// A new file that is written at any offsets. Errors call it by its final name.
class OutputFile {
 public:
  OutputFile(const fs::path& path, std::string name, std::size_t size, Stamp stamped)
      : file_(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)),
        path_(path),
        name_(std::move(name)),
        stamped_(stamped) {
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
      const std::size_t piece = std::min(bytes.size(), std::size_t{1} << 30);  // macOS refuses 2 GiB.
      const ssize_t written = ::pwrite(descriptor(), bytes.data(), piece, static_cast<off_t>(offset));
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

  /// Gives up the descriptor until it is needed again.
  void rest() { file_ = Descriptor(); }

  /// Waits for the disk. Nothing may be written after that.
  void finish() {
    if (stamped_ == Stamp::yes) stamp(descriptor());
    if (::fsync(descriptor()) != 0) fail_system(name_, "write", errno);
    rest();
  }

 private:
  int descriptor() {
    if (file_.get() < 0) file_ = Descriptor(::open(path_.c_str(), O_WRONLY | O_CLOEXEC));
    if (file_.get() < 0) fail_system(name_, "open", errno);
    return file_.get();
  }

  Descriptor file_;
  fs::path path_;
  std::string name_;
  Stamp stamped_;
  std::size_t unflushed_ = 0;
};

}  // namespace mxq::io::detail::inline MXQ_ABI
