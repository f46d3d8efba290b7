import dataclasses
import os

import pytest


@pytest.fixture(autouse=True)
def _speed_up_interpreter(monkeypatch):
    """Triton's interpreter patches its language on every inner call; once a launch and module is enough."""
    if os.environ.get("TRITON_INTERPRET") != "1":
        return
    from triton.runtime.interpreter import InterpretedFunction, interpreter_builder

    patched_modules, run_kernel, call_function = set(), InterpretedFunction.run, InterpretedFunction.__call__

    def launch(self, *arguments, **options):
        patched_modules.clear()
        return run_kernel(self, *arguments, **options)

    def call(self, *arguments, **options):
        if self.fn.__module__ in patched_modules:
            return self.rewrite()(*arguments, **options)
        patched_modules.add(self.fn.__module__)
        return call_function(self, *arguments, **options)

    monkeypatch.setattr(InterpretedFunction, "run", launch)
    monkeypatch.setattr(InterpretedFunction, "__call__", call)
    # Its check of every integer operation for overflow is slow, and asserts nothing by default.
    monkeypatch.setattr(
        interpreter_builder,
        "options",
        dataclasses.replace(interpreter_builder.options, sanitize_overflow=False),
    )
