// Streams, events that finish late, and graph capture.
#include <utility>

#include "state.h"

struct CUstream_st {
    int device;
};

// It finishes after SIM_EVENT_QUERIES queries, or at a synchronisation.
struct CUevent_st {
    long queries_left = 0;
    unsigned long synchronisations = 0;
};

static unsigned long synchronisations, captures;
static thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

int device_of(CUstream stream) { return stream > CU_STREAM_PER_THREAD ? stream->device : current->device; }

CUresult check_capture() {
    if (!driver().capturing || capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return CUDA_SUCCESS;
    driver().capture_is_ruined = true;
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

CUresult cuStreamCreate(CUstream *out, unsigned) {
    ENTER_CONTEXT;
    TRY(check_refusal(__func__));
    *out = new CUstream_st{current->device};
    return CUDA_SUCCESS;
}

CUresult cuStreamCreateWithPriority(CUstream *out, unsigned flags, int) { return cuStreamCreate(out, flags); }

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest) {
    ENTER_CONTEXT;
    if (least) *least = 0;
    if (greatest) *greatest = -5;
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy_v2(CUstream stream) {
    ENTER;
    delete stream;
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
    ENTER_CONTEXT;
    TRY(check_capture());
    synchronisations++;
    trim_pools();
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream) { return cuCtxSynchronize(); }

CUresult cuEventCreate(CUevent *out, unsigned) {
    ENTER_CONTEXT;
    *out = new CUevent_st;
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent event) {
    ENTER;
    delete event;
    return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent, unsigned) {
    ENTER_STREAM(stream);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    ENTER_STREAM(stream);
    *event = {simSetting("SIM_EVENT_QUERIES", 0), synchronisations};
    return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
    ENTER;
    return event->synchronisations == synchronisations && event->queries_left-- > 0 ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
    ENTER;
    event->queries_left = 0;
    return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent, CUevent) {
    ENTER;
    *milliseconds = 0.01;
    return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime_v2(float *milliseconds, CUevent start, CUevent end) { return cuEventElapsedTime(milliseconds, start, end); }

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    TRY(check_initialised());
    std::swap(*mode, capture_mode);
    return CUDA_SUCCESS;
}

// One capture at a time, and always in global mode.
CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode) {
    ENTER_CONTEXT;
    REQUIRE(stream && !driver().capturing);
    driver().capturing = stream;
    driver().capture_is_ruined = false;
    captures++;
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *out) {
    ENTER_CONTEXT;
    REQUIRE(stream && stream == driver().capturing);
    driver().capturing = nullptr;
    *out = driver().capture_is_ruined ? nullptr : reinterpret_cast<CUgraph>(captures);
    return *out ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id) {
    ENTER_CONTEXT;
    *status = driver().capture_is_ruined ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    if (!stream || stream != driver().capturing) *status = CU_STREAM_CAPTURE_STATUS_NONE;
    if (id) *id = captures;
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    return cuStreamGetCaptureInfo(stream, status, nullptr);
}
