from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import pytest
from gymnasium import spaces

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.settings import LogSettings
from apex_mesh.common.episodes.trajectories import Trajectory
from apex_mesh.common.runs.logs import read_log
from apex_mesh.common.spaces.baseline import Baseline
from apex_mesh.common.spaces.task import TaskSpec

TASK = TaskSpec(spaces.Box(-np.inf, np.inf, (2,)), spaces.Box(0, 1, (1,)))
COLUMNS = {"observations": ["level", "flow"], "actions": ["valve"], "reward": "pay", "time": "time"}
TIMES = [datetime(2026, 3, 4, 22) + timedelta(minutes=30 * n) for n in range(8)]


def lines(dates="%Y-%m-%d %H:%M:%S", apart=",", point="."):
    rows = (
        [
            f"{when:{dates}}",
            *(str(x).replace(".", point) for x in (n + 0.25, 1200.5 + n, n / 8, -n)),
        ]
        for n, when in enumerate(TIMES)
    )
    return [apart.join(row) for row in [["time", "level", "flow", "valve", "pay"], *rows]]


CLEAN, GERMAN = lines(), lines("%d.%m.%Y %H:%M", ";", ",")


@pytest.fixture
def read(tmp_path):
    def read(text, task=TASK, encoding="utf-8", **settings):
        (path := tmp_path / "log.csv").write_bytes("\n".join(text).encode(encoding))
        return read_log(str(path), LogSettings(**COLUMNS | settings), task)

    return read


def changed(old, new, text=CLEAN):
    return [line.replace(old, new) for line in text]


def test_a_log_gives_the_rows_of_the_same_episode_played(read):
    seen = [np.float32([n + 0.25, 1200.5 + n]) for n in range(8)]
    actions, rewards = [np.float32([n / 8]) for n in range(7)], [-n for n in range(7)]
    expected = Trajectory(seen, [None] * 8, actions, rewards, [False] * 7).rows(TASK)
    rows = read(CLEAN)
    rows["action"][-1] = 0
    np.testing.assert_equal(rows, expected)


@pytest.mark.parametrize(
    "text",
    [
        GERMAN,
        changed("120", "1.20", GERMAN),
        changed("120", "1\u00a020", GERMAN),
        ["\ufeff" + CLEAN[0], *CLEAN[1:]],
        ["Export of tank 3, level and flow", "", "sep=,", *CLEAN, "End of report"],
        [" TIME , Level,FLOW,Valve,Pay", *CLEAN[1:]],
        [CLEAN[0], ",m,l/s,-,EUR", *CLEAN[1:4], "", ",,,,", CLEAN[0], *CLEAN[4:], "", ""],
        [CLEAN[0], ",m,l/s,0-1,EUR", *CLEAN[1:]],
        *map(lines, ["%Y%m%d%H%M%S", "%Y%m%d%H%M", "%Y-%m-%d %I:%M %p", "%Y-%m-%d %H:%M:%S UTC"]),
        [f"{line},,\r" for line in CLEAN],
        ['"' + line.replace(";", '","') + '"' for line in GERMAN],
        [CLEAN[0], *CLEAN[:0:-1]],
        changed(",-", ",\u2212"),
        lines(apart="\t"),
        *map(lines, ["%m/%d/%Y %I:%M %p", "%d/%m/%y %H:%M", "%Y-%m-%dT%H:%M:%S+01:00", "%s"]),
        *map(lines, ["%d-%b-%y %H:%M:%S", "%Y/%m/%d %H:%M", "%d %B %Y %H:%M"]),
    ],
)
def test_a_file_as_it_is_really_saved_gives_the_same(read, text):
    np.testing.assert_equal(read(text), read(CLEAN))


@pytest.mark.parametrize(
    ("text", "lasts", "counts"),
    [
        ([*CLEAN[:4], *CLEAN[5:]], [2, 6], "0 lack a value, and 1 follow"),
        (changed(",3.25,", ",Bad,"), [2, 6], "1 lack a value, and 0 follow"),
        (changed(",3.25,", ",#DIV/0!,"), [2, 6], "1 lack a value, and 0 follow"),
        ([*CLEAN[:-1], CLEAN[-1][:-12]], [6], "1 lack a value"),
    ],
)
def test_gaps_and_missing_values_split_episodes_and_are_counted(read, caplog, text, lasts, counts):
    caplog.set_level("INFO")
    rows = read(text)
    assert np.flatnonzero(rows["last"]).tolist() == lasts
    assert counts in caplog.text
    assert (rows["reward"][1:] == -(rows["obs"][:-1, 0] - 0.25) * ~rows["first"][1:]).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (changed(",3.25,", ",3.2.5,"), "line 5 .* column 'level', '3.2.5' is not a number"),
        (changed(",3.25,", ",3,25,"), "Line 5 .* has 6 values"),
        (changed(",3.25,", ","), "Line 5 .* has 4 values"),
        (changed(";3,25;", ";3.25;", GERMAN), "column 'level'"),
        (changed("0.375", "37.5"), "line 5 .* 'valve', '37.5' is not a number from 0 to 1"),
        (changed("2026-03-04 23:30:00", "soon"), "line 5 .* 'time'"),
        (changed("level", "levels"), "Did you mean 'levels'"),
        ([f"{CLEAN[0]},level", *(f"{line},0" for line in CLEAN[1:])], "several columns"),
        (["time;level;flow;valve;pay", "1;1.234;1;0;0", "2;2.345;1;0;0"], "line 2 .* thousands"),
        (lines("%Y-%m-%d"), "mostly equal times"),
        (CLEAN[:1], "no rows"),
        ([""], "is empty"),
        ([CLEAN[0], *(line.rpartition(",")[0] + "," for line in CLEAN[1:])], "'pay' .* no number"),
        (CLEAN[:2], "mostly equal times|no two whole rows"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(read, text, message):
    with pytest.raises(ConfigError, match=message):
        read(text)


def test_another_encoding_matters_only_where_it_hides_a_column(read):
    np.testing.assert_equal(read(["Kühlhaus", *CLEAN], encoding="cp1252"), read(CLEAN))
    with pytest.raises(ConfigError, match="Save it as CSV UTF-8"):
        read(CLEAN, encoding="utf-16")


def test_rows_at_another_rate_than_the_envs_are_refused(read):
    with pytest.raises(ConfigError, match="1800 s apart, and the env's steps are 900 s"):
        read(CLEAN, replace(TASK, step_seconds=900))


def test_episodes_terminations_choices_and_a_reward_function(read):
    task = TaskSpec(spaces.Discrete(3, start=1), spaces.Discrete(2))
    text = ["run,level,valve,done", "a,1,off,no", "a,2,on,yes", "b,3,on,no", "b,1,off,no"]
    settings = {"observations": ["level"], "time": None, "episode": "run", "terminated": "done"}
    rows = read(text, task, reward="support.plants:tenth_of_level", **settings)
    assert rows["obs"].argmax(1).tolist() == [0, 1, 1, 2, 0]
    assert rows["action"][~rows["last"]].tolist() == [0, 1, 1]
    assert rows["reward"] == pytest.approx([0, 0.1, 0.2, 0, 0.3])
    assert np.flatnonzero(rows["terminal"]).tolist() == [2]


def test_for_a_correction_the_logged_action_is_the_controllers_and_bounds_get_costs(read):
    baseline = Baseline("a:b", spans=[0.1])
    rows = read(
        CLEAN, replace(TASK, baseline=baseline, shows_action=True, constraints=["pay.mean>=-1"])
    )
    assert not rows["action"].any()
    assert rows["obs"][:3, 2:].tolist() == [[0, 0], [0.125, 0], [0.25, 0.125]]
    assert rows["costs"][:4, 0].tolist() == [0, -1, 0, 1]


@pytest.mark.parametrize("dates", ["%s", "%Y%m%d%H%M", "%Y-%m-%d %H:%M"])
def test_a_log_at_another_rate_is_refused_however_it_tells_the_time(read, dates):
    with pytest.raises(ConfigError, match="1800 s apart"):
        read(lines(dates), replace(TASK, step_seconds=60))
