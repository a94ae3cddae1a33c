// Stands in for libcuda.so.1. It keeps "device" memory on the host, runs no kernel, and writes each call of interest
// to $STAND_IN_LOG as a line of JSON. Its times are made up, and only tests ever see them.
//
// STAND_IN_GPUS lists the GPUs' capabilities, as in 75,90. STAND_IN_VERSION is the driver's, as in 12080.
// STAND_IN_FAIL=FUNCTION:STATUS fails every call of a function.
#include <cuda.h>
#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SAY(...) do { FILE *log = fopen(getenv("STAND_IN_LOG"), "a"); fprintf(log, __VA_ARGS__); fclose(log); } while (0)
#define ENTER if (failure(__func__)) return failure(__func__)
#define IN_CONTEXT ENTER; if (!depth) return CUDA_ERROR_INVALID_CONTEXT
#define MAX_PARAMETERS 128
#define PARAMETER_ATTRIBUTE 0x17
#define THREADS_ATTRIBUTE 0x10

struct CUctx_st { int device; };
struct CUmod_st { const char *image; };
struct CUfunc_st { char name[256]; int count, sizes[MAX_PARAMETERS], threads, shared_limit; };
struct CUevent_st { long clock; };
struct CUgraph_st { char *text; size_t size; int launches, marks, marked_after[2]; CUevent events[2]; };
struct CUstream_st { CUgraph graph; FILE *capture; };

static struct CUctx_st contexts[8];
static __thread CUcontext stack[64];
static __thread int depth;
static long launches_done;

static int failure(const char *function) {
    char name[64];
    int status;
    const char *wish = getenv("STAND_IN_FAIL");
    if (!wish || sscanf(wish, "%63[^:]:%d", name, &status) < 2) return 0;
    size_t length = strcspn(function, "_");  // without a suffix such as _v2
    return strlen(name) == length && !strncmp(name, function, length) ? status : 0;
}

static int version(void) { return atoi(getenv("STAND_IN_VERSION") ?: "13000"); }

// 0 for a device that is not there.
static int capability(int device) {
    const char *list = getenv("STAND_IN_GPUS") ?: "90";
    for (; device > 0; device--)
        if (!(list = strchr(list, ',')) || !*++list) return 0;
    return atoi(list);
}

CUresult cuDriverGetVersion(int *found) { *found = version(); return CUDA_SUCCESS; }

#define NAME(known) if (status == known) *name = #known
CUresult cuGetErrorName(CUresult status, const char **name) {
    *name = NULL;
    NAME(CUDA_ERROR_NO_DEVICE); NAME(CUDA_ERROR_INVALID_VALUE); NAME(CUDA_ERROR_ILLEGAL_ADDRESS);
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuInit(unsigned flags) { ENTER; return capability(0) ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE; }
CUresult cuDeviceGetCount(int *count) { ENTER; for (*count = 0; capability(*count);) ++*count; return CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { ENTER; *device = ordinal; return CUDA_SUCCESS; }
CUresult cuDeviceGetName(char *name, int size, CUdevice device) { ENTER; strcpy(name, "Stand-in"); return CUDA_SUCCESS; }
CUresult cuDeviceTotalMem(size_t *size, CUdevice device) { ENTER; *size = 1 << 30; return CUDA_SUCCESS; }

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    ENTER;
    switch (attribute) {
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = capability(device) / 10; break;
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = capability(device) % 10; break;
        case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = 80; break;
        case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: *value = 227 << 10; break;
        case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: *value = 4 << 20; break;
        default: return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    ENTER;
    (*context = &contexts[device])->device = device;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) { ENTER; stack[depth++] = context; return CUDA_SUCCESS; }
CUresult cuCtxPopCurrent(CUcontext *context) { *context = stack[--depth]; return CUDA_SUCCESS; }
CUresult cuCtxGetCurrent(CUcontext *context) { *context = depth ? stack[depth - 1] : NULL; return CUDA_SUCCESS; }
CUresult cuMemGetInfo(size_t *left, size_t *total) { IN_CONTEXT; *left = 3 << 20; *total = 1 << 30; return CUDA_SUCCESS; }

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
    IN_CONTEXT;
    *address = (CUdeviceptr)aligned_alloc(256, (size + 255) / 256 * 256);
    SAY("{\"call\": \"malloc\", \"address\": %llu, \"size\": %zu, \"device\": %d}\n", *address, size, stack[depth - 1]->device);
    return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **address, size_t size, unsigned flags) {
    IN_CONTEXT;
    *address = malloc(size);
    SAY("{\"call\": \"pin\", \"address\": %zu, \"size\": %zu}\n", (size_t)*address, size);
    return CUDA_SUCCESS;
}

CUresult cuMemHostRegister(void *address, size_t size, unsigned flags) {
    IN_CONTEXT;
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
    IN_CONTEXT;
    SAY("{\"call\": \"free\", \"address\": %llu}\n", address);
    free((void *)address);
    return CUDA_SUCCESS;
}

static CUresult move(const char *kind, size_t to, size_t from, size_t size) {
    SAY("{\"call\": \"copy\", \"kind\": \"%s\", \"to\": %zu, \"from\": %zu, \"size\": %zu}\n", kind, to, from, size);
    memcpy((void *)to, (void *)from, size);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream s) { IN_CONTEXT; return move("in", to, (size_t)from, size); }
CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream s) { IN_CONTEXT; return move("out", (size_t)to, from, size); }
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream s) { IN_CONTEXT; return move("within", to, from, size); }
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t size, CUstream s) { IN_CONTEXT; memset((void *)to, byte, size); return CUDA_SUCCESS; }

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    IN_CONTEXT;
    const Elf64_Ehdr *header = image;
    if (memcmp(header->e_ident, ELFMAG, SELFMAG) || header->e_machine != EM_CUDA) return CUDA_ERROR_INVALID_IMAGE;
    (*module = malloc(sizeof **module))->image = image;
    SAY("{\"call\": \"load\"}\n");
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) { IN_CONTEXT; SAY("{\"call\": \"unload\"}\n"); free(module); return CUDA_SUCCESS; }

// As the real driver does, this learns a kernel's parameters and its block's size from its section .nv.info.NAME.
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    IN_CONTEXT;
    const Elf64_Ehdr *header = (const void *)module->image;
    const Elf64_Shdr *sections = (const void *)(module->image + header->e_shoff), *section = sections;
    for (;; section++) {
        if (section == sections + header->e_shnum) return CUDA_ERROR_NOT_FOUND;
        const char *title = module->image + sections[header->e_shstrndx].sh_offset + section->sh_name;
        if (!strncmp(title, ".nv.info.", 9) && !strcmp(title + 9, name)) break;
    }
    CUfunction found = *function = calloc(1, sizeof **function);
    strcpy(found->name, name);
    found->shared_limit = 48 << 10;
    // An attribute is its format, its kind and two more bytes. In format 4, those give the size of what follows.
    const unsigned char *at = (const void *)(module->image + section->sh_offset), *end = at + section->sh_size;
    for (; at < end; at += 4 + (at[0] == 4 ? at[2] | at[3] << 8 : 0)) {
        const unsigned *words = (const void *)(at + 4);
        if (at[1] == THREADS_ATTRIBUTE) found->threads = words[0];
        if (at[1] == PARAMETER_ATTRIBUTE) found->sizes[words[1] & 0xffff] = words[2] >> 18, found->count++;
    }
    return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    IN_CONTEXT;
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES || value > 227 << 10) return CUDA_ERROR_INVALID_VALUE;
    function->shared_limit = value;
    return CUDA_SUCCESS;
}

// A map holds its address, so that a launch shows which one it was given.
CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *address,
                                const cuuint64_t *shape, const cuuint64_t *strides, const cuuint32_t *box,
                                const cuuint32_t *steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
    ENTER;
    if ((size_t)address % 16 || strides[0] % 16 || box[0] > 256) return CUDA_ERROR_INVALID_VALUE;
    memset(map, 0, sizeof *map);
    memcpy(map, &address, sizeof address);
    SAY("{\"call\": \"map\", \"address\": %zu, \"inner\": [%zu, %zu], \"stride\": %zu, \"box\": [%u, %u]}\n",
        (size_t)address, shape[0], shape[1], strides[0], box[0], box[1]);
    return CUDA_SUCCESS;
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *address,
                                 const cuuint64_t *shape, const cuuint64_t *strides, const int *lower, const int *upper,
                                 cuuint32_t channels, cuuint32_t pixels, const cuuint32_t *steps,
                                 CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                 CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
    ENTER;
    if (rank != 4 || (size_t)address % 16 || strides[0] % 16 || channels > 256) return CUDA_ERROR_INVALID_VALUE;
    memset(map, 0, sizeof *map);
    SAY("{\"call\": \"im2col\", \"lower\": [%d, %d], \"upper\": [%d, %d], \"box\": [%u, %u], \"steps\": [%u, %u]}\n",
        lower[0], lower[1], upper[0], upper[1], channels, pixels, steps[1], steps[2]);
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *c, CUfunction function, void **parameters, void **extra) {
    IN_CONTEXT;
    if (extra || c->blockDimX != function->threads || c->sharedMemBytes > function->shared_limit)
        return CUDA_ERROR_INVALID_VALUE;
    char *line;
    size_t length;
    FILE *out = c->hStream->capture ?: open_memstream(&line, &length);
    int overlaps = 0, cluster = 1;
    for (CUlaunchAttribute *each = c->attrs; each < c->attrs + c->numAttrs; each++) {
        if (each->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) cluster = each->value.clusterDim.x;
        if (each->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION) overlaps = each->value.programmaticStreamSerializationAllowed;
    }
    fprintf(out, "{\"call\": \"launch\", \"name\": \"%s\", \"grid\": %u, \"shared\": %u, \"cluster\": %d, \"overlaps\": %d, \"arguments\": [",
            function->name, c->gridDimX, c->sharedMemBytes, cluster, overlaps);
    // Each is its size, and its first eight bytes.
    for (int number = 0; number < function->count; number++) {
        size_t value = 0, size = function->sizes[number];
        memcpy(&value, parameters[number], size < 8 ? size : 8);
        fprintf(out, "%s[%zu, %zu]", number ? ", " : "", size, value);
    }
    fprintf(out, "]}\n");
    if (c->hStream->capture) c->hStream->graph->launches++;
    else { fclose(out); SAY("%s", line); free(line); }
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) { IN_CONTEXT; *stream = calloc(1, sizeof **stream); return CUDA_SUCCESS; }

CUresult cuStreamSynchronize(CUstream stream) {
    IN_CONTEXT;
    if (stream && stream != CU_STREAM_LEGACY) return stream->capture ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : CUDA_SUCCESS;
    SAY("{\"call\": \"wait for the default stream\"}\n");
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) { IN_CONTEXT; SAY("{\"call\": \"wait for all streams\"}\n"); return CUDA_SUCCESS; }

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    IN_CONTEXT;
    if (stream->capture) return CUDA_ERROR_ILLEGAL_STATE;
    stream->graph = calloc(1, sizeof *stream->graph);
    stream->capture = open_memstream(&stream->graph->text, &stream->graph->size);
    SAY("{\"call\": \"capture\"}\n");
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    fclose(stream->capture);
    stream->capture = NULL;
    *graph = stream->graph;
    IN_CONTEXT;
    return CUDA_SUCCESS;
}

// An executable graph is a copy of its graph.
CUresult cuGraphInstantiate(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
    IN_CONTEXT;
    CUgraph copy = memcpy(malloc(sizeof *graph), graph, sizeof *graph);
    copy->text = strdup(graph->text);
    *executable = (CUgraphExec)copy;
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) { IN_CONTEXT; free(graph->text); free(graph); return CUDA_SUCCESS; }
CUresult cuGraphExecDestroy(CUgraphExec graph) { IN_CONTEXT; free(((CUgraph)graph)->text); free(graph); return CUDA_SUCCESS; }

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    IN_CONTEXT;
    CUgraph graph = (CUgraph)executable;
    if (stream == CU_STREAM_LEGACY) SAY("{\"call\": \"start on the default stream\"}\n");
    SAY("%s", graph->text);
    for (int mark = 0; mark < graph->marks; mark++) graph->events[mark]->clock = launches_done + graph->marked_after[mark];
    launches_done += graph->launches;
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) { IN_CONTEXT; *event = calloc(1, sizeof **event); return CUDA_SUCCESS; }
CUresult cuEventRecord(CUevent event, CUstream stream) { IN_CONTEXT; event->clock = launches_done; return CUDA_SUCCESS; }

CUresult cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags) {
    IN_CONTEXT;
    CUgraph graph = stream->graph;
    if (!stream->capture || flags != CU_EVENT_RECORD_EXTERNAL || graph->marks == 2) return CUDA_ERROR_INVALID_VALUE;
    graph->events[graph->marks] = event;
    graph->marked_after[graph->marks++] = graph->launches;
    return CUDA_SUCCESS;
}

// Each launch "takes" a quarter of a millisecond.
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    IN_CONTEXT;
    *milliseconds = (end->clock - start->clock) * 0.25f;
    return CUDA_SUCCESS;
}

// The bindings ask for each function by its plain name, and by the version of CUDA that gave it its present form.
#define OFFER(function) if (!strcmp(name, #function)) *found = function
CUresult cuGetProcAddress(const char *name, void **found, int since, cuuint64_t flags, CUdriverProcAddressQueryResult *status) {
    *found = NULL;
    if (since > version()) return CUDA_SUCCESS;
    OFFER(cuDriverGetVersion); OFFER(cuInit); OFFER(cuDeviceGetCount); OFFER(cuDeviceGet); OFFER(cuDeviceGetName);
    OFFER(cuDeviceTotalMem); OFFER(cuDeviceGetAttribute); OFFER(cuDevicePrimaryCtxRetain); OFFER(cuCtxPushCurrent);
    OFFER(cuCtxPopCurrent); OFFER(cuCtxGetCurrent); OFFER(cuMemGetInfo); OFFER(cuMemAlloc); OFFER(cuMemFree);
    OFFER(cuMemcpyHtoDAsync); OFFER(cuMemcpyDtoHAsync); OFFER(cuMemcpyDtoDAsync); OFFER(cuMemsetD8Async);
    OFFER(cuModuleLoadData); OFFER(cuModuleUnload); OFFER(cuModuleGetFunction); OFFER(cuFuncSetAttribute);
    OFFER(cuTensorMapEncodeIm2col);
    OFFER(cuTensorMapEncodeTiled); OFFER(cuLaunchKernelEx); OFFER(cuStreamCreate); OFFER(cuStreamSynchronize);
    OFFER(cuStreamBeginCapture); OFFER(cuStreamEndCapture); OFFER(cuGraphInstantiateWithFlags); OFFER(cuGraphDestroy);
    OFFER(cuGraphExecDestroy); OFFER(cuGraphLaunch); OFFER(cuEventCreate); OFFER(cuEventRecord);
    OFFER(cuEventRecordWithFlags); OFFER(cuEventElapsedTime); OFFER(cuMemHostAlloc); OFFER(cuCtxSynchronize);
    OFFER(cuMemHostRegister);
    return CUDA_SUCCESS;
}
