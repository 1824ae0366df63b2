#include "selection.hpp"

#include <algorithm>
#include <cctype>
#include <span>
#include <string_view>

namespace mxq::program {
namespace {

/// A kind of tensor, and text that marks it in ".lower.case.name." (with "^" before and after it).
struct Kind {
  const char* name;
  std::vector<std::string_view> marks;
};

const Kind no_matrix_kinds[] = {
    {"bias or mask", {"bias.^", "mask.^"}},
    {"scale or state", {"_scale.^", ".scale.^", "norm.weight.", ".a_log."}},
};

const Kind sensitive_kinds[] = {
    {"output head", {"lm_head.", "^.output.", "^.head.", "^.score.", "^.classifier.", ".embed_out.", ".unembed"}},
    {"embedding", {"embed", "_embd.", "_emb.", ".emb.", ".wte.", ".wpe.", ".shared.weight.", "attention_bias."}},
    {"router", {"router.", ".gate.", ".shared_expert_gate.", ".ffn_gate_inp"}},
};

std::string kind_of(std::string name, std::span<const Kind> kinds) {
  for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  name.insert(0, "^.").append(".^");
  for (const Kind& kind : kinds) {
    for (const std::string_view mark : kind.marks) {
      if (name.find(mark) != std::string::npos) return kind.name;
    }
  }
  return {};
}

std::vector<std::regex> compile(const std::vector<std::string>& patterns, const std::string& flag) {
  std::vector<std::regex> expressions;
  for (const std::string& pattern : patterns) {
    try {
      expressions.emplace_back(pattern);
    } catch (const std::regex_error& error) {
      throw UsageError(io::detail::join({flag, ": \"", pattern, "\" is not a regular expression: ", error.what()}));
    }
  }
  return expressions;
}

bool matches_any(const std::string& name, const std::vector<std::regex>& expressions) {
  constexpr std::size_t longest = 1024;  // std::regex recurses once per character.
  if (!expressions.empty() && name.size() > longest) {
    throw std::runtime_error(io::detail::join({"the tensor name ", io::detail::quote(name), " is above the limit of ",
                                               longest, " bytes for --include and --exclude"}));
  }
  return std::ranges::any_of(expressions, [&](const std::regex& one) { return std::regex_search(name, one); });
}

}  // namespace

Selection::Selection(const Arguments& arguments, Sensitive sensitive)
    : include_(compile(arguments.include, "--include")),
      exclude_(compile(arguments.exclude, "--exclude")),
      sensitive_(sensitive) {}

std::string Selection::reason_to_leave(const io::Weight& weight) const {
  constexpr std::size_t widest_kernel = 7;
  const io::Shape& shape = weight.shape();
  if (matches_any(weight.name(), exclude_)) return "matches --exclude";
  if (!include_.empty() && !matches_any(weight.name(), include_)) return "does not match --include";
  if (shape.size() < 2) return "1-D or scalar";
  if (weight.size() == 0) return "empty";
  if (weight.is_quantized()) return {};
  if (!weight.is_plain() || !io::is_value_type(weight.tensor().dtype())) return "not F16, BF16, F32 or F64";
  if (std::string kind = kind_of(weight.name(), no_matrix_kinds); !kind.empty()) return kind;
  if (!include_.empty() || sensitive_ == Sensitive::take) return {};
  if (shape.size() > 2 && shape.back() <= widest_kernel) return "convolution kernel";
  return kind_of(weight.name(), sensitive_kinds);
}

bool is_embedding(const std::string& name) { return kind_of(name, sensitive_kinds) == "embedding"; }

void fail_for_lack_of_weights(const Arguments& arguments, const Omissions& omissions) {
  std::string reasons;
  for (const auto& [reason, names] : omissions) reasons += io::detail::join({"; ", reason, " (", names.size(), ")"});
  io::detail::fail(arguments.model, {"no tensor is selected", reasons});
}

}  // namespace mxq::program
