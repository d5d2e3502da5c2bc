/* FMI 2, for co-simulation and for model exchange. A ball is pushed in several ways, and bounces.
 * With the parameter `single`, a library can make only one instance, ever. */
#include <stdlib.h>

enum { PUSH, HEIGHT, SPEED, GRAVITY, FAIL_AT, END_AT, SINGLE, GEAR, BOOST, MODE, BOUNCES, TIME, COUNT };
typedef struct { int again, end, nominals, values, has_next; double next; } Event;
static int instances;

static double force(double *v) { return v[PUSH] * v[GEAR] + v[BOOST] + 0.1 * v[MODE] - v[GRAVITY]; }

static int bounce(double *v)
{
    if (v[HEIGHT] > 0 || v[SPEED] >= 0) return 0;
    v[HEIGHT] = 1e-9, v[SPEED] *= -0.9, ++v[BOUNCES];
    return 1;
}

void *fmi2Instantiate(void)
{
    double *v = calloc(COUNT, sizeof *v);
    v[HEIGHT] = v[GEAR] = 1, v[GRAVITY] = 9.81, v[FAIL_AT] = v[END_AT] = 1e9, v[MODE] = 2;
    ++instances;
    return v;
}

int fmi2ExitInitializationMode(double *v) { return v[SINGLE] && instances > 1 ? 3 : 0; }

int fmi2DoStep(double *v, double now, double seconds)
{
    v[SPEED] += force(v) * seconds, v[HEIGHT] += v[SPEED] * seconds;
    bounce(v);
    return now >= v[FAIL_AT] ? 3 : now >= v[END_AT] ? 2 : 0;
}

#define ACCESS(name, type) \
    int fmi2Get##name(double *v, unsigned *at, size_t n, type *x) { while (n--) x[n] = v[at[n]]; return 0; } \
    int fmi2Set##name(double *v, unsigned *at, size_t n, type *x) { while (n--) v[at[n]] = x[n]; return 0; }
ACCESS(Real, double) ACCESS(Integer, int) ACCESS(Boolean, int)

int fmi2GetBooleanStatus(double *v, int kind, int *ended) { *ended = 1; return 0; }
int fmi2GetContinuousStates(double *v, double *x) { x[0] = v[HEIGHT], x[1] = v[SPEED]; return 0; }
int fmi2SetContinuousStates(double *v, double *x) { v[HEIGHT] = x[0], v[SPEED] = x[1]; return 0; }
int fmi2GetDerivatives(double *v, double *x) { x[0] = v[SPEED], x[1] = force(v); return 0; }
int fmi2GetEventIndicators(double *v, double *x) { x[0] = v[HEIGHT]; return 0; }
int fmi2GetNominalsOfContinuousStates(double *v, double *x) { x[0] = x[1] = 1; return 0; }
int fmi2CompletedIntegratorStep(double *v, int _, int *event, int *end) { return *event = *end = 0; }
int fmi2NewDiscreteStates(double *v, Event *event) { *event = (Event){.values = bounce(v)}; return 0; }
void fmi2FreeInstance(double *v) { free(v); }

#define ANSWERS(status, name) int fmi2##name(void) { return status; }
ANSWERS(0, SetupExperiment) ANSWERS(0, EnterInitializationMode) ANSWERS(0, Terminate)
ANSWERS(0, SetTime) ANSWERS(0, EnterEventMode) ANSWERS(0, EnterContinuousTimeMode)
ANSWERS(0, GetTypesPlatform) ANSWERS(0, GetVersion) ANSWERS(0, SetDebugLogging) ANSWERS(3, Reset)
ANSWERS(3, GetString) ANSWERS(3, SetString) ANSWERS(3, CancelStep) ANSWERS(3, GetDirectionalDerivative)
ANSWERS(3, GetFMUstate) ANSWERS(3, SetFMUstate) ANSWERS(3, FreeFMUstate) ANSWERS(3, SerializeFMUstate)
ANSWERS(3, SerializedFMUstateSize) ANSWERS(3, DeSerializeFMUstate) ANSWERS(3, SetRealInputDerivatives)
ANSWERS(3, GetRealOutputDerivatives) ANSWERS(3, GetStatus) ANSWERS(3, GetRealStatus)
ANSWERS(3, GetIntegerStatus) ANSWERS(3, GetStringStatus)
