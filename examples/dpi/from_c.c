/* Calls mxq from C. */
#include <stdio.h>
#include <string.h>

#include "mxq_model.h"

int main(void) {
  const float block[32] = {12, 2.5F, -5};
  unsigned int bits[32];
  memcpy(bits, block, sizeof(bits));
  unsigned char scale = 0;
  unsigned char codes[32];
  for (int rounding = mxq_nearest_even; rounding <= mxq_toward_zero; ++rounding) {
    if (mxq_quantize_mxfp4(bits, rounding, NULL, &scale, codes) != 0) return 1;
    printf("rounding %d: scale %d, codes %x %x %x\n", rounding, scale, codes[0], codes[1], codes[2]);
  }
  return 0;
}
