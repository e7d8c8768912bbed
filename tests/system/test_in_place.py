"""`run_in_place` runs a command as the user's shell would, and finds the process that died."""

import json
import os
import pty
import select
import shlex
import signal
import subprocess
import sys
import termios
import venv
from pathlib import Path

import msgspec
import pytest

from crashmatrix.config.settings import Settings
from crashmatrix.engine.classify.outcome import classify
from crashmatrix.engine.classify.python_stack import stack_in_dump
from crashmatrix.model.jobs import InPlaceReport
from crashmatrix.model.machine import host_arch
from crashmatrix.model.vocabulary import Arch, Outcome

from support.project import wait_until

pytestmark = pytest.mark.skipif(host_arch() is not Arch.X86_64, reason="Python stacks need x86-64")

PYTHON = sys.executable
PATIENCE = 60
DRIVER = """
import json, signal, sys, msgspec
from crashmatrix.config.settings import Settings
from crashmatrix.model.errors import HarnessError, Stopped
from crashmatrix.runtimes.in_place import run_in_place
from crashmatrix.runtimes.local import open_services
def stop(number, frame): raise Stopped(number)
signal.signal(signal.SIGINT, stop), signal.signal(signal.SIGTERM, stop)
options = {"timeout": None, "stdout_to_stderr": False} | json.loads(sys.argv[1])
exec(options.pop("before", ""))
with open_services(Settings.from_environment()) as services:
    try:
        result = run_in_place(services, sys.argv[2:], **options)
    except HarnessError as error:
        sys.exit(str(error))
with open("result.json", "wb") as file:
    file.write(msgspec.json.encode(result))
"""
CRASH = "import ctypes\ndef parse(): ctypes.string_at(0)\n"
HANG = """
import threading
def worker(): print("ready", flush=True); threading.Event().wait()
def stuck():
    thread = threading.Thread(target=worker, daemon=True)
    thread.start()
    thread.join()
try:
    stuck()
finally:
    open("cleaned", "w").close()
"""


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def driver(*argv, **options):
    return [PYTHON, "-c", DRIVER, json.dumps(options), *argv]


def execute(command, **how):
    how = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | how
    return subprocess.run(command, text=True, timeout=PATIENCE, start_new_session=True, **how)


def result():
    return msgspec.json.decode(Path("result.json").read_bytes(), type=InPlaceReport)


def run(*argv, **options):
    done = execute(driver(*argv, **options))
    assert done.returncode == 0, done.stderr
    return result()


def write(name, text):
    Path(name).write_text(text)
    Path(name).chmod(0o755)


def functions(dump):
    return [frame.function for frame in stack_in_dump(dump, "")]


class Session:
    """A command with a terminal of its own."""

    def __init__(self, command):
        self.terminal, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (31, 97))
        self.process = subprocess.Popen(
            command, preexec_fn=lambda: os.login_tty(theirs), env=os.environ | {"TERM": "xterm"}
        )
        self._theirs, self.shown = theirs, b""

    def __enter__(self):
        return self

    def __exit__(self, error, *_):
        try:
            if not error:
                assert self.process.wait(PATIENCE) == 0
        finally:
            self.process.kill()
            self.process.wait()
            os.close(self.terminal)
            os.close(self._theirs)

    def expect(self, text):
        """Return what was shown up to the text."""
        while text not in self.shown:
            assert select.select([self.terminal], [], [], PATIENCE)[0], self.shown
            self.shown += os.read(self.terminal, 4096)
        before, _, self.shown = self.shown.partition(text)
        return before

    def type(self, keys):
        os.write(self.terminal, keys)


def test_a_crash_has_both_stacks_its_libraries_and_its_process(tmp_path):
    write("app.py", CRASH + "parse()")
    found = run(PYTHON, "app.py", "two words", "")
    crash = found.report.crash
    assert (found.report.signal, crash.child) == (signal.SIGSEGV, False)
    assert any("ffi" in (frame.module or "") + (frame.function or "") for frame in crash.frames)
    assert functions(crash.python_dump) == ["string_at", "parse", "<module>"]
    assert any("/libc." in path for path in crash.libraries)
    assert found.crashed_program.startswith("python")
    assert found.process.executable == PYTHON
    assert found.process.arguments == ("app.py", "two words", "")
    assert found.process.folder == found.report.folder == str(tmp_path)


@pytest.mark.parametrize("line", ["{} ../app.py || true", "exec timeout 60 {} ../app.py"])
def test_a_crash_is_found_behind_a_wrapper(tmp_path, line):
    write("app.py", CRASH + "parse()")
    write("start", f"mkdir in; cd in; export MODE=fast\n{PYTHON} -c pass\n{line.format(PYTHON)}")
    found = run("./start")
    assert found.report.crash.child
    assert "parse" in functions(found.report.crash.python_dump)
    assert found.process.arguments == ("../app.py",)
    assert (found.process.folder, found.process.env["MODE"]) == (str(tmp_path / "in"), "fast")


@pytest.mark.parametrize("interpreter", ["{}/env/bin/python", "/usr/bin/env python"])
def test_a_console_script_leads_to_its_venv_and_not_to_a_launcher(tmp_path, interpreter):
    venv.create("env", symlinks=True)
    write("env/bin/tool", f"#!{interpreter.format(tmp_path)}\n{CRASH}parse()")
    launcher = "import os; os.system('PATH=env/bin env/bin/tool -v')"
    process = run(PYTHON, "-c", launcher).process
    assert process.executable == str(tmp_path / "env/bin/python")
    assert process.arguments == ("env/bin/tool", "-v")


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_worker_leads_to_its_main_program(method):
    start = f"multiprocessing.get_context({method!r}).Process(target=parse).start()"
    write("app.py", f"{CRASH}import multiprocessing\nif __name__ == '__main__': {start}")
    found = run(PYTHON, "app.py")
    assert (found.report.exit_code, found.report.crash.child) == (0, True)
    assert found.process.arguments == ("app.py",)


def test_a_stack_overflow_has_a_python_stack():
    code = "import ctypes, faulthandler\ndef deep(): faulthandler._stack_overflow()\ndeep()"
    crash = run(PYTHON, "-c", code).report.crash
    assert crash.stack_overflow
    assert functions(crash.python_dump) == ["deep", "<module>"]


def test_a_crash_in_a_native_thread_has_the_other_threads_python_stacks():
    code = """
import ctypes, time
libc = ctypes.CDLL(None)
def train():
    libc.pthread_create(ctypes.byref(ctypes.c_long()), None, libc.strlen, None)
    time.sleep(60)
train()"""
    dump = run(PYTHON, "-c", code).report.crash.python_dump
    assert "in train" in dump
    assert "Current thread" not in dump


def test_a_handled_signal_is_no_crash():
    code = "import os, signal; signal.signal(11, lambda *_: None); os.kill(os.getpid(), 11)"
    found = run(PYTHON, "-c", code)
    assert (found.report.ok, found.report.crash, found.crashed_program) == (True, None, "")


def test_a_program_that_is_not_python():
    found = run("sh", "-c", "kill -SEGV $$")
    assert (found.report.signal, found.process) == (signal.SIGSEGV, None)
    assert found.crashed_program == Path("/bin/sh").resolve().name
    found = run(PYTHON, "-c", "import os; os.system('kill -SEGV $$')")
    assert (found.report.crash.child, found.process.executable) == (True, PYTHON)


def test_a_failure_leads_to_the_last_python_that_failed():
    found = run("sh", "-c", f"{PYTHON} -c pass; {PYTHON} -c 1/0; {PYTHON} -c pass; exit 4")
    assert (found.report.exit_code, found.process.arguments) == (4, ("-c", "1/0"))
    assert "ZeroDivisionError" in found.report.stderr


def test_a_timeout_gives_every_thread_of_the_python_under_the_wrappers():
    write("app.py", HANG)
    launcher = f"import subprocess; subprocess.run([{PYTHON!r}, 'app.py'], capture_output=True)"
    found = run("sh", "-c", f"{PYTHON} -c {shlex.quote(launcher)}; true", timeout=3)
    report = found.report
    assert (report.timed_out, found.was_interrupted) == (True, False)
    assert "stuck" in functions(report.hung_python_dump)
    assert "in worker" in report.hung_python_dump
    assert [thread.main_thread for thread in report.hung] == [True, False, True, True]
    assert all(thread.frames for thread in report.hung)
    assert report.hung_libraries


def test_sigterm_gives_the_stacks_and_kills_a_command_that_ignores_it():
    write(
        "app.py", f"import os, signal\nsignal.signal(15, signal.SIG_IGN)\nprint(os.getpid()){HANG}"
    )
    with subprocess.Popen(driver(PYTHON, "app.py"), stdout=subprocess.PIPE) as harness:
        pid = int(harness.stdout.readline())
        harness.stdout.readline()
        harness.terminate()
        assert harness.wait(PATIENCE) == 0
    assert result().was_interrupted
    assert "stuck" in functions(result().report.hung_python_dump)
    assert not Path(f"/proc/{pid}").exists()


def test_ctrl_c_gives_the_stacks_and_then_lets_the_command_clean_up():
    write("app.py", HANG)
    with Session(driver("sh", "-c", f"{PYTHON} app.py; true")) as session:
        session.expect(b"ready")
        session.type(b"\x03")
    assert (result().was_interrupted, result().report.timed_out) == (True, True)
    assert "stuck" in functions(result().report.hung_python_dump)
    assert Path("cleaned").exists()


def test_a_script_that_signals_its_own_group_is_no_hang():
    found = run("sh", "-c", "trap '' TERM; kill 0; sleep 0.3; exit 5")
    assert (found.report.exit_code, found.was_interrupted) == (5, False)


def test_a_terminal_stays_one_and_the_last_words_are_read():
    code = """
import ctypes, curses, os, sys
print([os.isatty(stream) for stream in (0, 1, 2)], tuple(os.get_terminal_size(2)))
name = input("name? ")
def ask(screen):
    screen.addstr("key?")
    return screen.getkey()
key = curses.wrapper(ask)
for number in range(50):
    print(number, file=(sys.stdout, sys.stderr)[number % 2])
ctypes.pythonapi.Py_FatalError(f"{name} {key}".encode())"""
    with Session(driver(PYTHON, "-c", code)) as session:
        assert session.expect(b"name? ") == b"[True, True, True] (97, 31)\r\n"
        session.type(b"Ada\n")
        session.expect(b"key?")
        session.type(b"k")
        assert session.expect(b"Fatal").endswith(b"".join(b"%d\r\n" % n for n in range(1, 50)))
    ending = classify(result().report)
    assert (ending.outcome, ending.message) == (Outcome.ABORT, "Ada k")


def test_a_pager_gets_its_keys_from_standard_error():
    code = "import os, tty; tty.setcbreak(2); print('more?'); print('got', os.read(2, 1))"
    with Session(driver(PYTHON, "-c", code)) as session:
        session.expect(b"more?")
        session.type(b"q")
        session.expect(b"got b'q'")


def test_ctrl_z_and_fg():
    code = "import os; print('got', input(f'pid {os.getpid()} asks: name? '))"
    write("start", shlex.join(["exec", *driver(PYTHON, "-c", code)]))
    with Session(["bash", "--norc", "+o", "history", "-i"]) as session:
        session.type(b"sh start\n")
        session.expect(b"pid ")
        status = Path(f"/proc/{int(session.expect(b' asks: name? '))}/status")
        session.type(b"\x1a")
        session.expect(b"Stopped")
        session.expect(b"sh start")
        # Until the program has left its read, it would take the keys that are meant for the shell.
        wait_until(lambda: "state:\tt" in status.read_text().lower(), "the program has stopped")
        session.type(b"fg; exit\n")
        session.expect(b"sh start")
        session.type(b"Ada\n")
        session.expect(b"got Ada")
    assert result().report.ok


def test_the_command_inherits_what_it_would_from_a_shell():
    script = "env; umask; ulimit -a; ls /proc/self/fd; cat; "
    script += "grep -E 'Sig(Ign|Blk)|Seccomp:|NoNewPrivs' /proc/self/status"
    shell = ["sh", "-c", 'umask 027; ulimit -n 99; trap "" HUP; exec "$@" 7</dev/null', "sh"]
    kept = {name: os.environ[name] for name in os.environ if name.startswith(("HOME", "CRASH"))}
    how = {"env": kept | {"PATH": os.defpath, "ODD": "a\n\udcff"}, "input": "typed\n"}
    how["errors"] = "surrogateescape"
    # crashmatrix always listens for Ctrl-C, even if the tests were started in the background.
    how["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    direct = execute([*shell, "sh", "-c", script], **how).stdout
    assert "typed" in direct
    assert execute([*shell, *driver("sh", "-c", script)], **how).stdout == direct


def test_input_is_recorded_and_output_can_go_to_standard_error():
    write("data", "line\n")
    command = driver(PYTHON, "-c", "print(input())", stdout_to_stderr=True)
    with open("data") as data:
        done = execute(command, stdin=data)
    assert (done.stdout, done.stderr) == ("", "line\n")
    assert result().process.input_file == os.path.abspath("data")
    execute(command, input="line\n")
    assert result().process.has_piped_input


def test_earlier_lines_of_a_log_are_not_last_words():
    write("log", "Fatal Python error: yesterday\n")
    code = "import os; os.write(2, b'today\\n'); os.abort()"
    with open("log", "a") as log:
        execute(driver(PYTHON, "-c", code), stderr=log)
    assert classify(result().report).message == "today"
    assert result().report.stderr == "today\n"


def test_a_daemon_goes_on_and_is_not_waited_for():
    os.mkfifo("go")
    command = driver("sh", "-c", "(read word <go; grep TracerPid /proc/self/status >&2) &")
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as harness:
        try:
            assert harness.wait(PATIENCE) == 0
        finally:
            Path("go").write_text("now\n")
        assert harness.stderr.read().split() == ["TracerPid:", "0"]


def test_a_command_runs_untraced_where_ptrace_is_not_possible():
    # The inner driver's children already have a tracer.
    inner = driver(PYTHON, "-c", "import os, time; time.sleep(0.5); os.abort()")
    run("sh", "-c", f"{shlex.join(inner)}; mv result.json inner.json")
    found = msgspec.json.decode(Path("inner.json").read_bytes(), type=InPlaceReport)
    assert (found.report.traced, found.report.signal) == (False, signal.SIGABRT)
    assert found.process.executable == PYTHON


def test_without_libdw_there_is_still_a_python_stack():
    before = """
from crashmatrix.runtimes import host
def offline(services): raise HarnessError("no network")
host.libdw_here = offline"""
    crash = run(PYTHON, "-c", CRASH + "parse()", before=before).report.crash
    assert (crash.frames, "no network" in crash.problem) == ((), True)
    assert "parse" in functions(crash.python_dump)


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("absent", "no such command"),
        ("./plain", "it is not executable"),
        ("./orphan", "its interpreter is missing (#!/absent/python)"),
    ],
)
def test_a_command_that_cannot_start(command, reason):
    Path("plain").touch()
    write("orphan", "#!/absent/python\n")
    assert execute(driver(command)).stderr == f"cannot run {command}: {reason}\n"


@pytest.mark.parametrize("release", ["3.13", "3.14"])
def test_a_stripped_python_that_hides_its_dumper_has_a_python_stack(project, release):
    project.write("where.py", "import sys; print(sys.executable)")
    printed = project.cell("where.py", "--python", release, status=0)["stdout"].strip()
    python = Path(printed.replace("<cache>", str(Settings.from_environment().cache_dir)))
    Path("bin").mkdir()
    Path("lib").symlink_to(python.parent.parent / "lib")
    subprocess.run(["strip", "-o", "bin/python", python], check=True)
    dump = run("bin/python", "-c", CRASH + "parse()").report.crash.python_dump
    stack = [(frame.function, frame.line) for frame in stack_in_dump(dump, "")]
    assert stack[1:] == [("parse", 2), ("<module>", 3)]
