"""The process that decodes for a preprocessing task."""

import os

import pytest
from framecast.preprocess.decoder import DecoderProcess

pytestmark = pytest.mark.slow


def test_a_crashed_decoder_is_replaced():
    decoder = DecoderProcess()
    assert [issue.reason for issue in decoder.read("bad", os.abort, 60)] == ["its decoder crashed"]
    assert list(decoder.read("good", "ab".__iter__, 60)) == ["a", "b"]


def test_an_abandoned_read_does_not_affect_the_next():
    decoder = DecoderProcess()
    abandoned, later = (decoder.read(name, name.__iter__, 60) for name in ("abc", "xyz"))
    assert (next(abandoned), next(later)) == ("a", "x")
    abandoned.close()
    assert list(later) == ["y", "z"]
