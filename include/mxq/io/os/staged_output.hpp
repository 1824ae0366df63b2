// Atomic output: a file or a folder that appears under its name all at once, or not at all.
#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <system_error>
#include <vector>

#include "mapped_file.hpp"
#include "os.hpp"
#include "output_file.hpp"
#include "paths.hpp"

namespace mxq::io::detail {

struct OutputRules {
  bool is_single_file;  ///< If false, the output is a folder.
  bool may_replace;
  /// The files that the output is made from. A user who cannot read all of them gets no access to the output.
  std::vector<fs::path> sources = {};
};

/// Returns the absolute path to write to. A link to a folder is followed. A link to a file is not, because its target
/// may be a blob that a cache shares between models.
inline fs::path resolve_output(const fs::path& output, bool is_single_file) {
  if (output.empty()) misuse({"the output path is empty, expected a file or a folder"});
  std::error_code error;
  fs::path path = fs::absolute(output, error);
  if (is_single_file) path = path.parent_path();
  // The first pass only drops a ".." that follows a missing folder; the second follows any link after it.
  for (int pass = 0; pass < 2 && !error; ++pass) path = fs::weakly_canonical(path, error);
  check_system(output, "resolve the path", error);
  if (is_single_file) return path / output.filename();
  return path.has_filename() ? path : path.parent_path();
}

/// Fails if replacing the output `name` would touch one of `inputs`, or a file that one of them links to.
inline void refuse_input_as_output(const std::vector<fs::path>& inputs, const fs::path& name, bool is_file) {
  const fs::path output = resolve_output(name, is_file);
  if (!is_present(output)) return;
  for (const fs::path& file : inputs) {
    if (lies_in(real_path(file), output) || lies_in(real_path(file.parent_path()), output))
      fail(name, {"is the input, or holds it; the input is never the output"});
  }
}

/// Returns who can read all of `files`. The folders above a file restrict that too, except the folders that also
/// contain `output`.
inline os::Readers readers_of(const std::vector<fs::path>& files, const fs::path& output) {
  os::Readers readers;
  for (const fs::path& file : files) {
    for (fs::path path = real_path(file); path.has_relative_path() && !lies_in(output, path); path = path.parent_path())
      readers.narrow_to(path);
  }
  return readers;
}

/// An output is built in the locked folder .NAME.partial beside its final place, and renamed by commit(). Whatever a
/// killed process left in that folder is cleared by the next process.
class StagedOutput {
 public:
  StagedOutput(const fs::path& path, const OutputRules& rules)
      : name_(path),
        target_(resolve_output(path, rules.is_single_file)),
        is_single_file_(rules.is_single_file),
        may_replace_(rules.may_replace),
        readers_(readers_of(rules.sources, target_)) {
    std::error_code error;
    check_target();
    fs::create_directories(target_.parent_path(), error);
    check_system(name_, "create its parent folder", error);
    error = os::lock_folder(stage(), lock_);
    if (error == std::errc::device_or_resource_busy) fail(name_, {"is being written by another process"});
    check_system(stage(), "create a temporary folder", error);
    fs::remove_all(staged(), error);
    if (!error && !is_single_file_) fs::create_directory(staged(), error);
    check_system(name_, "prepare a temporary folder", error);
    // If the folder that is replaced has the setgid bit, the new files must inherit its group too.
    if (!is_single_file_) os::copy_permissions(target_, staged(), fs::perms::owner_all);
  }
  StagedOutput(const StagedOutput&) = delete;
  StagedOutput& operator=(const StagedOutput&) = delete;
  // NOLINTNEXTLINE(bugprone-exception-escape): the constructor has already built the same paths.
  ~StagedOutput() { clear_stage(); }

  [[nodiscard]] bool is_single_file() const noexcept { return is_single_file_; }
  /// The path as the caller wrote it, for error messages.
  [[nodiscard]] const fs::path& name() const noexcept { return name_; }
  /// The output's final place, where any earlier output is.
  [[nodiscard]] const fs::path& target() const noexcept { return target_; }
  /// The output's place until commit().
  [[nodiscard]] fs::path staged() const { return stage() / "output"; }

  /// Creates the file `name`, which may be in a subfolder. If the output is a single file, `name` is ignored.
  [[nodiscard]] OutputFile create(const std::string& name, std::size_t size) const {
    if (is_single_file_) return {staged(), utf8(name_), size};
    std::error_code error;
    fs::create_directories(inside(staged(), name).parent_path(), error);
    check_system(name_, "create a folder in it", error);
    return {inside(staged(), name), utf8(inside(name_, name)), size};
  }

  /// Gives the output its final name. All its files must be finished. If a folder is replaced, only its files that are
  /// named in `kept` stay.
  void commit(const std::vector<std::string>& kept) {
    check_target();
    os::copy_permissions(target_, staged(), fs::perms::none);
    if (is_single_file_ || !is_present(target_)) readers_.restrict(staged());
    if (!is_single_file_) {
      restrict_contents(staged());
      for (const std::string& name : kept) keep(name);
      os::flush_folder(staged());
    }
    if (const std::error_code error = os::rename(staged(), target_)) {
      if (is_single_file_ || !is_folder(target_)) fail_system(name_, "rename", error);
      check_target();
      swap_folders();
    }
    os::flush_folder(target_.parent_path());
    clear_stage();
  }

 private:
  [[nodiscard]] fs::path beside(const char* ending) const {
    return inside(target_.parent_path(), join({".", target_.filename(), ending}));
  }
  [[nodiscard]] fs::path stage() const { return beside(".partial"); }

  void check_target() const {
    if (!is_present(target_)) return;
    if (is_folder(target_) == is_single_file_) {
      fail(name_, {is_single_file_ ? "is a folder, expected a file" : "exists and is not a folder"});
    }
    if (!is_single_file_) {
      if (os::is_mount_point(target_) || is_same_file(target_, ".")) {
        fail(name_,
             {"is the current folder or a mount point, which cannot be swapped in whole; name a folder inside it"});
      }
      if (!os::is_writable(target_)) fail(name_, {"is write-protected, so it cannot be replaced"});
      if (list_folder(target_).empty()) return;
    }
    if (!may_replace_) fail(name_, {"already exists; overwriting needs Existing::replace"});
  }

  void restrict_contents(const fs::path& folder) const {
    for (const std::string& name : list_folder(folder)) {
      readers_.restrict(inside(folder, name));
      if (is_folder(inside(folder, name))) restrict_contents(inside(folder, name));
    }
  }

  void clear_stage() {
    if (!lock_.is_open()) return;
    std::error_code ignored;
    fs::remove_all(staged(), ignored);
    os::unlock_folder(stage(), lock_);
  }

  /// Links a file of the old folder into the new folder, replacing any copy of it there.
  void keep(const std::string& name) const {
    const fs::path old = inside(target_, name);
    const fs::path fresh = inside(staged(), name);
    std::error_code error;
    fs::remove(fresh, error);
    if (os::link(old, fresh)) return;
    fs::copy(old, fresh, fs::copy_options::copy_symlinks, error);
    check_system(name_, "keep the other files in it", error);
  }

  /// Exchanges the new folder with the old one. The old folder ends up in the stage, where clear_stage removes it.
  void swap_folders() const {
    if (os::exchange(staged(), target_)) return;
    // Without an atomic exchange, a kill between the first two renames leaves the old folder whole, as .NAME.previous.
    fs::path previous = beside(".previous");
    while (is_present(previous)) previous += "~";
    check_system(name_, "move the earlier output aside", os::rename(target_, previous));
    const std::error_code error = os::rename(staged(), target_);
    // NOLINTNEXTLINE(bugprone-unused-return-value): if this fails too, the old folder stays whole as .NAME.previous.
    os::rename(previous, error ? target_ : staged());
    check_system(name_, "rename", error);
  }

  fs::path name_;
  fs::path target_;
  bool is_single_file_;
  bool may_replace_;
  os::Readers readers_;
  os::File lock_;
};

inline void write_whole_file(const StagedOutput& output, const std::string& name, Bytes bytes) {
  OutputFile file = output.create(name, bytes.size());
  file.write(0, bytes);
  file.finish();
}

}  // namespace mxq::io::detail
