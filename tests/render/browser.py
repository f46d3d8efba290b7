"""Headless Chromium, driven through the DevTools protocol over a pair of pipes."""

import base64
import contextlib
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)

_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --hide-scrollbars --remote-debugging-pipe"
)


@contextlib.contextmanager
def open_tab():
    sandbox_flags = ["--no-sandbox"] if os.geteuid() == 0 else []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [CHROMIUM, *_FLAGS.split(), *sandbox_flags, f"--user-data-dir={profile}", "about:blank"]
        # Chromium reads commands from descriptor 3, and writes responses to 4.
        with subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as process:
            try:
                yield Tab(process)
            finally:
                process.terminate()


class Tab:
    def __init__(self, process):
        self._process, self._buffer, self._session, self._events = process, b"", {}, []
        target = self.call_method("Target.createTarget", url="about:blank")
        self._session = self.call_method("Target.attachToTarget", flatten=True, **target)
        self.call_method("Page.enable")
        self.call_method("Network.enable")

    def call_method(self, method, **params):
        message = {"id": 1, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        self._process.stdin.flush()
        while "id" not in (response := self._receive_message()):
            pass
        assert "error" not in response, response
        return response["result"]

    def _receive_message(self):
        while b"\0" not in self._buffer:
            data = self._process.stdout.read1(2**20)
            assert data, "Chromium has stopped."
            self._buffer += data
        text, _, self._buffer = self._buffer.partition(b"\0")
        self._events.append(json.loads(text))
        return self._events[-1]

    def _get_events(self, method):
        return [event["params"] for event in self._events if event.get("method") == method]

    def load_page(self, path, width=1100, scheme="light", vision="none"):
        self.call_method(
            "Emulation.setDeviceMetricsOverride", width=width, height=800, deviceScaleFactor=1, mobile=False
        )
        self.call_method(
            "Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}]
        )
        self.call_method("Emulation.setEmulatedVisionDeficiency", type=vision)
        self._events.clear()
        self.call_method("Page.navigate", url=Path(path).absolute().as_uri())
        while not self._get_events("Page.loadEventFired"):
            self._receive_message()

    @property
    def requests(self):
        return [event["request"]["url"] for event in self._get_events("Network.requestWillBeSent")]

    def evaluate_script(self, script):
        response = self.call_method("Runtime.evaluate", expression=script, returnByValue=True)
        assert "exceptionDetails" not in response, response
        return response["result"].get("value")

    def capture_screenshot(self, top=0, height=None, scale=1):
        width, page_height = self.evaluate_script("[innerWidth, document.documentElement.scrollHeight]")
        clip = {
            "x": 0,
            "y": top,
            "width": width,
            "height": min(height or page_height, page_height - top),
            "scale": scale,
        }
        return base64.b64decode(
            self.call_method("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)["data"]
        )
