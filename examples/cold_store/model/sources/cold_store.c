/* A cold store as an FMI 2 unit for co-simulation, with the PI controller that runs it today.
 * It stands in for what Simulink or a Modelica tool would export. */
#include <math.h>
#include <stdlib.h>

enum { CHILLER, OUTSIDE, PRICE, AIR, GOODS, COST, PI_CHILLER, HOUR, TONNES, COOLING, INTEGRAL, COUNT };
enum { OK = 0, ERROR = 3 };

static void control(double *v)
{
    v[PI_CHILLER] = fmin(1, fmax(0, v[INTEGRAL] + 0.25 * (v[AIR] - 3)));
}

void *fmi2Instantiate(void)
{
    double *v = calloc(COUNT, sizeof *v);
    if (v) v[AIR] = v[GOODS] = 3, v[TONNES] = 10, v[INTEGRAL] = 0.3, v[OUTSIDE] = 20;
    return v;
}

int fmi2SetupExperiment(double *v, int has_tolerance, double tolerance, double start)
{
    v[HOUR] = fmod(start / 3600, 24);
    return OK;
}

int fmi2ExitInitializationMode(double *v) { control(v); return OK; }

/* Heat is in kW and kWh, and time in hours. The goods spoil faster when warm, and frost harms them. */
int fmi2DoStep(double *v, double now, double seconds)
{
    const int parts = (int)ceil(seconds / 30);
    const double hours = seconds / 3600 / parts;
    v[COST] = 0;
    for (int part = 0; part < parts; ++part) {
        double from_goods = 4 * (v[GOODS] - v[AIR]), from_outside = 0.35 * (v[OUTSIDE] - v[AIR]);
        double efficiency = 5 - 0.08 * (v[OUTSIDE] - v[AIR]);
        double harm = pow(fmax(0, v[GOODS] - 5), 2) + pow(fmax(0, -v[AIR]), 2);
        v[COOLING] += (20 * v[CHILLER] - v[COOLING]) * hours / 0.1;
        v[AIR] += (from_goods + from_outside - v[COOLING]) * hours / 2.5;
        v[GOODS] -= from_goods * hours / v[TONNES];
        v[COST] += (v[COOLING] / efficiency * v[PRICE] + 0.3 * harm) * hours;
    }
    v[INTEGRAL] = fmin(1, fmax(0, v[INTEGRAL] + 0.1 * (v[AIR] - 3) * seconds / 3600));
    v[HOUR] = fmod((now + seconds) / 3600, 24);
    control(v);
    return OK;
}

int fmi2GetReal(double *v, const unsigned *places, size_t count, double *values)
{
    while (count--) values[count] = v[places[count]];
    return OK;
}

int fmi2SetReal(double *v, const unsigned *places, size_t count, const double *values)
{
    while (count--) v[places[count]] = values[count];
    return OK;
}

void fmi2FreeInstance(double *v) { free(v); }
const char *fmi2GetTypesPlatform(void) { return "default"; }
const char *fmi2GetVersion(void) { return "2.0"; }

#define ANSWERS(status, name) int fmi2##name(void) { return status; }
ANSWERS(OK, EnterInitializationMode) ANSWERS(OK, Terminate) ANSWERS(OK, SetDebugLogging)
ANSWERS(ERROR, Reset) ANSWERS(ERROR, CancelStep) ANSWERS(ERROR, GetDirectionalDerivative)
ANSWERS(ERROR, GetInteger) ANSWERS(ERROR, GetBoolean) ANSWERS(ERROR, GetString)
ANSWERS(ERROR, SetInteger) ANSWERS(ERROR, SetBoolean) ANSWERS(ERROR, SetString)
ANSWERS(ERROR, GetFMUstate) ANSWERS(ERROR, SetFMUstate) ANSWERS(ERROR, FreeFMUstate)
ANSWERS(ERROR, SerializedFMUstateSize) ANSWERS(ERROR, SerializeFMUstate)
ANSWERS(ERROR, DeSerializeFMUstate) ANSWERS(ERROR, SetRealInputDerivatives)
ANSWERS(ERROR, GetRealOutputDerivatives) ANSWERS(ERROR, GetStatus) ANSWERS(ERROR, GetRealStatus)
ANSWERS(ERROR, GetIntegerStatus) ANSWERS(ERROR, GetBooleanStatus) ANSWERS(ERROR, GetStringStatus)
