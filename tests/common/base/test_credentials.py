import pytest

from apex_mesh.common.base.credentials import masked, scrubbed, withheld
from apex_mesh.common.base.settings import Config
from apex_mesh.common.base.tables import flatten, merge
from apex_mesh.common.runs.validation import parse_config


@pytest.mark.parametrize(
    "kwargs",
    [
        {"token": "S3cr3t"},
        {"db": {"Password": "S3cr3t", "user": "me"}},
        {"weatherApiKey": "S3cr3t"},
        {"credentials": {"key": "S3cr3t"}},
        {"servers": ["amqp://me:S3cr3t@plant:5672/x", "amqp://plant:5672"]},
        {"url": "https://plant/x?site=1&access_token=S3cr3t&n=2"},
        {"url": "db://me:p@S3cr3t@plant"},
        {"url": "db://me:p/S3cr3t@plant/x", "repo": "https://S3cr3t@plant/x"},
        {"odbc": "Server=plant;Pwd = S3cr3t;", "auth": ["me", "S3cr3t"], "token_v2": "S3cr3t"},
        {"command": ["plant", "--api-token", "S3cr3t", "--fast"]},
        {"command": "plant -password S3cr3t --fast", "more": ["--token=S3cr3t"]},
    ],
)
def test_a_secret_is_masked_and_can_be_put_back(kwargs):
    shown = masked(kwargs)
    assert "S3cr3t" not in str(shown) + scrubbed(f"It refused {kwargs}.", kwargs)
    assert (masked(shown), merge(shown, withheld(kwargs, shown))) == (shown, kwargs)


def test_nothing_else_is():
    kwargs = {"pad_token": 0, "token_file": "a", "use_token": True} | {
        "max_tokens": 5,
        "url": "http://plant:80/a@b",
        "command": ["plant", "--token-file", "a", "token", "b", "a one-token answer"],
        "flags": ["--auth", "--no-auth", "model.fmu", "--auth --no-auth model.fmu"],
    }
    kwargs["token"] = {"from_env": "TOKEN"}
    config: Config = parse_config({"env": {"kwargs": kwargs}})
    assert flatten(masked(config.to_tables())) == flatten(config.to_tables())
