# The block types whose values are rounded one by one.

cdef enum:  # ggml's ids
    Q4_0 = 2
    Q4_1 = 3
    Q5_0 = 6
    Q5_1 = 7
    Q8_0 = 8
    Q2_K = 10
    Q3_K = 11
    Q4_K = 12
    Q5_K = 13
    Q6_K = 14
    IQ4_NL = 20
    IQ4_XS = 23
    TQ1_0 = 34
    TQ2_0 = 35
    MXFP4 = 39
    NVFP4 = 40
    Q1_0 = 41
    Q2_0 = 42
    TYPE_IDS

cdef Format FORMATS[TYPE_IDS]

#                       size bytes group  family     top  zero   and of scales
FORMATS[Q4_0] =   Format( 32,   18,   32, SYMMETRIC,  15,    8,    0,    0, layout_q4_0,   reference_symmetric)
FORMATS[Q4_1] =   Format( 32,   20,   32, AFFINE,     15,    0,    0,    0, layout_q4_1,   reference_affine)
FORMATS[Q5_0] =   Format( 32,   22,   32, SYMMETRIC,  31,   16,    0,    0, layout_q5_0,   reference_symmetric)
FORMATS[Q5_1] =   Format( 32,   24,   32, AFFINE,     31,    0,    0,    0, layout_q5_1,   reference_affine)
FORMATS[Q8_0] =   Format( 32,   34,   32, SYMMETRIC, 255,  128,    0,    0, layout_q8_0,   reference_balanced)
FORMATS[Q2_K] =   Format(256,   84,   16, AFFINE,      3,    0,   15,    0, layout_q2_k,   reference_affine_k)
FORMATS[Q3_K] =   Format(256,  110,   16, SYMMETRIC,   7,    4,   63,   32, layout_q3_k,   reference_q3_k)
FORMATS[Q4_K] =   Format(256,  144,   32, AFFINE,     15,    0,   63,    0, layout_q4_k,   reference_affine_k)
FORMATS[Q5_K] =   Format(256,  176,   32, AFFINE,     31,    0,   63,    0, layout_q5_k,   reference_affine_k)
FORMATS[Q6_K] =   Format(256,  210,   16, SYMMETRIC,  63,   32,  255,  128, layout_q6_k,   reference_q6_k)
FORMATS[IQ4_NL] = Format( 32,   18,   32, NONLINEAR,  15,    0,    0,    0, layout_q4_0,   reference_iq4)
FORMATS[IQ4_XS] = Format(256,  136,   32, NONLINEAR,  15,    0,   63,   32, layout_iq4_xs, reference_iq4)
FORMATS[TQ1_0] =  Format(256,   54,  256, SYMMETRIC,   2,    1,    0,    0, layout_tq1_0,  reference_balanced)
FORMATS[TQ2_0] =  Format(256,   66,  256, SYMMETRIC,   2,    1,    0,    0, layout_tq2_0,  reference_balanced)
FORMATS[MXFP4] =  Format( 32,   17,   32, MINIFLOAT,  15,    0,  254,    0, layout_mxfp4,  reference_mxfp4)
FORMATS[NVFP4] =  Format( 64,   36,   16, MINIFLOAT,  15,    0,  126,    0, layout_nvfp4,  reference_nvfp4)
FORMATS[Q1_0] =   Format(128,   18,  128, SIGN,        1,    0,    0,    0, layout_q1_0,   reference_sign)
FORMATS[Q2_0] =   Format( 64,   18,   64, SYMMETRIC,   3,    1,    0,    0, layout_q2_0,   reference_q2_0)


cdef const Format* format_of(int type_id) except NULL:
    if not (0 <= type_id < TYPE_IDS and FORMATS[type_id].size):
        raise ValueError(f"no kernel for type {type_id}")
    return &FORMATS[type_id]
