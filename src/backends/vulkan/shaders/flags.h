/* Numbers that the host and the shaders agree on. Both C and GLSL include this file. */
#ifndef GESSO_BACKENDS_VULKAN_FLAGS_H
#define GESSO_BACKENDS_VULKAN_FLAGS_H

/* `flags` starts with two bits for the dtype of each activation, then three for the op_act. */
#define OUT_TYPE_AT 0
#define X_TYPE_AT 2
#define TIMES_TYPE_AT 4
#define RESIDUAL_TYPE_AT 6
#define ACT_AT 8
#define WEIGHT_TYPE_AT 25 /* the top bits */

#define HAS_WEIGHT 0x800U
#define HAS_SCALE 0x1000U
#define HAS_BIAS 0x2000U
#define HAS_GATE 0x4000U
#define HAS_TIMES 0x8000U
#define HAS_RESIDUAL 0x10000U
#define ONE_GATE 0x20000U /* the gate is a scalar */
#define IS_CENTRED 0x40000U
#define IN_HALVES 0x80000U
#define IS_CAUSAL 0x100000U
#define UPSAMPLES 0x200000U
#define STRIDES_TWO 0x400000U
#define PADS_TOP 0x800000U
#define PADS_LEFT 0x1000000U

#endif
