"""One instance of an FMU after another, and the two ways of taking it through a step."""

import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from math import inf, isclose
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from fmpy import instantiate_fmu
from fmpy.fmi1 import FMICallException
from fmpy.fmi2 import fmi2Discard, fmi2Terminated

from apex_mesh.common.envs.fmu.archive import library_in

USUAL_TOLERANCE, SOLVER_STEPS = 1e-5, 50
"""FMPy's own. The second is the fewest that the solver takes in an episode."""


class Simulation:
    """Owns the instance. Each episode gets a new one, since many units fail to reset."""

    def __init__(self, folder: Path, description: Any) -> None:
        self._folder, self._description = folder, description
        self.version = int(description.fmiVersion[0])
        self.unit: Any = None
        interface = description.coSimulation or description.modelExchange
        self.one_per_process = bool(interface.canBeInstantiatedOnlyOncePerProcess)
        tolerance = getattr(description.defaultExperiment, "tolerance", None)
        self._tolerance = None if tolerance is None else float(tolerance)

    def renew(self) -> bool:
        """Returns whether the library was loaded anew, as it is for a unit with global state."""
        if self.unit and not self.one_per_process:
            self._free()
            self.unit.instantiate()
            return False
        self.close()
        library = library_in(self._folder, self._description)
        with tempfile.NamedTemporaryFile(dir=library.parent, suffix=library.suffix) as copy:
            path = shutil.copy(library, copy.name) if self.one_per_process else None
            self.unit = instantiate_fmu(str(self._folder), self._description, library_path=path)
        return True

    def begin(self, start: float, stop: float, set_inputs: Callable[[], object]) -> None:
        times = {"tolerance": self._tolerance, "startTime": start, "stopTime": None}
        if self.version == 2:
            self.unit.setupExperiment(**times)
        self.unit.enterInitializationMode(**times if self.version == 3 else {})
        set_inputs()
        self.unit.exitInitializationMode()

    def step(self, now: float, seconds: float, set_inputs: Callable[[], object]) -> bool:
        """Returns whether the model has asked to end."""
        set_inputs()
        if self.version == 3:
            return bool(self.unit.doStep(now, seconds)[1])
        try:
            self.unit.fmi2DoStep(self.unit.component, now, seconds, True)
        except FMICallException as error:
            if error.status == fmi2Discard and self.unit.getBooleanStatus(fmi2Terminated):
                return True
            raise
        return False

    def close(self) -> None:
        if self.unit:
            self._free()
            if self.one_per_process:
                self.unit.freeLibrary()
            self.unit = None

    def _free(self) -> None:
        with suppress(FMICallException):  # it has failed, or has never begun
            self.unit.terminate()
        getattr(self.unit, f"fmi{self.version}FreeInstance")(self.unit.component)


class ModelExchange(Simulation):
    """The unit gives only derivatives and events, and CVODE integrates them."""

    def begin(self, start: float, stop: float, set_inputs: Callable[[], object]) -> None:
        from fmpy.sundials import CVodeSolver

        super().begin(start, stop, set_inputs)
        self._settle()
        unit, description = self.unit, self._description
        self._solver = CVodeSolver(
            nx=description.numberOfContinuousStates,
            nz=description.numberOfEventIndicators,
            get_x=unit.getContinuousStates,
            set_x=unit.setContinuousStates,
            get_dx=unit.getDerivatives if self.version == 2 else unit.getContinuousStateDerivatives,
            get_z=unit.getEventIndicators,
            get_nominals=unit.getNominalsOfContinuousStates,
            set_time=unit.setTime,
            input=SimpleNamespace(apply=lambda time: None),  # they are held through a step
            startTime=start,
            maxStep=(stop - start) / SOLVER_STEPS,
            relativeTolerance=self._tolerance or USUAL_TOLERANCE,
        )

    def step(self, now: float, seconds: float, set_inputs: Callable[[], object]) -> bool:
        end, over = now + seconds, self._event(now, set_inputs)
        while not (over or isclose(now, end, rel_tol=1e-12)):
            goal = (
                end if isclose(self._next_event, end, rel_tol=1e-12) else min(end, self._next_event)
            )
            crossed, _, now = self._solver.step(now, goal)
            self.unit.setTime(now)
            asked = False
            if self._description.modelExchange.needsCompletedIntegratorStep:
                asked, over = self.unit.completedIntegratorStep()
            if not over and (crossed or asked or isclose(now, self._next_event, rel_tol=1e-12)):
                over = self._event(now, dict)
        return bool(over)

    def _event(self, now: float, set_inputs: Callable[[], object]) -> bool:
        self.unit.enterEventMode()
        set_inputs()
        if not (over := self._settle()):
            self._solver.reset(now)
        return over

    def _settle(self) -> bool:
        update = (
            self.unit.newDiscreteStates if self.version == 2 else self.unit.updateDiscreteStates
        )
        again, over = True, False
        while again and not over:
            again, over, _, _, has_next, when = update()
        self._next_event = when if has_next else inf
        if not over:
            self.unit.enterContinuousTimeMode()
        return bool(over)
