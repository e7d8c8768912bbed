"""A case that needs an X display."""

import os

import pytest

from support.project import NO_NAMESPACES, in_namespace, processes_holding

WINDOW = """
import ctypes, os, signal, socket, struct, sys, tkinter
root = tkinter.Tk()
tkinter.Label(root, text="hello").pack()
root.update()
print(root.winfo_viewable(), os.environ["XAUTHORITY"], flush=True)
def server():
    with socket.socket(socket.AF_UNIX) as link:
        link.connect("\\0/tmp/.X11-unix/X" + os.environ["DISPLAY"][1:])
        return struct.unpack("3i", link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
"""
ENDINGS = {
    "closes": "root.destroy()",
    "crashes": "ctypes.string_at(0)",
    "hangs": "root.mainloop()",
    "has-no-cookie": "del os.environ['XAUTHORITY']; os.execv(sys.executable, sys.orig_argv)",
    "loses-its-server": "os.kill(server(), signal.SIGSEGV); root.mainloop()",
}


def cells_with_display(project, *options, endings=ENDINGS):
    text = "display = true\n"
    for name in endings:
        project.write(f"bug/{name}.py", WINDOW + ENDINGS[name])
        text += (
            f'cases.{name} = {{ run = "{name}.py", timeout = {4 if name == "hangs" else 60} }}\n'
        )
    project.write("bug/repro.toml", text)
    return {cell["case"]: cell for cell in project.cells("bug", "--python", "3.12", *options)}


def test_a_window_opens_and_the_outcome_is_the_programs_own(project, where):
    cells = cells_with_display(project, *where)
    closes, crashes = cells["closes"], cells["crashes"]
    assert closes["outcome"] == "pass", closes["message"]
    assert closes["stdout"].startswith("1 ")
    assert not closes["stderr"]
    assert not any("child process" in note for note in closes["notes"])
    assert (crashes["outcome"], crashes["child"]) == ("segfault", False)
    assert "string_at" in crashes["signature"]
    assert cells["hangs"]["outcome"] == "timeout"
    assert not any(thread["child"] for thread in cells["hangs"]["threads"])
    assert "couldn't connect to display" in cells["has-no-cookie"]["message"]
    lost = cells["loses-its-server"]
    assert (lost["outcome"], lost["message"]) == (
        "error",
        "the X server died while the program ran",
    )


def test_the_server_ends_with_the_run_and_leaves_no_file(project):
    project.write("bug/repro.toml", "display = true\ntrace = false")
    project.write("bug/repro.py", WINDOW + "print(os.environ['DISPLAY'])")
    number = project.cell("bug", "--python", "3.12")["stdout"].split(":")[-1].strip()
    assert not processes_holding(f"Xvfb\0:{number}")
    for path in (f"/tmp/.X{number}-lock", f"/tmp/.X11-unix/X{number}", f"/tmp/server-{number}.xkm"):
        assert not os.path.exists(path)


def test_it_is_confined_without_namespaces_too(project):
    inside = in_namespace(project, NO_NAMESPACES)
    (cell,) = cells_with_display(inside, "--confined", endings=["closes"]).values()
    assert cell["outcome"] == "pass", cell["message"]


def test_the_shell_has_the_display(project):
    project.write("bug/repro.toml", "display = true")
    project.write("bug/repro.py", WINDOW)
    done = project.crashmatrix("shell", "bug", "--python", "3.12", input="python repro.py\n")
    assert done.stdout.startswith("1 "), done.stderr


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="only x86-64 emulates")
def test_under_emulation_it_is_unavailable(project):
    (cell,) = cells_with_display(project, "--arch", "aarch64", endings=["closes"]).values()
    assert cell["outcome"] == "unavailable"
    assert "no display" in cell["message"]
