/* Stands in for libnvidia-ml.so.1, with the types of NVIDIA's header. The card is throttled while the file
 * `throttled` exists. The file `processes` lists the ids on it, all of which run kernels. Once the
 * file `hang` exists, a call deletes it and never returns. */

#include <nvml.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static int is_throttled(void) { return !access("throttled", F_OK); }

static unsigned list(unsigned *pids) {
    unsigned count = 0;
    FILE *file = fopen("processes", "r");
    while (file && fscanf(file, "%u", &pids[count]) == 1) count++;
    if (file) fclose(file);
    return count;
}

/* Has the library's lock for a while, as the real one's calls do. */
void hold_lock(void) { pthread_mutex_lock(&lock), usleep(20000), pthread_mutex_unlock(&lock); }

nvmlReturn_t nvmlInit_v2(void) { return fclose(fopen("opened", "w")); }
nvmlReturn_t nvmlShutdown(void) { return NVML_SUCCESS; }

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device) {
    return strncmp(uuid, "GPU-abababab-", 13) ? NVML_ERROR_NOT_FOUND : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t type, unsigned *mhz) {
    hold_lock();
    if (!unlink("hang"))
        for (;;) pause();
    *mhz = type == NVML_CLOCK_MEM ? 3201 : type != NVML_CLOCK_SM ? 0 : is_throttled() ? 990 : 1980;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCurrentClocksEventReasons(nvmlDevice_t device, unsigned long long *reasons) {
    *reasons = is_throttled() ? nvmlClocksEventReasonSwThermalSlowdown : nvmlClocksEventReasonGpuIdle;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned *mw) { return *mw = 350400, NVML_SUCCESS; }

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensor, unsigned *degrees) {
    return *degrees = sensor == NVML_TEMPERATURE_GPU ? 61 : 0, NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
    return *memory = (nvmlMemory_t){.total = 8000, .free = 5000, .used = 3000}, NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *percent) {
    return *percent = (nvmlUtilization_t){.gpu = 75, .memory = 10}, NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_t *all) {
    unsigned pids[8];
    *count = list(pids);
    for (unsigned at = 0; at < *count; at++) all[at] = (nvmlProcessInfo_t){.pid = pids[at]};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t device, nvmlProcessUtilizationSample_t *all, unsigned *count,
                                             unsigned long long since_us) {
    unsigned pids[8];
    *count = list(pids);
    for (unsigned at = 0; at < *count; at++)
        all[at] = (nvmlProcessUtilizationSample_t){.pid = pids[at], .timeStamp = since_us + 1, .smUtil = 40};
    return NVML_SUCCESS;
}
