"""No bit of an entry can change unnoticed."""

import numpy as np
import pytest

from backends.text.prompt_cache.entry_file import DamagedEntry, read_entry, write_entry


@pytest.mark.parametrize("tokens", [b"", bytes(range(8))])
def test_any_changed_bit_is_damage(tmp_path, tokens):
    path, state = tmp_path / "entry", np.arange(16, dtype=np.uint8)
    with path.open("wb") as file:
        write_entry(file, path.name, tokens, state)
    sound = path.read_bytes()
    assert read_entry(path)[1].tobytes() == state.tobytes()

    for bit in range(8 * len(sound)):
        path.write_bytes((int.from_bytes(sound) ^ 1 << bit).to_bytes(len(sound)))
        with pytest.raises(DamagedEntry):
            read_entry(path)
