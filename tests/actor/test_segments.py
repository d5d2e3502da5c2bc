import numpy as np
import pytest

from apex_mesh.actor.segments import SegmentWriter
from apex_mesh.common.protocol.layout import Layout, Window


@pytest.mark.parametrize("seed", range(40))
def test_each_step_is_sent_once_in_a_whole_window_whatever_the_order_and_the_pauses(seed):
    rng = np.random.default_rng(seed)
    history, steps, lookahead, segment = rng.integers([0, 1, 1, 1], 5).tolist()
    window = Window(history=history, steps=steps, lookahead=lookahead, stride=steps)
    layout = Layout(window=window, segment=segment, envs=2, rows={}, windows={})
    writer, times = SegmentWriter(layout, 3), np.zeros(3, int)
    transitions, newest = set(), {}

    def truncate(copy):
        writer.truncate(copy)
        transitions.discard(newest.pop(copy, None))

    for _ in range(100):
        copies = rng.permutation(3)[: rng.integers(1, 4)]
        times[copies] += 1
        names = 1000 * copies + times[copies]
        writer.append(copies, {"name": names, "last": np.zeros(len(copies), bool)})
        transitions.update(names.tolist())
        newest.update(zip(copies.tolist(), names.tolist(), strict=True))
        if rng.random() < 0.2:
            truncate(int(rng.integers(3)))
    for copy in range(3):
        truncate(copy)

    sent = []
    while writer.ready:
        rows = writer.take(2)
        assert 1 <= len(rows["last"]) <= 2
        name, last = rows["name"], rows["last"]
        own = slice(window.lead, window.lead + layout.segment_steps)
        sent += name[:, own][~last[:, own]].tolist()
        assert (np.diff(name)[:, own][~last[:, own]] == 1).all(), "a step leads to its own next row"
    assert sorted(sent) == sorted(transitions)
