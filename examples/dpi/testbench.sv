// Checks the quantizer twice: against the files of `mxq vectors`, and against mxq itself through DPI.
module testbench #(
    parameter int Blocks = 1  // The rows that `mxq vectors` wrote.
);
  import "DPI-C" function int mxq_quantize_mxfp4(
    input int unsigned values[32],
    input int rounding,
    input shortint unsigned random_bits[32],
    output byte unsigned scale,
    output byte unsigned codes[32]
  );
  localparam int Stochastic = 5;

  logic clock = 0;
  logic [31:0][31:0] values;
  logic [31:0][15:0] random_bits;
  logic [7:0] scale;
  logic [31:0][3:0] codes;
  mxfp4_quantizer quantizer (.*);

  task automatic tick();
    #1 clock = 1;
    #1 clock = 0;
  endtask

  task automatic check_files();
    logic [31:0] all_values[Blocks*32];
    logic [15:0] all_bits[Blocks*32];
    logic [7:0] all_scales[Blocks];
    logic [3:0] all_codes[Blocks*32];
    $readmemh("input.hex", all_values);
    $readmemh("random_bits.hex", all_bits);
    $readmemh("scales.hex", all_scales);
    $readmemh("codes.hex", all_codes);
    for (int block = 0; block < Blocks; block++) begin
      for (int i = 0; i < 32; i++) begin
        values[i] = all_values[block*32+i];
        random_bits[i] = all_bits[block*32+i];
      end
      tick();
      if (scale != all_scales[block]) $fatal(1, "block %0d: scale %h, expected %h", block, scale, all_scales[block]);
      for (int i = 0; i < 32; i++) begin
        if (codes[i] != all_codes[block*32+i]) $fatal(1, "block %0d: %h gave %h", block, values[i], codes[i]);
      end
    end
  endtask

  task automatic check_random_block();
    int unsigned model_values[32];
    shortint unsigned model_bits[32];
    byte unsigned expected_scale;
    byte unsigned expected_codes[32];
    int unsigned lowest_exponent = $urandom_range(250);
    for (int i = 0; i < 32; i++) begin
      model_values[i] = $urandom() & 32'h807fffff | (lowest_exponent + $urandom_range(5)) << 23;
      model_bits[i] = 16'($urandom());
      values[i] = model_values[i];
      random_bits[i] = model_bits[i];
    end
    tick();
    if (mxq_quantize_mxfp4(model_values, Stochastic, model_bits, expected_scale, expected_codes) != 0) $fatal(1);
    if (scale != expected_scale) $fatal(1, "scale %h, expected %h", scale, expected_scale);
    for (int i = 0; i < 32; i++) begin
      if (8'(codes[i]) != expected_codes[i]) $fatal(1, "%h gave %h, expected %h", values[i], codes[i], expected_codes[i]);
    end
  endtask

  initial begin
    check_files();
    repeat (10000) check_random_block();
    $display("%0d blocks from files and 10000 through DPI agree", Blocks);
    $finish;
  end
endmodule
