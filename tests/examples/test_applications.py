"""The transformer block and the camera pipeline compare themselves with NumPy and PyTorch."""

import importlib.util

from examples import camera, transformer


def test_the_transformer_block(capsys):
    transformer.main(tokens=37, heads=3, width=19)
    printed = capsys.readouterr().out
    assert "matches NumPy" in printed
    assert ("matches PyTorch" in printed) == bool(importlib.util.find_spec("torch"))


def test_the_camera_pipeline(capsys):
    camera.main(height=67, width=131)
    assert "matches NumPy" in capsys.readouterr().out
