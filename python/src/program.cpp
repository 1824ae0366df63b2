// The mxq program inside the package. Its host is the class Host of mxq/_program.py.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <exception>
#include <program/command_line.hpp>
#include <program/conversion.hpp>
#include <program/model.hpp>
#include <program/terminal.hpp>

#include "bindings.hpp"
#include "quantized_array.hpp"

namespace mxq::python {
namespace {

using namespace nb::literals;

/// Carries a Python exception past the program, which would print any std::exception.
struct PythonFailure {
  std::exception_ptr error;
};

/// The program runs without the GIL, and calls Python through this function.
template <class Call>
auto call_python(const Call& call) {
  const nb::gil_scoped_acquire acquired;
  try {
    return call();
  } catch (const nb::python_error&) {
    throw PythonFailure{std::current_exception()};  // NOLINT(bugprone-std-exception-baseclass)
  }
}

template <class Work>
auto run_without_gil(const Work& work) {
  try {
    const nb::gil_scoped_release released;
    return work();
  } catch (const PythonFailure& failure) {
    std::rethrow_exception(failure.error);
  }
}

/// Arguments and paths cross as bytes, since they need not be UTF-8.
nb::bytes bytes_of(const std::string& text) { return nb::bytes(text.data(), text.size()); }

std::string text_of(nb::handle bytes) {
  const auto held = nb::cast<nb::bytes>(bytes);
  return {held.c_str(), held.size()};
}

std::vector<std::string> words_of(const nb::list& list) {
  std::vector<std::string> words;
  for (const nb::handle word : list) words.push_back(text_of(word));
  return words;
}

nb::list describe(const io::QuantizePlan& plan) {
  nb::list matrices;
  for (const io::PlannedMatrix& one : plan.matrices()) {
    matrices.append(nb::make_tuple(one.weight, one.matrix, one.first_row, one.rows, one.cols,
                                   static_cast<int>(one.axis), one.format, one.is_repacked, one.group));
  }
  return matrices;
}

/// The host owns the Python objects, so that they are released with the GIL held.
class PythonRunner final : public program::ModelRunner {
 public:
  PythonRunner(nb::handle runner, std::optional<QuantizedArray>& matrix, const Context& context)
      : runner_(runner), matrix_(matrix), context_(context) {}

  bool writes() override {
    return call_python([&] { return nb::cast<bool>(runner_.attr("writes")); });
  }

  std::map<std::string, std::string> widen(const io::QuantizePlan& plan) override {
    return call_python(
        [&] { return nb::cast<std::map<std::string, std::string>>(runner_.attr("widen")(describe(plan))); });
  }

  io::Solution solve(io::QuantizePlan& plan) override {
    io::Solution solution{[this](std::size_t index) { return call_python([&] { return matrix(index); }); }};
    call_python([&] {
      const auto scale_of = [&](std::size_t index) { return plan.scale_of(index, context_); };
      runner_.attr("solve")(describe(plan), nb::cpp_function(scale_of, nb::call_guard<nb::gil_scoped_release>()));
      solution.input_amax = nb::cast<std::map<std::size_t, float>>(runner_.attr("input_amax"));
      for (const auto& [module, range] :
           nb::cast<std::map<std::string, std::pair<float, float>>>(runner_.attr("cache_amax")))
        solution.cache_amax[module] = {range.first, range.second};
    });
    return solution;
  }

 private:
  std::optional<ConstDynamicView> matrix(std::size_t index) {
    const nb::object fields = runner_.attr("matrix")(index);
    if (fields.is_none()) return std::nullopt;
    return matrix_.emplace(nb::cast<nb::tuple>(fields)).view();
  }

  nb::handle runner_;
  std::optional<QuantizedArray>& matrix_;
  const Context& context_;
};

class PythonHost final : public program::Host {
 public:
  explicit PythonHost(nb::handle host) : host_(host) {}

  Matcher compile(const std::string& pattern) override {
    const nb::handle search = call_python([&] {
      const nb::object result = host_.attr("compile")(bytes_of(pattern));
      if (nb::isinstance<nb::bytes>(result)) throw std::invalid_argument(text_of(result));
      return keep(result);
    });
    return [search](const std::string& name) { return call_python([&] { return !search(bytes_of(name)).is_none(); }); };
  }

  std::string locate(const std::string& model) override {
    return call_python([&] { return text_of(host_.attr("locate")(bytes_of(model))); });
  }

  std::optional<int> hand_over(const std::vector<std::string>& words) override {
    return call_python([&] { return nb::cast<std::optional<int>>(host_.attr("hand_over")(words.front())); });
  }

  std::unique_ptr<program::ModelRunner> runner(const program::Arguments& arguments,
                                               const io::Checkpoint& model) override {
    const program::DataOptions& data = arguments.data;
    std::optional<std::string_view> convention;
    if (arguments.convention) convention = io::convention_name(*arguments.convention);
    const nb::handle runner = call_python([&] {
      return keep(host_.attr("runner")(
          "model"_a = bytes_of(model.name()), "convention"_a = convention, "output"_a = bytes_of(arguments.output),
          "data"_a = bytes_of(data.file.value_or("")), "windows"_a = data.windows, "length"_a = data.length,
          "chat"_a = data.is_chat, "bits"_a = data.bits, "format"_a = arguments.formats.front(),
          "device"_a = data.device, "dtype"_a = data.dtype, "memory"_a = data.memory,
          "trust_remote_code"_a = data.trusts_code, "threads"_a = arguments.threads,
          "original"_a = bytes_of(data.original), "writes_gguf"_a = arguments.writes_gguf(),
          "kv_cache"_a = arguments.kv_cache == io::KvCache::fp8));
    });
    return std::make_unique<PythonRunner>(runner, matrix_, arguments.context);
  }

 private:
  nb::handle keep(const nb::object& object) { return kept_.emplace_back(object); }

  nb::handle host_;
  std::vector<nb::object> kept_;
  std::optional<QuantizedArray> matrix_;
};

int run_program(const nb::list& list, nb::handle python_host) {
  PythonHost host(python_host);
  const std::vector<std::string> words = words_of(list);
  return run_without_gil([&] { return program::run_program(words, host); });
}

/// Lets Ctrl-C cancel a conversion.
io::Conversion watch_signals(const program::Writing& write) {
  return write([](std::size_t /*done*/, std::size_t /*total*/) {
    call_python([] {
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
    });
  });
}

std::optional<program::QuantizedModel> convert_quietly(const std::vector<std::string>& words, PythonHost& host) {
  std::optional<program::QuantizedModel> done;
  try {
    program::with_arguments(words, host, [&](const program::Arguments& arguments) {
      if (words.front() == "quantize") {
        done = program::quantize_model(arguments, watch_signals);
      } else {
        done = {program::dequantize_model(program::open_model(arguments), arguments, watch_signals),
                {io::Convention::none}};
      }
    });
  } catch (const program::UsageError& error) {
    throw std::invalid_argument("mxq: " + io::printable(error.what()));
  } catch (const io::Error& error) {
    throw io::Error(program::with_flags(error.what()));
  }
  return done;
}

/// Runs the command quantize or dequantize, and returns the fields of a Conversion in place of printing them.
nb::object convert(const nb::list& list, nb::handle python_host) {
  PythonHost host(python_host);
  const std::vector<std::string> words = words_of(list);
  std::optional<program::QuantizedModel> done = run_without_gil([&] { return convert_quietly(words, host); });
  if (!done) return nb::none();
  auto& [result, layout] = *done;
  for (std::string& warning : result.warnings) warning = program::with_flags(warning);
  return nb::make_tuple(io::convention_name(layout.convention), result.formats, result.converted, result.repacked,
                        result.left, result.uncalibrated, result.dropped, result.warnings, result.substituted);
}

}  // namespace

void add_program(nb::module_& module) {
  module.def("run_program", &run_program);
  module.def("convert", &convert);
}

}  // namespace mxq::python
