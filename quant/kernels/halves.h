/* Half precision for targets that lack the instructions: a table one way, integer arithmetic the other. */
#ifdef HARDWARE_HALVES

static void prepare_halves(void) {}

#else

static float half_table[1 << 16];

static void prepare_halves(void) {
    for (uint32_t half = 0; half < 1 << 16; half++) {
        uint32_t exponent = half >> 10 & 31, fraction = half & 1023;
        uint32_t bits = (exponent == 31 ? 255 : exponent + 112) << 23 | fraction << 13;
        if (exponent == 0) {
            float subnormal = (float)fraction / 16777216.0f;
            memcpy(&bits, &subnormal, sizeof bits);
        }
        bits |= half >> 15 << 31;
        memcpy(&half_table[half], &bits, sizeof bits);
    }
}

LANEWISE vf from_half(vi halves) {
    float values[LANES];
    for (int lane = 0; lane < LANES; lane++) values[lane] = half_table[lane_of(halves, lane) & 0xFFFF];
    return load_floats(values);
}

LANEWISE vi to_half(vf v) {
    vf size = minimum(magnitude(v), splat(65536.0f));
    vi bits = bits_of(size);
    vi normal = (bits - (112 << 23) + 0xFFF + (bits >> 13 & 1)) >> 13;
    /* The last place of 0.5 is 2^-24, the unit of a subnormal half. */
    vi subnormal = bits_of(size + 0.5f) - 0x3F000000;
    return select_int(less(size, splat(1.0f / 16384)), subnormal, normal) | (bits_of(v) >> 16 & 0x8000);
}

#endif
