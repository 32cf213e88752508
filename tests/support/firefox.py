"""The system's Firefox, driven through Marionette. Playwright supports only its own build of Firefox."""

import base64
import json
import socket
import subprocess
import time
from contextlib import contextmanager

_TIMEOUT_SECONDS = 120
_KEY_CODES = {"Tab": "\ue004", "Escape": "\ue00c", "Shift": "\ue008", "ArrowLeft": "\ue012", "ArrowDown": "\ue015"}


def wait_until(predicate):
    """Return the first true result of `predicate`."""
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while not (result := predicate()):
        assert time.monotonic() < deadline, f"{predicate} was false for {_TIMEOUT_SECONDS} s"
        time.sleep(0.1)
    return result


class FirefoxPage:
    """One tab, with the methods of `browser.ChromiumPage`."""

    def __init__(self, stream):
        self._stream = stream
        self._read_message()
        self._send("NewSession")

    def _read_message(self):
        length = b"".join(iter(lambda: self._stream.read(1) or b":", b":"))
        return json.loads(self._stream.read(int(length)))

    def _send(self, command, **parameters):
        message = json.dumps([0, 0, f"WebDriver:{command}", parameters]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._read_message()
        assert error is None, error
        return result.get("value")

    def open(self, url, width):
        """Load `url` in a window of `width` pixels, which Firefox widens to at least 500."""
        self._send("Navigate", url="about:blank")
        self._send("SetWindowRect", width=width, height=900)
        self._send("Navigate", url=url)

    def reload(self):
        self._send("Refresh")

    def evaluate(self, expression):
        return self._send("ExecuteScript", script=f"return {expression}", args=[])

    def click(self, x, y):
        move = {"type": "pointerMove", "x": round(x), "y": round(y)}
        actions = [move, {"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}]
        self._send("PerformActions", actions=[{"type": "pointer", "id": "mouse", "actions": actions}])

    def press(self, combination):
        keys = [_KEY_CODES[name] for name in combination.split("+")]
        actions = [{"type": kind, "value": key} for kind in ("keyDown", "keyUp") for key in keys]
        self._send("PerformActions", actions=[{"type": "key", "id": "keyboard", "actions": actions}])

    def take_screenshot(self):
        return base64.b64decode(self._send("TakeScreenshot", full=False))


@contextmanager
def launch_firefox(executable, profile_directory):
    """Yield the tab of a headless Firefox that prefers the dark colour scheme."""
    preferences = {"marionette.port": 0, "layout.css.prefers-color-scheme.content-override": 0}
    lines = (f"user_pref({json.dumps(name)}, {value});\n" for name, value in preferences.items())
    (profile_directory / "user.js").write_text("".join(lines))
    command = [executable, "--headless", "--marionette", "--no-remote", "--profile", profile_directory]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            port_file = profile_directory / "MarionetteActivePort"
            port = int(wait_until(lambda: port_file.exists() and port_file.read_text()))
            with socket.create_connection(("127.0.0.1", port), _TIMEOUT_SECONDS) as connection:
                yield FirefoxPage(connection.makefile("rwb"))
        finally:
            process.terminate()
