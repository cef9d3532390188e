/* pocketrl's runtime, in C99. It allocates nothing and has no global state.
 *
 * A policy is flat, little-endian bytes: a head, the tables that it counts, and their data. They
 * describe a straight list of operations on a work area of floats. `pocketrl_check` proves that
 * all of those stay within the bytes and that area, so acting checks only the observation.
 */
#ifndef POCKETRL_FORMAT
#define POCKETRL_FORMAT 1

#include <math.h>
#include <string.h>

/* The same memory is read as bytes, as whole numbers and as floats. Functions that are kept apart
 * are not copied into each caller, which would cost flash. */
#ifdef __GNUC__
#define POCKETRL_ALIAS __attribute__((__may_alias__))
#define POCKETRL_APART static __attribute__((__noinline__, __unused__))
#else
#define POCKETRL_ALIAS
#define POCKETRL_APART static inline
#endif

#ifdef __UINT32_TYPE__
typedef __UINT32_TYPE__ POCKETRL_ALIAS pocketrl_u32;
typedef __INT32_TYPE__ pocketrl_i32;
#else
typedef unsigned POCKETRL_ALIAS pocketrl_u32;
typedef int pocketrl_i32;
#endif
typedef unsigned long long pocketrl_u64;
typedef short POCKETRL_ALIAS pocketrl_i16;
typedef float POCKETRL_ALIAS pocketrl_f32;
typedef char pocketrl_needs_32_bit_words[sizeof(pocketrl_u32) == 4 && sizeof(float) == 4 ? 1 : -1];

/* What calls return. After any but POCKETRL_OK, the action and the policy are as they were. */
enum {
    POCKETRL_OK,
    POCKETRL_BAD_READING,
    POCKETRL_NO_ACTION,
    POCKETRL_DAMAGED,
    POCKETRL_NEWER,
    POCKETRL_MISFIT,
    POCKETRL_NO_ROOM,
    POCKETRL_UNALIGNED,
    POCKETRL_UNKNOWN_ID,
    POCKETRL_WRONG_RESULT
};

static inline const char *pocketrl_explain(int status)
{
    switch (status) {
    case POCKETRL_OK: return "no error";
    case POCKETRL_BAD_READING: return "a number is NaN or infinite, or is no known category";
    case POCKETRL_NO_ACTION: return "the mask allows no action";
    case POCKETRL_DAMAGED: return "the bytes are damaged or cut short, or need a layer left out";
    case POCKETRL_NEWER: return "the bytes are for a newer runtime";
    case POCKETRL_MISFIT:
        return "the bytes are for other inputs or actions, or answer another upload";
    case POCKETRL_NO_ROOM: return "this needs a larger work area or buffer";
    case POCKETRL_UNALIGNED: return "the bytes must begin at a multiple of 4";
    case POCKETRL_UNKNOWN_ID: return "no decision with this id is waiting for a reward";
    case POCKETRL_WRONG_RESULT: return "this build does not compute what pocketrl does";
    default: return "not a status of pocketrl";
    }
}

#include "flat.h"

#include "kernels.h"

#include "acting.h"

#include "preprocessing.h"

#elif POCKETRL_FORMAT != 1
#error "These headers come from different versions of pocketrl. Export them all with one."
#endif
