# How hard `fast` and `best` try. A case that is not listed takes `reference`.
# After a change here, run benchmarks/encoding.py and benchmarks/divergence.py, and raise the version.

cdef enum:
    PLAIN
    WEIGHTED
    ANY = 256  # above every scale

cdef Budget BUDGETS[TYPE_IDS][3][2]  # by type, search and whether there is importance

#                                candidates  mirrored  first  last  shift  trials  reach  polish
BUDGETS[Q2_K][FAST][PLAIN] =      Budget( 3,        0,   0.2,  1.0,  0.35,      0,     0,      0)
BUDGETS[Q2_K][FAST][WEIGHTED] =   Budget( 8,        0,  -1.4,  1.9,   0.5,      3,  0.08,      0)
BUDGETS[Q3_K][FAST][PLAIN] =      Budget( 4,        0,  -1.4,  1.2,     0,      0,     0,      6)
BUDGETS[Q3_K][FAST][WEIGHTED] =   Budget( 6,        1,  -1.7,  2.2,     0,      3, 0.035,    ANY)
BUDGETS[Q4_K][FAST][PLAIN] =      Budget( 8,        0,  -1.0,  1.1,  0.45,      0,     0,      0)
BUDGETS[Q4_K][FAST][WEIGHTED] =   Budget(10,        0,  -1.5,  1.5,   0.5,      3, 0.035,      0)
BUDGETS[Q5_K][FAST][PLAIN] =      Budget( 4,        0,  -0.8,  0.5,  0.55,      0,     0,      0)
BUDGETS[Q5_K][FAST][WEIGHTED] =   Budget( 8,        0,  -2.2,  1.6,   0.5,      3, 0.035,      0)
BUDGETS[Q6_K][FAST][PLAIN] =      Budget( 4,        0,  -2.8,  0.8,     0,      0,     0,      0)
BUDGETS[Q6_K][FAST][WEIGHTED] =   Budget( 4,        0,  -4.2,  1.4,     0,      0,     0,    ANY)
BUDGETS[Q4_0][FAST][WEIGHTED] =   Budget( 9,        0,  -2.4,  2.4,     0,      0,     0,      0)
BUDGETS[Q4_1][FAST][WEIGHTED] =   Budget(11,        0,  -1.5,  1.5,   0.5,      0,     0,      0)
BUDGETS[Q5_0][FAST][PLAIN] =      Budget( 4,        0,  -1.6,  1.2,     0,      0,     0,      0)
BUDGETS[Q5_0][FAST][WEIGHTED] =   Budget( 8,        0,  -2.6,  2.4,     0,      0,     0,      0)
BUDGETS[Q5_1][FAST][PLAIN] =      Budget( 2,        0,  -0.4,  0.4,  0.45,      0,     0,      0)
BUDGETS[Q5_1][FAST][WEIGHTED] =   Budget(10,        0,  -2.0,  1.6,   0.5,      0,     0,      0)
BUDGETS[IQ4_NL][FAST][PLAIN] =    Budget( 3,        2, -14.0, 20.0,     0,      0,     0,      0)
BUDGETS[IQ4_NL][FAST][WEIGHTED] = Budget( 3,        2, -14.0, 26.0,     0,      0,     0,      0)
BUDGETS[IQ4_XS][FAST][PLAIN] =    Budget( 3,        2, -14.0, 20.0,     0,      0,     0,      0)
BUDGETS[IQ4_XS][FAST][WEIGHTED] = Budget( 3,        2, -14.0, 26.0,     0,      0,     0,      0)

BUDGETS[Q2_K][BEST][PLAIN] =      Budget(24,        0,  -1.0,  1.8,   0.5,     12,   0.2,    ANY)
BUDGETS[Q2_K][BEST][WEIGHTED] =   Budget(48,        0,  -1.0,  2.0,   0.6,     24,   0.1,    ANY)
BUDGETS[Q3_K][BEST][PLAIN] =      Budget( 7,        1,  -1.8,  1.8,     0,      4,  0.06,    ANY)
BUDGETS[Q3_K][BEST][WEIGHTED] =   Budget(24,       12,  -1.6,  5.0,     0,      6,  0.06,    ANY)
BUDGETS[Q4_K][BEST][PLAIN] =      Budget(40,        0,  -2.0,  1.4,   0.6,     20,  0.08,    ANY)
BUDGETS[Q4_K][BEST][WEIGHTED] =   Budget(80,        0,  -3.4,  2.8,   0.7,     32,  0.08,    ANY)
BUDGETS[Q5_K][BEST][PLAIN] =      Budget(32,        0,  -3.8,  1.0,   0.8,     20,  0.08,    ANY)
BUDGETS[Q5_K][BEST][WEIGHTED] =   Budget(80,        0,  -5.5,  2.2,   0.9,     32,  0.08,    ANY)
BUDGETS[Q6_K][BEST][PLAIN] =      Budget(16,        8,  -7.0,  1.0,     0,      6,  0.06,    ANY)
BUDGETS[Q6_K][BEST][WEIGHTED] =   Budget(20,       10,  -9.0,  3.0,     0,      6,  0.06,    ANY)
BUDGETS[Q4_0][BEST][PLAIN] =      Budget( 3,        0,  -1.2,  1.2,     0,      0,     0,      0)
BUDGETS[Q4_0][BEST][WEIGHTED] =   Budget(30,       10,  -2.2,  4.6,     0,      0,     0,      0)
BUDGETS[Q4_1][BEST][PLAIN] =      Budget( 1,        0,   0.3,  0.3,     0,      0,     0,      0)
BUDGETS[Q4_1][BEST][WEIGHTED] =   Budget(96,        0,  -3.4,  2.8,   0.7,      0,     0,      0)
BUDGETS[Q5_0][BEST][PLAIN] =      Budget( 5,        0,  -1.6,  1.2,     0,      0,     0,      0)
BUDGETS[Q5_0][BEST][WEIGHTED] =   Budget(24,       12,  -5.0,  6.0,     0,      0,     0,      0)
BUDGETS[Q5_1][BEST][PLAIN] =      Budget( 3,        0,  -0.4,  0.4,  0.45,      0,     0,      0)
BUDGETS[Q5_1][BEST][WEIGHTED] =   Budget(96,        0,  -5.5,  2.2,   0.7,      0,     0,      0)
BUDGETS[Q8_0][BEST][PLAIN] =      Budget( 7,        0,  -5.0,  0.5,     0,      0,     0,      0)
BUDGETS[Q8_0][BEST][WEIGHTED] =   Budget( 7,        0,  -5.0,  0.5,     0,      0,     0,      0)
BUDGETS[IQ4_NL][BEST][PLAIN] =    Budget(24,       24, -40.0, 34.0,     0,      0,     0,      0)
BUDGETS[IQ4_NL][BEST][WEIGHTED] = Budget(32,       32, -70.0, 64.0,     0,      0,     0,      0)
BUDGETS[IQ4_XS][BEST][PLAIN] =    Budget(24,       24, -40.0, 34.0,     0,     12,  0.06,    ANY)
BUDGETS[IQ4_XS][BEST][WEIGHTED] = Budget(32,       32, -70.0, 64.0,     0,     12,  0.06,    ANY)
BUDGETS[TQ1_0][BEST][PLAIN] =     Budget( 3,        0,   0.0,  3.0,     0,      0,     0,      0)
BUDGETS[TQ1_0][BEST][WEIGHTED] =  Budget( 3,        0,   0.0,  3.0,     0,      0,     0,      0)
BUDGETS[TQ2_0][BEST][PLAIN] =     Budget( 3,        0,   0.0,  3.0,     0,      0,     0,      0)
BUDGETS[TQ2_0][BEST][WEIGHTED] =  Budget( 3,        0,   0.0,  3.0,     0,      0,     0,      0)
BUDGETS[Q2_0][BEST][PLAIN] =      Budget( 3,        2,  -0.6,  1.8,     0,      0,     0,      0)
BUDGETS[Q2_0][BEST][WEIGHTED] =   Budget( 3,        2,  -0.6,  1.8,     0,      0,     0,      0)
