/* One translation unit for one CPU level, which -DKT_LEVEL_<NAME> chooses.
 * Everything but the table is static, so `kt` links every level side by side
 * by renaming `kt_kernels`. */
#define _GNU_SOURCE

#include "../kt.h"

#include "attention.h"
#include "experts.h"

__attribute__((visibility("default"))) const kt_table kt_kernels = {
    .abi_version = KT_ABI_VERSION,
    .level = LEVEL_NAME,
    .pool_create = pool_create,
    .pool_extensions = pool_extensions,
    .pool_destroy = pool_destroy,
    .experts_create = experts_create,
    .experts_load = experts_load,
    .experts_forward = experts_forward,
    .experts_destroy = experts_destroy,
    .cache_create = cache_create,
    .cache_store = cache_store,
    .cache_attend = cache_attend,
    .cache_destroy = cache_destroy,
};
