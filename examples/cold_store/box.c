/* The exported policy beside the PI controller, as on the plant's own box. Here the model stands
 * in for the plant. It reads the tonnes, the goods' temperature and the first second, and then the
 * outside temperature and the price of each quarter of an hour. It prints the day's cost.
 */
#include <stdio.h>

#include "model/sources/cold_store.c"
#include "policy.h"

int main(void)
{
    double *plant = fmi2Instantiate(), now, cost = 0;
    policy_state state;

    if (scanf("%lf %lf %lf", &plant[TONNES], &plant[GOODS], &now) != 3) return 1;
    fmi2SetupExperiment(plant, 0, 0, now);
    fmi2ExitInitializationMode(plant);
    policy_reset(&state);
    for (; scanf("%lf %lf", &plant[OUTSIDE], &plant[PRICE]) == 2; now += 900) {
        const float seen[] = {plant[AIR], plant[GOODS], plant[OUTSIDE], plant[PRICE], plant[HOUR]};
        float controller_action = plant[PI_CHILLER], action;
        if (policy_act(&state, seen, &controller_action, &action)) fputs("Declined.\n", stderr);
        plant[CHILLER] = action;
        fmi2DoStep(plant, now, 900);
        cost += plant[COST];
    }
    printf("%.9g\n", cost);
    fmi2FreeInstance(plant);
    return 0;
}
