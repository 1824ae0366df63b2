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
#include <system_error>
#include <utility>
#include <vector>

#include "earlier_output.hpp"
#include "mapped_file.hpp"
#include "output_file.hpp"
#include "paths.hpp"

namespace mxq::io::detail::inline MXQ_ABI {

struct OutputRules {
  bool is_single_file;  ///< Otherwise a folder.
  bool may_replace;
  RoleOf role_of;
};

/// A link to a folder is followed. A link to a file is not, since its target may be a cache's shared blob.
inline fs::path resolve_output(const fs::path& output, bool is_single_file) {
  if (output.empty()) misuse({"the output path is empty, expected a file or a folder"});
  std::error_code error;
  fs::path path = fs::absolute(output, error);
  if (is_single_file) path = path.parent_path();
  // The first pass only drops a ".." that follows a missing folder; the second follows any link after it.
  for (int pass = 0; pass < 2 && !error; ++pass) path = fs::weakly_canonical(path, error);
  if (error) fail_system(output.native(), "resolve the path", error.value());
  if (is_single_file) return path / output.filename();
  return path.has_filename() ? path : path.parent_path();
}

/// Best effort: some file systems cannot sync a folder.
inline void sync_folder(const fs::path& folder) {
  ::fsync(Descriptor(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)).get());
}

/// A file or a folder of files, built in the locked folder .NAME.partial beside it.
/// Whatever a killed process left there is cleared by the next.
class StagedOutput {
 public:
  StagedOutput(const fs::path& path, OutputRules rules)
      : name_(path), target_(resolve_output(path, rules.is_single_file)), rules_(std::move(rules)) {
    std::error_code error;
    check_target();
    fs::create_directories(target_.parent_path(), error);
    check(error, "create its parent folder");
    lock_stage();
    fs::remove_all(staged(), error);
    if (!error && !rules_.is_single_file) fs::create_directory(staged(), error);
    check(error, "prepare a temporary folder");
    if (!rules_.is_single_file) take_over_permissions(S_IRWXU);  // Its files may have to inherit its group.
  }
  StagedOutput(const StagedOutput&) = delete;
  StagedOutput& operator=(const StagedOutput&) = delete;
  ~StagedOutput() { clear_stage(); }

  [[nodiscard]] bool is_single_file() const noexcept { return rules_.is_single_file; }

  /// A file of the folder, or of a folder in it; or the single file, whatever `name` is.
  [[nodiscard]] OutputFile create(const std::string& name, std::size_t size) const {
    // A single file is not stamped, or it would pass for part of an output that it is put into.
    if (rules_.is_single_file) return {staged(), name_.string(), size, Stamp::no};
    std::error_code error;
    fs::create_directories((staged() / name).parent_path(), error);
    check(error, "create a folder in it");
    return {staged() / name, (name_ / name).string(), size, Stamp::yes};
  }

  /// The files of the folder that is replaced which will stay. Fails if one would be lost to a file written so far.
  std::vector<std::string> kept_files() const {  // NOLINT(modernize-use-nodiscard): also called only to check.
    if (rules_.is_single_file || !is_folder(target_)) return {};
    return files_to_keep(target_, staged(), rules_.role_of, name_.native());
  }

  /// The files must have been finished.
  void commit() {
    check_target();
    for (const std::string& name : kept_files()) keep(name);
    take_over_permissions(0);
    if (!rules_.is_single_file) sync_folder(staged());
    if (std::rename(staged().c_str(), target_.c_str()) != 0) {
      if ((errno != ENOTEMPTY && errno != EEXIST) || !rules_.may_replace) fail_here("rename", errno);
      swap_folders();
    }
    sync_folder(target_.parent_path());
    clear_stage();
  }

 private:
  [[nodiscard]] fs::path beside(const char* ending) const {
    return target_.parent_path() / ("." + target_.filename().string() + ending);
  }
  [[nodiscard]] fs::path stage() const { return beside(".partial"); }
  [[nodiscard]] fs::path staged() const { return stage() / "output"; }

  [[noreturn]] void fail_here(const char* action, int number) const { fail_system(name_.native(), action, number); }

  void check(const std::error_code& error, const char* action) const {
    if (error) fail_here(action, error.value());
  }

  void check_target() const {
    const std::string& name = name_.native();
    if (!is_present(target_)) return;
    if (is_folder(target_) == rules_.is_single_file) {
      fail(name, {rules_.is_single_file ? "is a folder, expected a file" : "exists and is not a folder"});
    }
    if (!rules_.is_single_file) {
      struct stat folder = {};
      struct stat parent = {};
      if (::stat(target_.c_str(), &folder) != 0 || ::stat(target_.parent_path().c_str(), &parent) != 0) {
        fail_here("open", errno);
      }
      if (folder.st_dev != parent.st_dev || is_same_file(target_, ".")) {
        fail(name,
             {"is the current folder or a mount point, which cannot be swapped in whole; name a folder inside it"});
      }
      require_writable(target_, name);
      if (list_folder(target_).empty()) return;
    }
    if (!rules_.may_replace) fail(name, {"already exists; overwriting needs --force (Existing::replace)"});
  }

  /// Gives the new output the mode, the group and, where that is allowed, the owner of the one that it replaces.
  void take_over_permissions(mode_t added) const {
    struct stat old = {};
    if (::lstat(target_.c_str(), &old) != 0 || S_ISLNK(old.st_mode)) return;
    const bool has_group = ::chown(staged().c_str(), old.st_uid, old.st_gid) == 0 ||
                           ::chown(staged().c_str(), static_cast<uid_t>(-1), old.st_gid) == 0;
    // Another group must not get the old one's rights. Some file systems have no modes to set.
    ::chmod(staged().c_str(),
            ((old.st_mode & 07777) | added) & ~static_cast<mode_t>(has_group ? 0 : S_IRWXG | S_ISGID));
  }

  void lock_stage() {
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

  void clear_stage() {
    if (lock_.get() < 0) return;
    std::error_code ignored;
    fs::remove_all(staged(), ignored);
    fs::remove(stage(), ignored);
    lock_ = Descriptor();
  }

  /// Links a file of the old folder into the new one, in place of any copy of it.
  void keep(const std::string& name) const {
    std::error_code error;
    fs::remove(staged() / name, error);
    if (::linkat(AT_FDCWD, (target_ / name).c_str(), AT_FDCWD, (staged() / name).c_str(), 0) == 0) return;
    fs::copy(target_ / name, staged() / name, fs::copy_options::copy_symlinks, error);
    check(error, "keep the other files in it");
  }

  /// Leaves the old folder in the stage, to be cleared.
  void swap_folders() const {
#if defined(__linux__) && defined(RENAME_EXCHANGE)
    if (::renameat2(AT_FDCWD, staged().c_str(), AT_FDCWD, target_.c_str(), RENAME_EXCHANGE) == 0) return;
#endif
    // A kill between the first two steps leaves the old folder whole, as .NAME.previous.
    fs::path previous = beside(".previous");
    while (is_present(previous)) previous += "~";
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
  OutputRules rules_;
  Descriptor lock_;
};

inline void write_whole_file(const StagedOutput& output, const std::string& name, Bytes bytes) {
  OutputFile file = output.create(name, bytes.size());
  file.write(0, bytes);
  file.finish();
}

}  // namespace mxq::io::detail::inline MXQ_ABI
