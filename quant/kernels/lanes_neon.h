/* Four lanes on any 64-bit ARM CPU. */
#include <arm_neon.h>

#define LANES 4
#define HARDWARE_HALVES
#define FUSED_PRODUCTS
typedef float32x4_t vf;
typedef int32x4_t vi;
typedef uint32x4_t vm;

LANEWISE vf splat(float v) { return vdupq_n_f32(v); }
LANEWISE vi splat_int(int32_t v) { return vdupq_n_s32(v); }
LANEWISE vm less(vf a, vf b) { return vcltq_f32(a, b); }
LANEWISE vm equal(vf a, vf b) { return vceqq_f32(a, b); }
LANEWISE int lanes_set(vm m) { return (int)vaddvq_u32(m & (vm){1, 2, 4, 8}); }
LANEWISE vf select_float(vm m, vf a, vf b) { return vbslq_f32(m, a, b); }
/* NEON's own minimum and maximum treat NaN and signed zeros differently from x86's. */
LANEWISE vf minimum(vf a, vf b) { return select_float(less(a, b), a, b); }
LANEWISE vf maximum(vf a, vf b) { return select_float(less(b, a), a, b); }
LANEWISE vi maximum_int(vi a, vi b) { return vmaxq_s32(a, b); }
LANEWISE vf add_product(vf sum, vf a, vf b) { return vfmaq_f32(sum, a, b); }
LANEWISE vf root(vf v) { return vsqrtq_f32(v); }
LANEWISE vf nearest(vf v) { return vrndnq_f32(v); }
LANEWISE vi to_int(vf v) { return vcvtq_s32_f32(v); }
LANEWISE vf to_float(vi v) { return vcvtq_f32_s32(v); }
LANEWISE vf from_half(vi halves) { return vcvt_f32_f16(vreinterpret_f16_s16(vmovn_s32(halves))); }
LANEWISE vi to_half(vf v) { return (vi)vmovl_u16(vreinterpret_u16_f16(vcvt_f16_f32(v))); }
LANEWISE vi load_shorts(const uint8_t *from) { return (vi)vmovl_u16(vreinterpret_u16_u8(vld1_u8(from))); }
LANEWISE void store_shorts(uint8_t *to, vi v) { vst1_u8(to, vreinterpret_u8_s16(vmovn_s32(v))); }

LANEWISE vf lookup(const float *table, vi index) {
    return (vf)vqtbl4q_u8(vld1q_u8_x4((const uint8_t *)table), (uint8x16_t)(index * 0x04040404 + 0x03020100));
}

LANEWISE void transpose(vi *square) {
    int32x4x2_t even = vzipq_s32(square[0], square[2]), odd = vzipq_s32(square[1], square[3]);
    int32x4x2_t top = vzipq_s32(even.val[0], odd.val[0]), bottom = vzipq_s32(even.val[1], odd.val[1]);
    square[0] = top.val[0], square[1] = top.val[1], square[2] = bottom.val[0], square[3] = bottom.val[1];
}
