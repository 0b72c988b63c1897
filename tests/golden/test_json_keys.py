import json

import pytest

from tests.golden.harness import FILES, list_keys
from tests.golden.json_outputs import SCENARIOS

GOLDEN_KEYS = json.loads((FILES / "json-keys.json").read_text())


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_json_output_keeps_released_keys(scenario, golden_bridge, tmp_path):
    outputs = scenario(golden_bridge, tmp_path)
    missing_keys = {
        command: missing
        for command, lines in outputs.items()
        if (missing := set(GOLDEN_KEYS[command]) - list_keys(lines))
    }
    assert not missing_keys
