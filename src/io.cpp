// The library mxq::io_compiled: the definitions behind <mxq/io/...>. See <mxq/io/linkage.hpp>.
#define MXQ_IO_DEFINITIONS

#include <mxq/io/checkpoint.hpp>
#include <mxq/io/convert.hpp>
#include <mxq/io/gguf.hpp>
#include <mxq/io/gguf_writer.hpp>
#include <mxq/io/plan.hpp>
#include <mxq/io/safetensors.hpp>
#include <mxq/io/values.hpp>
#include <mxq/io/writer.hpp>
