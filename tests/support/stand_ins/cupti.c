// A stand-in for CUPTI's activity API. A flush hands over the kernels of `add_kernel`, in CUPTI's own records.
#include <string.h>
#include <cupti_activity.h>

static CUpti_BuffersCallbackRequestFunc request;
static CUpti_BuffersCallbackCompleteFunc complete;
static CUpti_ActivityKernel9 records[64];
static char names[64][32];
static int count, enabled;

void add_kernel(const char *name, uint64_t start, uint64_t end) {
    if (!enabled) return;
    memset(&records[count], 0xff, sizeof records[count]);
    records[count].kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
    records[count].start = start, records[count].end = end;
    records[count].name = strcpy(names[count], name);
    count++;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc first, CUpti_BuffersCallbackCompleteFunc second) {
    request = first, complete = second;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
    enabled = kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
    enabled &= kind != CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
    return CUPTI_SUCCESS;
}

// Each buffer takes two records, so that several are needed.
CUptiResult cuptiActivityFlushAll(uint32_t flag) {
    for (int first = 0; flag == CUPTI_ACTIVITY_FLAG_FLUSH_FORCED && first < count; first += 2) {
        uint8_t *buffer;
        size_t size, most, filled = (count - first < 2 ? 1 : 2) * sizeof *records;
        request(&buffer, &size, &most);
        if ((size_t)buffer % 8 || size < filled) return CUPTI_ERROR_INVALID_PARAMETER;
        memcpy(buffer, records + first, filled);
        complete(NULL, 0, buffer, size, filled);
    }
    count = 0;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t filled, CUpti_Activity **record) {
    uint8_t *next = *record ? (uint8_t *)*record + sizeof *records : buffer;
    if (next >= buffer + filled) return CUPTI_ERROR_MAX_LIMIT_REACHED;
    *record = (CUpti_Activity *)next;
    return CUPTI_SUCCESS;
}
