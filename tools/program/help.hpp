// The text that --help prints below the options, in lines of at most 80 columns.
#pragma once

namespace mxq::program {

inline constexpr const char* overview = R"(
MODEL is a .safetensors or .gguf file, a shard index, or a model's folder. In
the program that pip installs, it may also be a name on the Hugging Face Hub.

Examples:
  mxq quantize MODEL -o DIR --format nvfp4 --data chats.jsonl
                                            write a calibrated 4-bit model
  mxq evaluate MODEL DIR test.txt           how far are its predictions off?
  mxq inspect MODEL                         what is in it, in which formats?
  mxq report MODEL                          how much would each format lose?
  mxq compare MODEL DIR                     how much did each tensor lose?
  mxq dequantize DIR -o plain.safetensors   convert it back to floats
  mxq vectors --format mxfp4 -o DIR         write test vectors for a kernel

`mxq COMMAND --help` explains a command. Exit codes: 0, 1 (failure), 2 (usage).)";

inline constexpr const char* inspect_help = R"(
A quantized weight appears once, under the name and shape that it has in an
unquantized model. Bits per weight count its scales and padding. What mxq does
not understand is listed last.)";

inline constexpr const char* report_help = R"(
Measures every float matrix, embeddings included; biases and 1-D tensors are
skipped. Nothing is written. --json has every figure for every tensor.
  rel. sq. error  the sum of squared errors over the sum of squares
  SNR dB          the signal-to-noise ratio, -10 log10(rel. sq. error)
  clipped         the share of weights above what their block can hold
  flushed         the share of non-zero weights that become zero
  Gweights/s      the speed of quantizing, without reading the file
  output error    with --calibration: the rel. sq. error of the layer's output

Example:
  mxq report gpt2 --exclude 'wte|wpe' --format mxfp4 --format nvfp4)";

inline constexpr const char* compare_help = R"(
Measures each tensor of B against the tensor of that name in A. Either model may
be quantized, in any convention. Experts match whether or not they are stacked.

Example:
  mxq compare MODEL MODEL-nvfp4)";

inline constexpr const char* quantize_help = R"(
Embeddings, the output head and routers stay unquantized unless --include or
--format-for matches them. Biases and 1-D tensors are never quantized. The
config and the tokenizer are carried over. The output appears only when it is
complete. An output that transformers or vLLM would load wrongly is refused,
unless --loader names the other of the two.

An OUT that ends in .gguf is for llama.cpp, and needs a GGUF file as MODEL. Its
format is mxfp4 or nvfp4. Embeddings and the output head become q8_0, which
--format-for and --bits can also give to other tensors.

Examples:
  mxq quantize MODEL -o out --format nvfp4
      for vLLM and transformers
  mxq quantize MODEL -o out --format nvfp4 --data chats.jsonl
      the same size, and far closer to the original; if it is stopped, the same
      command resumes it
  mxq quantize MODEL -o out --format nvfp4 --data text.txt --activations static
      W4A4, for Blackwell
  mxq quantize MODEL -o out --format mxfp4 --data text.txt --bits 5
      with 6 bits in the most sensitive layers
  mxq quantize bf16.gguf -o out.gguf --format nvfp4 --data text.txt
      for llama.cpp; with --calibration imatrix.gguf it needs no PyTorch
  mxq quantize MODEL -o out --format mxfp4 --layout gpt-oss
      for a fine-tuned gpt-oss
  mxq quantize MODEL -o out --format mxint8 --fake
      dequantized values, to evaluate a format in any framework
  mxq quantize MODEL -o out --format mxfp4 --format-for embed=mxint8
      for mxq::io::Checkpoint, with a finer embedding)";

inline constexpr const char* dequantize_help = R"(
Quantized weights and FP8 casts get the names and shapes of an unquantized
model. Scales of activations are dropped, and all other tensors are copied as
they are. A GGUF file can become a GGUF file again, with all its metadata.

Example:
  mxq dequantize gpt-oss-20b -o plain --dtype bf16)";

inline constexpr const char* vectors_help = R"(
Writes a matrix `input` that is one block wide. It holds every element value and
every tie with their neighbours, the thresholds of the scale rules, saturating
values, zeros, subnormal and huge floats, NaN, infinity, and random blocks.
The expected results are `scales`, `codes` (unpacked), `elements` (packed) and
`values` (dequantized), plus `random_bits` and `global_scale` where they apply.
In a folder, each tensor is a file NAME.hex for Verilog's $readmemh.

Example:
  mxq vectors --format nvfp4 --rounding stochastic -o vectors.safetensors)";

}  // namespace mxq::program
