/* mxq behind a C interface, whose types are also those of SystemVerilog's DPI. Floats travel as their bits. */
#ifndef MXQ_MODEL_H
#define MXQ_MODEL_H

#ifdef __cplusplus
extern "C" {
#endif

/* In the order of mxq::Rounding. */
enum { mxq_nearest_even, mxq_nearest_away, mxq_toward_zero, mxq_upward, mxq_downward, mxq_stochastic };

/* Quantizes one block of 32 floats to MXFP4, with one code in each byte of `codes`. Only stochastic rounding reads the
   32 `random_bits`. Returns 0, or prints the cause of a failure and returns 1. */
int mxq_quantize_mxfp4(const unsigned int* values, int rounding, const unsigned short* random_bits,
                       unsigned char* scale, unsigned char* codes);

#ifdef __cplusplus
}
#endif

#endif
