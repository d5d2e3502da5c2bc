"""Each file in examples/, run as its docstring says."""

import re
import runpy
from pathlib import Path

from click.testing import CliRunner

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_wordle_shows_the_guesses_for_a_word(rig):
    settings = "agent.name=a3c", "learner.publish_every=1", "env.kwargs.words=['crane']"
    rig.learner(*settings, env="apex/Wordle-v0").steward.save()
    main, run = runpy.run_path(EXAMPLES / "wordle.py")["main"], str(rig.folder / "run")
    assert re.sub(r"\s", "", CliRunner().invoke(main, [run, "Crane"]).output) == "CRANEFoundit."
    assert "not among" in CliRunner().invoke(main, [run, "other"]).output
