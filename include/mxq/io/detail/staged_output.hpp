// Output that appears under its name all at once, or not at all.
#pragma once

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "../write_options.hpp"
#include "mapped_file.hpp"
#include "model_config.hpp"
#include "model_files.hpp"

namespace mxq::io::detail {

/// A new file that is written at any offsets. Errors call it by its final name.
class OutputFile {
 public:
  MXQ_HOST_MEMBER OutputFile(const fs::path& path, std::string name, std::size_t size)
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

  MXQ_HOST_MEMBER void write(std::size_t offset, Bytes bytes) {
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

  MXQ_HOST_MEMBER void sync() const {
    if (::fsync(file_.get()) != 0) fail_system(name_, "write", errno);
  }

 private:
  Descriptor file_;
  std::string name_;
  std::size_t unflushed_ = 0;
};

inline namespace MXQ_ABI {

inline bool is_same_file(const fs::path& a, const fs::path& b) {
  std::error_code ignored;
  return fs::equivalent(a, b, ignored);
}

inline bool names_single_file(const fs::path& output) { return output.native().ends_with(safetensors_ending); }

/// A link to a folder is followed. A link to a file is not, since its target may be a cache's shared blob.
inline fs::path resolve_output(const fs::path& output) {
  if (output.empty()) misuse({"the output path is empty, expected a file or a folder"});
  std::error_code error;
  fs::path path = fs::absolute(output, error);
  if (names_single_file(output)) path = path.parent_path();
  // The first pass only drops a ".." that follows a missing folder; the second follows any link after it.
  for (int pass = 0; pass < 2 && !error; ++pass) path = fs::weakly_canonical(path, error);
  if (error) fail_system(output.native(), "resolve the path", error.value());
  if (names_single_file(output)) return path / output.filename();
  return path.has_filename() ? path : path.parent_path();
}

/// Whether a file of this name describes the weights of its folder, so that it must go when they are replaced.
inline bool describes_weights(const std::string& name) {
  return name == single_file_name || name == index_name || name == config_name || name == modelopt_config_name ||
         (name.starts_with("model-") && name.ends_with(safetensors_ending) && series_of(name).size() > 1);
}

/// Best effort: some file systems cannot sync a folder.
inline void sync_folder(const fs::path& folder) {
  ::fsync(Descriptor(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)).get());
}

}  // namespace MXQ_ABI

/// A file (if its name ends in .safetensors) or a folder of files, built in the locked folder .NAME.partial beside it.
/// Whatever a killed process left there is cleared by the next.
class StagedOutput {
 public:
  MXQ_HOST_MEMBER StagedOutput(const fs::path& path, Existing existing)
      : name_(path), target_(resolve_output(path)), existing_(existing), is_single_file_(names_single_file(path)) {
    std::error_code error;
    check_target();
    fs::create_directories(target_.parent_path(), error);
    check(error, "create its parent folder");
    lock_stage();
    fs::remove_all(staged(), error);
    if (!error && !is_single_file_) fs::create_directory(staged(), error);
    check(error, "prepare a temporary folder");
  }
  StagedOutput(const StagedOutput&) = delete;
  StagedOutput& operator=(const StagedOutput&) = delete;
  MXQ_HOST_MEMBER ~StagedOutput() { clear_stage(); }

  [[nodiscard]] MXQ_HOST_MEMBER bool is_single_file() const noexcept { return is_single_file_; }

  /// A file of the folder; or the single file, whatever `name` is.
  [[nodiscard]] MXQ_HOST_MEMBER OutputFile create(const std::string& name, std::size_t size) const {
    if (is_single_file_) return {staged(), name_.string(), size};
    return {staged() / name, (name_ / name).string(), size};
  }

  /// The files must have been synced.
  MXQ_HOST_MEMBER void commit() {
    check_target();
    if (!is_single_file_ && is_folder(target_)) keep_other_files();
    if (!is_single_file_) sync_folder(staged());
    if (std::rename(staged().c_str(), target_.c_str()) != 0) {
      if ((errno != ENOTEMPTY && errno != EEXIST) || existing_ == Existing::refuse) fail_here("rename", errno);
      swap_folders();
    }
    sync_folder(target_.parent_path());
    clear_stage();
  }

 private:
  [[nodiscard]] MXQ_HOST_MEMBER fs::path beside(const char* ending) const {
    return target_.parent_path() / ("." + target_.filename().string() + ending);
  }
  [[nodiscard]] MXQ_HOST_MEMBER fs::path stage() const { return beside(".partial"); }
  [[nodiscard]] MXQ_HOST_MEMBER fs::path staged() const { return stage() / "output"; }

  [[noreturn]] MXQ_HOST_MEMBER void fail_here(const char* action, int number) const {
    fail_system(name_.native(), action, number);
  }

  MXQ_HOST_MEMBER void check(const std::error_code& error, const char* action) const {
    if (error) fail_here(action, error.value());
  }

  MXQ_HOST_MEMBER void check_target() const {
    const std::string& name = name_.native();
    if (!is_present(target_)) return;
    if (is_folder(target_) == is_single_file_) {
      fail(name, {is_single_file_ ? "is a folder, expected a file" : "exists and is not a folder"});
    }
    if (!is_single_file_) {
      struct stat folder = {};
      struct stat parent = {};
      if (::stat(target_.c_str(), &folder) != 0 || ::stat(target_.parent_path().c_str(), &parent) != 0) {
        fail_here("open", errno);
      }
      if (folder.st_dev != parent.st_dev || is_same_file(target_, ".")) {
        fail(name,
             {"is the current folder or a mount point, which cannot be swapped in whole; name a folder inside it"});
      }
      if (list_folder(target_).empty()) return;
    }
    if (existing_ == Existing::refuse) fail(name, {"already exists; overwriting needs --force (Existing::replace)"});
    if (is_single_file_) return;
    for (const std::string& entry : list_folder(target_)) {
      if (type_of(target_ / entry) == fs::file_type::directory) {
        fail(name, {"holds the folder ", quote(entry), ", so it is not an earlier output and will not be replaced"});
      }
    }
  }

  MXQ_HOST_MEMBER void lock_stage() {
    if (::mkdir(stage().c_str(), 0700) != 0 && errno != EEXIST) fail_here("create a temporary folder", errno);
    Descriptor folder(::open(stage().c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    if (folder.get() < 0) fail_system(stage().native(), "open", errno);
    struct stat locked = {};
    if ((::flock(folder.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) ||
        (::fstat(folder.get(), &locked) == 0 && locked.st_nlink == 0)) {
      fail(name_.native(), {"is being written by another process"});
    }
    lock_ = std::move(folder);
  }

  MXQ_HOST_MEMBER void clear_stage() {
    if (lock_.get() < 0) return;
    std::error_code ignored;
    fs::remove_all(staged(), ignored);
    fs::remove(stage(), ignored);
    lock_ = Descriptor();
  }

  /// Links into the new folder what the old one holds besides a checkpoint.
  MXQ_HOST_MEMBER void keep_other_files() const {
    for (const std::string& name : list_folder(target_)) {
      if (describes_weights(name) || is_present(staged() / name)) continue;
      if (::linkat(AT_FDCWD, (target_ / name).c_str(), AT_FDCWD, (staged() / name).c_str(), 0) == 0) continue;
      std::error_code error;
      fs::copy(target_ / name, staged() / name, fs::copy_options::copy_symlinks, error);
      check(error, "keep the other files in it");
    }
  }

  /// Leaves the old folder in the stage, to be cleared.
  MXQ_HOST_MEMBER void swap_folders() const {
#if defined(__linux__) && defined(RENAME_EXCHANGE)
    if (::renameat2(AT_FDCWD, staged().c_str(), AT_FDCWD, target_.c_str(), RENAME_EXCHANGE) == 0) return;
#endif
    // A kill between the first two steps leaves the old folder whole, as .NAME.previous.
    const fs::path previous = beside(".previous");
    if (std::rename(target_.c_str(), previous.c_str()) != 0) fail_system(previous.native(), "rename to", errno);
    if (std::rename(staged().c_str(), target_.c_str()) != 0) {
      const int cause = errno;
      std::rename(previous.c_str(), target_.c_str());
      fail_here("rename", cause);
    }
    std::rename(previous.c_str(), staged().c_str());
  }

  fs::path name_;
  fs::path target_;
  Existing existing_;
  bool is_single_file_;
  Descriptor lock_;
};

}  // namespace mxq::io::detail
