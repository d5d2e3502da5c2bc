import pytest

from apex_mesh.cli.studies.space import Range, read_space, require_usable
from apex_mesh.common.base.errors import ConfigError

RATE = "{ low = 1e-4, high = 1e-2, log = true }"


@pytest.fixture
def space(tmp_path):
    def read(text):
        (path := tmp_path / "space.toml").write_text(text, newline="")
        return read_space(path)

    return read


@pytest.mark.parametrize(
    "text",
    [
        f"[optimizer]\nlearning_rate = {RATE}\n[network]\nhidden = [[8], [8, 8]]",
        f'\ufeff"optimizer.learning_rate" = {RATE}\r\nnetwork.hidden = [[8], [8, 8]]\r\n',
        f"optimizer.learning_rate = {RATE}\nnetwork.hidden.choices = [[8], [8, 8]]",
    ],
)
def test_each_way_to_write_a_space_gives_the_same(space, text):
    rate = Range(low=1e-4, high=1e-2, log=True)
    assert space(text) == {"optimizer.learning_rate": rate, "network.hidden": [[8], [8, 8]]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "names no setting"),
        ("agent.gamma = 0.9", "agent.gamma the value 0.9"),
        ("agent.gamma = []", "list of choices"),
        ("agent.gamma = { low = 1, high = 0.5 }", "low must be below high"),
        ("agent.gamma = { low = 0, high = 1, log = true }", "above 0"),
        ("agent.gamma = { low = 0.5 }", "high: field required"),
        ("agent.gamma = { low = 0.5, high = 1, lgo = true }", "lgo"),
        ("run.seed = [1, 2]", "cannot vary run.seed"),
        ('agent.gamma = [1]\n"agent.gamma" = [1]', "twice"),
        ("agent.gama = [0.9]", "Did you mean 'agent.gamma'"),
        ("agent.gamma = [2, 3]", "Bad value 2 for agent.gamma"),
        ("agent.gamma = { low = 0, high = 1 }", r"only 0 and 1.*0\.0"),
    ],
)
def test_a_mistake_in_the_space_is_named(space, text, message):
    with pytest.raises(ConfigError, match=message):
        require_usable(space(text), {})
