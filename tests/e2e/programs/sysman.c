/* Stands in for the Sysman half of libze_loader.so.1, with one card. No package has its header. */

#include <stdint.h>
#include <string.h>

#define TAGGED uint32_t stype; void *pNext
typedef struct { TAGGED; } zes_device_properties_t;
typedef struct { TAGGED; struct { uint8_t id[16]; } uuid; } zes_device_ext_properties_t;
typedef struct { TAGGED; uint32_t type; } zes_freq_properties_t;
typedef struct { TAGGED; double currentVoltage, request, tdp, efficient, actual; uint32_t throttleReasons; } zes_freq_state_t;
typedef struct { TAGGED; uint32_t health; uint64_t free, size; } zes_mem_state_t;
typedef struct { TAGGED; uint32_t type; uint8_t onSubdevice; uint32_t subdeviceId, location; uint64_t physicalSize; } zes_mem_properties_t;
typedef struct { uint64_t energy, timestamp; } zes_power_energy_counter_t;
enum { ZES_STRUCTURE_TYPE_DEVICE_EXT_PROPERTIES = 0x2d, ZES_STRUCTURE_TYPE_FREQ_STATE = 0x1b };
enum { ZES_FREQ_DOMAIN_GPU, ZES_FREQ_DOMAIN_MEMORY, ZES_FREQ_THROTTLE_REASON_FLAG_THERMAL_LIMIT = 8 };

/* The handles of a list are 1 and 2. */
static int two(uint32_t *count, uintptr_t *handles) { return *count = 2, handles[0] = 1, handles[1] = 2, 0; }
#define LIST(name) int name(uintptr_t owner, uint32_t *count, uintptr_t *handles) { return two(count, handles); }

int zesInit(uint32_t flags) { return 0; }
int zesDriverGet(uint32_t *count, uintptr_t *handles) { return two(count, handles); }
LIST(zesDeviceGet)
LIST(zesDeviceEnumFrequencyDomains)
LIST(zesDeviceEnumMemoryModules)
LIST(zesDeviceEnumPowerDomains)
LIST(zesDeviceEnumTemperatureSensors)

int zesDeviceGetProperties(uintptr_t device, zes_device_properties_t *properties) {
    zes_device_ext_properties_t *extension = properties->pNext;
    if (extension->stype != ZES_STRUCTURE_TYPE_DEVICE_EXT_PROPERTIES) return 1;
    for (int at = 0; at < 16; at++) extension->uuid.id[at] = device == 2 ? at : 0xff;
    return 0;
}

int zesFrequencyGetProperties(uintptr_t clock, zes_freq_properties_t *properties) {
    return properties->type = clock == 2 ? ZES_FREQ_DOMAIN_GPU : ZES_FREQ_DOMAIN_MEMORY, 0;
}

int zesFrequencyGetState(uintptr_t clock, zes_freq_state_t *state) {
    state->actual = clock == 2 ? 990 : -1, state->throttleReasons = ZES_FREQ_THROTTLE_REASON_FLAG_THERMAL_LIMIT;
    return state->stype != ZES_STRUCTURE_TYPE_FREQ_STATE;
}

int zesPowerGetEnergyCounter(uintptr_t domain, zes_power_energy_counter_t *counter) {
    static uint64_t us;
    us += 1000000;
    return counter->energy = 350 * us, counter->timestamp = us, 0;
}

int zesTemperatureGetState(uintptr_t sensor, double *degrees) { return *degrees = 59 + sensor, 0; }
/* The first module knows its physical size, and only the second has a size in its state that can be trusted. */
int zesMemoryGetProperties(uintptr_t module, zes_mem_properties_t *properties) { return properties->physicalSize = module == 1 ? 4000 : 0, 0; }
int zesMemoryGetState(uintptr_t module, zes_mem_state_t *state) { return state->size = module == 1 ? 2600 : 4000, state->free = 2500, 0; }
