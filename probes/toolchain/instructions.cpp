// One instruction of each set that the compiler's flags turn on. A compiler may know a set that
// its assembler does not, which shows only once it happens to use one of them.

// AVX-VNNI, which kt-kernel compiles whatever the flags say.
asm("{vex} vpdpbusd %ymm0, %ymm1, %ymm2");

#ifdef __AVX512BW__
asm("vpaddb %zmm0, %zmm1, %zmm2");
#endif
#ifdef __AVX512VNNI__
asm("vpdpbusd %zmm0, %zmm1, %zmm2");
#endif
#ifdef __AVX512VBMI__
asm("vpermb %zmm0, %zmm1, %zmm2");
#endif
#ifdef __AVX512BF16__
asm("vdpbf16ps %zmm0, %zmm1, %zmm2");
#endif
#ifdef __AVX512FP16__
asm("vaddph %zmm0, %zmm1, %zmm2");
#endif
#ifdef __AMX_BF16__
asm("tdpbf16ps %tmm0, %tmm1, %tmm2");
#endif
#ifdef __AVXVNNIINT8__
asm("vpdpbssd %ymm0, %ymm1, %ymm2");
#endif
#ifdef __AVXVNNIINT16__
asm("vpdpwsud %ymm0, %ymm1, %ymm2");
#endif
#ifdef __AVXIFMA__
asm("{vex} vpmadd52luq %ymm0, %ymm1, %ymm2");
#endif
#ifdef __AVXNECONVERT__
asm("vcvtneebf162ps (%rax), %ymm0");
#endif
