/* A stand-in for libnvidia-ml.so.1.
 *
 * KT_STANDIN_GPUS    the cards as SM[:MiB], comma-separated: "86:24576,120". Card N (from 0) has
 *                    the UUID GPU-0000000M-0000-0000-0000-000000000000 with M = N + 1.
 * KT_STANDIN_CUDA    the driver's CUDA ceiling; 13000 unless given.
 * KT_STANDIN_NVML    a fault: "hang", "crash", "noise", "lost" (the last card fell off the bus),
 *                    or the number that nvmlInit returns.
 */
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS = 0, GPU_IS_LOST = 15, MOST_CARDS = 16 };

typedef struct {
    int index, sm;
    unsigned long long mib;
} Card;

typedef struct {
    unsigned version;
    unsigned long long total, reserved, free, used;
} Memory;

static Card cards[MOST_CARDS];
static unsigned card_count;

static const char *setting(const char *name, const char *usual) {
    const char *value = getenv(name);
    return value ? value : usual;
}

static int has_fault(const char *name) { return !strcmp(setting("KT_STANDIN_NVML", ""), name); }

int nvmlInit_v2(void) {
    while (has_fault("hang")) pause();
    if (has_fault("crash")) raise(SIGABRT);
    if (has_fault("noise")) puts("{\"devices\": []} \033[2J noise");

    char *list = strdup(setting("KT_STANDIN_GPUS", ""));
    card_count = 0;
    for (char *entry = strtok(list, ","); entry && card_count < MOST_CARDS; entry = strtok(NULL, ",")) {
        Card *card = &cards[card_count];
        *card = (Card){.index = (int)card_count++, .mib = 24576};
        sscanf(entry, "%d:%llu", &card->sm, &card->mib);
    }
    free(list);
    return atoi(setting("KT_STANDIN_NVML", "0"));
}

int nvmlShutdown(void) { return SUCCESS; }

int nvmlSystemGetCudaDriverVersion_v2(int *version) {
    *version = atoi(setting("KT_STANDIN_CUDA", "13000"));
    return SUCCESS;
}

int nvmlSystemGetCudaDriverVersion(int *version) { return nvmlSystemGetCudaDriverVersion_v2(version); }

int nvmlSystemGetDriverVersion(char *text, unsigned size) {
    int cuda;
    nvmlSystemGetCudaDriverVersion(&cuda);
    snprintf(text, size, "%s", cuda >= 13000 ? "580.95.05" : cuda >= 12000 ? "535.129.03" : "470.82.01");
    return SUCCESS;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = card_count;
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Card **card) {
    *card = &cards[index];
    return has_fault("lost") && index + 1 == card_count ? GPU_IS_LOST : SUCCESS;
}

int nvmlDeviceGetName(const Card *card, char *text, unsigned size) {
    snprintf(text, size, "Stand-in SM%d", card->sm);
    return SUCCESS;
}

int nvmlDeviceGetUUID(const Card *card, char *text, unsigned size) {
    snprintf(text, size, "GPU-%08x-0000-0000-0000-000000000000", card->index + 1);
    return SUCCESS;
}

int nvmlDeviceGetCudaComputeCapability(const Card *card, int *major, int *minor) {
    *major = card->sm / 10;
    *minor = card->sm % 10;
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo_v2(const Card *card, Memory *memory) {
    memory->total = memory->free = card->mib << 20;
    memory->reserved = memory->used = 0;
    return SUCCESS;
}
