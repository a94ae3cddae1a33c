// Stands in for libamdhip64.so. It keeps "device" memory on the host, runs no kernel, and writes each call of
// interest to $STAND_IN_LOG as a line of JSON. Its times are made up, and only tests ever see them.
//
// STAND_IN_ARCH names the GPUs, and STAND_IN_SECOND_ARCH the second if it differs.
// STAND_IN_FAIL=FUNCTION:STATUS[:CALL] fails every call of a function, or only that one.
#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>
#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SAY(...) do { FILE *log = fopen(getenv("STAND_IN_LOG"), "a"); fprintf(log, __VA_ARGS__); fclose(log); } while (0)
#define ENTER static int calls; if (failure(__func__, ++calls)) return failure(__func__, calls)

struct ihipModule_t { char *image; size_t size; };
struct ihipModuleSymbol_t { char name[256]; int arguments; };
struct ihipGraph { char *launches; size_t size; int count; };
struct hipGraphExec { char *launches; int count; };
struct ihipStream_t { struct ihipGraph *graph; FILE *capture; };
struct ihipEvent_t { long clock; };

static long launches_done;
static __thread int current_device;

static int failure(const char *function, int call) {
    char name[64];
    int status, only = 0;
    const char *wish = getenv("STAND_IN_FAIL");
    if (!wish || sscanf(wish, "%63[^:]:%d:%d", name, &status, &only) < 2) return 0;
    return !strcmp(name, function) && (!only || only == call) ? status : 0;
}

hipError_t hipGetDeviceCount(int *count) { ENTER; *count = 2; return hipSuccess; }
hipError_t hipRuntimeGetVersion(int *version) { ENTER; *version = atoi(getenv("STAND_IN_VERSION") ?: "0") ?: HIP_VERSION; return hipSuccess; }
hipError_t hipGetDevice(int *device) { ENTER; *device = current_device; return hipSuccess; }
hipError_t hipSetDevice(int device) { ENTER; current_device = device; return hipSuccess; }

hipError_t hipGetDeviceProperties(hipDeviceProp_t *found, int device) {
    ENTER;
    *found = (hipDeviceProp_t){.name = "Stand-in", .multiProcessorCount = 80, .sharedMemPerBlock = 65536,
                               .totalGlobalMem = 1 << 30, .l2CacheSize = 4 << 20, .clusterLaunch = 1};
    const char *first = getenv("STAND_IN_ARCH") ?: "gfx942:sramecc+:xnack-";
    strcpy(found->gcnArchName, device ? getenv("STAND_IN_SECOND_ARCH") ?: first : first);
    return hipSuccess;
}

hipError_t hipMemGetInfo(size_t *left, size_t *total) { ENTER; *left = 3 << 20; *total = 1 << 30; return hipSuccess; }

hipError_t hipMalloc(void **address, size_t size) {
    ENTER;
    *address = aligned_alloc(256, (size + 255) / 256 * 256);
    SAY("{\"call\": \"malloc\", \"address\": %zu, \"size\": %zu, \"device\": %d}\n", (size_t)*address, size, current_device);
    return hipSuccess;
}

hipError_t hipFree(void *address) {
    ENTER;
    SAY("{\"call\": \"free\", \"address\": %zu}\n", (size_t)address);
    free(address);
    return hipSuccess;
}

hipError_t hipMemcpyAsync(void *to, const void *from, size_t size, hipMemcpyKind kind, hipStream_t stream) {
    ENTER;
    SAY("{\"call\": \"copy\", \"to\": %zu, \"from\": %zu, \"size\": %zu, \"kind\": %d}\n", (size_t)to, (size_t)from, size, kind);
    memcpy(to, from, size);
    return hipSuccess;
}

hipError_t hipMemsetAsync(void *to, int byte, size_t size, hipStream_t stream) {
    ENTER;
    memset(to, byte, size);
    return hipSuccess;
}

hipError_t hipModuleLoadData(hipModule_t *module, const void *image) {
    ENTER;
    const Elf64_Ehdr *header = image;
    if (memcmp(header->e_ident, ELFMAG, SELFMAG) || header->e_machine != EM_AMDGPU) return hipErrorInvalidImage;
    *module = malloc(sizeof **module);
    **module = (struct ihipModule_t){(char *)image, header->e_shoff + header->e_shnum * header->e_shentsize};
    SAY("{\"call\": \"load\"}\n");
    return hipSuccess;
}

hipError_t hipModuleUnload(hipModule_t module) { ENTER; SAY("{\"call\": \"unload\"}\n"); free(module); return hipSuccess; }

// As the real runtime does, this learns from the code object how many arguments to read. Tests get a copy of it.
hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *name) {
    ENTER;
    char symbol[300], path[4096];
    int length = snprintf(symbol, sizeof symbol, "%s.kd", name);
    if (!memmem(module->image, module->size, symbol, length + 1)) return hipErrorNotFound;
    *function = calloc(1, sizeof **function);
    strcpy((*function)->name, name);
    for (size_t at = 0; at + 19 < module->size; at++)
        if (!memcmp(module->image + at, ".value_kind", 11) && memcmp(module->image + at + 12, "hidden_", 7))
            (*function)->arguments++;
    snprintf(path, sizeof path, "%s.%d.%zu", getenv("STAND_IN_LOG"), getpid(), (size_t)*function);
    FILE *copy = fopen(path, "w");
    fwrite(module->image, 1, module->size, copy);
    fclose(copy);
    return hipSuccess;
}

static hipError_t capture(const char *how, const HIP_LAUNCH_CONFIG *c, hipFunction_t function, void **parameters, void **extra) {
    FILE *out = c->hStream->capture;
    if (!out || extra) return hipErrorInvalidValue;
    fprintf(out, "{\"call\": \"launch\", \"how\": \"%s\", \"name\": \"%s\", \"code\": \"%d.%zu\", \"grid\": [%u, %u, %u], "
                 "\"block\": [%u, %u, %u], \"shared\": %u, \"attributes\": [",
            how, function->name, getpid(), (size_t)function, c->gridDimX, c->gridDimY, c->gridDimZ,
            c->blockDimX, c->blockDimY, c->blockDimZ, c->sharedMemBytes);
    for (unsigned number = 0; number < c->numAttrs; number++) {
        const unsigned *sizes = (const unsigned *)&c->attrs[number].val;
        fprintf(out, "%s[%d, %u, %u, %u]", number ? ", " : "", c->attrs[number].id, sizes[0], sizes[1], sizes[2]);
    }
    fprintf(out, "], \"arguments\": [");
    for (int number = 0; number < function->arguments; number++)
        fprintf(out, "%s%zu", number ? ", " : "", *(size_t *)parameters[number]);
    fprintf(out, "]}\n");
    c->hStream->graph->count++;
    return hipSuccess;
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                                 unsigned bz, unsigned shared, hipStream_t stream, void **parameters, void **extra) {
    ENTER;
    return capture(__func__, &(HIP_LAUNCH_CONFIG){gx, gy, gz, bx, by, bz, shared, stream}, function, parameters, extra);
}

#ifndef OLD_RUNTIME
hipError_t hipDrvLaunchKernelEx(const HIP_LAUNCH_CONFIG *config, hipFunction_t function, void **parameters, void **extra) {
    ENTER;
    return capture(__func__, config, function, parameters, extra);
}
#endif

hipError_t hipStreamCreateWithFlags(hipStream_t *stream, unsigned flags) {
    ENTER;
    *stream = calloc(1, sizeof **stream);
    return hipSuccess;
}

hipError_t hipStreamSynchronize(hipStream_t stream) {
    ENTER;
    return stream && stream->capture ? hipErrorStreamCaptureUnsupported : hipSuccess;
}

hipError_t hipDeviceSynchronize(void) {
    ENTER;
    SAY("{\"call\": \"wait for all streams\"}\n");
    return hipSuccess;
}

hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode mode) {
    ENTER;
    if (stream->capture) return hipErrorIllegalState;
    stream->graph = calloc(1, sizeof *stream->graph);
    stream->capture = open_memstream(&stream->graph->launches, &stream->graph->size);
    return hipSuccess;
}

hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t *graph) {
    fclose(stream->capture);
    stream->capture = NULL;
    *graph = stream->graph;
    ENTER;
    return hipSuccess;
}

hipError_t hipGraphInstantiateWithFlags(hipGraphExec_t *executable, hipGraph_t graph, unsigned long long flags) {
    ENTER;
    *executable = malloc(sizeof **executable);
    **executable = (struct hipGraphExec){strdup(graph->launches), graph->count};
    return hipSuccess;
}

hipError_t hipGraphDestroy(hipGraph_t graph) { ENTER; free(graph->launches); free(graph); return hipSuccess; }
hipError_t hipGraphExecDestroy(hipGraphExec_t graph) { ENTER; free(graph->launches); free(graph); return hipSuccess; }

hipError_t hipGraphLaunch(hipGraphExec_t graph, hipStream_t stream) {
    ENTER;
    SAY("%s", graph->launches);
    launches_done += graph->count;
    return hipSuccess;
}

hipError_t hipEventCreate(hipEvent_t *event) { ENTER; *event = calloc(1, sizeof **event); return hipSuccess; }
hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) { ENTER; event->clock = launches_done; return hipSuccess; }

// Each launch "takes" a quarter of a millisecond.
hipError_t hipEventElapsedTime(float *milliseconds, hipEvent_t start, hipEvent_t end) {
    ENTER;
    *milliseconds = (end->clock - start->clock) * 0.25f;
    return hipSuccess;
}
