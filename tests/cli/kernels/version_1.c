/* Compiles only while kt.h keeps the layout and the numbers of ABI version 1. */
#include <stddef.h>

#include "kt.h"

#define PINNED(condition) _Static_assert(condition, #condition)
#define SLOT(name, number) PINNED(offsetof(kt_table, name) == 16 + 8 * number)

PINNED(KT_ABI_VERSION == 1 && offsetof(kt_table, abi_version) == 0 &&
       offsetof(kt_table, level) == 4);
PINNED(KT_OK == 0 && KT_INVALID == 1 && KT_NO_MEMORY == 2 && KT_UNSUPPORTED == 3);
PINNED(KT_BF16 == 0 && KT_FP8 == 1 && KT_Q4_K == 2 && KT_SKIP == -1);
PINNED(KT_EXTENSION_VNNI == 1 && KT_EXTENSION_BF16 == 2);
PINNED(offsetof(kt_matrix, scales) == 8 && sizeof(kt_matrix) == 16);

SLOT(pool_create, 0);
SLOT(pool_extensions, 1);
SLOT(pool_destroy, 2);
SLOT(experts_create, 3);
SLOT(experts_load, 4);
SLOT(experts_forward, 5);
SLOT(experts_destroy, 6);
SLOT(cache_create, 7);
SLOT(cache_store, 8);
SLOT(cache_attend, 9);
SLOT(cache_destroy, 10);
PINNED(sizeof(kt_table) == 16 + 8 * 11);
