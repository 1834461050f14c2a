/* Large allocations, and the NUMA nodes that they are placed on. */
#pragma once

#include <sched.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base.h"

/* Tests name a folder that describes a machine with more nodes. */
#ifndef KT_NODE_FOLDER
#define KT_NODE_FOLDER "/sys/devices/system/node"
#endif

enum { MAX_NODES = 64, PAGE = 4096 };

/* Zeroed pages, which cost nothing until they are written. */
typedef struct {
    uint8_t *bytes;
    size_t size;
} Region;

static void region_free(Region *region) {
    if (region->bytes) munmap(region->bytes, region->size);
    *region = (Region){0};
}

/* Makes room for `count` items of `item_size` bytes. Growing discards the contents. */
static bool region_reserve(Region *region, size_t count, size_t item_size) {
    size_t size;
    if (__builtin_mul_overflow(count, item_size, &size)) return false;
    if (size <= region->size) return true;
    region_free(region);
    void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (bytes == MAP_FAILED) return false;
    /* Streaming through 4 KiB pages stalls on a page walk at each one. */
    madvise(bytes, size, MADV_HUGEPAGE);
    *region = (Region){bytes, size};
    return true;
}

static int allowed_cpus(void) {
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}

typedef struct {
    int id;
    cpu_set_t cpus; /* those that this process may use */
} Node;

/* Reads a list such as "0-3,8". */
static bool read_id_list(const char *path, cpu_set_t *ids) {
    FILE *file = fopen(path, "re");
    if (!file) return false;
    char text[8192] = "";
    char *next = fgets(text, sizeof text, file);
    fclose(file);
    CPU_ZERO(ids);
    while (next && *next >= '0' && *next <= '9') {
        long first = strtol(next, &next, 10);
        long last = *next == '-' ? strtol(next + 1, &next, 10) : first;
        for (long id = first; id <= last && id < CPU_SETSIZE; id++) CPU_SET(id, ids);
        if (*next == ',') next++;
    }
    return true;
}

/* Finds up to `most` nodes that have a CPU for this process; none if Linux does not say. */
static size_t find_nodes(Node *nodes, size_t most) {
    cpu_set_t allowed, online;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return 0;
    if (!read_id_list(KT_NODE_FOLDER "/online", &online)) return 0;
    size_t count = 0;
    for (int id = 0; id < MAX_NODES && count < most; id++) {
        char path[sizeof KT_NODE_FOLDER + 32];
        snprintf(path, sizeof path, "%s/node%d/cpulist", KT_NODE_FOLDER, id);
        Node *node = &nodes[count];
        if (!CPU_ISSET(id, &online) || !read_id_list(path, &node->cpus)) continue;
        CPU_AND(&node->cpus, &node->cpus, &allowed);
        node->id = id;
        if (CPU_COUNT(&node->cpus) > 0) count++;
    }
    return count;
}

/* Where a container forbids this, pages land on the node of the thread that
 * first writes them, which is nearly always the same node. */
static void prefer_node(const Region *region, Range bytes, const Node *node) {
    enum { PREFERRED = 1 };
    unsigned long mask = 1UL << node->id;
    size_t first = round_up(bytes.first, PAGE), end = round_up(bytes.end, PAGE);
    syscall(SYS_mbind, region->bytes + first, end - first, PREFERRED, &mask, MAX_NODES + 1, 0);
}
