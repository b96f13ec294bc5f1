"""The message of a first run."""

import numba

from chainrisk_bayes.engine.jit import _CompileMessage


def test_only_what_later_runs_reuse_is_announced(capsys):
    listener = _CompileMessage()
    held = 1

    def is_announced(function):
        function.__module__ = "chainrisk_bayes.somewhere"
        listener.on_start(numba.core.event.Event("numba:compile", "start", {"dispatcher": numba.njit(function)}))
        return bool(capsys.readouterr().err)

    assert not is_announced(lambda: held)
    assert is_announced(lambda: 1)
